/* SPDX-License-Identifier: GPL-2.0-only */
/* The maps that the accounting hooks (accounts/) own, and the scheduler borrows. */
#pragma once

#include "binding.h"
#include "interrupts.h"
#include "intf.h"

#define BY_CGROUP_ID(name, value_type, entries)       \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_HASH);      \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, entries);         \
		__type(key, u64);                     \
		__type(value, value_type);            \
	} name SEC(".maps")

#define STRIPES 16

/* CPUs write to different lines. A tally for each CPU could not be allocated safely as paths come and go. */
struct pw_striped_account {
	struct pw_account account;
	struct {
		struct pw_tally tally;
	} CACHE_LINE stripes[STRIPES];
};

BY_CGROUP_ID(accounts, struct pw_striped_account, PW_MAX_PATHS);

/* The cgroup ids of accounts that the agent should read. The account says why. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} bell SEC(".maps");

/* How often it has been rung. An agent that has heard fewer rings reads every account. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} rings SEC(".maps");

static inline struct pw_account *account_on(u64 cgroup_id)
{
	return bpf_map_lookup_elem(&accounts, &cgroup_id);
}

static inline void ring(struct pw_account *account, u64 cgroup_id)
{
	u32 only = 0;
	u64 *count = bpf_map_lookup_elem(&rings, &only);

	if (!count || __sync_lock_test_and_set(&account->rung, 1))
		return;
	bpf_ringbuf_output(&bell, &cgroup_id, sizeof(cgroup_id), 0);
	__sync_fetch_and_add(count, 1);
}

struct rq___irq_time {
	u64 prev_irq_time;
} __attribute__((preserve_access_index));

/* Without CONFIG_IRQ_TIME_ACCOUNTING, a task's run time includes the interrupts that land on it. */
static inline bool tasks_pay_for_interrupts(void)
{
	return !bpf_core_field_exists(struct rq___irq_time, prev_irq_time);
}
