/* SPDX-License-Identifier: GPL-2.0-only */
/* The agent's commands. It sends one at a time, and has validated each. */
#pragma once

#include "guaranteed.h"
#include "observe.h"
#include "task.h"

static inline path_t *path_on(u64 cgroup_id)
{
	u64 *address = bpf_map_lookup_elem(&paths, &cgroup_id);

	return address ? (path_t *)*address : NULL;
}

static inline void poke_members(u64 cgroup_id)
{
	/* The task iterator wants a counted reference, which the cgroup iterator does not give. */
	struct cgroup *cgroup = bpf_cgroup_from_id(cgroup_id);
	struct task_struct *p;

	if (!cgroup)
		return;
	bpf_for_each(css_task, p, &cgroup->self, 0)
		poke(p);
	bpf_cgroup_release(cgroup);
}

SUBPROG int poke_subtree(u64 cgroup_id)
{
	struct cgroup *cgroup = bpf_cgroup_from_id(cgroup_id);
	struct cgroup_subsys_state *below;

	if (!cgroup)
		return 0;
	bpf_rcu_read_lock();
	bpf_for_each(css, below, &cgroup->self, BPF_CGROUP_ITER_DESCENDANTS_PRE)
		poke_members(below->cgroup->kn->id);
	bpf_rcu_read_unlock();
	bpf_cgroup_release(cgroup);
	return 0;
}

static inline void seat_start(seat_t *seat)
{
	cpu_t *cpu = seat->cpu;
	path_t *path = seat->path;

	lock(&cpu->lock);
	lock(&path->lock);
	seat->next = path->seats;
	path->seats = seat;
	/* Tasks may be waiting already. */
	seat->busy = true;
	unlock(&path->lock);
	edf_queue(&cpu->edf, &seat->server);
	replan(cpu, bpf_ktime_get_ns());
	unlock(&cpu->lock);
}

static inline void seat_leave_path(seat_t *seat)
{
	path_t *path = seat->path;
	seat_t *__arena *at = &path->seats;

	lock(&path->lock);
	while (*at && *at != seat && can_loop)
		at = &(*at)->next;
	*at = seat->next;
	unlock(&path->lock);
	seat->path = NULL;
}

static inline void grant_revoke(grant_t *grant, seat_t *seat)
{
	if (grant->seat != seat)
		return;
	grant->seat = NULL;
	grant->tier = TIER_RESCUE;
	grant->until_ns = 0;
}

/* Frees a server. Returns its zero-lag time, the turn in progress included. */
SUBPROG u64 seat_stop(seat_t *seat __arg_arena)
{
	cpu_t *cpu = seat->cpu;
	u64 now_ns, zero_lag_ns;

	lock(&cpu->lock);
	now_ns = bpf_ktime_get_ns();
	if (cpu->running && cpu->current.seat == seat) {
		settle(cpu, cpu->current.task->settled_ns + now_ns - cpu->settled_at_ns, false);
		preempt(cpu);
	}
	grant_revoke(&cpu->current, seat);
	grant_revoke(&cpu->next, seat);
	/* Debt is no loan from this CPU's other servers, but it must not be shed by a change. */
	server_charge(&seat->server, __sync_lock_test_and_set(&seat->path->debt_ns, 0));
	server_forgive(&seat->server, now_ns);
	zero_lag_ns = server_zero_lag(&seat->server);
	edf_remove(&cpu->edf, &seat->server);
	seat_leave_path(seat);
	unlock(&cpu->lock);
	slab_free(&host->seats, seat);
	return zero_lag_ns;
}

static inline u64 seat_hand_over(seat_t *seat, u64 not_before_ns)
{
	u64 ends_ns;

	lock(&seat->cpu->lock);
	ends_ns = server_hand_over(&seat->server, not_before_ns);
	unlock(&seat->cpu->lock);
	return ends_ns;
}

/* @path has left the map. Its tasks keep the record until each has been rebound. */
SUBPROG int path_retire(path_t *path __arg_arena)
{
	while (path->seats && can_loop)
		seat_stop(path->seats);
	lock(&host->reclaim_lock);
	path->removed = true;
	edf_remove(&host->reclaim.edf, &path->spare);
	unlock(&host->reclaim_lock);
	lock(&host->registry_lock);
	path_release(path);
	unlock(&host->registry_lock);
	return 0;
}

#define COPY_WORDS(to, from, type)                                                                  \
	_Pragma("unroll") for (u32 word = 0; word < sizeof(type) / sizeof(u64); word++)(to)[word] = \
		(from)[word]

static inline path_t *path_create(struct pw_command *command, u32 level)
{
	u64 budget_ns = command->spec.budget_ns, period_ns = command->spec.period_ns;
	path_t *path = slab_alloc(&host->paths);

	if (!path)
		return NULL;
	path->serial = command->serial = bpf_ktime_get_ns();
	path->references = 1;
	path->cgroup_id = command->cgroup_id;
	path->level = level;
	path->algorithm = command->spec.algorithm;
	COPY_WORDS((volatile word_t *)&path->spec, (u64 *)&command->spec, struct pw_spec);
	/* The same bandwidth, in times small enough for a server's arithmetic. */
	if (budget_ns > period_ns)
		server_init(&path->spare, period_ns, period_ns * period_ns / budget_ns, 0);
	else
		server_init(&path->spare, budget_ns, period_ns, 0);
	return path;
}

static inline int set_path(struct pw_command *command)
{
	u64 id = command->cgroup_id, address = 0;
	struct cgroup *cgroup = bpf_cgroup_from_id(id);
	path_t *old = path_on(id);
	int error = 0;

	if (!cgroup)
		return -ENOENT;
	if (command->spec.algorithm != PW_UNRESERVED) {
		address = (u64)path_create(command, cgroup->level);
		error = address ? 0 : -ENOMEM;
	}
	error = error ?: bpf_map_update_elem(&paths, &id, &address, BPF_ANY);
	if (error)
		old = (path_t *)address;
	else
		poke_subtree(id);
	bpf_cgroup_release(cgroup);
	if (old)
		IRQS_OFF(path_retire(old));
	return error;
}

static inline int remove_path(u64 id)
{
	path_t *old = path_on(id);

	bpf_map_delete_elem(&paths, &id);
	poke_subtree(id);
	if (old)
		IRQS_OFF(path_retire(old));
	return 0;
}

/* A CPU that a real-time task holds does not dispatch, so its misses are counted from here. */
SUBPROG int count_misses(seat_t *seat __arg_arena, u64 now_ns)
{
	cpu_t *cpu = seat->cpu;

	lock(&cpu->lock);
	if (!cpu->running && !cpu->offline) {
		edf_earliest(&cpu->edf, now_ns);
		if (seat->server.ready && seat->server.deadline_ns <= now_ns)
			shortfall_miss(seat, now_ns);
	}
	unlock(&cpu->lock);
	return 0;
}

static inline int read_path(struct pw_command *command)
{
	path_t *path = path_on(command->cgroup_id);
	u64 now_ns = bpf_ktime_get_ns();

	if (!path)
		return -ENOENT;
	for (seat_t *seat = path->seats; seat && can_loop; seat = seat->next) {
		struct task_struct *holder;

		if (!seat->server.link.linked || seat->server.deadline_ns + seat->server.period_ns > now_ns)
			continue;
		bpf_rcu_read_lock();
		holder = scx_bpf_cpu_curr(seat->cpu->id);
		if (holder)
			note_intruder(seat->cpu, holder, now_ns);
		bpf_rcu_read_unlock();
		IRQS_OFF(count_misses(seat, now_ns));
	}
	command->serial = path->serial;
	command->server = (u64)path->seats;
	COPY_WORDS((u64 *)&command->spec, (volatile word_t *)&path->spec, struct pw_spec);
	COPY_WORDS((u64 *)&command->counters, (volatile word_t *)&path->counters, struct pw_counters);
	return 0;
}

static inline int start_server(struct pw_command *command)
{
	path_t *path = path_on(command->cgroup_id);
	seat_t *seat;

	if (!path || command->cpu >= nr_cpus)
		return -ENOENT;
	seat = slab_alloc(&host->seats);
	if (!seat)
		return -ENOMEM;
	server_init(&seat->server, command->budget_ns, command->period_ns,
		    later(command->time_ns, bpf_ktime_get_ns()));
	seat->path = path;
	seat->cpu = cpu_at(command->cpu);
	IRQS_OFF(seat_start(seat));
	command->server = (u64)seat;
	return 0;
}

static inline int end_server(struct pw_command *command, seat_t *seat)
{
	u64 cgroup_id = seat->path->cgroup_id;

	if (command->operation == PW_STOP_SERVER)
		IRQS_OFF(command->time_ns = seat_stop(seat));
	else
		IRQS_OFF(command->time_ns = seat_hand_over(seat, command->time_ns));
	/* A task that waits on its CPU with migration disabled is now marooned there. */
	return poke_subtree(cgroup_id);
}

static inline void read_server(struct pw_command *command, seat_t *seat)
{
	command->cpu = seat->cpu->id;
	command->budget_ns = seat->server.budget_ns;
	command->period_ns = seat->server.period_ns;
	command->time_ns = seat->server.ends_ns == NEVER ? 0 : seat->server.ends_ns;
	command->server = (u64)seat->next;
}

SEC("syscall")
int control(struct pw_command *command)
{
	seat_t *seat = (seat_t *)command->server;

	use_arena();
	switch (command->operation) {
	case PW_HELLO:
		agent_tgid = bpf_get_current_task_btf()->tgid;
		poke_process(bpf_get_current_task_btf());
		return 0;
	case PW_SET_PATH:
		return set_path(command);
	case PW_REMOVE_PATH:
		return remove_path(command->cgroup_id);
	case PW_READ_PATH:
		return read_path(command);
	case PW_START_SERVER:
		return start_server(command);
	case PW_STOP_SERVER:
	case PW_HAND_OVER:
		return end_server(command, seat);
	case PW_READ_SERVER:
		read_server(command, seat);
		return 0;
	case PW_REFRESH_PATH:
		return poke_subtree(command->cgroup_id);
	case PW_RECORD:
		recording_until_ns = command->time_ns;
		return 0;
	}
	return -EINVAL;
}
