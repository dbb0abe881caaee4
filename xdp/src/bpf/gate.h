/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The gate, just before the socket: after reassembly, the firewall and NAT, in any namespace. It
 * pays meters and claims slots, so a rule holds however a packet came.
 */
#pragma once

#include "half_open.h"
#include "lane.h"
#include "listeners.h"

#define DROP 0
#define PASS 1

/* Only a listener has a backlog, and the connections that it accepts inherit the figure. */
static inline bool is_served(struct sock *socket)
{
	return is_listener(socket) || socket->sk_max_ack_backlog;
}

/* A socket that systemd or a proxy opened for a path is in another cgroup, and found by its port. */
static inline u32 path_receiving(struct sock *socket, const struct packet *packet, bool on_host, u64 now_ns)
{
	u32 index = path_above(socket), stated_index;

	if (!on_host || !is_served(socket))
		return index;
	stated_index = path_stated(&packet->destination, packet->service);
	if (index == MAX_GATED)
		index = stated_index;
	note_clash(index, stated_index, packet->service);
	if (is_listener(socket))
		learn(packet, index, now_ns);
	return index;
}

/* Acknowledgements still come in, so that a stopped path can finish sending. */
static inline bool is_input(struct sock *socket, const struct packet *packet, u32 length)
{
	return packet->syn || socket->sk_protocol == IPPROTO_UDP || length > packet->header_bytes;
}

static inline enum gate_verdict admit(struct gate_lane *lane, u32 lane_index, struct sock *listener,
				      u64 now_ns)
{
	struct net *namespace = listener->__sk_common.skc_net.net;

	if (lane->capped && !claim_slot(lane_index, (u64)listener, now_ns)) {
		/* If the front has only just let it by, it will answer when the SYN is sent again. */
		if (!lane->cookies || now_ns < lane->has_room_until_ns)
			return OVER_HALF_OPEN;
		ask_for_cookies(lane, namespace, now_ns);
		if (!sends_cookies(namespace))
			return OVER_HALF_OPEN;
	}
	return sends_cookies(namespace) ? COOKIE : ADMITTED;
}

/* @listener is NULL unless the packet is a SYN for it. */
static inline enum gate_verdict judge(struct gate_lane *lane, u32 lane_index, struct sock *listener,
				      u64 now_ns)
{
	enum gate_verdict verdict = lane_verdict(lane, lane->drops, listener, now_ns), counted;

	if (verdict == PASSED && listener)
		verdict = admit(lane, lane_index, listener, now_ns);
	if (lane->drops & 1 << verdict)
		return verdict;
	counted = lane_verdict(lane, ~lane->drops, listener, now_ns);
	return counted == PASSED ? verdict : counted;
}

SEC("cgroup_skb/ingress")
int gate(struct __sk_buff *context)
{
	struct bpf_sock *glimpse = context->sk;
	enum gate_verdict verdict;
	u32 index, packets = context->gso_segs ?: 1;
	bool local = context->ingress_ifindex == LOOPBACK, opens, stopped;
	struct gate_path *path;
	struct gate_lane *lane;
	struct packet packet;
	struct sock *socket;
	u64 now_ns;

	if (!glimpse || (glimpse->state != TCP_LISTEN && !tables.host.watches_all))
		return PASS;
	socket = kernel_packet(context)->sk;
	if (!socket || socket->sk_type == SOCK_RAW || !read_delivered(&packet, context, socket->sk_protocol))
		return PASS;
	opens = packet.syn && glimpse->state == TCP_LISTEN;
	if (!opens && !tables.host.watches_all)
		return PASS;
	now_ns = coarse_clock();
	index = path_receiving(
		socket, &packet,
		!local && socket->__sk_common.skc_net.net->ns.inum == tables.host.namespace_inode, now_ns);
	path = path_at(index);
	if (!path)
		return PASS;
	stopped = is_still_to_come(path->stopped_until_ns) && is_input(socket, &packet, context->len);
	if (!stopped && (local || !(opens || (path->metered && is_served(socket)))))
		return PASS;

	index = index * MAX_CLASSES + class_of(&packet.source, path);
	lane = lane_at(index);
	if (!lane)
		return PASS;
	verdict = stopped ? STOPPED : judge(lane, index, opens ? socket : NULL, now_ns);
	count(index, verdict, packets);
	if (stopped || lane->drops & 1 << verdict)
		return DROP;
	lane_pay(lane, opens, packets, context->len, now_ns);
	return PASS;
}
