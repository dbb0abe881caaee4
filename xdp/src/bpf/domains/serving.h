/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a thread is bound. A dedicated worker holds a path from reading its request until it looks
 * for another. A thread that multiplexes has the path of the socket that it last used, until it
 * sleeps. Either is woken on the path that has work for it, which is bandwidth inheritance.
 */
#pragma once

#include "binding.h"
#include "clients.h"

#define MSG_PEEK 2
#define TASK_INTERRUPTIBLE 1
#define SERVING_SOFTIRQ 0x100

static inline bool is_stream(struct sock *socket)
{
	return socket && (socket->sk_type == SOCK_STREAM || socket->sk_type == SOCK_SEQPACKET);
}

/* Only an accepted socket has its listener's name or backlog. */
static inline bool was_accepted(struct sock *socket)
{
	if (is_unix(socket))
		return bpf_core_cast(socket, struct unix_sock)->addr;
	return first_flow(socket)->sk_max_ack_backlog;
}

static inline void serve(struct pw_binding *thread, struct end *end, u64 socket)
{
	keep_client_current(end, socket);
	bind(thread, end->path, !thread->multiplexed);
	thread->end = thread->multiplexed ? 0 : socket;
}

/* Using one end of a Unix socket wakes whoever waits at the other, from this very thread. */
static inline void note_errand(struct pw_binding *thread, struct end *end)
{
	thread->delivery = (struct pw_delivery){ end->path, end->peer_domain, end->peer };
}

SEC("lsm/socket_recvmsg")
int BPF_PROG(receives, struct socket *file, struct msghdr *message, int size, int flags)
{
	struct sock *socket = file->sk;
	struct pw_binding *thread;
	struct end *end;
	u64 address;
	bool has_data;

	if (!is_stream(socket))
		return 0;
	address = address_of(first_flow(socket));
	end = end_at(address);
	thread = binding_here(end);
	if (!thread)
		return 0;
	if (!end || end->domain != thread->domain) {
		/* A stranger's request, or one on a socket that was passed on. */
		if (was_accepted(socket))
			thread->end = bind(thread, 0, false);
		return 0;
	}
	has_data = socket->sk_receive_queue.qlen;
	thread->receipts += has_data && end->role != CALLER_END;
	note_errand(thread, end);
	if (end->role == CALLER_END) {
		/* A pool looks at an idle connection before it lends it, and that is nobody's work. */
		end->is_between_requests |= has_data;
		if (has_data && thread->multiplexed)
			serve(thread, end, address);
	} else if (has_data || thread->multiplexed) {
		serve(thread, end, address);
	} else if (!(flags & MSG_PEEK)) {
		thread->held = 0;
		thread->end = address;
		thread->awaited = end->path + 1;
	}
	return 0;
}

/* Tagging at every send would give the rest of a long request to whichever path came in between. */
SEC("lsm/socket_sendmsg")
int BPF_PROG(sends, struct socket *file)
{
	struct sock *socket = file->sk;
	u64 address = is_stream(socket) ? address_of(first_flow(socket)) : 0;
	struct end *end = address ? end_at(address) : NULL;
	struct pw_binding *thread;

	if (!end)
		return 0;
	thread = binding_here(true);
	if (!thread || thread->domain != end->domain) {
		if (end->role == CALLER_END)
			retag_both(end, address, 0);
		return 0;
	}
	if (end->role == CALLER_END && (end->is_between_requests || !thread->multiplexed)) {
		if (thread->awaited)
			notice_request(thread);
		end->is_between_requests = false;
		retag_both(end, address, thread->path);
	} else {
		serve(thread, end, address);
	}
	note_errand(thread, end);
	return 0;
}

static inline u64 first_in_backlog(struct sock *listener)
{
	if (is_unix(listener))
		return listener->sk_receive_queue.qlen ? address_of(listener->sk_receive_queue.next->sk) : 0;
	return address_of(bpf_core_cast(first_flow(listener), struct inet_connection_sock)
				  ->icsk_accept_queue.rskq_accept_head->sk);
}

/* With nothing to accept it is about to sleep, and taking its CPU first would only keep it from that. */
SEC("lsm/socket_accept")
int BPF_PROG(accepts, struct socket *file)
{
	struct sock *listener = file->sk;
	u64 first = listener ? first_in_backlog(listener) : 0;
	struct end *end = first ? end_at(first) : NULL;
	struct pw_binding *thread = binding_here(end);

	if (!thread)
		return 0;
	thread->held = thread->end = thread->awaited = thread->parks = 0;
	if (first)
		bind(thread, end && end->domain == thread->domain ? end->path : 0, false);
	return 0;
}

/* The work that @thread is being woken for, if it is known. */
static inline struct pw_delivery *delivery_for(struct pw_binding *thread)
{
	struct pw_delivery *delivery = NULL;
	struct pw_binding *waker;

	if (in_interrupt_handler())
		return NULL;
	if (get_preempt_count() & SERVING_SOFTIRQ)
		delivery = entry_at(deliveries, 0);
	else if ((waker = binding_of(bpf_get_current_task_btf())))
		delivery = &waker->delivery;
	return delivery && delivery->domain == thread->domain ? delivery : NULL;
}

SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *woken)
{
	struct pw_binding *thread = binding_of(woken);
	struct pw_delivery *delivery;

	if (!thread || !(woken->__state & TASK_INTERRUPTIBLE) || !binding_current(thread, woken))
		return 0;
	delivery = delivery_for(thread);
	if (delivery && delivery->end == thread->end)
		thread->held = delivery->path;
	/* One that has yet to leave its CPU has time that is not charged. */
	if (!BPF_CORE_READ_BITFIELD(woken, on_cpu))
		set_path(thread, thread->held ?: delivery ? delivery->path : 0);
	return 0;
}

/*
 * The agent calls this after a change. A thread that is waiting for a CPU meets no hook, and may go
 * on waiting under the old terms. The others are left to their next hook, tick or wake-up.
 */
SEC("syscall")
int renew(void *unused)
{
	struct task_struct *task;

	bpf_rcu_read_lock();
	bpf_for_each(task, task, NULL, BPF_TASK_ITER_ALL_THREADS) {
		struct pw_binding *thread = binding_of(task);
		unsigned long flags;

		if (!thread)
			continue;
		bpf_local_irq_save(&flags);
		if (!(task->__state & TASK_INTERRUPTIBLE) && !BPF_CORE_READ_BITFIELD(task, on_cpu))
			binding_current(thread, task);
		bpf_local_irq_restore(&flags);
	}
	bpf_rcu_read_unlock();
	return 0;
}

/*
 * path_enter and path_leave. A hook can answer only with an error, so EISCONN stands for success.
 * Neither takes a path's name: a thread can bill only a path whose connection its domain has.
 */
SEC("lsm/socket_getsockopt")
int BPF_PROG(asks, struct socket *file, int level, int option)
{
	struct sock *socket = file->sk;
	struct pw_binding *thread;
	struct end *end = NULL;
	u64 address = 0;

	if (level != SOL_PATHWARDEN)
		return 0;
	thread = binding_here(true);
	if (!thread)
		return -EPERM;
	if (option == PATH_ENTER && socket) {
		address = address_of(first_flow(socket));
		end = end_at(address);
	}
	if (end && end->domain != thread->domain)
		end = NULL;
	if (end)
		keep_client_current(end, address);
	bind(thread, end ? end->path : 0, true);
	thread->end = 0;
	return thread->path || option == PATH_LEAVE ? -EISCONN : -ENOENT;
}
