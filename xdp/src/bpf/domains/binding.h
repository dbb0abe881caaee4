/* SPDX-License-Identifier: GPL-2.0-only */
/* A thread's binding to a path, and charging its time there. */
#pragma once

#include "state.h"

/* A path that has overdrawn its reservation by more than this is forgiven the rest. */
#define MAX_DEBT_NS (2 * SEC_NS)

extern void scx_bpf_kick_cpu(s32 cpu, u64 flags) __weak __ksym;

/* Only a thread that has read a request for itself alone may be parked. */
static inline void set_path(struct pw_binding *thread, u64 path)
{
	if (thread->path != path) {
		struct domain_client *client = client_on(path);
		u64 *heir = path && !client ? bpf_map_lookup_elem(&heirs, &(u64){ path }) : NULL;

		if (heir) {
			path = *heir;
			thread->held = thread->held ? path : 0;
			client = client_on(path);
		}
		thread->path = client ? path : 0;
		thread->is_scheduled = client && client->is_scheduled;
		thread->can_park = client && client->can_park && thread->inherits;
	}
	/* A domain's own budget is kept for getting workers to their requests. */
	thread->parks = thread->held && !thread->multiplexed && (thread->can_park || thread->is_reserved);
	thread->lender = thread->inherits && (thread->is_scheduled || thread->parks) ? thread->path : 0;
}

/* No hook runs as a receive returns, and its request may have come while the thread was awake anyway. */
static inline void notice_request(struct pw_binding *thread)
{
	struct end *end = end_at(thread->end);

	if (!end || end->domain != thread->domain || end->path + 1 == thread->awaited)
		return;
	thread->awaited = 0;
	thread->held = end->path;
	set_path(thread, end->path);
}

/* Charges the thread's path up to @runtime_ns, its sum_exec_runtime. Interrupts are off. */
SUBPROG int charge(struct pw_binding *thread, u64 runtime_ns)
{
	struct domain_crossing *crossing;
	struct domain_client *client;
	u64 ran_ns, now_ns;

	if (!thread || !precedes(thread->settled_ns, runtime_ns))
		return 0;
	if (thread->awaited)
		notice_request(thread);
	ran_ns = runtime_ns - thread->settled_ns;
	thread->settled_ns = runtime_ns;
	crossing = crossing_made(thread->path, thread->domain);
	if (!crossing)
		return 0;
	__sync_fetch_and_add(&crossing->used_ns, ran_ns);
	client = thread->can_park ? client_on(thread->path) : NULL;
	now_ns = coarse_clock();
	if (client && precedes(client->debt.clock_ns, now_ns + client->debt.slack_ns + MAX_DEBT_NS))
		meter_pay(&client->debt, ran_ns, now_ns);
	return 0;
}

/* The kernel brings sum_exec_runtime up to date only at a switch or a tick. */
static inline u64 runtime_now(struct pw_binding *thread)
{
	return bpf_ktime_get_ns() + thread->skew_ns;
}

/* Binds the current thread. If it is @held, that lasts through its sleeps. */
SUBPROG int bind(struct pw_binding *thread, u64 path, bool held)
{
	unsigned long flags;
	u64 lender, parks;

	if (!thread || (thread->path == path && thread->held == (held ? path : 0) && !thread->awaited))
		return 0;
	bpf_local_irq_save(&flags);
	lender = thread->lender;
	parks = thread->parks;
	if (thread->path != path)
		charge(thread, runtime_now(thread));
	thread->held = held ? path : 0;
	thread->awaited = 0;
	set_path(thread, path);
	if ((thread->lender != lender || thread->parks > parks) && bpf_ksym_exists(scx_bpf_kick_cpu))
		scx_bpf_kick_cpu(bpf_get_smp_processor_id(), SCX_KICK_PREEMPT);
	bpf_local_irq_restore(&flags);
	return 0;
}

/* After the thread has moved, or the agent has changed anything. */
SUBPROG int binding_renew(struct pw_binding *thread, u64 cgroup)
{
	u64 id = path_over(cgroup), path;
	struct domain_record *domain = domain_on(id);

	if (!thread)
		return 0;
	id = domain ? id : 0;
	path = thread->domain == id ? thread->path : 0;
	thread->held = thread->domain == id ? thread->held : 0;
	thread->domain = id;
	thread->multiplexed = domain && domain->multiplexed;
	thread->inherits = domain && domain->inherits;
	thread->is_reserved = domain && domain->is_reserved;
	thread->path = GONE;
	set_path(thread, path);
	return 0;
}

/* NULL unless @p is in a domain. */
static inline struct pw_binding *binding_current(struct pw_binding *thread, struct task_struct *p)
{
	struct cgroup *cgroup = p->cgroups->dfl_cgrp;
	u64 id = cgroup->kn->id, generation = generation_now();

	if (thread->cgroup_id != id || thread->generation != generation) {
		thread->cgroup_id = id;
		thread->generation = generation;
		binding_renew(thread, address_of(cgroup));
	}
	return thread->domain ? thread : NULL;
}

static inline void binding_starts_turn(struct pw_binding *thread, struct task_struct *p)
{
	thread->settled_ns = p->se.sum_exec_runtime;
	thread->skew_ns = thread->settled_ns - bpf_ktime_get_ns();
}

/* A thread has no record until it touches a domain's socket, or is forked by one that has. */
static inline struct pw_binding *binding_here(bool create)
{
	struct task_struct *p = bpf_get_current_task_btf();
	struct pw_binding *thread = binding_of(p);

	if (!thread && create) {
		thread = bpf_task_storage_get(&bindings, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
		if (thread)
			binding_starts_turn(thread, p);
	}
	return thread ? binding_current(thread, p) : NULL;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *previous, struct task_struct *next)
{
	struct pw_delivery *delivery = entry_at(deliveries, 0);
	struct pw_binding *thread = binding_of(previous);

	if (thread && (thread->path || thread->awaited))
		charge(thread, previous->se.sum_exec_runtime);
	thread = binding_of(next);
	if (thread)
		binding_starts_turn(thread, next);
	if (delivery)
		delivery->domain = 0;
	return 0;
}

/* So that a thread that has a CPU to itself is still charged as it goes. */
SEC("fexit/sched_tick")
int BPF_PROG(on_tick)
{
	struct pw_binding *thread = binding_here(false);

	if (thread && (thread->path || thread->awaited))
		charge(thread, bpf_get_current_task_btf()->se.sum_exec_runtime);
	return 0;
}

SEC("lsm/task_alloc")
int BPF_PROG(thread_forks, struct task_struct *child)
{
	struct pw_binding *parent = binding_here(false);

	if (parent)
		bpf_task_storage_get(&bindings, child, parent, BPF_LOCAL_STORAGE_GET_F_CREATE);
	return 0;
}
