/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The front, on a named interface: it drops at once what the gate would drop later. It writes
 * nothing that another CPU reads, and pays no meter, so no packet is paid for twice.
 */
#pragma once

#include "lane.h"
#include "listeners.h"

static inline bool front_drops(void *start, void *end, u32 packets)
{
	struct gate_host *settings = entry_at(host, 0);
	struct gate_path *path;
	struct gate_lane *lane;
	struct packet packet;
	u32 index, excess = 0;
	u64 now_ns;

	if (!settings || !read_frame(&packet, start, end) || (!packet.syn && !settings->watches_all))
		return false;
	now_ns = coarse_clock();
	index = path_addressed(&packet, now_ns);
	path = entry_at(paths, index);
	if (!path)
		return false;
	if (now_ns < path->stopped_until_ns && (packet.syn || packet.service >= PORTS))
		excess = 1 << STOPPED;
	else if (!packet.syn && !path->metered)
		return false;

	index = index * MAX_CLASSES + class_of(&packet.source, settings, path, now_ns);
	lane = entry_at(lanes, index);
	if (!lane)
		return false;
	if (packet.syn && now_ns < lane->full_until_ns && !lane->cookies)
		excess |= 1 << OVER_HALF_OPEN;
	excess = lane_drops(lane, excess | lane_excess(lane, packet.syn, now_ns));
	if (!excess)
		return false;
	count(index, excess, packets);
	note_receipt(path->cgroup_id);
	return true;
}

SEC("xdp.frags")
int front_xdp(struct xdp_md *context)
{
	return front_drops((void *)(long)context->data, (void *)(long)context->data_end, 1) ? XDP_DROP :
											      XDP_PASS;
}

SEC("tcx/ingress")
int front_tcx(struct __sk_buff *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;

	return front_drops(start, end, context->gso_segs ?: 1) ? TCX_DROP : TCX_NEXT;
}
