/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Everything the scheduler remembers. It lives in an arena, so that a task can wait in several
 * queues at once: whichever tier reaches it first runs it.
 *
 * Locks, outermost first. All are taken with interrupts off.
 *
 *   cpu      that CPU's servers, fair tree and waiting tasks. Never two at once.
 *   reclaim  the host's queue for idle time
 *   path     the path's queue and its list of servers
 *   cap, registry, slab
 *
 * The rest of a task's record changes only under the kernel's lock on its run queue.
 */
#pragma once

#include "account.h"
#include "rules/reclaim.h"

#define MASK_WORDS (PW_MAX_CPUS / 64)

/* How long a task runs before the choice is made again. The tick rounds it up. */
#define SLICE_NS (3 * MSEC)
/* The shortest turn worth a switch. */
#define MIN_SLICE_NS (50 * USEC)

/* The buckets of the wake-up histogram that a task counts by itself for a while. */
#define PROMPT_BUCKETS 3

/* Below this are real-time tasks, and below zero deadline tasks. */
#define FIRST_ORDINARY_PRIORITY 100

/* A kernel queue for tasks past exit_notify, which have microseconds left and may have no pid. */
#define DYING_QUEUE 0

typedef struct pw_entity __arena entity_t;
typedef struct pw_share __arena share_t;
typedef struct pw_group __arena group_t;
typedef struct pw_path __arena path_t;
typedef struct pw_seat __arena seat_t;
typedef struct pw_task __arena task_t;
typedef struct pw_grant __arena grant_t;
typedef struct pw_cpu __arena cpu_t;
typedef u32 __arena lock_t;

#define holder_of(pointer, type, member) ((type __arena *)((u64)(pointer) - __builtin_offsetof(type, member)))

/* A task or a cgroup, competing by weight with its siblings. The key is its virtual time. */
struct pw_entity {
	struct pw_link link;
	entity_t *parent;
	struct pw_tree children;
	u64 clock; /* the least virtual time among the children; never falls */
	u64 load;  /* the sum of their weights */
	task_t *task;
	group_t *group;
	u32 weight;
	bool idle; /* SCHED_IDLE or cpu.idle */
};

/* A cgroup's presence on one CPU. */
struct pw_share {
	struct pw_entity entity;
	struct pw_link throttle; /* in the CPU's tree while cpu.max holds it, by refill time */
	u64 throttled_at_ns;
	u64 unreported_ns;
	u64 uncounted_ns; /* not yet taken from the cap */
	u64 ran_at_ns;
	u64 reviewed_at_ns;
	u64 window_own_ns;  /* use on this CPU since the window opened */
	u64 window_base_ns; /* the cgroup's use on all CPUs when it opened */
	u32 fraction;	    /* of the cgroup's weight, in FRACTION_ONE */
} CACHE_LINE;

/* cpu.max, as a token bucket over a counter that only grows. */
struct pw_cap {
	u64 period_ns; /* zero without a cap */
	u64 quota_ns;
	u64 burst_ns;
	u64 refill_ns;
	u64 allowed_ns;
	u64 counted_refill_ns; /* the last period that was counted as throttled */
	u32 lock;
};

/* A cgroup that has the cpu controller. */
struct pw_group {
	group_t *parent;
	u64 id;
	u64 cgroup; /* the kernel's, for its weight */
	u32 level;
	struct pw_cap cap;
	/* Every switch reads what is above, so nothing that is written often may share its line. */
	u64 references CACHE_LINE;
	u64 used_ns;
	u64 capped_used_ns;
	/* Its place in the queue of the path above it, and that path while the place is in use. */
	struct pw_entity inside CACHE_LINE;
	u64 inside_path;
	struct pw_share shares[];
};

/* A server and where it sits. */
struct pw_seat {
	struct pw_server server;
	path_t *path; /* NULL for a system server */
	seat_t *next;
	cpu_t *cpu;
	bool busy; /* queued or about to be, so new work need not wake it; under the path's lock */
};

/* A path with a reservation. */
struct pw_path {
	u64 serial;
	u64 cgroup_id;
	u32 level;
	u32 algorithm;
	seat_t *seats; /* changed under the lock; a reader without it may be misled, and must not mind */
	struct pw_spec spec;

	u32 lock CACHE_LINE;
	u32 nr_waiting;
	u32 nr_stranded;
	bool spare_busy;
	bool removed;
	struct pw_entity queue; /* the waiting tasks of every CPU */

	struct pw_server spare; /* under the reclaim lock */
	u64 debt_ns;		/* run outside any server, for the next one to repay */
	u64 reported_at_ns;
	u64 references CACHE_LINE;
	struct pw_counters counters;
};

enum pw_task_state {
	TASK_AWAY,
	TASK_WAITS,
	TASK_CLAIMED, /* on its way to a CPU, and still in some queues */
	TASK_RUNS,
};

struct pw_task {
	struct pw_entity fair;	 /* linked while it is runnable, running included */
	struct pw_entity queued; /* linked in its path's queue while it waits */
	struct pw_link waiting;	 /* linked on its CPU while it waits, by when it needs attention */
	cpu_t *cpu;
	group_t *group;
	path_t *path;
	u64 settled_ns;	 /* the part of sum_exec_runtime that has been charged */
	u64 unqueued_ns; /* run since it last stood in its path's queue */
	u64 waits_since_ns;
	u64 hurried_ns;	       /* run in a hurry since its last proper turn */
	u64 woke_at_ns;	       /* until it runs, if it has an account */
	u64 uncounted_wait_ns; /* from then until it ran */
	u64 uncounted_fair_ns;
	u64 wakes_counted_at_ns;
	u32 prompt_ns; /* the total and number of short waits since then */
	u16 prompt_wakes[PROMPT_BUCKETS];
	u64 account; /* the cgroup id of its path */
	u64 meter;   /* the same, if that has a CPU limit */
	u64 domain;  /* the cgroup id of its own path, if that is a domain; see guest.h */
	u64 lender;
	u64 address;
	s32 pid;
	u32 state;
	u32 stale;	      /* something about it has changed; see task_poke */
	bool system;	      /* a kernel thread or the agent */
	bool hurried;	      /* let past its budget and caps, to die or to leave the kernel */
	bool in_kernel;	      /* it may have stopped there, holding a lock */
	bool holding;	      /* and was found so after a long wait */
	bool slept_in_kernel; /* uninterruptibly, so it may wake holding a lock */
	bool handed_over;     /* and did, while throttled */
	u8 returns;	      /* how often it has been seen leaving the kernel since */
	bool expected;	      /* holder_returned will run when it next does */
	bool awaited;	      /* has an entry in the map of returns to user space */
	bool stuck;	      /* it must stay on its CPU for now */
	bool parks;	      /* as its binding said, with the lender */
	bool guest;	      /* it is in a path that its cgroup is not under */
	bool lodger;	      /* and keeps its place in the fair tier too */
	bool movable;
	bool stranded;
	bool found_idle_cpu;
	u64 mask[MASK_WORDS];
	/* Kept only while it has a meter. */
	u64 run_ns;	    /* since it last blocked */
	u64 blocks;	    /* how often it had blocked, when that run began */
	u64 receipts;	    /* and what its binding had counted */
	u64 interrupted_ns; /* its CPU's time in interrupts, when it was last charged */
} CACHE_LINE;

/* A task's turn on a CPU, and what it is charged to. */
struct pw_grant {
	task_t *task;
	seat_t *seat;
	u64 at_ns;
	u64 until_ns;
	u32 tier;
};

enum pw_distance {
	SAME_CACHE,
	SAME_NODE,
	ANYWHERE,
	NR_DISTANCES,
};

struct pw_cpu {
	u32 lock;
	u32 id;
	bool running; /* between ops.running and ops.stopping */
	bool idle;
	bool offline;
	bool has_dying; /* it has put a task in DYING_QUEUE */
	struct pw_grant current;
	struct pw_grant next; /* chosen, and not yet running */
	u64 started_ns;
	u64 settled_at_ns;
	u64 due_ns;   /* when the choice must be made again */
	u64 armed_ns; /* when the timer will fire; touched by this CPU only */

	u64 expected_ns; /* when a sleeping server's next budget is likely to end */

	struct pw_edf edf;
	struct pw_seat system;
	entity_t *root;
	struct pw_entity relief; /* hurried tasks, competing as one cgroup under the root */
	struct pw_tree waiting;
	struct pw_tree waiting_system;
	struct pw_tree throttled;

	u64 balanced_at_ns;
	u64 taken_ns; /* guaranteed time since then that no weight accounts for */
	u32 capacity; /* what that leaves the fair tier, in FRACTION_ONE */
	u32 balances;

	u64 intruded_at_ns;
	u8 intruder[PW_COMM_BYTES];
	u64 neighbours[NR_DISTANCES][MASK_WORDS];
} CACHE_LINE;

struct pw_slab {
	u32 lock;
	u32 size;
	u64 free;
} CACHE_LINE;

struct pw_host {
	struct pw_slab tasks, groups, paths, seats;
	u32 registry_lock CACHE_LINE;
	u32 reclaim_lock CACHE_LINE;
	struct pw_reclaim reclaim;
	struct pw_path halted; /* see meter.h */
	struct pw_cpu cpus[];
};

const volatile u32 nr_cpus = 1;
const volatile u32 cache_of_cpu[PW_MAX_CPUS];
const volatile u32 node_of_cpu[PW_MAX_CPUS];

static struct pw_host __arena *host;
static s32 agent_tgid;
/* Starts a counted loop. From a literal 0 the verifier would walk every round. */
static volatile u32 zero;

struct {
	__uint(type, BPF_MAP_TYPE_ARENA);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, (4ULL << 30) / __PAGE_SIZE);
} arena SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, u64);
} tasks SEC(".maps");

#define MAX_CGROUPS 131072

BY_CGROUP_ID(groups, u64, MAX_CGROUPS);
/* Zero stands for a path without a reservation, which hides any reserved path above it. */
BY_CGROUP_ID(paths, u64, PW_MAX_PATHS);
/* Written by the agent: the bandwidth that reservations need under a cgroup's cpu.max. */
BY_CGROUP_ID(withheld, u64, PW_MAX_PATHS);
BY_CGROUP_ID(throttling, struct pw_throttling, MAX_CGROUPS);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} events SEC(".maps");

/* The verifier lets a program use arena pointers only after it has named the arena. */
static inline void use_arena(void)
{
	asm volatile("" ::"r"(&arena) : "memory");
}

static inline cpu_t *cpu_at(u32 id)
{
	return &host->cpus[id];
}

static inline task_t *task_of(struct task_struct *p)
{
	u64 *address = bpf_task_storage_get(&tasks, p, NULL, 0);

	return address ? (task_t *)*address : NULL;
}

static inline bool task_may_use(task_t *task, cpu_t *cpu)
{
	if (task->stuck)
		return task->cpu == cpu;
	return task->mask[cpu->id / 64] >> (cpu->id % 64) & 1;
}

/* Unreserved work and floor paths. The other algorithms stay out of the fair tier. */
static inline bool task_is_fair(task_t *task)
{
	return !task->path || task->path->algorithm == PW_FLOOR || task->lodger;
}

/* A path's guaranteed time is withheld from the caps at and above this level. A guest is under other caps. */
static inline u32 task_free_level(task_t *task, path_t *path)
{
	return task->guest ? 0 : path->level;
}

static inline bool path_reclaims(path_t *path)
{
	return path && path->algorithm >= PW_IRIS;
}

static inline void notify(enum pw_event_kind kind, u64 cgroup_id)
{
	struct pw_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

	if (!event)
		return;
	event->kind = kind;
	event->cgroup_id = cgroup_id;
	event->reason[0] = 0;
	bpf_ringbuf_submit(event, 0);
}
