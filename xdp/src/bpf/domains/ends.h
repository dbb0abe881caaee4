/* SPDX-License-Identifier: GPL-2.0-only */
/* Tags on the ends of connections, and the counts of them that cap workers and bound a spell. */
#pragma once

#include "state.h"

SUBPROG int count_connection(u64 path, u64 domain, s64 step)
{
	struct domain_crossing *crossing = step > 0 ? crossing_made(path, domain) : crossing_of(path, domain);

	if (crossing)
		__sync_fetch_and_add(&crossing->connections, step);
	return 0;
}

/* A path's CPU time counts against its limit from when it last had no client. */
SUBPROG int count_client(u64 path, s64 step)
{
	struct pw_account *account = path ? account_on(path) : NULL;

	if (!account || __sync_fetch_and_add(&account->connections, step) || account->halted[PW_CPU_TIME])
		return 0;
	account->used_ns = account->spent = account->clients = 0;
	return 0;
}

/* Whoever changes the tag moves the counts, so they hold while the other end is being freed. */
static inline void retag(struct end *end, u64 path)
{
	u64 old = end->path, domain = end->domain, role = end->role;

	if (old == path || old == GONE || __sync_val_compare_and_swap(&end->path, old, path) != old)
		return;
	if (role == CALLER_END)
		return;
	path = path == GONE ? 0 : path;
	count_connection(old, domain, -1);
	count_connection(path, domain, 1);
	if (role != CLIENT_END)
		return;
	count_client(old, -1);
	count_client(path, 1);
}

/* Tags a caller's end and its peer. That may have been freed, and its address be another's by now. */
static inline void retag_both(struct end *caller, u64 socket, u64 path)
{
	struct end *callee = caller->path == path ? NULL : end_at(caller->peer);

	retag(caller, path);
	if (callee && callee->peer == socket)
		retag(callee, path);
}

/* It has no tag yet. */
static inline struct end *end_create(u64 socket, enum role role, u64 domain)
{
	struct end fresh = { .domain = domain, .role = role };

	bpf_map_update_elem(&ends, &socket, &fresh, BPF_NOEXIST);
	return end_at(socket);
}

SEC("lsm/sk_free_security")
int BPF_PROG(socket_freed, struct sock *freed)
{
	u64 socket = address_of(freed);
	struct end *end = end_at(socket);

	if (!end)
		return 0;
	while (end->path != GONE && can_loop)
		retag(end, GONE);
	bpf_map_delete_elem(&ends, &socket);
	return 0;
}
