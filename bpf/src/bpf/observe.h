/* SPDX-License-Identifier: GPL-2.0-only */
/* What the scheduler notes for people to read. No decision depends on it. */
#pragma once

#include "moments.h"
#include "state.h"

/* A worst wait makes way for any other after this long. */
#define WORST_KEPT_NS (3600 * SEC_NS)
#define PROMPT_NS (wake_bounds_ns[PROMPT_BUCKETS - 1])
/* A task that wakes often writes to its path's account only this often. */
#define WAKE_BATCH_NS (10 * MSEC)

const volatile u64 wake_bounds_ns[PW_WAKE_BOUNDS];

/* A time, so that recording ends even if the agent dies. */
static u64 recording_until_ns;

SUBPROG int post_prompt_wakes(task_t *task __arg_arena)
{
	struct pw_account *account = account_on(task->account);

	for (int bucket = 0; bucket < PROMPT_BUCKETS; bucket++) {
		if (account && task->prompt_wakes[bucket])
			__sync_fetch_and_add(&account->wakes.counts[bucket], task->prompt_wakes[bucket]);
		task->prompt_wakes[bucket] = 0;
	}
	if (account)
		__sync_fetch_and_add(&account->wakes.total_ns, task->prompt_ns);
	task->prompt_ns = 0;
	return 0;
}

static inline void count_prompt_wake(task_t *task, u64 now_ns)
{
	u64 waited_ns = task->uncounted_wait_ns;

	task->prompt_wakes[(waited_ns > wake_bounds_ns[0]) + (waited_ns > wake_bounds_ns[1])]++;
	task->prompt_ns += waited_ns;
	task->uncounted_wait_ns = 0;
	if (now_ns < task->wakes_counted_at_ns + WAKE_BATCH_NS)
		return;
	task->wakes_counted_at_ns = now_ns;
	post_prompt_wakes(task);
}

/* Two CPUs can race for the worst wait, and either may win. */
SUBPROG int count_slow_wake(task_t *task __arg_arena, u64 waited_ns)
{
	struct pw_account *account = account_on(task->account);
	u64 ended_ns = task->woke_at_ns + waited_ns, bucket = PROMPT_BUCKETS;
	struct pw_wakes *wakes;

	if (!account)
		return 0;
	wakes = &account->wakes;
	while (bucket < PW_WAKE_BOUNDS && waited_ns > wake_bounds_ns[bucket])
		bucket++;
	__sync_fetch_and_add(&wakes->counts[bucket], 1);
	__sync_fetch_and_add(&wakes->total_ns, waited_ns);
	if (waited_ns > wakes->worst_ns || ended_ns > wakes->worst_at_ns + WORST_KEPT_NS) {
		wakes->worst_ns = waited_ns;
		wakes->worst_at_ns = ended_ns;
		bpf_get_current_comm(wakes->behind, sizeof(wakes->behind));
	}
	return 0;
}

/* @task has woken and is about to run. Counting a prompt start would delay it, so that waits for its end. */
static inline void observe_wake(task_t *task)
{
	u64 waited_ns = bpf_ktime_get_ns() - task->woke_at_ns;

	if (waited_ns > PROMPT_NS)
		count_slow_wake(task, waited_ns);
	else
		task->uncounted_wait_ns = waited_ns;
	task->woke_at_ns = 0;
}

/* The CPU is locked. */
SUBPROG int observe_turn(cpu_t *cpu __arg_arena)
{
	grant_t *turn = &cpu->current;
	path_t *path = turn->task->path;
	struct pw_moment moment = {
		.kind = PW_TURN, .cpu = cpu->id, .pid = turn->task->pid, .tier = turn->tier
	};
	server_t *server = NULL;

	if (!path)
		return 0;
	if (turn->tier == TIER_RECLAIMED)
		server = &path->spare;
	else if (turn->seat && turn->seat->path)
		server = &turn->seat->server;
	else if (turn->seat)
		moment.tier = TIER_RESCUE;
	if (server) {
		moment.left_ns = server->left_ns;
		moment.deadline_ns = server->deadline_ns;
	}
	record(&moment);
	return 0;
}
