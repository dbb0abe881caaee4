/* SPDX-License-Identifier: GPL-2.0-only */
/* The fair tier on one CPU. Everything here runs with that CPU locked. */
#pragma once

#include "claim.h"

/* The parent under which @task competes on @cpu, or NULL if it is not in this tier. */
static inline entity_t *fair_parent(cpu_t *cpu, task_t *task)
{
	if (task->hurried)
		return &cpu->relief;
	return task_is_fair(task) ? &share_of(task->group, cpu)->entity : NULL;
}

static inline void fair_join(cpu_t *cpu, task_t *task, u64 now_ns)
{
	entity_t *parent = fair_parent(cpu, task), *entity = &task->fair;

	if (entity->link.linked) {
		if (entity->parent == parent)
			return;
		entity_unlink(entity);
	}
	if (!parent)
		return;
	if (!parent->children.root)
		groups_keep_current(task->group, cpu, now_ns);
	entity_adopt(parent, entity);
	entity_link(entity);
}

/* How long @task may run in this tier before a cap needs looking at: zero if one is spent. */
static inline u64 fair_allowance(cpu_t *cpu, task_t *task, u64 now_ns)
{
	/* Whether it still needs the hurry is looked at often. */
	return task->hurried ? 4 * MIN_SLICE_NS : cap_allowance(task->group, cpu, 0, now_ns);
}

static inline void fair_grant(cpu_t *cpu, task_t *task, u64 now_ns)
{
	grant(cpu, task, TIER_FAIR, NULL, later(fair_allowance(cpu, task, now_ns), MIN_SLICE_NS), now_ns);
}

static inline bool fair_pick(cpu_t *cpu, u64 now_ns)
{
	entity_t *entity;

	if (cap_next_refill(cpu) <= now_ns)
		cap_unthrottle(cpu, now_ns);
	while ((entity = search_under(cpu->root, cpu, FOR_THIS_CPU_OR_SPENT, now_ns)) && can_loop) {
		if (entity->task) {
			fair_grant(cpu, entity->task, now_ns);
			claim(cpu);
			return true;
		}
		cap_throttle(cpu, (share_t *)entity, now_ns);
	}
	return false;
}

static inline u32 entity_depth(entity_t *entity)
{
	return entity->parent->group ? entity->parent->group->level : 1;
}

/*
 * Whether @woken should take the CPU from the running task of the same tier. It must be next in
 * line within its own cgroups, and clearly ahead where the two branches meet.
 */
static inline bool fair_preempts(cpu_t *cpu, task_t *woken, u64 now_ns)
{
	entity_t *new = &woken->fair, *old = &cpu->current.task->fair, *first;
	u64 old_key;

	while (new->link.linked && old->link.linked &&new->parent != old->parent &&can_loop) {
		if (entity_depth(new) < entity_depth(old))
			old = old->parent;
		else if (entity_first(new->parent) == new)
			new = new->parent;
		else
			return false;
	}
	if (!new->link.linked || !old->link.linked || new->idle)
		return false;

	first = entity_first(new->parent);
	if (first == old)
		first = (entity_t *)tree_next(&old->link);
	if (old->idle)
		return first == new || first->idle;
	old_key = old->link.key + virtual_time(old, now_ns - cpu->settled_at_ns);
	return precedes(new->link.key, first->link.key + virtual_allowance(new, WAKE_MARGIN_NS)) &&
	       precedes(new->link.key + virtual_allowance(new, WAKE_MARGIN_NS), old_key);
}

/* sched_yield: the task goes behind its next sibling, by at most one slice. */
static inline void fair_yield(task_t *task)
{
	entity_t *entity = &task->fair;
	link_t *next = entity->link.linked ? tree_next(&entity->link) : NULL;

	if (next)
		tree_move(&entity->parent->children, &entity->link,
			  earlier(next->key, entity->link.key + virtual_time(entity, SLICE_NS)));
}
