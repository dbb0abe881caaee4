/* SPDX-License-Identifier: GPL-2.0-only */
/* A task becomes runnable, or gives up the CPU while it still is. */
#pragma once

#include "balance.h"
#include "guaranteed.h"
#include "task.h"

/* A thread that wakes within a path interrupts a sibling that has had this long. */
#define PATH_TURN_NS (500 * USEC)
#define FAIR_TURN_NS (1 * MSEC)

/* The task must be in no queue of another CPU. */
static inline void task_come_to(task_t *task, cpu_t *cpu)
{
	if (task->cpu == cpu)
		return;
	task_withdraw(task);
	/* Ordered against task_poke. */
	__sync_lock_test_and_set((word_t *)&task->cpu, (u64)cpu);
}

static inline bool runs_tier(cpu_t *cpu, enum pw_tier tier)
{
	return cpu->running && cpu->current.tier == tier;
}

/*
 * Whether a task can go straight to the kernel's local queue, from which no other CPU can take it.
 * Not while a real-time task has the CPU, or when another task is already on its way.
 */
static inline bool cpu_is_open(cpu_t *cpu, task_t *task)
{
	return !cpu->next.task && (cpu->running || (cpu->idle && (task->found_idle_cpu || !task->movable)));
}

/*
 * A task that wakes another often has more to hand over, or is about to sleep. It keeps the CPU
 * until it has had a short turn, unless @woken was waiting for a lock, which others may be queueing
 * for. Returns whether that turn is still to end.
 */
static inline bool finish_turn_first(cpu_t *cpu, task_t *woken, u64 now_ns)
{
	u64 until_ns = cpu->started_ns + FAIR_TURN_NS;

	if (now_ns >= until_ns || cpu->current.task->fair.idle || woken->slept_in_kernel ||
	    in_interrupt_handler())
		return false;
	cpu->current.until_ns = earlier(cpu->current.until_ns, until_ns);
	cpu->due_ns = earlier(cpu->due_ns, until_ns);
	/* From another CPU it is left to the tick, since arming would interrupt the turn. */
	if (cpu->id == bpf_get_smp_processor_id())
		timer_follow_plan(cpu, now_ns);
	return true;
}

static inline bool fair_may_start(cpu_t *cpu, task_t *task, u64 now_ns)
{
	if (!task->fair.link.linked || edf_first(&cpu->edf))
		return false;
	if (cpu->running && !runs_tier(cpu, TIER_RECLAIMED) &&
	    (!runs_tier(cpu, TIER_FAIR) || !fair_preempts(cpu, task, now_ns) ||
	     finish_turn_first(cpu, task, now_ns)))
		return false;
	return fair_allowance(cpu, task, now_ns);
}

/* Grants the locked CPU to a task that has just woken, if the tiers would choose it anyway. */
static inline bool wake_directly(cpu_t *cpu, task_t *task, u64 now_ns)
{
	path_t *path = task->path;
	seat_t *seat = NULL;

	if (!cpu_is_open(cpu, task))
		return false;
	if (path && !path->debt_ns && !path->nr_waiting)
		seat = guaranteed_wake_here(path, cpu, now_ns);
	if (seat && seat_is_first(seat)) {
		u64 length_ns = seat_allowance(seat, task, now_ns);

		if (length_ns) {
			seat_grant(seat, task, length_ns, now_ns);
			return true;
		}
	}
	if (seat)
		replan(cpu, now_ns);
	if (!fair_may_start(cpu, task, now_ns))
		return false;
	fair_grant(cpu, task, now_ns);
	return true;
}

/* Whether a woken task that could not start at once still has a claim to be considered now. */
static inline bool deserves_a_look(cpu_t *cpu, task_t *task, u64 now_ns)
{
	if (!task->path || !path_running_on(task->path, cpu) || runs_tier(cpu, TIER_FAIR))
		return false;
	return now_ns >= cpu->started_ns + PATH_TURN_NS;
}

/* Makes a task wait on the locked CPU, whose lock this drops. Returns whether a server takes it. */
SUBPROG bool task_wait(cpu_t *cpu __arg_arena, task_t *task __arg_arena, bool woke, u64 now_ns)
{
	path_t *path = task->path;
	bool look = woke && deserves_a_look(cpu, task, now_ns), taken = false;

	waiting_add(cpu, task, now_ns);
	if (task->system && (woke || !cpu->next.task || cpu->next.seat))
		seat_wake(&cpu->system, now_ns);
	if (task->movable && task->fair.link.linked)
		surplus_mark(cpu, true);
	if (task->system || task->in_kernel)
		replan(cpu, now_ns);
	unlock(&cpu->lock);

	if (path)
		taken = guaranteed_offer(task, now_ns);
	if (path_reclaims(path))
		reclaimed_offer(path, now_ns);
	if (look && !taken)
		preempt(cpu);
	return taken;
}

static inline bool task_takes_idle_time(task_t *task)
{
	return task->fair.link.linked || path_reclaims(task->path);
}

/* Finds a CPU for a task that waits: its own if that has nothing better to do, else an idle one. */
static inline void find_spare_time(cpu_t *cpu, task_t *task, struct task_struct *p, bool searched)
{
	if (!task_takes_idle_time(task))
		return;
	if (cpu->idle)
		scx_bpf_kick_cpu(cpu->id, SCX_KICK_IDLE);
	else if (runs_tier(cpu, TIER_RECLAIMED) && task->fair.link.linked)
		preempt(cpu);
	if (task->movable && !searched && !(cpu->idle && cpu->id == bpf_get_smp_processor_id()))
		wake_idle_cpu(p);
}
