/* SPDX-License-Identifier: GPL-2.0-only */
/* Time in interrupts, by CPU, by the path that each landed on and by those it served; and time not idle. */
#pragma once

#include "lookup.h"

/* The clock that stands still in interrupts, so that one nested in another counts once. */
static inline u64 uninterrupted_clock(struct pw_interrupts *here)
{
	return bpf_ktime_get_ns() - here->total_ns;
}

static inline int interrupt_begins(enum pw_interrupt kind)
{
	struct pw_interrupts *here = interrupts_here();

	if (!here)
		return 0;
	here->opened_ns[kind] = uninterrupted_clock(here);
	if (kind == IN_SOFTIRQ)
		here->packets = here->nr_receipts = 0;
	return 0;
}

/* A softirq's time is split by the packets that it handled. */
static inline void charge_receipts(struct pw_interrupts *here, u64 span_ns)
{
	for (u64 at = 0; at < MAX_RECEIPTS && at < here->nr_receipts; at++) {
		struct pw_account *account = account_on(here->receipts[at].cgroup_id);

		if (account)
			__sync_fetch_and_add(&tally_here(account)->receiving_ns,
					     span_ns * here->receipts[at].packets / here->packets);
	}
}

static inline int interrupt_ends(enum pw_interrupt kind)
{
	struct pw_interrupts *here = interrupts_here();
	struct pw_account *account;
	u64 span_ns, id;

	/* The hooks can be attached in the middle of one. */
	if (!here || !here->opened_ns[kind])
		return 0;
	span_ns = later(uninterrupted_clock(here) - here->opened_ns[kind], 0);
	here->opened_ns[kind] = 0;
	__sync_fetch_and_add(&here->total_ns, span_ns);
	if (kind == IN_SOFTIRQ)
		charge_receipts(here, span_ns);
	if (!bpf_get_current_task_btf()->pid)
		__sync_fetch_and_add(&here->on_idle_ns, span_ns);
	account = tasks_pay_for_interrupts() ? current_account(&id) : NULL;
	if (account)
		__sync_fetch_and_add(&tally_here(account)->interrupted_ns, span_ns);
	return 0;
}

SEC("tp_btf/softirq_entry")
int softirq_begins(void *context)
{
	return interrupt_begins(IN_SOFTIRQ);
}

SEC("tp_btf/softirq_exit")
int softirq_ends(void *context)
{
	return interrupt_ends(IN_SOFTIRQ);
}

SEC("tp_btf/irq_handler_entry")
int handler_begins(void *context)
{
	return interrupt_begins(IN_HANDLER);
}

SEC("tp_btf/irq_handler_exit")
int handler_ends(void *context)
{
	return interrupt_ends(IN_HANDLER);
}

/* These two add timers and IPIs. They delay every wake-up, so only a CPU limit has them attached. */
SEC("fentry/irq_enter_rcu")
int hardirq_begins(void *context)
{
	return interrupt_begins(IN_HARDIRQ);
}

SEC("fentry/irq_exit_rcu")
int hardirq_ends(void *context)
{
	return interrupt_ends(IN_HARDIRQ);
}

extern const struct rq runqueues __weak __ksym;

/* How long a CPU has run any task. On Linux 7.3 the idle time in /proc/stat is partly sampled by the tick. */
static inline u64 time_in_tasks(u32 id)
{
	const struct rq *queue = &runqueues ? bpf_per_cpu_ptr(&runqueues, id) : NULL;
	u64 ended_ns;

	if (!queue || !bpf_core_field_exists(queue->rq_cpu_time))
		return 0;
	/* Read first, so that a switch just now leaves a turn out and never counts it twice. */
	ended_ns = BPF_CORE_READ(queue, rq_cpu_time);
	if (!BPF_CORE_READ(queue, curr, pid))
		return ended_ns;
	return ended_ns +
	       later(BPF_CORE_READ(queue, clock) - BPF_CORE_READ(queue, curr, sched_info.last_arrival), 0);
}

static inline void read_host(struct pw_host_time *time)
{
	u32 id;

	bpf_for(id, 0, PW_MAX_CPUS) {
		u32 key = id;
		struct pw_interrupts *counted = bpf_map_lookup_elem(&interrupts, &key);
		u64 in_tasks_ns = time_in_tasks(key);

		if (!counted)
			break;
		time->interrupts_ns += counted->total_ns;
		time->busy_ns += in_tasks_ns ? in_tasks_ns + counted->on_idle_ns : 0;
	}
}
