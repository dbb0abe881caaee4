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
	PW_WAKE_BOUNDS = 10,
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
	u64 throttled_ns; /* from the end of a hard budget until the next */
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
	/* cgroup_id. Its account's CPU limits have changed. */
	PW_REFRESH_PATH,
	/* time_ns, until which the turns of reserved paths are recorded */
	PW_RECORD,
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

enum pw_cpu_resource {
	PW_CPU_TIME,
	PW_RUN_TIME,
	PW_NR_CPU_RESOURCES,
};

struct pw_cpu_limit {
	u64 max_ns; /* zero without a limit */
	u64 halts;  /* whether passing it stops the path */
};

/* In the order of the kernel's tables. */
enum pw_ipc_kind {
	PW_SEMAPHORES,
	PW_MESSAGE_QUEUE,
	PW_SHARED_MEMORY,
	PW_NR_IPC_KINDS,
};

struct pw_traffic {
	u64 bytes;
	u64 packets;
};

/* What packets and interrupts add to an account. */
struct pw_tally {
	u64 interrupted_ns;
	u64 receiving_ns;
	struct pw_traffic received, sent;
};

enum pw_population {
	PW_UNCHANGED, /* since the account was opened */
	PW_EMPTY,
	PW_POPULATED,
};

/* How long a path's threads have waited, from waking to running. */
struct pw_wakes {
	u64 counts[PW_WAKE_BOUNDS + 1];
	u64 total_ns;
	u64 worst_ns;
	u64 worst_at_ns;
	u8 behind[PW_COMM_BYTES]; /* the task that had the CPU when that wait ended */
};

/* What the kernel's cgroup files do not count. A spell runs from when a cgroup is populated. */
struct pw_account {
	u64 serial;
	u64 population;
	u64 spells;
	u64 spell_began_ns;
	struct pw_tally tally; /* summed from its stripes when it is read */
	u64 ipc_objects;
	u64 ipc_size[PW_NR_IPC_KINDS]; /* semaphores, queues and bytes */
	u64 abandoned_sockets;
	struct pw_wakes wakes;

	u64 is_domain;	 /* and its threads inherit from the paths that they serve */
	u64 connections; /* that clients have open to it, through domains */
	u64 clients;	 /* since it last had none: 0, 1, or 2 for several */
	u64 client[2];	 /* the halves of the latest one's address */
	u64 buffer_bytes;

	struct pw_cpu_limit limits[PW_NR_CPU_RESOURCES];
	u64 halted[PW_NR_CPU_RESOURCES];
	u64 used_ns;	      /* in this spell; signed, since an interrupt is taken off when it ends */
	u64 spent;	      /* used_ns has been seen past its limit */
	u64 long_runs;	      /* grows while any thread is past the limit on run time */
	u64 long_run_ns;      /* the latest such run */
	u64 first_cpu;	      /* one more than the id of a CPU that is running it */
	u64 crowded_until_ns; /* several CPUs have run it lately */
	u64 rung;	      /* the bell has been rung since the agent last answered */
};

struct pw_census {
	u64 threads;
	u64 descriptors;
	u64 sockets;
	u64 timers;
	u64 clients;   /* that it has accepted connections from: 0, 1, or 2 for several */
	u64 client[2]; /* one of them, as an IPv6 address */
};

/* A System V object, and the account that made it. */
struct pw_ipc_object {
	u64 cgroup_id;
	u64 serial;
	u64 size;
	u32 namespace_inode;
	u32 kind;
	u32 id;
	u32 padding;
};

enum pw_errand_kind {
	/* cgroup_id, account.is_domain -> what that was. An account that is open keeps its figures. */
	PW_OPEN,
	/* cgroup_id -> account */
	PW_READ,
	/* The same, and lets its bell ring again. */
	PW_ANSWER,
	/* cgroup_id, account.limits, account.used_ns (the least that the spell has used) */
	PW_LIMIT,
	/* cgroup_id, member_id (it or a cgroup below) -> census */
	PW_CENSUS,
	/* cgroup_id, whose sockets the sweeper is to destroy */
	PW_AIM,
	/* -> host */
	PW_READ_HOST,
	/* Records each task that is runnable. */
	PW_ROLL_CALL,
};

/* On all CPUs. */
struct pw_host_time {
	u64 interrupts_ns;
	u64 busy_ns; /* zero on a kernel without CONFIG_SCHEDSTATS */
};

struct pw_errand {
	u64 kind;
	u64 cgroup_id;
	u64 member_id;
	struct pw_host_time host;
	struct pw_account account;
	struct pw_census census;
};

/* What the sweeper writes for each socket that it finds. */
enum pw_sweep {
	PW_DESTROYED,
	PW_STILL_HELD,
};

enum pw_tier {
	TIER_GUARANTEED,
	TIER_FAIR,
	TIER_RECLAIMED,
	TIER_RESCUE,
};

enum pw_moment_kind {
	PW_WAKES,
	/* The task takes the CPU from one that has blocked, or from one that still wants it. */
	PW_FOLLOWS,
	PW_DISPLACES,
	/* From a roll call. */
	PW_IS_WAITING,
	PW_IS_RUNNING,
	/* The scheduler has given a turn to a task of a reserved path, which may be running already. */
	PW_TURN,
	/* The buffer is full. */
	PW_OVERFLOW,
};

/* One entry in a recording of the schedule. */
struct pw_moment {
	u64 time_ns;
	u32 kind;
	u32 cpu;
	u32 pid;
	u32 tier;
	u64 left_ns; /* signed; with the deadline, of the server that the turn is charged to */
	u64 deadline_ns;
	u64 cgroup_id;
	u8 comm[PW_COMM_BYTES];
};
