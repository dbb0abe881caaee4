/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A reserved path: which one a task belongs to, and the queue from which its servers and idle
 * CPUs take its waiting tasks. The queue is a hierarchy of the cgroups inside the path, so their
 * weights and caps divide the path's time.
 */
#pragma once

#include "claim.h"

/* Running tasks are outside the queue, so its clock lags; a lead beyond this is not real. */
#define PATH_MAX_LEAD_NS (12 * MSEC)
/* Slices shrink so that every waiting task has a turn within this time. */
#define PATH_ROUND_NS (2 * SEC_NS)

static inline void path_release(path_t *path)
{
	if (path && __sync_fetch_and_add(&path->references, -1) == 1)
		slab_free(&host->paths, path);
}

/* Takes a reference to the path on a cgroup. Returns 1 if there is none, and 0 if unreserved. */
SUBPROG u64 path_hold_on(u64 cgroup_id)
{
	u64 *address = bpf_map_lookup_elem(&paths, &cgroup_id), found;

	if (!address)
		return 1;
	/* Again under the lock: the agent passes through it before it drops its own reference. */
	lock(&host->registry_lock);
	address = bpf_map_lookup_elem(&paths, &cgroup_id);
	found = address ? *address : 1;
	if (found > 1)
		__sync_fetch_and_add(&((path_t *)found)->references, 1);
	unlock(&host->registry_lock);
	return found;
}

/* The deepest path above @p, held, if it is reserved. This needs no cpu controller. */
static inline path_t *path_hold_above(struct task_struct *p, u64 *cgroup_id)
{
	struct kernfs_node *directory = BPF_CORE_READ(p, cgroups, dfl_cgrp, kn);

	for (; directory && can_loop; directory = BPF_CORE_READ(directory, __parent)) {
		u64 id = BPF_CORE_READ(directory, id), found = path_hold_on(id);

		if (found != 1) {
			*cgroup_id = id;
			return (path_t *)found;
		}
	}
	return NULL;
}

/* Gives back the places, from @entity upwards, that no waiting task needs. */
static inline void path_vacate(entity_t *entity)
{
	while (entity && entity->group && !entity->children.root && can_loop) {
		group_t *group = entity->group;

		entity = entity->parent;
		__sync_lock_test_and_set(&group->inside_path, 0);
	}
}

/*
 * Where in @path's queue a task of @group stands. A cgroup has one place, which another path can
 * still be using just after a change; the task then stands at the top for this one wait.
 */
static inline entity_t *path_place(path_t *path, group_t *group)
{
	entity_t *lowest = NULL, *below = NULL, *place = &path->queue;

	for (; group->level > path->level && can_loop; group = group->parent) {
		u64 user = __sync_val_compare_and_swap(&group->inside_path, 0, (u64)path);

		if (user) {
			if (user == (u64)path)
				place = &group->inside;
			break;
		}
		group->inside.weight = group_weight(group);
		if (below)
			entity_adopt(&group->inside, below);
		below = &group->inside;
		lowest = lowest ?: below;
	}
	if (below)
		entity_adopt(place, below);
	return lowest ?: place;
}

/* The path is locked. What the task ran since it last waited is charged now. */
SUBPROG int path_link(path_t *path __arg_arena, task_t *task __arg_arena)
{
	entity_adopt(task->guest ? &path->queue : path_place(path, task->group), &task->queued);
	entity_link(&task->queued);
	entity_charge(&task->queued, earlier(task->unqueued_ns, SEC_NS), PATH_MAX_LEAD_NS);
	task->unqueued_ns = 0;
	path->nr_waiting++;
	path->nr_stranded += task->stranded;
	return 0;
}

SUBPROG int path_unlink(path_t *path __arg_arena, task_t *task __arg_arena)
{
	if (!task->queued.link.linked)
		return 0;
	entity_unlink(&task->queued);
	path_vacate(task->queued.parent);
	path->nr_waiting--;
	path->nr_stranded -= task->stranded;
	task->stranded = false;
	return 0;
}

static inline task_t *path_running_on(path_t *path, cpu_t *cpu)
{
	return cpu->running && cpu->current.task->path == path ? cpu->current.task : NULL;
}

/* Takes the task that @path should run next on @cpu, which may be the one running. It is locked. */
SUBPROG u64 path_choose(path_t *path __arg_arena, cpu_t *cpu __arg_arena, u64 now_ns)
{
	task_t *running = path_running_on(path, cpu);
	entity_t *chosen;

	if (running)
		path_link(path, running);
	chosen = search_under(&path->queue, cpu, FOR_THIS_CPU, now_ns);
	if (running)
		path_unlink(path, running);
	if (!chosen)
		return 0;
	path_unlink(path, chosen->task);
	return (u64)chosen->task;
}

/* The length of a turn on @server: NEVER leaves it to the budget and the tick. */
static inline u64 path_slice(path_t *path, server_t *server)
{
	u64 slice_ns = path->nr_waiting ? server_worth(server, PATH_ROUND_NS) / path->nr_waiting : NEVER;

	return slice_ns >= SLICE_NS ? NEVER : later(slice_ns, MIN_SLICE_NS);
}
