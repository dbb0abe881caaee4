/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Moving fair tasks between CPUs. A CPU with nothing to run steals, nearest cache first. A busy
 * one compares itself with one other CPU now and then, and pulls a task that would get clearly
 * more time with it than where it is.
 */
#pragma once

#include "fair.h"

#define BALANCE_INTERVAL_NS (8 * MSEC)
#define BALANCE_CANDIDATES 8
/* A CPU that has run none of our tasks for this long has been taken by a higher class. */
#define STALLED_NS (20 * MSEC)

/*
 * The CPUs where a movable fair task may be waiting. A bit is set when it is found clear and
 * cleared when a thief finds it wrong, so a steady load only reads it.
 */
static struct {
	u64 bits;
} CACHE_LINE surplus[MASK_WORDS];

static inline void surplus_mark(cpu_t *cpu, bool has_surplus)
{
	u64 *bits = &surplus[cpu->id / 64 % MASK_WORDS].bits, bit = 1ULL << cpu->id % 64;

	if (has_surplus && !(*bits & bit))
		__sync_fetch_and_or(bits, bit);
	else if (!has_surplus && *bits & bit)
		__sync_fetch_and_and(bits, ~bit);
}

/* The first CPU with surplus at @distance whose id is at least @from, or -1. */
SUBPROG s32 surplus_next(cpu_t *cpu __arg_arena, u32 distance, u32 from)
{
	for (; from < nr_cpus && can_loop; from = (from | 63) + 1) {
		u32 word = from / 64 % MASK_WORDS;
		u64 bits = (surplus[word].bits & cpu->neighbours[distance][word]) >> from % 64;

		if (bits)
			return from + ctzll(bits);
	}
	return -1;
}

/* The CPU that @task waits on is locked. */
static inline void take_from_other(cpu_t *cpu, task_t *task, u64 now_ns)
{
	fair_grant(cpu, task, now_ns);
	claim(cpu);
}

static inline entity_t *search_other(cpu_t *cpu, cpu_t *other, u64 now_ns)
{
	entity_t *entity = search_under(other->root, cpu, FOR_THIS_CPU, now_ns);

	if (!entity && !search_under(other->root, other, FOR_ANOTHER_CPU, now_ns))
		surplus_mark(other, false);
	return entity;
}

SUBPROG bool steal_from(cpu_t *cpu __arg_arena, cpu_t *other __arg_arena, u64 now_ns)
{
	entity_t *entity;

	lock(&other->lock);
	entity = search_other(cpu, other, now_ns);
	if (entity)
		take_from_other(cpu, entity->task, now_ns);
	unlock(&other->lock);
	return entity;
}

/* No lock is held. Each search starts past this CPU, so that thieves spread out. */
SUBPROG bool steal(cpu_t *cpu __arg_arena, u64 now_ns)
{
	for (u32 pass = zero; pass < 2 * NR_DISTANCES && can_loop; pass++) {
		s32 id = pass % 2 ? -1 : cpu->id, end = pass % 2 ? cpu->id : nr_cpus;

		while ((id = surplus_next(cpu, pass / 2, id + 1)) >= 0 && id < end && can_loop)
			if (steal_from(cpu, cpu_at(id), now_ns))
				return true;
	}
	return false;
}

/*
 * Whether @task's share of a CPU would grow by an eighth if it moved from its locked CPU to @cpu,
 * taking along the part of each ancestor's weight that it stands for.
 */
SUBPROG bool gains_by_moving(task_t *task __arg_arena, cpu_t *cpu __arg_arena)
{
	u64 share_there = (u64)task->cpu->capacity << 16, share_here = (u64)cpu->capacity << 16;
	u64 carried = task->fair.weight, present = 0;

	if (task->hurried)
		return false;
	for (entity_t *entity = &task->fair; entity->parent && can_loop; entity = entity->parent) {
		entity_t *there = entity->parent, *here = &share_of(there->group, cpu)->entity;

		share_there = share_there * entity->weight / there->load;
		share_here = share_here * (present + carried) / (here->load + carried);
		carried = later(carried * there->weight / there->load, 1);
		present = here->link.linked ? here->weight : 0;
	}
	return share_here > share_there + share_there / 8;
}

SUBPROG bool pull_from(cpu_t *cpu __arg_arena, cpu_t *other __arg_arena, u64 now_ns)
{
	bool stalled, pulled = false;
	entity_t *entity;

	lock(&other->lock);
	stalled = !other->running && now_ns > other->settled_at_ns + STALLED_NS;
	entity = search_other(cpu, other, now_ns);
	for (u32 tried = zero; entity && tried < BALANCE_CANDIDATES && can_loop; tried++) {
		pulled = stalled || gains_by_moving(entity->task, cpu);
		if (pulled) {
			take_from_other(cpu, entity->task, now_ns);
			break;
		}
		entity = (entity_t *)search_from(other->root, entity_skip(other->root, entity), cpu,
						 FOR_THIS_CPU, now_ns);
	}
	unlock(&other->lock);
	return pulled;
}

static inline bool balance_is_due(cpu_t *cpu, u64 now_ns)
{
	return nr_cpus > 1 && now_ns >= cpu->balanced_at_ns + BALANCE_INTERVAL_NS;
}

static inline void measure_capacity(cpu_t *cpu, u64 now_ns)
{
	u64 span_ns = now_ns - cpu->balanced_at_ns;
	u64 capacity = FRACTION_ONE - earlier(cpu->taken_ns, span_ns) * FRACTION_ONE / span_ns;
	/* Long enough to smooth a period of 100 ms. */
	u64 step = earlier(span_ns / MSEC, 256);

	cpu->capacity = (cpu->capacity * (256 - step) + capacity * step) / 256;
	cpu->balanced_at_ns = now_ns;
	cpu->taken_ns = 0;
}

/* No lock is held. Most rounds stay within the cache, and one in sixteen crosses nodes. */
SUBPROG bool balance(cpu_t *cpu __arg_arena, u64 now_ns)
{
	u32 round = ++cpu->balances;
	u32 distance = round % 4 ? SAME_CACHE : round % 16 ? SAME_NODE : ANYWHERE;
	s32 id = surplus_next(cpu, distance, bpf_get_prandom_u32() % nr_cpus);

	measure_capacity(cpu, now_ns);
	if (id < 0)
		id = surplus_next(cpu, distance, 0);
	return id >= 0 && pull_from(cpu, cpu_at(id), now_ns);
}

static inline void wake_idle_cpu(const struct task_struct *p)
{
	s32 id = scx_bpf_pick_idle_cpu(p->cpus_ptr, 0);

	if (id >= 0)
		scx_bpf_kick_cpu(id, SCX_KICK_IDLE);
}

/* Each of @cpu's neighbours falls in exactly one ring. */
static inline void find_neighbours(u32 id)
{
	u32 other;

	bpf_for(other, 0, nr_cpus) {
		u32 a = id % PW_MAX_CPUS, b = other % PW_MAX_CPUS;
		u32 distance = cache_of_cpu[a] == cache_of_cpu[b] ? SAME_CACHE :
			       node_of_cpu[a] == node_of_cpu[b]	  ? SAME_NODE :
								    ANYWHERE;

		if (other != id)
			cpu_at(id)->neighbours[distance][other / 64] |= 1ULL << other % 64;
	}
}
