/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Finding a task in a hierarchy and handing it to a CPU.
 *
 * A task is handed over under the lock of the queue it was found in. Its affinity cannot change
 * until it has left that queue, and the kernel drops a hand-over that was made before the task's
 * latest enqueue, so it never reaches a CPU it may not use. If two CPUs claim it from different
 * queues, the kernel lets one win and calls ops.dispatch again on the other.
 */
#pragma once

#include "plan.h"

enum pw_search {
	/* A task that may run on the CPU: one that waits, or the one it is running. */
	FOR_THIS_CPU,
	/* The same, but stop at a cgroup whose cap is spent rather than pass it by. */
	FOR_THIS_CPU_OR_SPENT,
	/* A waiting task that some other CPU could take. */
	FOR_ANOTHER_CPU,
};

static inline bool task_is_running_on(task_t *task, cpu_t *cpu)
{
	return cpu->running && cpu->current.task == task;
}

static inline bool task_suits(task_t *task, cpu_t *cpu, enum pw_search search)
{
	if (search == FOR_ANOTHER_CPU)
		return task->state == TASK_WAITS && task->movable;
	return task->state == TASK_WAITS ? task_may_use(task, cpu) : task_is_running_on(task, cpu);
}

/* A guest stands at the top of its path's queue, where the search passes none of its cgroups. */
static inline bool is_capped_guest(entity_t *entity, cpu_t *cpu, u64 now_ns)
{
	task_t *task = entity->task;

	return task->guest && entity == &task->queued && !cap_allowance(task->group, cpu, 0, now_ns);
}

/* The first entity that suits, from @from onwards under @root, in the order they would run. */
SUBPROG u64 search_from(entity_t *root __arg_arena, entity_t *from __arg_arena, cpu_t *cpu __arg_arena,
			enum pw_search search, u64 now_ns)
{
	entity_t *entity = from;

	while (entity && can_loop) {
		if (entity->task) {
			if (task_suits(entity->task, cpu, search) && !is_capped_guest(entity, cpu, now_ns))
				break;
		} else if (!cap_is_spent(entity->group, now_ns)) {
			entity = entity_first(entity);
			continue;
		} else if (search == FOR_THIS_CPU_OR_SPENT) {
			break;
		}
		entity = entity_skip(root, entity);
	}
	return (u64)entity;
}

static inline entity_t *search_under(entity_t *root, cpu_t *cpu, enum pw_search search, u64 now_ns)
{
	entity_t *first = entity_first(root);

	return first ? (entity_t *)search_from(root, first, cpu, search, now_ns) : NULL;
}

/* Records that @task is to have @cpu for at most @length_ns, which may be NEVER. */
static inline void grant(cpu_t *cpu, task_t *task, enum pw_tier tier, seat_t *seat, u64 length_ns, u64 now_ns)
{
	cpu->next.task = task;
	cpu->next.seat = seat;
	cpu->next.tier = tier;
	cpu->next.at_ns = now_ns;
	cpu->next.until_ns = earlier(now_ns + length_ns, NEVER);
	cpu->idle = false;
	if (task->state != TASK_RUNS)
		task->state = TASK_CLAIMED;
}

static inline void hand_to_kernel(task_t *task, u64 queue)
{
	/* A task loses its pid only by running, and one that has is never in our queues. */
	struct task_struct *p = bpf_task_from_pid(task->pid);

	if (!p) {
		scx_bpf_error("queued task %d does not exist", task->pid);
		return;
	}
	scx_bpf_dsq_insert(p, queue, SLICE_NS, 0);
	bpf_task_release(p);
}

/* From ops.dispatch: moves the task just granted to this CPU, unless it is already running here. */
static inline void claim(cpu_t *cpu)
{
	if (!task_is_running_on(cpu->next.task, cpu))
		hand_to_kernel(cpu->next.task, SCX_DSQ_LOCAL);
}

/*
 * A task is enqueued before its CPU has finished switching away from it, and each BPF program that
 * runs meanwhile disables its migration for a moment. Linux 6.18 takes that for a fatal error if it
 * is moving the task just then. So a CPU that has claimed one from afar waits, with no lock held.
 */
SUBPROG int await_switch(task_t *task __arg_arena)
{
	struct task_struct *claimed = bpf_task_from_pid(task->pid);

	if (!claimed)
		return 0;
	/* The field's width differs between kernels. */
	while (BPF_CORE_READ_BITFIELD(claimed, on_cpu) && task->state == TASK_CLAIMED && can_loop)
		barrier();
	bpf_task_release(claimed);
	return 0;
}
