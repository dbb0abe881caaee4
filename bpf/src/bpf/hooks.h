/* SPDX-License-Identifier: GPL-2.0-only */
/* What sched_ext does not announce, learnt from tracing hooks. */
#pragma once

#include "task.h"

/* ops.cgroup_move follows only the cpu controller, and a path needs none. */
SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_cgroup_move, struct cgroup *to, const char *name, struct task_struct *p, bool whole_process)
{
	use_arena();
	if (whole_process)
		poke_process(p);
	else
		poke(p);
	return 0;
}

/* A signal or the freezer wakes a sleeping task. For one that is runnable, the kernel calls this. */
SEC("fentry/kick_process")
int BPF_PROG(on_signal, struct task_struct *p)
{
	task_t *task = must_run_to_stop(p) ? task_of(p) : NULL;

	use_arena();
	if (task && !task->hurried && task_can_be_throttled(task))
		IRQS_OFF(task_poke(task));
	return 0;
}
