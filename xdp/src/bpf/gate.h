/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The gate, just before the socket: after reassembly, the firewall and NAT, in any namespace. It
 * alone pays meters and claims slots, so a rule holds however a packet came.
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

static inline u32 admit(struct gate_lane *lane, u32 lane_index, struct sock *listener, u64 now_ns)
{
	struct net *namespace = listener->__sk_common.skc_net.net;

	if (lane->capped && !claim_slot(lane_index, (u64)listener, now_ns)) {
		if (!lane->cookies)
			return 1 << OVER_HALF_OPEN;
		ask_for_cookies(lane, namespace, now_ns);
		if (!sends_cookies(namespace))
			return 1 << OVER_HALF_OPEN;
	}
	return 1 << (sends_cookies(namespace) ? COOKIE : ADMITTED);
}

SEC("cgroup_skb/ingress")
int gate(struct __sk_buff *context)
{
	struct gate_host *settings = entry_at(host, 0);
	struct bpf_sock *glimpse = context->sk;
	u32 index, verdicts, packets = context->gso_segs ?: 1;
	bool local = context->ingress_ifindex == LOOPBACK, opens;
	struct gate_path *path;
	struct gate_lane *lane;
	struct packet packet;
	struct sock *socket;
	u64 now_ns;

	if (!settings || !glimpse || (glimpse->state != TCP_LISTEN && !settings->watches_all))
		return PASS;
	socket = kernel_packet(context)->sk;
	if (!socket || socket->sk_type == SOCK_RAW || !read_delivered(&packet, context, socket->sk_protocol))
		return PASS;
	opens = packet.syn && glimpse->state == TCP_LISTEN;
	if (!opens && !settings->watches_all)
		return PASS;
	now_ns = coarse_clock();
	index = path_receiving(
		socket, &packet,
		!local && socket->__sk_common.skc_net.net->ns.inum == settings->namespace_inode, now_ns);
	path = entry_at(paths, index);
	if (!path)
		return PASS;
	verdicts =
		now_ns < path->stopped_until_ns && is_input(socket, &packet, context->len) ? 1 << STOPPED : 0;
	if (!verdicts && (local || !(opens || (path->metered && is_served(socket)))))
		return PASS;

	index = index * MAX_CLASSES + class_of(&packet.source, settings, path, now_ns);
	lane = entry_at(lanes, index);
	if (!lane)
		return PASS;
	verdicts |= lane_excess(lane, opens, now_ns);
	if (!lane_drops(lane, verdicts))
		verdicts |= opens ? admit(lane, index, socket, now_ns) : 1 << PASSED;
	count(index, lane_drops(lane, verdicts) ?: verdicts, packets);
	if (lane_drops(lane, verdicts))
		return DROP;
	lane_pay(lane, verdicts, opens, packets, context->len, now_ns);
	return PASS;
}
