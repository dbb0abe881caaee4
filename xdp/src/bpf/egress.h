/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Ceilings and floors on what paths send, by giving each packet a time of departure for fq.
 *
 * All traffic on a link books time on one clock, which runs just under the link's rate, so nothing
 * queues beyond this host. A path with a floor has a clock of its own too, and leaves by whichever is
 * earlier.
 */
#pragma once

#include "gate.h"

/* No packet is booked further ahead. TCP takes such a drop as congestion, and loses no data by it. */
#define CEILING_HORIZON_NS (1 * SEC_NS)
#define LINK_HORIZON_NS (50 * MSEC)
/* A floor that has gone unused is kept for this long, for a sender that writes in bursts. */
#define FLOOR_CREDIT_NS (50 * MSEC)
/* The checksum, preamble and gap of an Ethernet frame. */
#define FRAMING_BYTES 24
#define NEXTHDR_ICMP 58
#define ROUTER_SOLICITATION 133
#define NEIGHBOUR_ADVERTISEMENT 136

/* By interface index. */
HASH(links, u32, struct gate_meter, 1024);

/* A rate is of payload, but tiny packets cannot take more than a seventh over it from the link. */
static inline u64 chargeable(u64 length, u64 header_bytes, u64 wire_bytes)
{
	return later(length - header_bytes, wire_bytes - wire_bytes / 8);
}

/* Without fq the times are ignored, and the horizon alone holds the rate. */
SEC("cgroup_skb/egress")
int ceiling(struct __sk_buff *context)
{
	struct sock *socket = kernel_packet(context)->sk;
	struct gate_path *path = socket && context->ifindex != LOOPBACK ? path_at(path_above(socket)) : NULL;
	u64 now_ns, length = context->len, leaves_ns;
	struct packet packet;

	if (!socket || !path || !path->ceiling.cost)
		return PASS;
	now_ns = bpf_ktime_get_ns();
	if (path->ceiling.clock_ns > now_ns + CEILING_HORIZON_NS)
		return DROP;
	if (read_delivered(&packet, context, socket->sk_protocol))
		length = chargeable(length, packet.header_bytes, length);
	leaves_ns = meter_pay(&path->ceiling, length, now_ns);
	if (leaves_ns > now_ns && leaves_ns > context->tstamp)
		context->tstamp = leaves_ns;
	return PASS;
}

/* A container's packet has lost its socket by now, and is known by a port that its path states. */
static inline struct gate_path *path_sending(struct __sk_buff *context, const struct packet *packet)
{
	struct bpf_sock *full = context->sk;
	u32 index = MAX_GATED;

	if (full && (full = bpf_sk_fullsock(full)))
		index = path_above(bpf_core_cast(full, struct sock));
	if (index == MAX_GATED)
		index = path_stated(&packet->source, packet->source_service);
	return path_at(index);
}

/* Whether it is not IP, or is neighbour discovery. A link that lost those would carry nothing. */
static inline bool keeps_link_up(struct __sk_buff *context, void *start, void *end)
{
	struct ipv6hdr *header = start + sizeof(struct ethhdr);
	u8 *type = (u8 *)(header + 1);

	if (context->protocol != bpf_htons(ETH_P_IPV6))
		return context->protocol != bpf_htons(ETH_P_IP);
	return (void *)(type + 1) <= end && header->nexthdr == NEXTHDR_ICMP && *type >= ROUTER_SOLICITATION &&
	       *type <= NEIGHBOUR_ADVERTISEMENT;
}

SEC("tcx/egress")
int shaper(struct __sk_buff *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	u64 now_ns = bpf_ktime_get_ns(),
	    wire_bytes = context->wire_len + (context->gso_segs ?: 1) * FRAMING_BYTES;
	u32 interface = context->ifindex;
	struct gate_meter *link = bpf_map_lookup_elem(&links, &interface);
	struct gate_path *path = NULL;
	struct packet packet;
	u64 leaves_ns;

	if (!link || keeps_link_up(context, start, end))
		return TCX_NEXT;
	if (READ_FRAME(&packet, start, end, true))
		path = path_sending(context, &packet);

	if (path && path->floor.cost && path->floor.clock_ns < link->clock_ns) {
		if (path->floor.clock_ns > now_ns + LINK_HORIZON_NS)
			return TCX_DROP;
		leaves_ns = meter_pay(&path->floor, chargeable(context->len, packet.header_bytes, wire_bytes),
				      now_ns - FLOOR_CREDIT_NS);
		meter_pay(link, wire_bytes, now_ns);
	} else if (link->clock_ns > now_ns + LINK_HORIZON_NS) {
		return TCX_DROP;
	} else {
		leaves_ns = meter_pay(link, wire_bytes, now_ns);
	}
	if (leaves_ns > now_ns &&
	    (context->tstamp_type != BPF_SKB_TSTAMP_DELIVERY_MONO || leaves_ns > context->tstamp))
		bpf_skb_set_tstamp(context, leaves_ns, BPF_SKB_TSTAMP_DELIVERY_MONO);
	return TCX_NEXT;
}
