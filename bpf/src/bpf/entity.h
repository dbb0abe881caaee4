/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Weighted sharing down a hierarchy, by start-time fair queueing at each level: the child with
 * the least virtual time goes next, and running advances it in inverse proportion to weight.
 * Each CPU's fair tier is one such hierarchy, and so is each path's queue.
 *
 * An inner entity is linked exactly while it has children, unless cpu.max has set it aside.
 */
#pragma once

#include "state.h"

/* The kernel's scale: nice 0 and cpu.weight 100. */
#define NORMAL_WEIGHT (1024 << 10)
#define IDLE_WEIGHT (3 << 10)

/* How far ahead of its siblings a sleeper may return, and how far it must be to preempt. */
#define WAKE_CREDIT_NS (3 * MSEC)
#define WAKE_MARGIN_NS (1 * MSEC)

static inline u64 virtual_time(entity_t *entity, u64 real_ns)
{
	return entity->weight == NORMAL_WEIGHT ? real_ns : real_ns * NORMAL_WEIGHT / entity->weight;
}

/* A light entity gets no more virtual credit than a normal one, or it would always go first. */
static inline u64 virtual_allowance(entity_t *entity, u64 real_ns)
{
	return entity->weight <= NORMAL_WEIGHT ? real_ns : virtual_time(entity, real_ns);
}

static inline entity_t *entity_first(entity_t *parent)
{
	return (entity_t *)parent->children.first;
}

/* Moves an unlinked entity under @parent, as far ahead of its siblings as it was before. */
static inline void entity_adopt(entity_t *parent, entity_t *entity)
{
	entity_t *old = entity->parent;

	if (old == parent)
		return;
	entity->link.key = parent->clock + (old ? entity->link.key - old->clock : 0);
	entity->parent = parent;
}

static inline void entity_link(entity_t *entity)
{
	entity_t *parent;

	for (; (parent = entity->parent) && can_loop; entity = parent) {
		u64 credit = entity->idle ? 0 : virtual_allowance(entity, WAKE_CREDIT_NS);
		bool had_children = parent->children.root;

		tree_insert(&parent->children, &entity->link,
			    later(entity->link.key, parent->clock - credit));
		parent->load += entity->weight;
		if (had_children)
			break;
	}
}

static inline void entity_unlink(entity_t *entity)
{
	while (entity->link.linked && can_loop) {
		entity_t *parent = entity->parent;

		tree_remove(&parent->children, &entity->link);
		parent->load -= entity->weight;
		if (parent->children.root)
			break;
		entity = parent;
	}
}

/*
 * Charges @ran_ns to @entity and its ancestors. None gets more than @max_lead_ns ahead of a
 * sibling: time past that is forgiven, and not passed up. This is what makes a floor path's share
 * the larger of its reservation and its weight's, rather than their sum. Returns the forgiven time.
 */
static inline u64 entity_charge(entity_t *entity, u64 ran_ns, u64 max_lead_ns)
{
	u64 charged_ns = ran_ns;
	entity_t *parent;

	for (; (parent = entity->parent) && charged_ns && can_loop; entity = parent) {
		u64 key = entity->link.key + virtual_time(entity, charged_ns);

		if (max_lead_ns && parent->load > (entity->link.linked ? entity->weight : 0)) {
			u64 limit = parent->clock + virtual_time(entity, max_lead_ns);

			if (precedes(limit, key)) {
				key = later(limit, entity->link.key);
				charged_ns = (key - entity->link.key) * entity->weight / NORMAL_WEIGHT;
			}
		}
		if (entity->link.linked)
			tree_move(&parent->children, &entity->link, key);
		else
			entity->link.key = key;
		/* Not `key`: a dead copy of that in a register trips a fault in Linux 6.18's verifier. */
		parent->clock = later(parent->clock, (parent->children.first ?: &entity->link)->key);
	}
	return ran_ns - charged_ns;
}

/* A lead stands for real time already had, so it is rescaled with the weight. */
static inline void entity_reweigh(entity_t *entity, u32 weight)
{
	entity_t *parent = entity->parent;
	u32 old = entity->weight;
	u64 key = entity->link.key;

	entity->weight = weight;
	if (!parent || old == weight)
		return;
	if (precedes(parent->clock, key))
		key = parent->clock + (key - parent->clock) * old / weight;
	if (!entity->link.linked) {
		entity->link.key = key;
		return;
	}
	parent->load += (s64)weight - old;
	tree_move(&parent->children, &entity->link, key);
}

/* The entity after @entity and all below it, in the order they would run, or NULL. */
static inline entity_t *entity_skip(entity_t *root, entity_t *entity)
{
	for (; entity != root && can_loop; entity = entity->parent) {
		link_t *next = tree_next(&entity->link);

		if (next)
			return (entity_t *)next;
	}
	return NULL;
}
