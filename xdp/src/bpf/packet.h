/* SPDX-License-Identifier: GPL-2.0-only */
/* Reading a frame's headers. Whatever is not plainly a whole TCP or UDP packet is left to the gate. */
#pragma once

#include "state.h"

#define ETH_P_IP 0x0800
#define ETH_P_IPV6 0x86dd
#define ETH_P_8021Q 0x8100
#define ETH_P_8021AD 0x88a8
#define NEXTHDR_HOP 0
#define NEXTHDR_ROUTING 43
#define NEXTHDR_FRAGMENT 44
#define NEXTHDR_DEST 60
#define IPV4_FRAGMENTED 0x3fff
#define IPV6_FRAGMENTED 0xfff9
#define MAX_TAGS 4
#define MAX_EXTENSIONS 8

#define TCP_FLAGS_AT 13
#define FLAG_SYN 0x02
#define FLAG_RST 0x04
#define FLAG_ACK 0x10

struct packet {
	struct gate_address source, destination;
	u32 service; /* the destination's */
	u32 source_service;
	u32 header_bytes;
	bool syn;
};

static inline struct gate_address of_ipv4(__be32 address)
{
	return (struct gate_address){ .low = 0xffffULL << 32 | bpf_ntohl(address) };
}

static inline struct gate_address of_ipv6(const struct in6_addr *address)
{
	const u64 *halves = (const u64 *)address;

	return (struct gate_address){ bpf_be64_to_cpu(halves[0]), bpf_be64_to_cpu(halves[1]) };
}

static inline void write_ipv6(void *to, const struct gate_address *address)
{
	u64 *halves = to;

	halves[0] = bpf_cpu_to_be64(address->high);
	halves[1] = bpf_cpu_to_be64(address->low);
}

static inline bool is_same(const struct gate_address *a, const struct gate_address *b)
{
	return a->low == b->low && a->high == b->high;
}

static inline void read_ipv4(struct packet *packet, const struct iphdr *header)
{
	packet->source = of_ipv4(header->saddr);
	packet->destination = of_ipv4(header->daddr);
}

static inline void read_ipv6(struct packet *packet, const struct ipv6hdr *header)
{
	packet->source = of_ipv6(&header->saddr);
	packet->destination = of_ipv6(&header->daddr);
}

static inline bool read_transport(struct packet *packet, u8 protocol, void *start, void *at, void *end)
{
	struct udphdr *ports = at;
	u32 base = protocol == IPPROTO_UDP ? PORTS : 0;

	if (protocol == IPPROTO_TCP && at + sizeof(struct tcphdr) <= end) {
		packet->syn = (((u8 *)at)[TCP_FLAGS_AT] & (FLAG_SYN | FLAG_ACK | FLAG_RST)) == FLAG_SYN;
		packet->header_bytes = at - start + (((u8 *)at)[TCP_FLAGS_AT - 1] >> 4) * 4;
	} else if (protocol == IPPROTO_UDP && at + sizeof(*ports) <= end) {
		packet->syn = false;
		packet->header_bytes = at - start + sizeof(*ports);
	} else {
		return false;
	}
	packet->service = base + bpf_ntohs(ports->dest);
	packet->source_service = base + bpf_ntohs(ports->source);
	return true;
}

/* Returns where the transport header is, or NULL for a fragment or a packet that is routed onwards. */
static inline void *skip_extensions(u8 *at, void *end, u8 *protocol)
{
	for (int skipped = 0; skipped < MAX_EXTENSIONS; skipped++) {
		u8 kind = *protocol;

		if (kind == IPPROTO_TCP || kind == IPPROTO_UDP)
			break;
		if ((void *)at + 8 > end)
			return NULL;
		if (kind == NEXTHDR_FRAGMENT ? *(__be16 *)(at + 2) & bpf_htons(IPV6_FRAGMENTED) :
		    kind == NEXTHDR_ROUTING  ? at[3] :
					       kind != NEXTHDR_HOP && kind != NEXTHDR_DEST)
			return NULL;
		*protocol = at[0];
		at += kind == NEXTHDR_FRAGMENT ? 8 : at[1] * 8 + 8;
	}
	return at;
}

static inline bool is_tag(__be16 type)
{
	return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD);
}

/* Returns what follows the tags, and its @type, which is zero if the frame is cut short. */
static inline void *skip_tags(void *start, void *end, __be16 *type)
{
	void *at = start + sizeof(struct ethhdr);

	*type = at > end ? 0 : ((struct ethhdr *)start)->h_proto;
	for (int tags = 0; tags < MAX_TAGS && is_tag(*type); tags++) {
		*type = at + sizeof(struct vlan_hdr) > end ?
				0 :
				((struct vlan_hdr *)at)->h_vlan_encapsulated_proto;
		at += sizeof(struct vlan_hdr);
	}
	return at;
}

static inline bool read_ipv4_frame(struct packet *packet, void *start, void *at, void *end)
{
	struct iphdr *header = at;
	u8 first;

	if (at + sizeof(*header) > end)
		return false;
	first = *(u8 *)at;
	if (first < 0x45 || first > 0x4f || header->frag_off & bpf_htons(IPV4_FRAGMENTED))
		return false;
	read_ipv4(packet, header);
	return read_transport(packet, header->protocol, start, at + (first & 0xf) * 4, end);
}

static inline bool read_ipv6_frame(struct packet *packet, void *start, void *at, void *end)
{
	struct ipv6hdr *header = at;
	u8 protocol;

	if (at + sizeof(*header) > end || *(u8 *)at >> 4 != 6)
		return false;
	protocol = header->nexthdr;
	at = skip_extensions(at + sizeof(*header), end, &protocol);
	if (!at || !read_transport(packet, protocol, start, at, end))
		return false;
	read_ipv6(packet, header);
	return true;
}

/* Whether the frame can be read into @packet, and @then holds. It is compiled for each family apart. */
#define READ_FRAME(packet, start, end, then)                                                                 \
	({                                                                                                   \
		__be16 __type;                                                                               \
		void *__at = skip_tags(start, end, &__type);                                                 \
		__type == bpf_htons(ETH_P_IP) ? read_ipv4_frame(packet, start, __at, end) && (then) :        \
						__type == bpf_htons(ETH_P_IPV6) &&                           \
							read_ipv6_frame(packet, start, __at, end) && (then); \
	})

/* In a cgroup hook, where the stack has reassembled the packet and found its transport header. */
static inline bool read_delivered(struct packet *packet, struct __sk_buff *context, u8 protocol)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	struct sk_buff *buffer = kernel_packet(context);
	u32 offset = (buffer->transport_header - buffer->network_header) & 0x7fff;

	if (start + sizeof(struct iphdr) > end)
		return false;
	if (*(u8 *)start >> 4 == 4)
		read_ipv4(packet, start);
	else if (start + sizeof(struct ipv6hdr) <= end)
		read_ipv6(packet, start);
	else
		return false;
	return read_transport(packet, protocol, start, start + offset, end);
}
