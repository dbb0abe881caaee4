/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Cgroups in the fair tier. A cgroup has one weight and an entity on every CPU; each entity takes
 * the fraction of the weight that its CPU supplies of the cgroup's time. Weight therefore drains
 * from CPUs where it buys little to CPUs where it buys more, until the cgroup's total is in
 * proportion to its weight, however its threads are spread and whatever a reservation gave it.
 */
#pragma once

#include "entity.h"
#include "slab.h"

#define FRACTION_ONE (1 << 16)
/* Use is added to the cgroup's shared counter in batches of this size. */
#define REPORT_BATCH_NS (1 * MSEC)
#define REVIEW_INTERVAL_NS (8 * MSEC)
/* A fraction is measured over this much expected use, which is several slices. */
#define WINDOW_NS (24 * MSEC)

static inline share_t *share_of(group_t *group, cpu_t *cpu)
{
	return &group->shares[cpu->id];
}

static inline group_t *group_of(struct cgroup *cgroup)
{
	u64 id = cgroup->kn->id, *address = bpf_map_lookup_elem(&groups, &id);

	return address ? (group_t *)*address : NULL;
}

static inline group_t *group_hold(group_t *group)
{
	__sync_fetch_and_add(&group->references, 1);
	return group;
}

/* An exiting task can outlive its cgroup, so tasks and children hold references. */
SUBPROG int group_release(group_t *group __arg_arena)
{
	while (group && __sync_fetch_and_add(&group->references, -1) == 1 && can_loop) {
		group_t *parent = group->parent;

		slab_free(&host->groups, group);
		group = parent;
	}
	return 0;
}

/* The stock scheduler's own figure covers cpu.weight and cpu.idle, which 6.18 does not announce. */
static inline u32 group_weight(group_t *group)
{
	struct cgroup *cgroup = (struct cgroup *)group->cgroup;
	u32 controller = bpf_core_enum_value(enum cgroup_subsys_id, cpu_cgrp_id);
	struct task_group *task_group = NULL;
	u32 shares;

	bpf_probe_read_kernel(&task_group, sizeof(task_group), &cgroup->subsys[controller]);
	/* There is none just before ops.cgroup_init returns, or after ops.cgroup_exit. */
	shares = BPF_CORE_READ(task_group, shares);
	return shares < IDLE_WEIGHT ? NORMAL_WEIGHT : shares;
}

static inline void share_measure(share_t *share, u64 now_ns)
{
	group_t *group = share->entity.group;
	u64 total_ns = group->used_ns - share->window_base_ns, own_ns = share->window_own_ns;
	u64 away_ns = now_ns - share->ran_at_ns, fraction = share->fraction;

	if (!share->entity.children.root && away_ns > WINDOW_NS)
		/* Nothing to measure: assume one more CPU's worth beside what it uses elsewhere. */
		fraction = FRACTION_ONE / (1 + total_ns / away_ns);
	else if (own_ns >= WINDOW_NS || total_ns / FRACTION_ONE * fraction >= WINDOW_NS)
		fraction = (fraction + own_ns * FRACTION_ONE / total_ns) / 2;
	else
		return;

	/* A fraction of zero could never grow again. */
	share->fraction = later(fraction, FRACTION_ONE / 8 / nr_cpus);
	share->window_base_ns += total_ns;
	share->window_own_ns = 0;
}

SUBPROG int share_review(share_t *share __arg_arena, u64 now_ns)
{
	u64 weight = group_weight(share->entity.group);

	share->reviewed_at_ns = now_ns;
	share->entity.idle = weight == IDLE_WEIGHT;
	share_measure(share, now_ns);
	entity_reweigh(&share->entity, later(weight * share->fraction / FRACTION_ONE, 64));
	return 0;
}

static inline void share_keep_current(share_t *share, u64 now_ns)
{
	if (now_ns >= share->reviewed_at_ns + REVIEW_INTERVAL_NS)
		share_review(share, now_ns);
}

static inline void groups_keep_current(group_t *group, cpu_t *cpu, u64 now_ns)
{
	for (; group->parent && can_loop; group = group->parent)
		share_keep_current(share_of(group, cpu), now_ns);
}

static inline void share_charge(share_t *share, u64 ran_ns, u64 now_ns)
{
	u64 batch_ns = share->unreported_ns + ran_ns;

	if (batch_ns >= REPORT_BATCH_NS) {
		__sync_fetch_and_add(&share->entity.group->used_ns, batch_ns);
		share->window_own_ns += batch_ns;
		batch_ns = 0;
	}
	share->unreported_ns = batch_ns;
	share->ran_at_ns = now_ns;
	share_keep_current(share, now_ns);
}

static inline group_t *group_create(struct cgroup *cgroup)
{
	struct cgroup *above = bpf_cgroup_ancestor(cgroup, cgroup->level - 1);
	group_t *parent = NULL, *group;
	u32 id;

	if (above) {
		parent = group_of(above);
		bpf_cgroup_release(above);
	}
	group = slab_alloc(&host->groups);
	if (!group)
		return NULL;

	group->parent = parent ? group_hold(parent) : NULL;
	group->id = cgroup->kn->id;
	group->cgroup = (u64)cgroup;
	/* The root is never freed. */
	group->references = parent ? 1 : 2;
	group->level = cgroup->level;
	group->inside.group = group;
	bpf_for(id, 0, nr_cpus) {
		share_t *share = &group->shares[id];

		share->entity.group = group;
		share->entity.weight = NORMAL_WEIGHT;
		share->fraction = FRACTION_ONE;
		if (parent)
			entity_adopt(&parent->shares[id].entity, &share->entity);
		else
			cpu_at(id)->root = cpu_at(id)->relief.parent = &share->entity;
	}
	return group;
}
