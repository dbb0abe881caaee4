/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The reclaimed tier: iris and cbs paths share the time of CPUs that would idle. Proportions hold
 * across the host, so there is one queue. Its lock is taken by a CPU with nothing else to do, and
 * when such a path goes from no waiting task to one.
 */
#pragma once

#include "path.h"

/* Fair work that waits on another CPU is noticed after at most this long. */
#define RECLAIMED_SLICE_NS (2 * MSEC)

static inline bool reclaim_has_work(void)
{
	return host->reclaim.edf.ready.root || host->reclaim.edf.recharging.root;
}

/* The reclaim lock is held. */
SUBPROG int spare_wake(path_t *path __arg_arena, u64 now_ns)
{
	if (path->spare.link.linked || path->removed)
		return 0;
	path->spare_busy = true;
	reclaim_wake(&host->reclaim, &path->spare, path->algorithm == PW_CBS, now_ns);
	return 0;
}

/* After a task has been linked in @path under its lock, which orders this read. */
static inline void reclaimed_offer(path_t *path, u64 now_ns)
{
	if (path->spare_busy)
		return;
	lock(&host->reclaim_lock);
	spare_wake(path, now_ns);
	unlock(&host->reclaim_lock);
}

SUBPROG int reclaimed_charge(path_t *path __arg_arena, u64 ran_ns)
{
	lock(&host->reclaim_lock);
	reclaim_charge(&host->reclaim, &path->spare, path->algorithm == PW_CBS, ran_ns);
	path->counters.reclaimed_ns += ran_ns;
	unlock(&host->reclaim_lock);
	return 0;
}

/* Runs a task of @path, or takes its server out of the queue if none waits. */
SUBPROG bool spare_serve(path_t *path __arg_arena, cpu_t *cpu __arg_arena, u64 now_ns)
{
	u64 length_ns = 0;
	task_t *task;

	lock(&path->lock);
	task = (task_t *)path_choose(path, cpu, now_ns);
	if (task)
		length_ns = earlier(cap_allowance(task->group, cpu, 0, now_ns), RECLAIMED_SLICE_NS);
	if (length_ns) {
		grant(cpu, task, TIER_RECLAIMED, NULL, length_ns, now_ns);
		claim(cpu);
	} else if (task || !path->nr_waiting) {
		/* Under a spent cap, the end of its next guaranteed turn offers it again. */
		if (task && task->state == TASK_WAITS)
			path_link(path, task);
		path->spare_busy = false;
		edf_remove(&host->reclaim.edf, &path->spare);
	}
	unlock(&path->lock);
	return length_ns;
}

static inline path_t *spare_path(void __arena *server)
{
	return holder_of(server, struct pw_path, spare);
}

/* Affinity can keep the earliest server's tasks off this CPU. It goes to the others in turn. */
static inline bool spare_serve_any(tree_t *tree, cpu_t *cpu, u64 now_ns)
{
	for (link_t *at = tree->first, *next; at && can_loop; at = next) {
		next = tree_next(at);
		if (spare_serve(spare_path(at), cpu, now_ns))
			return true;
	}
	return false;
}

SUBPROG bool reclaimed_pick(cpu_t *cpu __arg_arena, u64 now_ns)
{
	path_t *running = cpu->running ? cpu->current.task->path : NULL;
	reclaim_t *reclaim = &host->reclaim;
	bool served = false;
	server_t *server;

	if (!path_reclaims(running) && !reclaim_has_work())
		return false;
	lock(&host->reclaim_lock);
	if (path_reclaims(running))
		spare_wake(running, now_ns);
	while ((server = reclaim_earliest(reclaim, now_ns)) && can_loop) {
		served = spare_serve(spare_path(server), cpu, now_ns);
		if (served || server->link.linked)
			break;
	}
	if (server && !served)
		served = spare_serve_any(&reclaim->edf.ready, cpu, now_ns) ||
			 spare_serve_any(&reclaim->edf.recharging, cpu, now_ns);
	unlock(&host->reclaim_lock);
	return served;
}
