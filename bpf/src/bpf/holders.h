/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A task that is throttled in the middle of a system call or fault may hold any kernel lock, and
 * whoever needs that lock would wait as long as it does. So one that has been left in the kernel
 * for KERNEL_PATIENCE_NS is hurried until it is about to return to user space, where it holds none.
 * The time is charged as debt. A task cannot start another system call without a proper turn or a
 * rescue. One that is still in the kernel when its hurry runs out gets a little more now and then.
 */
#pragma once

#include "task.h"

extern int bpf_task_work_schedule_resume(struct task_struct *p, struct bpf_task_work *work, void *map,
					 bpf_task_work_callback_t callback) __weak __ksym;
/* The name that Linux 6.18 gives it. */
extern int bpf_task_work_schedule_resume_impl(struct task_struct *p, struct bpf_task_work *work, void *map,
					      bpf_task_work_callback_t callback, void *program) __weak __ksym;

struct pw_return {
	struct bpf_task_work work;
};

/* By the address of the task's record. An entry stays until the task exits. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 65536);
	__type(key, u64);
	__type(value, struct pw_return);
} returns SEC(".maps");

/* A task on its way to user space has at most this many frames, the scheduler's own aside. */
#define RETURN_FRAMES 3
#define EXTRA_HURRY_NS (5 * MSEC)

static inline void holder_starts_afresh(task_t *task)
{
	task->hurried_ns = 0;
	task->returns = 0;
}

/* A task that wakes from a wait for a lock has been handed it, and the next in line wait for it. */
static inline void holder_wakes(task_t *task)
{
	if (task->slept_in_kernel)
		holder_starts_afresh(task);
}

/* Even a rescue can end with the task inside a system call that it has just begun. */
static inline void holder_begins_turn(task_t *task)
{
	if (task->hurried)
		return;
	task->holding = false;
	holder_starts_afresh(task);
}

/* From ops.enqueue: notes that a task may be in the kernel. Looking can wait, as most run soon. */
static inline void holder_suspect(cpu_t *cpu, task_t *task, bool woke, u64 now_ns)
{
	task->in_kernel = (!woke || task->slept_in_kernel) && !task->system && !task->hurried &&
			  task_can_be_throttled(task);
	task->handed_over = task->in_kernel && woke &&
			    (!task_is_fair(task) || !cap_allowance(task->group, cpu, 0, now_ns));
}

static int holder_returned(struct bpf_map *map, void *key, void *value)
{
	task_t *task = (task_t *)*(u64 *)key;

	use_arena();
	task->expected = false;
	if (!task->hurried)
		return 0;
	task->hurried_ns = MAX_HURRY_NS;
	task->returns++;
	IRQS_OFF(task_poke(task));
	return 0;
}

/* This fails for a task that is stopped inside holder_returned, which needs no hurry. */
static inline bool holder_await_return(task_t *task, struct task_struct *p)
{
	struct pw_return fresh = {}, *entry;
	u64 key = (u64)task;

	if (!task->awaited)
		bpf_map_update_elem(&returns, &key, &fresh, BPF_NOEXIST);
	entry = bpf_map_lookup_elem(&returns, &key);
	if (!entry)
		return false;
	task->awaited = true;
	if (bpf_ksym_exists(bpf_task_work_schedule_resume))
		return !bpf_task_work_schedule_resume(p, &entry->work, &returns, holder_returned);
	return bpf_ksym_exists(bpf_task_work_schedule_resume_impl) &&
	       !bpf_task_work_schedule_resume_impl(p, &entry->work, &returns, holder_returned, NULL);
}

/* Looks at a suspect that has waited long enough. */
static inline void holder_examine(task_t *task, struct task_struct *p, u64 now_ns)
{
	u64 frames[RETURN_FRAMES + 1];

	if (!task->in_kernel || now_ns < task->waits_since_ns + kernel_patience(task))
		return;
	task->in_kernel = false;
	task->holding = bpf_get_task_stack(p, frames, sizeof(frames), 0) == sizeof(frames);
	if (task->holding && !task->expected)
		task->holding = task->expected = holder_await_return(task, p);
	if (task->holding)
		task->hurried_ns = earlier(task->hurried_ns, MAX_HURRY_NS - EXTRA_HURRY_NS);
}

static inline void holder_forget(task_t *task)
{
	u64 key = (u64)task;

	if (task->awaited)
		bpf_map_delete_elem(&returns, &key);
}
