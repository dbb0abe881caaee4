/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Limits on a path's CPU time, and on what one thread uses without blocking. A turn ends where a
 * limit would be reached, and time in interrupts does not count.
 *
 * At a limit that halts, the path's tasks are bound to host->halted, a hard path with no server.
 * They then run only as any throttled task does: to die, to freeze or to leave the kernel.
 */
#pragma once

#include "plan.h"

/* A shorter turn would be over before the task was back from the timer's interrupt. */
#define LAST_TURN_NS (10 * USEC)
#define CROWDED_NS (10 * MSEC)

static inline u64 interrupted_on(u32 id)
{
	struct pw_interrupts *counted = bpf_map_lookup_elem(&interrupts, &id);

	return counted && tasks_pay_for_interrupts() ? counted->total_ns : 0;
}

static inline bool account_is_metered(struct pw_account *account)
{
	return account->limits[PW_CPU_TIME].max_ns || account->limits[PW_RUN_TIME].max_ns;
}

static inline bool account_is_halted(struct pw_account *account)
{
	return account->halted[PW_CPU_TIME] || account->halted[PW_RUN_TIME];
}

static inline bool has_reached(struct pw_cpu_limit *limit, u64 used_ns)
{
	return limit->max_ns && !precedes(used_ns, limit->max_ns);
}

static inline void overstep(struct pw_account *account, enum pw_cpu_resource resource, u64 cgroup_id)
{
	account->halted[resource] = account->limits[resource].halts;
	ring(account, cgroup_id);
}

static inline void meter_judge(struct pw_account *account, task_t *task)
{
	if (!account->spent && has_reached(&account->limits[PW_CPU_TIME], account->used_ns)) {
		account->spent = true;
		overstep(account, PW_CPU_TIME, task->meter);
	}
	if (!account->halted[PW_RUN_TIME] && has_reached(&account->limits[PW_RUN_TIME], task->run_ns)) {
		account->long_run_ns = task->run_ns;
		__sync_fetch_and_add(&account->long_runs, 1);
		overstep(account, PW_RUN_TIME, task->meter);
	}
	if (account_is_halted(account) && task->path != &host->halted)
		task->stale = true;
}

/* A busy server may never block. Its run ends when it takes up another request. */
static inline bool has_new_request(task_t *task)
{
	struct task_struct *p = bpf_get_current_task_btf();
	struct pw_binding *binding = task->address == (u64)p ? binding_of(p) : NULL;
	u64 before = task->receipts;

	if (binding)
		task->receipts = binding->receipts;
	return task->receipts != before;
}

/* The running task has had @ran_ns more, by the kernel's count. The CPU is locked. */
SUBPROG int meter_charge(cpu_t *cpu __arg_arena, u64 ran_ns)
{
	task_t *task = cpu->current.task;
	struct pw_account *account = account_on(task->meter);
	u64 interrupted_ns = interrupted_on(cpu->id);
	u64 own_ns = ran_ns - (interrupted_ns - task->interrupted_ns);

	task->interrupted_ns = interrupted_ns;
	task->run_ns = task->domain && has_new_request(task) ? 0 : task->run_ns + own_ns;
	if (!account)
		return 0;
	__sync_fetch_and_add(&account->used_ns, own_ns);
	meter_judge(account, task);
	return 0;
}

static inline void meter_leave(cpu_t *cpu, task_t *task)
{
	struct pw_account *account = account_on(task->meter);

	if (account)
		__sync_val_compare_and_swap(&account->first_cpu, cpu->id + 1, 0);
}

/*
 * No CPU sees what the others have run since they last settled. A lone one may have all that is
 * left. Once a second joins it, each gets a part, and the first is made to plan again.
 */
static inline u64 meter_share(struct pw_account *account, cpu_t *cpu, u64 left_ns, u64 now_ns)
{
	u64 first = __sync_val_compare_and_swap(&account->first_cpu, 0, cpu->id + 1);

	if (first && first != cpu->id + 1) {
		if (now_ns >= account->crowded_until_ns)
			preempt(cpu_at(first - 1));
		account->crowded_until_ns = now_ns + CROWDED_NS;
	}
	return now_ns < account->crowded_until_ns ? left_ns / nr_cpus : left_ns;
}

/* A metered task's turn begins, after it has blocked @blocks times in all. The CPU is locked. */
SUBPROG int meter_plan(cpu_t *cpu __arg_arena, u64 blocks, u64 now_ns)
{
	task_t *task = cpu->current.task;
	struct pw_account *account = account_on(task->meter);
	u64 left_ns = NEVER, max_ns;

	task->interrupted_ns = interrupted_on(cpu->id);
	if (task->blocks != blocks) {
		task->blocks = blocks;
		task->run_ns = 0;
	}
	if (!account)
		return 0;
	meter_judge(account, task);

	max_ns = account->limits[PW_CPU_TIME].max_ns;
	if (max_ns && !account->spent)
		left_ns = meter_share(account, cpu, later(max_ns - account->used_ns, 0), now_ns);
	max_ns = account->limits[PW_RUN_TIME].max_ns;
	if (max_ns && precedes(task->run_ns, max_ns))
		left_ns = earlier(left_ns, max_ns - task->run_ns);
	cpu->current.until_ns = earlier(cpu->current.until_ns, now_ns + later(left_ns, LAST_TURN_NS));
	return 0;
}

/* Gives @task the meter of the path on @cgroup_id, if it has one. Returns whether it is halted. */
static inline bool meter_bind(task_t *task, u64 cgroup_id)
{
	struct pw_account *account = cgroup_id ? account_on(cgroup_id) : NULL;
	u64 meter = account && account_is_metered(account) ? cgroup_id : 0;

	if (task->meter != meter) {
		task->meter = meter;
		task->run_ns = 0;
		/* One that is running here is charged once more before its next turn. */
		task->interrupted_ns = interrupted_on(bpf_get_smp_processor_id());
	}
	return account && account_is_halted(account);
}
