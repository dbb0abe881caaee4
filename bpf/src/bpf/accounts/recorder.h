/* SPDX-License-Identifier: GPL-2.0-only */
/* Who ran and who waited, under any scheduler. These hooks are attached only during a recording. */
#pragma once

#include "../moments.h"

static inline int record_task(enum pw_moment_kind kind, struct task_struct *p)
{
	struct pw_moment moment = {
		.kind = kind,
		.cpu = p->thread_info.cpu,
		.pid = p->pid,
		.cgroup_id = BPF_CORE_READ(p, cgroups, dfl_cgrp, kn, id),
	};

	BPF_CORE_READ_STR_INTO(&moment.comm, p, comm);
	record(&moment);
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(record_wake, struct task_struct *p)
{
	return record_task(PW_WAKES, p);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(record_birth, struct task_struct *p)
{
	return record_task(PW_WAKES, p);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(record_switch, bool preempted, struct task_struct *previous, struct task_struct *next, u32 state)
{
	return record_task(preempted || !state ? PW_DISPLACES : PW_FOLLOWS, next);
}

/* The hooks would never see a task that runs, or starves, from start to end. */
static inline int roll_call(void)
{
	struct task_struct *p;

	bpf_rcu_read_lock();
	bpf_for_each(task, p, NULL, BPF_TASK_ITER_ALL_THREADS)
		if (!p->__state)
			record_task(BPF_CORE_READ_BITFIELD_PROBED(p, on_cpu) ? PW_IS_RUNNING : PW_IS_WAITING,
				    p);
	bpf_rcu_read_unlock();
	return 0;
}
