/* SPDX-License-Identifier: GPL-2.0-only */
/* Ending a path's work in the domains. The agent calls `evict`, and then reads `aborter`. */
#pragma once

#include "state.h"

static struct domain_eviction latest;

/* A signal would end a whole process, whose other threads are serving other paths. */
static inline void signal_server(struct task_struct *p)
{
	struct pw_binding *thread = binding_of(p);
	struct domain_record *domain =
		thread && thread->held == latest.path ? domain_on(thread->domain) : NULL;
	struct task_struct *held;

	if (!domain || !domain->signal || thread->cgroup_id != p->cgroups->dfl_cgrp->kn->id)
		return;
	if (p->signal->nr_threads > 1) {
		latest.spared++;
		return;
	}
	held = bpf_task_acquire(p);
	if (!held)
		return;
	latest.signalled += !bpf_send_signal_task(held, domain->signal, PIDTYPE_TGID, 0);
	bpf_task_release(held);
}

SEC("syscall")
int evict(struct domain_eviction *eviction)
{
	struct task_struct *p;

	latest = (struct domain_eviction){ eviction->path };
	bpf_rcu_read_lock();
	bpf_for_each(task, p, NULL, BPF_TASK_ITER_ALL_THREADS)
		signal_server(p);
	bpf_rcu_read_unlock();
	*eviction = latest;
	return 0;
}

/* Writes a byte for each client that it aborts, in the network namespace of whoever opens it. */
SEC("iter/tcp")
int aborter(struct bpf_iter__tcp *context)
{
	struct sock_common *socket = context->sk_common;
	struct end *end = socket ? end_at(address_of(socket)) : NULL;
	u8 mark = 0;

	if (socket && end && end->role == CLIENT_END && end->path == latest.path && !bpf_sock_destroy(socket))
		bpf_seq_write(context->meta->seq, &mark, sizeof(mark));
	return 0;
}
