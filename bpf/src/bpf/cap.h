/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * cpu.max, which the kernel stops enforcing under sched_ext. An overshoot is carried as debt, so
 * the average is exact.
 *
 * A path's guaranteed time does not draw on the caps at or above its cgroup. Its bandwidth is
 * withheld from their quotas instead, where nobody else can drain it.
 */
#pragma once

#include "group.h"

/* Use is taken from a cap in batches of this size, and no turn under a cap is shorter. */
#define CAP_BATCH_NS (100 * USEC)

static inline bool group_is_capped(group_t *group)
{
	return group->cap.period_ns;
}

static inline bool group_is_under_cap(group_t *group)
{
	while (!group_is_capped(group) && group->parent && can_loop)
		group = group->parent;
	return group_is_capped(group);
}

static inline u64 cap_unreserved_quota(group_t *group)
{
	u64 id = group->id, *bandwidth = bpf_map_lookup_elem(&withheld, &id);
	u64 needed_ns = bandwidth ? *bandwidth * (group->cap.period_ns / USEC) / (PW_WHOLE_CPU / USEC) : 0;

	return group->cap.quota_ns - earlier(needed_ns, group->cap.quota_ns);
}

SUBPROG int cap_refill(group_t *group __arg_arena, u64 now_ns)
{
	struct pw_cap __arena *cap = &group->cap;

	lock(&cap->lock);
	if (cap->period_ns && now_ns >= cap->refill_ns) {
		u64 periods = (now_ns - cap->refill_ns) / cap->period_ns + 1;
		u64 quota_ns = cap_unreserved_quota(group), used_ns = group->capped_used_ns;
		u64 most_debt_ns = MAX_REPAYMENT_NS / cap->period_ns * cap->quota_ns;
		u64 allowed_ns = later(cap->allowed_ns, used_ns - most_debt_ns);

		/* In this order: a CPU that sees the new time reads the allowance without the lock. */
		cap->allowed_ns = earlier(allowed_ns + earlier(periods, 1 << 16) * quota_ns,
					  used_ns + quota_ns + cap->burst_ns);
		__sync_fetch_and_add(&cap->refill_ns, periods * cap->period_ns);
	}
	unlock(&cap->lock);
	return 0;
}

static inline s64 cap_left(group_t *group, u64 now_ns)
{
	if (now_ns >= group->cap.refill_ns)
		cap_refill(group, now_ns);
	barrier();
	return group->cap.allowed_ns - group->capped_used_ns;
}

static inline bool cap_is_spent(group_t *group, u64 now_ns)
{
	return group && group_is_capped(group) && cap_left(group, now_ns) <= 0;
}

/*
 * How long a task of @group may run on @cpu under the caps deeper than @level: zero if one is
 * spent, NEVER if there are none. What is left is spread over the CPUs the cgroup is using.
 */
SUBPROG u64 cap_least_left(group_t *group __arg_arena, cpu_t *cpu __arg_arena, u32 level, u64 now_ns)
{
	u64 allowance_ns = NEVER;

	for (; group->level > level && can_loop; group = group->parent) {
		s64 left_ns;

		if (!group_is_capped(group))
			continue;
		left_ns = cap_left(group, now_ns);
		if (left_ns <= 0)
			return 0;
		left_ns = (u64)left_ns / 256 * share_of(group, cpu)->fraction / (FRACTION_ONE / 256);
		allowance_ns = earlier(allowance_ns, later(left_ns, CAP_BATCH_NS));
	}
	return allowance_ns;
}

static inline u64 cap_allowance(group_t *group, cpu_t *cpu, u32 level, u64 now_ns)
{
	return group_is_under_cap(group) ? cap_least_left(group, cpu, level, now_ns) : NEVER;
}

static inline void cap_charge(share_t *share, u64 ran_ns)
{
	u64 batch_ns = share->uncounted_ns + ran_ns;

	if (batch_ns >= CAP_BATCH_NS / 2) {
		__sync_fetch_and_add(&share->entity.group->capped_used_ns, batch_ns);
		batch_ns = 0;
	}
	share->uncounted_ns = batch_ns;
}

/* Takes a cgroup out of this CPU's fair tree until its next refill. The CPU is locked. */
SUBPROG int cap_throttle(cpu_t *cpu __arg_arena, share_t *share __arg_arena, u64 now_ns)
{
	group_t *group = share->entity.group;

	entity_unlink(&share->entity);
	if (share->throttle.linked)
		return 0;
	group_hold(group);
	share->throttled_at_ns = now_ns;
	tree_insert(&cpu->throttled, &share->throttle, group->cap.refill_ns);
	return 0;
}

static inline void cap_count_throttling(share_t *share, u64 now_ns)
{
	group_t *group = share->entity.group;
	u64 id = group->id, period = share->throttle.key;
	struct pw_throttling *counters = bpf_map_lookup_elem(&throttling, &id);

	if (!counters)
		return;
	__sync_fetch_and_add(&counters->throttled_ns, now_ns - share->throttled_at_ns);
	if (__sync_lock_test_and_set(&group->cap.counted_refill_ns, period) != period)
		__sync_fetch_and_add(&counters->periods, 1);
}

static inline u64 cap_next_refill(cpu_t *cpu)
{
	return cpu->throttled.first ? cpu->throttled.first->key : NEVER;
}

/* Brings back the cgroups whose refill is due. One still in debt is throttled again when picked. */
SUBPROG int cap_unthrottle(cpu_t *cpu __arg_arena, u64 now_ns)
{
	while (cap_next_refill(cpu) <= now_ns && can_loop) {
		share_t *share = holder_of(cpu->throttled.first, struct pw_share, throttle);

		cap_count_throttling(share, now_ns);
		tree_remove(&cpu->throttled, &share->throttle);
		if (share->entity.children.root && !share->entity.link.linked)
			entity_link(&share->entity);
		group_release(share->entity.group);
	}
	return 0;
}

static inline void cap_set(group_t *group, u64 period_us, u64 quota_us, u64 burst_us)
{
	struct pw_cap __arena *cap = &group->cap;
	struct pw_throttling none = {};
	bool capped = quota_us != ~0ULL;
	u64 id = group->id, now_ns = bpf_ktime_get_ns();

	if (capped)
		bpf_map_update_elem(&throttling, &id, &none, BPF_NOEXIST);
	IRQS_OFF({
		lock(&cap->lock);
		cap->quota_ns = capped ? quota_us * USEC : 0;
		cap->burst_ns = burst_us * USEC;
		/* As under the stock scheduler, a write starts a new period. */
		cap->allowed_ns = group->capped_used_ns;
		cap->refill_ns = now_ns;
		cap->period_ns = capped ? period_us * USEC : 0;
		unlock(&cap->lock);
	});
}
