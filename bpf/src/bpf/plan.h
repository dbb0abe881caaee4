/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a CPU must choose again, and the timer that makes it. A slice ends only on the tick, so
 * everything that has to be exact ends here instead.
 *
 * The timer is armed only when it must fire earlier than it would. If it then fires early, it
 * moves itself on, which is cheaper than moving it at every switch.
 */
#pragma once

#include "cap.h"

/* An idle CPU looks at its waiting tasks at least this often. */
#define HOUSEKEEPING_NS (4 * SEC_NS)

/* Arming one writes to it on Linux 6.18. */
struct pw_timer {
	struct bpf_timer timer;
} CACHE_LINE;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PW_MAX_CPUS);
	__type(key, u32);
	__type(value, struct pw_timer);
} timers SEC(".maps");

static inline void preempt(cpu_t *cpu)
{
	scx_bpf_kick_cpu(cpu->id, SCX_KICK_PREEMPT);
}

/* The CPU is locked. */
static inline u64 plan_end(cpu_t *cpu, u64 now_ns)
{
	grant_t *grant = &cpu->current;
	server_t *server = cpu->running ? (server_t *)grant->seat : NULL;
	u64 due_ns = edf_next_event(&cpu->edf, server, earlier(cpu->settled_at_ns, now_ns));
	link_t *waiting = cpu->waiting.first;

	if (cpu->running)
		due_ns = earlier(due_ns, grant->until_ns);
	/* What follows can wait for the end of a guaranteed turn or of a rescue. */
	if (server || (cpu->running && grant->tier == TIER_RESCUE))
		return due_ns;
	if (waiting)
		due_ns = earlier(due_ns, later(waiting->key, cpu->started_ns + MIN_SLICE_NS));
	return earlier(earlier(due_ns, cap_next_refill(cpu)), now_ns + HOUSEKEEPING_NS);
}

/* After a change to a locked CPU's queues, from any CPU: makes it choose again if it must. */
SUBPROG int replan(cpu_t *cpu __arg_arena, u64 now_ns)
{
	/* If it has chosen a task, it plans when that starts. */
	u64 due_ns = cpu->next.task ? NEVER : plan_end(cpu, now_ns);

	if (due_ns >= cpu->due_ns)
		return 0;
	cpu->due_ns = due_ns;
	preempt(cpu);
	return 0;
}

/*
 * @server has run out of work. If its job is periodic, the next comes at its deadline. A timer that
 * is already set for the end of that budget spares the wake-up the dearest thing it would do.
 */
static inline void expect_return(cpu_t *cpu, server_t *server, u64 now_ns)
{
	u64 expected_ns = server->deadline_ns + server->budget_ns - 3 * cpu->edf.braking_ns;

	if (cpu->expected_ns <= now_ns + server->budget_ns || expected_ns < cpu->expected_ns)
		cpu->expected_ns = expected_ns;
}

static inline bool timer_start(cpu_t *cpu, struct bpf_timer *timer, u64 due_ns, u64 now_ns)
{
	if (cpu->expected_ns > now_ns)
		due_ns = earlier(due_ns, cpu->expected_ns);
	cpu->armed_ns = due_ns;
	if (!bpf_timer_start(timer, due_ns, BPF_F_TIMER_ABS | BPF_F_TIMER_CPU_PIN))
		return true;
	cpu->armed_ns = NEVER;
	return false;
}

SUBPROG int timer_bring_forward(cpu_t *cpu __arg_arena, u64 now_ns)
{
	u64 due_ns = cpu->due_ns;
	u32 id = cpu->id;
	struct pw_timer *slot;

	/* A timer is pinned where it is armed, and a change of property runs ops from afar. */
	if (due_ns <= now_ns || id != bpf_get_smp_processor_id()) {
		preempt(cpu);
		return 0;
	}
	/*
	 * Arming can fail for a moment, and for good once the pins are gone. A busy CPU then has its
	 * tick, and must be left to run: it may be the one that is unloading us. An idle one retries.
	 */
	slot = bpf_map_lookup_elem(&timers, &id);
	if (slot && !timer_start(cpu, &slot->timer, due_ns, now_ns) && cpu->idle)
		preempt(cpu);
	return 0;
}

/* Makes the CPU choose again at its due time. Called with its run queue locked. */
static inline void timer_follow_plan(cpu_t *cpu, u64 now_ns)
{
	if (cpu->due_ns <= now_ns || cpu->due_ns < cpu->armed_ns)
		timer_bring_forward(cpu, now_ns);
}

/* Runs in a softirq with interrupts on, so it takes no lock and leaves the choice to dispatch. */
static int timer_fired(void *map, u32 *id, struct pw_timer *slot)
{
	cpu_t *cpu = cpu_at(*id);
	u64 due_ns = cpu->due_ns, now_ns = bpf_ktime_get_ns();

	cpu->armed_ns = NEVER;
	if (cpu->offline)
		return 0;
	if (due_ns <= now_ns || !timer_start(cpu, &slot->timer, due_ns, now_ns))
		preempt(cpu);
	return 0;
}

static inline int timer_init(u32 id)
{
	struct pw_timer *slot = bpf_map_lookup_elem(&timers, &id);

	if (!slot)
		return -E2BIG;
	return bpf_timer_init(&slot->timer, &timers, CLOCK_MONOTONIC) ?:
		       bpf_timer_set_callback(&slot->timer, timer_fired);
}
