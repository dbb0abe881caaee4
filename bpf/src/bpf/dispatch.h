/* SPDX-License-Identifier: GPL-2.0-only */
/* Choosing what a CPU runs next. */
#pragma once

#include "holders.h"
#include "wake.h"

/* Bounds the work done in one go with interrupts off. */
#define REVIEWS_AT_ONCE 16

static inline bool needs_review(task_t *task)
{
	return task->stale || task->in_kernel;
}

static inline task_t *next_to_review(cpu_t *cpu, u64 now_ns)
{
	task_t *task;

	/* One that is on its way to another CPU needs no attention here, however long that takes. */
	while (cpu->waiting.first && waiting_task(cpu->waiting.first)->state != TASK_WAITS && can_loop)
		tree_remove(&cpu->waiting, cpu->waiting.first);
	task = (task_t *)waiting_first(&cpu->waiting, cpu, now_ns);
	return task && needs_review(task) ? task : NULL;
}

/* Queues a waiting task afresh. This CPU's run queue is locked, which keeps the task here. */
SUBPROG int requeue(cpu_t *cpu __arg_arena, task_t *task __arg_arena, s32 pid, u64 now_ns)
{
	struct task_struct *p = bpf_task_from_pid(pid);

	if (!p)
		return 0;
	if (scx_bpf_task_cpu(p) == cpu->id && task_of(p) == task && task->state == TASK_WAITS) {
		task_withdraw(task);
		holder_examine(task, p, now_ns);
		task_refresh(task, p);
		lock(&cpu->lock);
		fair_join(cpu, task, now_ns);
		if (!task_wait(cpu, task, false, now_ns) && task_takes_idle_time(task) && task->movable)
			wake_idle_cpu(p);
	}
	bpf_task_release(p);
	return 0;
}

/* Acts on waiting tasks that were poked, or have sat too long in the kernel. The CPU is locked. */
SUBPROG int review_waiting(cpu_t *cpu __arg_arena, u64 now_ns)
{
	for (u32 done = zero; done < REVIEWS_AT_ONCE && can_loop; done++) {
		task_t *task = next_to_review(cpu, now_ns);
		s32 pid;

		if (!task)
			break;
		pid = task->pid;
		unlock(&cpu->lock);
		requeue(cpu, task, pid, now_ns);
		lock(&cpu->lock);
	}
	return 0;
}

/* Asks each tier in turn. Called and returns with the CPU locked, and drops it to look at others. */
static inline bool choose(cpu_t *cpu, u64 now_ns)
{
	bool found;

	if ((guaranteed_has_work(cpu, now_ns) && guaranteed_pick(cpu, now_ns)) || rescue_pick(cpu, now_ns))
		return true;
	if (cpu->has_dying) {
		unlock(&cpu->lock);
		found = cpu->has_dying = scx_bpf_dsq_move_to_local(DYING_QUEUE, 0);
		lock(&cpu->lock);
		if (found)
			return true;
	}
	if (cpu->root->children.root && balance_is_due(cpu, now_ns)) {
		unlock(&cpu->lock);
		found = balance(cpu, now_ns);
		lock(&cpu->lock);
		if (found)
			return true;
	}
	if (fair_pick(cpu, now_ns))
		return true;
	unlock(&cpu->lock);
	found = (nr_cpus > 1 && steal(cpu, now_ns)) || reclaimed_pick(cpu, now_ns);
	lock(&cpu->lock);
	return found || shelter_pick(cpu, now_ns);
}

/*
 * On Linux 7.3, handing a task to an idle CPU from ops.dispatch makes the following schedule() skip
 * its clock update, so the task's whole turn would go uncounted, by us and in cpu.stat. A needless
 * schedule() just after the switch uses up that skip.
 */
static inline void refresh_clock(cpu_t *cpu)
{
	if (bpf_core_field_exists(struct rq, next_class))
		scx_bpf_kick_cpu(cpu->id, 0);
}

/* The chosen task's turn begins. The CPU is locked. */
static inline void begin_turn(cpu_t *cpu, u64 now_ns)
{
	task_t *task = cpu->next.task;

	holder_begins_turn(task);
	cpu->current.task = task;
	cpu->current.seat = cpu->next.seat;
	cpu->current.tier = cpu->next.tier;
	cpu->current.until_ns = cpu->next.until_ns;
	cpu->next.task = NULL;
	cpu->next.seat = NULL;
	cpu->started_ns = now_ns;
	if (now_ns < recording_until_ns)
		observe_turn(cpu);
}

/*
 * A task starts that we did not choose by name: a dying one, or any while the kernel bypasses us.
 * It has its short turn whatever else is due, because ops.dispatch may not be there to replace it.
 */
static inline void begin_unplanned_turn(cpu_t *cpu, task_t *task, u64 now_ns)
{
	cpu->current.task = task;
	cpu->current.seat = NULL;
	cpu->current.tier = TIER_RESCUE;
	cpu->due_ns = cpu->current.until_ns = now_ns + MIN_SLICE_NS;
	cpu->started_ns = now_ns;
}

/* On the tick: catches a CPU that went idle just as a task began to wait here. The CPU is locked. */
static inline void advertise_surplus(cpu_t *cpu, u64 now_ns)
{
	entity_t *entity = search_under(cpu->root, cpu, FOR_ANOTHER_CPU, now_ns);
	task_t *task = entity ? entity->task : NULL;
	struct task_struct *p;

	if (task)
		surplus_mark(cpu, true);
	else if (cpu->waiting.first && path_reclaims(waiting_task(cpu->waiting.first)->path))
		task = waiting_task(cpu->waiting.first);
	p = task ? bpf_task_from_pid(task->pid) : NULL;
	if (!p)
		return;
	wake_idle_cpu(p);
	bpf_task_release(p);
}
