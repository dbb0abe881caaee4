/* SPDX-License-Identifier: GPL-2.0-only */
/* A task's record: what it is bound to, and taking it out of the queues when that changes. */
#pragma once

#include "guest.h"
#include "observe.h"
#include "settle.h"
#include "waiting.h"

#define SIGKILL 9
#define PF_SIGNALED 0x400
#define TASK_UNINTERRUPTIBLE 2
#define SCHED_IDLE 5
#define NICE_0_PRIORITY 120
#define JOBCTL_TRAP_FREEZE (1UL << 23)

static inline void task_leave_path_queue(task_t *task)
{
	path_t *path = task->path;

	/* Always through the lock: a CPU that has just unlinked the task may still be claiming it. */
	if (!path || task->state == TASK_AWAY || task->state == TASK_RUNS)
		return;
	lock(&path->lock);
	path_unlink(path, task);
	unlock(&path->lock);
}

/* Takes a task that is not running out of every queue. No lock is held. */
SUBPROG int task_withdraw(task_t *task __arg_arena)
{
	cpu_t *cpu = task->cpu;

	if (task->state == TASK_AWAY)
		return 0;
	task_leave_path_queue(task);
	lock(&cpu->lock);
	waiting_remove(cpu, task);
	entity_unlink(&task->fair);
	task->state = TASK_AWAY;
	unlock(&cpu->lock);
	return 0;
}

/*
 * The one way a task changes path. It is in no path's queue, and if it is running, its time has
 * been settled and the caller is about to choose again. Takes over the reference to @path.
 */
static inline void task_rebind(task_t *task, path_t *path)
{
	path_t *old = task->path;

	if (path != old) {
		if (old)
			post_fair_time(old, task);
		task->path = path;
		task->queued.parent = NULL;
		task->unqueued_ns = 0;
	}
	path_release(old);
}

static inline void task_set_account(task_t *task, u64 cgroup_id)
{
	if (task->prompt_ns)
		post_prompt_wakes(task);
	task->account = cgroup_id;
}

/* A signal or the freezer takes effect only when the task runs. */
static inline bool must_run_to_stop(const struct task_struct *p)
{
	return p->flags & PF_SIGNALED || p->pending.signal.sig[0] & 1UL << (SIGKILL - 1) ||
	       p->jobctl & JOBCTL_TRAP_FREEZE;
}

/* Whether a budget or a cap can keep @task from running while CPUs idle. */
static inline bool task_can_be_throttled(task_t *task)
{
	return !task_is_fair(task) || group_is_under_cap(task->group);
}

/*
 * With migration disabled on a CPU where its path has no server, it could not use its budget.
 *
 * Every hurry ends like that, inside a BPF program. Letting the task out may carry it into another
 * system call and another hurry, so that is not repeated once its path is deep in debt.
 */
static inline bool task_is_marooned(task_t *task)
{
	bool marooned = task->stuck && task->path, solvent = task->returns < 2;

	if (!marooned)
		return false;
	lock(&task->path->lock);
	for (seat_t *seat = task->path->seats; seat && can_loop; seat = seat->next) {
		marooned &= seat->cpu != task->cpu || seat->server.ends_ns != NEVER;
		solvent |= precedes(task->path->debt_ns - seat->server.left_ns,
				    seat->server.budget_ns + MAX_HURRY_NS);
	}
	unlock(&task->path->lock);
	return marooned && solvent;
}

/* Kernel threads and the agent belong to no path, so that none can throttle them. */
SUBPROG int task_find_path(task_t *task __arg_arena, struct task_struct *p __arg_trusted)
{
	u64 cgroup_id = 0;
	path_t *own;

	__sync_lock_test_and_set(&task->stale, 0);
	task->system = p->flags & PF_KTHREAD || p->tgid == agent_tgid;
	own = task->system ? NULL : path_hold_above(p, &cgroup_id);
	task_rebind(task, guest_choose(task, p, own, &cgroup_id));
	task_set_account(task, cgroup_id);
	if (meter_bind(task, p->tgid == 1 ? 0 : cgroup_id)) {
		__sync_fetch_and_add(&host->halted.references, 1);
		task_rebind(task, &host->halted);
	}
	return 0;
}

static inline void task_follow_path(task_t *task, struct task_struct *p)
{
	if (task->stale || (task->domain && guest_has_moved(task, p)))
		task_find_path(task, p);
}

/* Brings the record up to date. The task is in no tree of waiting tasks. */
static inline void task_refresh(task_t *task, struct task_struct *p)
{
	task_follow_path(task, p);
	task->pid = p->pid;
	if (task->hurried_ns >= MAX_HURRY_NS)
		task->holding = false;
	/* Taken from its server's CPU in a hurry, it would end up marooned. */
	task->stuck = is_migration_disabled(p) || (task->holding && !task_is_fair(task));
	task->movable = !task->stuck && p->nr_cpus_allowed > 1;
	task->hurried = (task->holding || must_run_to_stop(p) || task_is_marooned(task)) &&
			task_can_be_throttled(task);
}

/*
 * Tells the scheduler that something about a task has changed. The caller does not hold the task's
 * run queue, so its CPU does the work: at once if the task is runnable, else when it wakes.
 */
SUBPROG int task_poke(task_t *task __arg_arena)
{
	cpu_t *cpu;

	/* A task that moves after this sees the flag; one that moved before has its CPU read below. */
	__sync_lock_test_and_set(&task->stale, 1);
	cpu = task->cpu;
	lock(&cpu->lock);
	if (task->cpu == cpu && task->state != TASK_AWAY) {
		if (task->waiting.linked && !task->system)
			tree_move(&cpu->waiting, &task->waiting, 0);
		preempt(cpu);
	}
	unlock(&cpu->lock);
	return 0;
}

static inline void poke(struct task_struct *p)
{
	task_t *task = task_of(p);

	if (task)
		IRQS_OFF(task_poke(task));
}

static inline void poke_process(struct task_struct *p)
{
	struct task_struct *thread;

	bpf_rcu_read_lock();
	bpf_for_each(task, thread, p, BPF_TASK_ITER_PROC_THREADS)
		poke(thread);
	bpf_rcu_read_unlock();
}

static inline void task_read_mask(task_t *task, const struct cpumask *mask)
{
	u64 words[MASK_WORDS] = {};

	bpf_probe_read_kernel(words, (nr_cpus + 63) / 64 * sizeof(u64), mask);
	for (int word = 0; word < MASK_WORDS; word++)
		((volatile word_t *)task->mask)[word] = words[word];
}

/* Each step of nice is a factor of 1.25. The weight that ops.set_weight passes is too coarse above 15. */
static inline void task_read_weight(task_t *task, const struct task_struct *p)
{
	u64 weight = NORMAL_WEIGHT;

	for (s32 nice = p->static_prio - NICE_0_PRIORITY; nice && can_loop; nice += nice < 0 ? 1 : -1)
		weight = nice < 0 ? weight * 5 / 4 : weight * 4 / 5;
	task->fair.idle = task->queued.idle = p->policy == SCHED_IDLE;
	if (task->fair.idle)
		weight = IDLE_WEIGHT;
	entity_reweigh(&task->fair, weight);
	task->queued.weight = weight;
}

/* The task is in no queue. Its place among its old siblings means nothing among the new. */
static inline void task_set_group(task_t *task, group_t *group)
{
	group_t *old = task->group;

	task->group = group_hold(group);
	task->fair.parent = task->queued.parent = NULL;
	group_release(old);
}
