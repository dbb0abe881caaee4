/* SPDX-License-Identifier: GPL-2.0-only */
/* Each CPU's interrupts. The accounting hooks own this; the scheduler and the gate borrow it. */
#pragma once

#include "intf.h"
#include "rules/portable.h"

#define CACHE_LINE __attribute__((aligned(64)))
#define MAX_RECEIPTS 8

/* These nest: a handler runs inside a hard interrupt, and either may land on a softirq. */
enum pw_interrupt {
	IN_SOFTIRQ,
	IN_HANDLER,
	IN_HARDIRQ,
	NR_INTERRUPT_KINDS,
};

/* The packets that one softirq has handled for one path. */
struct pw_receipt {
	u64 cgroup_id;
	u64 packets;
};

struct pw_interrupts {
	u64 total_ns;
	u64 on_idle_ns;
	u64 opened_ns[NR_INTERRUPT_KINDS]; /* the clock less total_ns at entry, or zero */
	u64 packets;			   /* in this softirq, for anyone */
	u64 nr_receipts;
	struct pw_receipt receipts[MAX_RECEIPTS];
} CACHE_LINE;

/* By CPU. It is not a per-CPU map, because a task can be charged from another CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PW_MAX_CPUS);
	__type(key, u32);
	__type(value, struct pw_interrupts);
} interrupts SEC(".maps");

/* bpf_in_hardirq is wrong on Linux 7.3, where the count has moved up. It is above softirqs' in both. */
static inline bool in_interrupt_handler(void)
{
	return get_preempt_count() & 0x7fff0000;
}

static inline struct pw_interrupts *interrupts_here(void)
{
	u32 id = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&interrupts, &id);
}

/* A packet has come for the path on @cgroup_id, or with zero, for none. */
static inline void note_receipt(u64 cgroup_id)
{
	struct pw_interrupts *here = interrupts_here();

	if (!here)
		return;
	here->packets++;
	for (u64 at = 0; cgroup_id && at < MAX_RECEIPTS; at++) {
		struct pw_receipt *receipt = &here->receipts[at];

		if (at == here->nr_receipts) {
			*receipt = (struct pw_receipt){ cgroup_id, 1 };
			here->nr_receipts++;
			return;
		}
		if (receipt->cgroup_id == cgroup_id) {
			receipt->packets++;
			return;
		}
	}
}
