/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The front, on a named interface: it drops at once what the gate would drop later. It writes
 * nothing that another CPU reads, and pays no meter, so no packet is paid for twice.
 */
#pragma once

#include "lane.h"
#include "listeners.h"

/* @syn is a constant wherever this is compiled. */
static inline bool turn_away(const struct packet *packet, bool syn, u32 packets)
{
	u64 index = path_stated(&packet->destination, packet->service), now_ns;
	struct gate_lesson *lesson = NULL;
	enum gate_verdict verdict;
	struct gate_path *path;
	struct gate_lane *lane;
	bool stopped;

	if (index >= MAX_GATED) {
		lesson = lesson_for(packet);
		index = lesson->path;
	}
	path = path_at(index);
	if (!path)
		return false;
	stopped = (syn || packet->service >= PORTS) && is_still_to_come(path->stopped_until_ns);
	if (!syn && !stopped && !path->metered)
		return false;
	/* Only now, since most packets pass whatever it says. */
	now_ns = coarse_clock();
	if (lesson && !(lesson_holds(lesson, path, now_ns) && lesson_is_about(lesson, packet)))
		return false;

	index = index * MAX_CLASSES + class_of(&packet->source, path);
	lane = lane_at(index);
	if (!lane)
		return false;
	verdict = stopped ? STOPPED : lane_verdict(lane, lane->drops, syn, now_ns);
	if (verdict == PASSED)
		return false;
	count(index, verdict, packets);
	note_receipt(path->cgroup_id);
	return true;
}

static inline bool front_drops(struct packet *packet, void *start, void *end, u32 packets)
{
	return READ_FRAME(packet, start, end,
			  packet->syn ? turn_away(packet, true, packets) :
					tables.host.watches_all && turn_away(packet, false, packets));
}

SEC("xdp.frags")
int front_xdp(struct xdp_md *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	struct packet packet;

	return front_drops(&packet, start, end, 1) ? XDP_DROP : XDP_PASS;
}

SEC("tcx/ingress")
int front_tcx(struct __sk_buff *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	struct packet packet;

	return front_drops(&packet, start, end, context->gso_segs ?: 1) ? TCX_DROP : TCX_NEXT;
}
