/* SPDX-License-Identifier: GPL-2.0-only */
/* Guaranteed time that was not supplied, and what took it. */
#pragma once

#include "path.h"

#define REPORT_INTERVAL_NS (100 * MSEC)

/* Remembers @p, which has or just had the CPU, if it outranks this scheduler. */
static inline void note_intruder(cpu_t *cpu, const struct task_struct *p, u64 now_ns)
{
	if (p->prio >= FIRST_ORDINARY_PRIORITY)
		return;
	cpu->intruded_at_ns = now_ns;
	for (int at = 0; at < PW_COMM_BYTES; at++)
		cpu->intruder[at] = p->comm[at];
}

/* Restarts a ready server whose deadline has passed. Its CPU is locked. */
SUBPROG int shortfall_miss(seat_t *seat __arg_arena, u64 now_ns)
{
	cpu_t *cpu = seat->cpu;
	path_t *path = seat->path;
	bool intruded = cpu->intruded_at_ns + seat->server.period_ns >= seat->server.deadline_ns;
	u64 owed_ns = edf_miss(&cpu->edf, &seat->server, now_ns);

	if (!path || !(path->nr_waiting || path_running_on(path, cpu)))
		return 0;
	__sync_fetch_and_add(&path->counters.shortfall_ns[intruded ? PW_CAUSE_REALTIME : PW_CAUSE_INTERRUPTS],
			     owed_ns);
	if (intruded)
		for (int at = 0; at < PW_COMM_BYTES; at++)
			path->counters.intruder[at] = cpu->intruder[at];
	return 0;
}

/* A server has budget for @span_ns but its path's tasks are pinned elsewhere. The path is locked. */
static inline void shortfall_stranded(seat_t *seat, u64 span_ns, u64 now_ns)
{
	path_t *path = seat->path;

	path->counters.shortfall_ns[PW_CAUSE_AFFINITY] += server_worth(&seat->server, span_ns);
	if (now_ns < path->reported_at_ns + REPORT_INTERVAL_NS)
		return;
	path->reported_at_ns = now_ns;
	notify(PW_EVENT_STRANDED, path->cgroup_id);
}
