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

/*
 * Our timer's callback is a softirq. One that is raised during the last round of a backlog is left
 * for ksoftirqd, which waits for the very choice that the timer is to bring about, or for the tick.
 * Any interrupt runs it, so this sends one. Interrupts are off here, and the rounds are over.
 */
SEC("fexit/handle_softirqs")
int BPF_PROG(on_softirqs_done)
{
	cpu_t *cpu;

	use_arena();
	if (!host)
		return 0;
	cpu = cpu_at(bpf_get_smp_processor_id());
	if (cpu->armed_ns <= bpf_ktime_get_ns())
		scx_bpf_kick_cpu(cpu->id, 0);
	return 0;
}
