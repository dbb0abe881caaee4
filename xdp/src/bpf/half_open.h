/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The cap on half-open connections. The kernel announces no request's end, so nothing is counted
 * down. A lane has a slot for each request that it may have, and a slot is free once its request has
 * left the kernel's table. No packet can free one except by really ending the request.
 *
 * A slot's turn grows at each change, and is odd from when a SYN claims it until its request is
 * known. It is about the time of that claim.
 */
#pragma once

#include "state.h"

/* A SYN that the stack rejects leaves its claim standing, until its CPU's next SYN or for this long. */
#define CLAIM_NS (2 * SEC_NS)
/* A lane that is found full is taken to be so for this long. */
#define FULL_NS (20 * MSEC)
#define ASK_EVERY_NS (250 * MSEC)
#define ALWAYS_COOKIES 2
/* In place of a listener: find a free slot, and leave it so. */
#define ONLY_LOOK 0

struct claim {
	u64 listener; /* zero without a claim */
	u64 turn;
	u32 lane_index;
	u32 slot_index;
};

/* By a lane's index in the high half, and the chunk's number. */
HASH(chunks, u64, struct gate_chunk, 1 << 18);
TABLE(claimed, PERCPU_ARRAY, u32, struct claim, 1, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} pleas SEC(".maps");

static inline struct gate_chunk *chunk_with(u32 lane_index, u32 slot_index)
{
	u64 key = (u64)lane_index << 32 | slot_index / SLOTS_PER_CHUNK;

	return bpf_map_lookup_elem(&chunks, &key);
}

static inline u64 fingerprint_of(const struct sock_common *request)
{
	return (u64)request->skc_hash << 32 | request->skc_portpair;
}

/* The request may have been freed, and its memory used again. The fingerprint tells. */
static inline bool slot_is_held(struct gate_slot *slot, u64 turn, u64 now_ns)
{
	struct sock_common *request;

	if (turn & 1)
		return now_ns < turn + CLAIM_NS;
	if (!slot->request)
		return false;
	request = bpf_core_cast((void *)slot->request, struct sock_common);
	return fingerprint_of(request) == slot->fingerprint && request->skc_nulls_node.pprev;
}

static inline void settle(struct claim *claim, u64 request, u64 fingerprint)
{
	struct gate_chunk *chunk = chunk_with(claim->lane_index, claim->slot_index);
	struct gate_slot *slot = chunk ? &chunk->slots[claim->slot_index % SLOTS_PER_CHUNK] : NULL;

	claim->listener = 0;
	if (!slot || slot->turn != claim->turn)
		return;
	slot->request = request;
	slot->fingerprint = fingerprint;
	__sync_val_compare_and_swap(&slot->turn, claim->turn, claim->turn + 1);
}

/* The search starts where the last one ended, which under honest load is free again. */
static inline bool claim_slot(u32 lane_index, u64 listener, u64 now_ns)
{
	struct gate_lane *lane = lane_at(lane_index);
	struct claim *claim = entry_at(claimed, 0);
	struct gate_chunk *chunk = NULL;

	if (!lane || !claim || now_ns < lane->full_until_ns)
		return false;
	if (claim->listener)
		settle(claim, 0, 0);
	for (u32 tried = zero, cursor = lane->cursor; tried < lane->half_open && can_loop; tried++) {
		u32 index = (cursor + tried) % lane->half_open;
		struct gate_slot *slot;
		u64 turn, next;

		if (!chunk || index % SLOTS_PER_CHUNK == 0)
			chunk = chunk_with(lane_index, index);
		if (!chunk)
			break;
		slot = &chunk->slots[index % SLOTS_PER_CHUNK];
		turn = slot->turn;
		barrier();
		if (slot_is_held(slot, turn, now_ns))
			continue;
		if (listener == ONLY_LOOK)
			return true;
		next = later(turn + 2, now_ns) | 1;
		if (__sync_val_compare_and_swap(&slot->turn, turn, next) != turn)
			continue;
		*claim = (struct claim){ listener, next, lane_index, index };
		if (tried)
			lane->cursor = index;
		return true;
	}
	lane->full_until_ns = now_ns + FULL_NS;
	return false;
}

/* This follows the gate on the same CPU, with softirqs held off. */
SEC("fexit/inet_csk_reqsk_queue_hash_add")
int BPF_PROG(request_made, struct sock *listener, struct request_sock *request)
{
	struct claim *claim = entry_at(claimed, 0);

	if (claim && claim->listener == (u64)listener)
		settle(claim, (u64)request, fingerprint_of(&request->__req_common));
	return 0;
}

static inline bool sends_cookies(struct net *namespace)
{
	return namespace->ipv4.sysctl_tcp_syncookies == ALWAYS_COOKIES;
}

/* The agent keeps them on for as long as it goes on being asked. */
static inline void ask_for_cookies(struct gate_lane *lane, struct net *namespace, u64 now_ns)
{
	struct gate_plea plea = { namespace->ns.inum, sends_cookies(namespace) };

	if (now_ns < lane->asked_until_ns)
		return;
	lane->asked_until_ns = now_ns + ASK_EVERY_NS;
	bpf_ringbuf_output(&pleas, &plea, sizeof(plea), 0);
}
