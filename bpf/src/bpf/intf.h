/* SPDX-License-Identifier: GPL-2.0-only */
/* What the agent and the scheduler say to each other. The Rust side is generated from this. */
#pragma once

#ifndef __VMLINUX_H__
typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
#endif

enum pw_limits {
	PW_MAX_CPUS = 1024,
	PW_MAX_PATHS = 16384,
	PW_NAME_BYTES = 128,
	PW_COMM_BYTES = 16,
	PW_REASON_BYTES = 240,
	/* Bandwidths are billionths of a CPU. */
	PW_WHOLE_CPU = 1000000000,
};

enum pw_algorithm {
	PW_UNRESERVED,
	PW_FLOOR,
	PW_HARD,
	PW_IRIS,
	PW_CBS,
};

/* Why a server did not get its budget. */
enum pw_cause {
	PW_CAUSE_REALTIME,
	PW_CAUSE_INTERRUPTS,
	PW_CAUSE_AFFINITY,
	PW_NR_CAUSES,
};

/* Fixed for the life of a path's record; a change makes a new record. */
struct pw_spec {
	u8 name[PW_NAME_BYTES];
	u64 budget_ns;
	u64 period_ns;
	u32 algorithm;
	u32 parallel;
};

struct pw_counters {
	u64 fair_ns;
	u64 guaranteed_ns;
	u64 reclaimed_ns;
	u64 overrun_ns;
	u64 shortfall_ns[PW_NR_CAUSES];
	/* The real-time task behind the latest shortfall of that cause. */
	u8 intruder[PW_COMM_BYTES];
};

enum pw_operation {
	/* The calling process is the agent, which the system servers protect. */
	PW_HELLO,
	/* cgroup_id, spec -> serial. Replaces any path on that cgroup. */
	PW_SET_PATH,
	/* cgroup_id */
	PW_REMOVE_PATH,
	/* cgroup_id -> spec, counters, serial, server (its first, or 0) */
	PW_READ_PATH,
	/* cgroup_id, cpu, budget_ns, period_ns, time_ns (its start) -> server */
	PW_START_SERVER,
	/* server -> time_ns (zero-lag) */
	PW_STOP_SERVER,
	/* server, time_ns (not before) -> time_ns (its end) */
	PW_HAND_OVER,
	/* server -> cpu, budget_ns, period_ns, time_ns (its end, or 0), server (the next, or 0) */
	PW_READ_SERVER,
};

struct pw_command {
	u32 operation;
	u32 cpu;
	u64 cgroup_id;
	u64 server;
	u64 budget_ns;
	u64 period_ns;
	u64 time_ns;
	u64 serial;
	struct pw_spec spec;
	struct pw_counters counters;
};

enum pw_event_kind {
	/* The kernel has unloaded the scheduler, for the reason given. */
	PW_EVENT_EXIT,
	/* A thread of the path on cgroup_id may use none of its servers' CPUs. */
	PW_EVENT_STRANDED,
};

struct pw_event {
	u64 kind;
	u64 cgroup_id;
	u8 reason[PW_REASON_BYTES];
};

/* The kernel's throttling counters for a cgroup stand still under sched_ext. These replace them. */
struct pw_throttling {
	u64 throttled_ns;
	u64 periods;
};
