/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A CPU that is going offline no longer calls ops.dispatch. Its waiting tasks go to its local queue,
 * from which the kernel runs those that must park there and pushes the rest back to us on other
 * CPUs. The agent then moves its servers.
 */
#pragma once

#include "waiting.h"

/* Set while an offline CPU may still have waiting tasks. */
static u32 abandoned;

/* Returns whether it is done; one dispatch can hand over only so many tasks. */
SUBPROG bool evacuate(cpu_t *gone __arg_arena)
{
	task_t *task;

	lock(&gone->lock);
	while ((task = (task_t *)(waiting_first(&gone->waiting_system, gone, NEVER) ?:
					  waiting_first(&gone->waiting, gone, NEVER))) &&
	       scx_bpf_dispatch_nr_slots() > 1 && can_loop) {
		task->state = TASK_CLAIMED;
		hand_to_kernel(task, SCX_DSQ_LOCAL_ON | gone->id);
	}
	unlock(&gone->lock);
	return !task;
}

/* From ops.dispatch on @cpu. */
SUBPROG int evacuate_offline_cpus(cpu_t *cpu __arg_arena)
{
	if (cpu->offline || !__sync_lock_test_and_set(&abandoned, 0))
		return 0;
	for (u32 id = zero; id < nr_cpus && can_loop; id++) {
		if (!cpu_at(id)->offline || evacuate(cpu_at(id)))
			continue;
		__sync_lock_test_and_set(&abandoned, 1);
		preempt(cpu);
		break;
	}
	return 0;
}

static inline void cpu_leaves(cpu_t *cpu)
{
	u32 id;

	cpu->offline = true;
	__sync_lock_test_and_set(&abandoned, 1);
	bpf_for(id, 0, nr_cpus) {
		if (cpu_at(id)->offline)
			continue;
		cpu_at(id)->has_dying = true;
		preempt(cpu_at(id));
	}
}

static inline void cpu_returns(cpu_t *cpu)
{
	cpu->armed_ns = NEVER;
	cpu->offline = false;
}

static inline bool is_deactivation(int step)
{
	return step == bpf_core_enum_value(enum cpuhp_state, CPUHP_AP_ACTIVE);
}

/*
 * ops.cpu_offline comes too late on Linux 6.18: dispatching has stopped an RCU grace period earlier,
 * and that grace period can be waiting for one of the tasks.
 */
SEC("tp_btf/cpuhp_enter")
int BPF_PROG(on_hotplug_step, u32 id, int target, int step)
{
	use_arena();
	if (host && is_deactivation(step) && target < step)
		cpu_leaves(cpu_at(id));
	return 0;
}

SEC("tp_btf/cpuhp_exit")
int BPF_PROG(on_hotplug_result, u32 id, int state, int step, int error)
{
	use_arena();
	if (host && is_deactivation(step) && error)
		cpu_returns(cpu_at(id));
	return 0;
}
