/* SPDX-License-Identifier: GPL-2.0-only */
/* Charging the running task's time to everything that it counts against. */
#pragma once

#include "fair.h"
#include "meter.h"
#include "reclaimed.h"

/* A guaranteed turn may put a floor path one budget ahead, and this much for the tick's coarseness. */
#define LEAD_SLACK_NS (8 * MSEC)
/* A floor path can be on every CPU at once, so its time past its budget is counted in batches. */
#define FAIR_BATCH_NS (100 * USEC)

static inline void charge_server(seat_t *seat, u64 ran_ns)
{
	path_t *path = seat->path;
	u64 within_ns = earlier(ran_ns, later(seat->server.left_ns, 0));
	bool had_budget = seat->server.ready;

	edf_charge(&seat->cpu->edf, &seat->server, ran_ns);
	if (!path)
		return;
	__sync_fetch_and_add(&path->counters.guaranteed_ns, within_ns);
	if (ran_ns > within_ns)
		__sync_fetch_and_add(&path->counters.overrun_ns, ran_ns - within_ns);
	if (had_budget && !seat->server.ready && path->algorithm == PW_HARD)
		__sync_fetch_and_add(&path->counters.throttled_ns,
				     later(seat->server.deadline_ns - seat->cpu->settled_at_ns, 0));
}

/* Time that a task outside the fair tier was given to survive, to die or to leave the kernel. */
static inline void charge_excess(path_t *path, u64 ran_ns)
{
	__sync_fetch_and_add(&path->counters.overrun_ns, ran_ns);
	if (path->algorithm == PW_HARD)
		__sync_fetch_and_add(&path->debt_ns, ran_ns);
}

static inline void post_fair_time(path_t *path, task_t *task)
{
	__sync_fetch_and_add(&path->counters.fair_ns, task->uncounted_fair_ns);
	task->uncounted_fair_ns = 0;
}

/* Caps at or above @free_level are not drawn on. */
static inline void charge_groups(cpu_t *cpu, task_t *task, u32 free_level, u64 ran_ns, u64 now_ns)
{
	bool fair = task_is_fair(task);

	for (group_t *group = task->group; group->parent && can_loop; group = group->parent) {
		share_t *share = share_of(group, cpu);

		if (fair)
			share_charge(share, ran_ns, now_ns);
		if (group_is_capped(group) && group->level > free_level)
			cap_charge(share, ran_ns);
	}
}

/*
 * Charges the running task up to @runtime_ns, its sum_exec_runtime. One that @leaves the fair tree
 * does so first, which saves moving it there. The CPU is locked.
 */
SUBPROG int settle(cpu_t *cpu __arg_arena, u64 runtime_ns, bool leaves)
{
	task_t *task = cpu->current.task;
	seat_t *seat = cpu->current.seat;
	path_t *path = task->path;
	u64 ran_ns = runtime_ns - task->settled_ns, unweighed_ns = ran_ns;
	bool reserved = seat && seat->path, weighed = task->fair.link.linked;

	if (leaves)
		entity_unlink(&task->fair);
	if ((s64)ran_ns <= 0)
		return 0;
	cpu->settled_at_ns += ran_ns;
	task->settled_ns = runtime_ns;
	task->unqueued_ns += ran_ns;
	if (task->hurried)
		task->hurried_ns += ran_ns;

	if (task->meter)
		meter_charge(cpu, ran_ns);
	if (seat)
		charge_server(seat, ran_ns);
	if (cpu->current.tier == TIER_RECLAIMED && path_reclaims(path))
		reclaimed_charge(path, ran_ns);
	else if (!reserved && !task_is_fair(task))
		charge_excess(path, ran_ns);
	else if (!reserved && path && (task->uncounted_fair_ns += ran_ns) >= FAIR_BATCH_NS)
		post_fair_time(path, task);

	if (weighed)
		unweighed_ns = entity_charge(&task->fair, ran_ns,
					     cpu->current.tier == TIER_FAIR ? 0 :
					     seat ? seat->server.budget_ns + LEAD_SLACK_NS :
						    LEAD_SLACK_NS);
	if (seat)
		cpu->taken_ns += unweighed_ns;
	charge_groups(cpu, task, reserved ? task_free_level(task, seat->path) : 0, ran_ns,
		      cpu->settled_at_ns);
	return 0;
}
