/* SPDX-License-Identifier: GPL-2.0-only */
/* The gate's tables. Only the agent adds to those that can grow, so no packet takes memory. */
#pragma once

#include "../../../bpf/src/bpf/interrupts.h"
#include "intf.h"

#define TABLE(name, kind, key_type, value_type, entries, flags) \
	struct {                                                \
		__uint(type, BPF_MAP_TYPE_##kind);              \
		__uint(map_flags, flags);                       \
		__uint(max_entries, entries);                   \
		__type(key, key_type);                          \
		__type(value, value_type);                      \
	} name SEC(".maps")

#define HASH(name, key_type, value_type, entries) \
	TABLE(name, HASH, key_type, value_type, entries, BPF_F_NO_PREALLOC)

#define LOOPBACK 1

struct gate_tables tables SEC(".bss.tables");
HASH(by_cgroup, u64, u32, MAX_GATED);
/* By lane. */
TABLE(counters, PERCPU_ARRAY, u32, struct gate_counters, MAX_GATED *MAX_CLASSES, 0);

/* Starts a counted loop. From a literal 0 the verifier would walk every round. */
static volatile u32 zero;

#define entry_at(map, index)                                                \
	({                                                                  \
		u32 __index = (index);                                      \
		(typeof((map).value))bpf_map_lookup_elem(&(map), &__index); \
	})

/* NULL past the end. The barriers keep the check in 64 bits, and ahead of the sum, for the verifier. */
#define element_at(array, index)                               \
	({                                                     \
		typeof(&(array)[0]) __element = NULL;          \
		u64 __at = (index);                            \
		barrier_var(__at);                             \
		if (__at < sizeof(array) / sizeof(*(array))) { \
			barrier_var(__at);                     \
			__element = &(array)[__at];            \
		}                                              \
		__element;                                     \
	})

#define path_at(index) element_at(tables.paths, index)
#define lane_at(index) element_at(tables.lanes, index)

/* The clock of meters, slots and lessons. It moves with the tick, and needs no call. */
static inline u64 coarse_clock(void)
{
	return bpf_jiffies64() * tables.host.tick_ns;
}

/* For a time that the agent gave, which is zero if there is none. */
static inline bool is_still_to_come(u64 time_ns)
{
	return time_ns && bpf_ktime_get_coarse_ns() < time_ns;
}

static inline struct sk_buff *kernel_packet(struct __sk_buff *context)
{
	return bpf_cast_to_kern_ctx(context);
}

/* The index of the deepest gated path above @socket, or MAX_GATED. */
static inline u32 path_above(struct sock *socket)
{
	struct cgroup *cgroup = bpf_core_cast(socket->sk_cgrp_data.cgroup, struct cgroup);

	for (; cgroup->level && can_loop; cgroup = cgroup->self.parent->cgroup) {
		u64 id = cgroup->kn->id;
		u32 *index = bpf_map_lookup_elem(&by_cgroup, &id);

		if (index)
			return *index;
	}
	return MAX_GATED;
}
