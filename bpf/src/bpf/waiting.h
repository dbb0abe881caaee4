/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The tasks that wait on a CPU, whatever their tier, ordered by when they need attention. The
 * kernel unloads a scheduler that leaves any of them for 30 seconds, throttled or not.
 */
#pragma once

#include "claim.h"

/* A lone task of a hard path can rightly wait for almost two of the longest periods. */
#define STARVED_NS (8 * SEC_NS)
/* How long a throttled task may sit on whatever it held when it was preempted in the kernel. */
#define KERNEL_PATIENCE_NS (10 * MSEC)
/* The same, for one that has been woken while throttled. A whole queue may each be waiting this long. */
#define HANDOVER_PATIENCE_NS (100 * USEC)
/* A task is hurried out of the kernel for no longer than this at a stretch, and then waits this long. */
#define MAX_HURRY_NS (20 * MSEC)
#define LONG_PATIENCE_NS (500 * MSEC)

static inline task_t *waiting_task(link_t *link)
{
	return holder_of(link, struct pw_task, waiting);
}

static inline tree_t *waiting_tree(cpu_t *cpu, task_t *task)
{
	return task->system ? &cpu->waiting_system : &cpu->waiting;
}

static inline u64 kernel_patience(task_t *task)
{
	if (task->handed_over)
		return HANDOVER_PATIENCE_NS;
	return task->hurried_ns >= MAX_HURRY_NS && !task->returns ? LONG_PATIENCE_NS : KERNEL_PATIENCE_NS;
}

/* The wait goes on through changes of affinity or cgroup, as the watchdog's does. */
static inline void waiting_add(cpu_t *cpu, task_t *task, u64 now_ns)
{
	u64 patience_ns = task->in_kernel ? kernel_patience(task) : STARVED_NS;

	if (!task->waits_since_ns)
		task->waits_since_ns = now_ns;
	tree_insert(waiting_tree(cpu, task), &task->waiting, task->waits_since_ns + patience_ns);
	task->state = TASK_WAITS;
}

static inline void waiting_remove(cpu_t *cpu, task_t *task)
{
	if (task->waiting.linked)
		tree_remove(waiting_tree(cpu, task), &task->waiting);
}

/* The first task in @tree that needs attention by @by_ns and that @cpu can run. */
SUBPROG u64 waiting_first(tree_t *tree __arg_arena, cpu_t *cpu __arg_arena, u64 by_ns)
{
	for (link_t *at = tree->first; at && at->key <= by_ns && can_loop; at = tree_next(at))
		if (task_suits(waiting_task(at), cpu, FOR_THIS_CPU))
			return (u64)waiting_task(at);
	return 0;
}

static inline task_t *waiting_starved(cpu_t *cpu, u64 now_ns)
{
	link_t *first = cpu->waiting.first;
	task_t *task;

	if (!first || first->key > now_ns)
		return NULL;
	task = (task_t *)waiting_first(&cpu->waiting, cpu, now_ns);
	return task && now_ns >= task->waits_since_ns + STARVED_NS ? task : NULL;
}

/* Starved tasks go ahead of the fair tier, for the shortest turn. The CPU is locked. */
static inline bool rescue_pick(cpu_t *cpu, u64 now_ns)
{
	task_t *task = waiting_starved(cpu, now_ns);

	if (!task)
		return false;
	grant(cpu, task, TIER_RESCUE, NULL, MIN_SLICE_NS, now_ns);
	claim(cpu);
	return true;
}

struct rq___sheltering {
	struct sched_dl_entity ext_server;
} __attribute__((preserve_access_index));

/*
 * In ops.dispatch: whether it is the kernel's deadline server that asks, to run us beside a real-time
 * task. The server may just have used up its time and left its queue, or that task gone to sleep.
 */
static inline bool is_sheltered(void)
{
	struct rq *rq =
		bpf_core_field_exists(struct rq___sheltering, ext_server) ? scx_bpf_locked_rq() : NULL;

	return rq && (rq->rt.rt_queued || rq->dl.dl_nr_running);
}

/*
 * If that server finds nothing to run, it stops until the CPU has been without any task of ours,
 * and the real-time task starves them all. So a throttled task runs instead, as debt.
 */
static inline bool shelter_pick(cpu_t *cpu, u64 now_ns)
{
	task_t *task;

	if ((!cpu->running && !cpu->waiting.first) || !is_sheltered())
		return false;
	task = cpu->running ? cpu->current.task : (task_t *)waiting_first(&cpu->waiting, cpu, NEVER);
	if (!task)
		return false;
	grant(cpu, task, TIER_RESCUE, NULL, MSEC, now_ns);
	claim(cpu);
	return true;
}
