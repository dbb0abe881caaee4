/* SPDX-License-Identifier: GPL-2.0-only */
/* The connections that a domain makes: whether an edge allows each, and joining it to its other end. */
#pragma once

#include "binding.h"
#include "clients.h"

/* A caller's socket, by the first sequence numbers of both sides, which NAT leaves alone. */
TABLE(handshakes, LRU_HASH, u64, u64, 4096, 0);

/* Where a connection is going. */
struct target {
	struct gate_address address;
	u64 port;
	u64 callee; /* the path of a Unix socket's listener */
	u64 name;   /* the kernel's record of that socket's name */
};

static inline bool is_at_most(const struct gate_address *a, const struct gate_address *b)
{
	return a->high < b->high || (a->high == b->high && a->low <= b->low);
}

static inline bool is_loopback(const struct gate_address *address)
{
	return !address->high && (address->low == 1 || address->low >> 24 == (0xffffULL << 8 | 127));
}

SUBPROG bool edge_leads_to(struct domain_edge *edge, struct target *target)
{
	if (!edge || !target)
		return false;
	if (!target->port)
		return edge->is_unix && edge->callee && edge->callee == target->callee;
	if (edge->port != target->port)
		return false;
	if (edge->is_local)
		return is_loopback(&target->address);
	return is_at_most(&edge->first, &target->address) && is_at_most(&target->address, &edge->last);
}

/* Two CPUs may each add the same place, and the agent adds the two up. */
static inline void note_stray(u64 id, struct domain_record *domain, struct target *target)
{
	struct unix_address *name = bpf_core_cast((void *)target->name, struct unix_address);
	struct pw_account *account = account_on(id);
	struct domain_stray *stray;
	u64 length;

	for (u64 at = zero; at < domain->nr_strays && (stray = element_at(domain->strays, at)); at++) {
		if (stray->port == target->port && is_same(&stray->address, &target->address)) {
			__sync_fetch_and_add(&stray->connections, 1);
			return;
		}
	}
	stray = element_at(domain->strays, __sync_fetch_and_add(&domain->nr_strays, 1));
	if (!stray)
		return;
	length = name->len - sizeof(name->name->sun_family);
	if (!target->port && length <= STRAY_NAME_BYTES)
		bpf_probe_read_kernel(stray->name, length, name->name->sun_path);
	stray->address = target->address;
	stray->port = target->port;
	__sync_fetch_and_add(&stray->connections, 1);
	if (account)
		ring(account, id);
}

static inline enum domain_passage passage_along(struct domain_edge *edge, u64 path)
{
	struct domain_record *callee = domain_on(edge->callee);
	struct domain_crossing *crossing = crossing_of(path, edge->callee);
	u64 now_ns = coarse_clock();

	if (callee && callee->workers && crossing && crossing->connections >= (s64)callee->workers)
		return OVER_WORKERS;
	if (meter_is_spent(&edge->rate, now_ns))
		return OVER_RATE;
	meter_pay(&edge->rate, 1, now_ns);
	return MADE;
}

/*
 * The current thread, in the domain @id, connects @socket. Returns zero or an error: for a path that
 * has all the workers it may, the one that a full backlog gives.
 */
SUBPROG int vet(u64 id, u64 socket, struct target *target)
{
	struct pw_binding *thread = binding_here(true);
	struct domain_record *domain = domain_on(id);
	u64 path = thread ? thread->path : 0, callee = 0, at;
	struct domain_edge *edge = NULL;
	struct end *end;

	if (!domain || !target)
		return 0;
	for (at = zero; at < domain->nr_edges && (edge = element_at(domain->edges, at)); at++)
		if (edge_leads_to(edge, target))
			break;
	if (edge && at < domain->nr_edges) {
		enum domain_passage passage = passage_along(edge, path);

		__sync_fetch_and_add(&edge->connections[passage], 1);
		if (passage != MADE)
			return target->port ? -ECONNREFUSED : -EAGAIN;
		callee = edge->callee;
	} else {
		note_stray(id, domain, target);
		if (domain->refuses)
			return -EPERM;
	}
	end = end_create(socket, CALLER_END, id);
	if (!end)
		return 0;
	end->peer_domain = domain_on(callee) ? callee : 0;
	end->is_between_requests = !path;
	retag(end, path);
	return 0;
}

/* Gives @socket, in the domain @id, the tag of the caller at @peer, if an edge leads there. */
static inline struct end *join(u64 socket, u64 id, u64 peer)
{
	struct end *caller = end_at(peer), *callee;

	if (!caller || caller->role != CALLER_END || !id || caller->peer_domain != id)
		return NULL;
	callee = end_create(socket, CALLEE_END, id);
	if (!callee)
		return NULL;
	callee->peer = peer;
	callee->peer_domain = caller->domain;
	caller->peer = socket;
	retag(callee, caller->path);
	return callee;
}

static inline bool is_the_agents(struct sock *listener)
{
	struct domain_host *host = entry_at(domain_host, 0);

	return host && BPF_CORE_READ(listener, sk_peer_pid, numbers[0].nr) == host->agent_tgid;
}

SEC("lsm/unix_stream_connect")
int BPF_PROG(unix_connects, struct sock *caller, struct sock *listener, struct sock *accepted)
{
	u64 id = domain_over(current_cgroup()), socket = address_of(caller);
	struct target target = { .address.low = address_of(listener) };
	struct pw_binding *thread;
	int error;

	if (!id)
		return 0;
	target.callee = path_over(address_of(listener->sk_cgrp_data.cgroup));
	target.name = address_of(bpf_core_cast(listener, struct unix_sock)->addr);
	if (target.callee == id || is_the_agents(listener))
		return 0;
	error = vet(id, socket, &target);
	if (error)
		return error == -EAGAIN ? -EAGAIN : -EPERM;
	thread = binding_here(false);
	if (join(address_of(accepted), target.callee, socket) && thread)
		thread->delivery = (struct pw_delivery){ thread->path, target.callee, address_of(accepted) };
	return 0;
}

/* Unlike the security hook, these two also see Fast Open and MPTCP's subflows. */
static inline int tcp_connects(struct bpf_sock_addr *context, struct gate_address address)
{
	struct bpf_sock_addr_kern *call = bpf_cast_to_kern_ctx(context);
	struct target target = { .address = address, .port = bpf_ntohs(context->user_port) };
	u64 id = context->type == SOCK_STREAM && target.port ? domain_over(current_cgroup()) : 0;
	int error = id ? vet(id, address_of(call->sk), &target) : 0;

	if (error == -ECONNREFUSED)
		bpf_set_retval(-ECONNREFUSED);
	return error ? DROP : PASS;
}

SEC("cgroup/connect4")
int ipv4_connects(struct bpf_sock_addr *context)
{
	return tcp_connects(context, of_ipv4(context->user_ip4));
}

SEC("cgroup/connect6")
int ipv6_connects(struct bpf_sock_addr *context)
{
	u64 high = (u64)bpf_ntohl(context->user_ip6[0]) << 32 | bpf_ntohl(context->user_ip6[1]);
	u64 low = (u64)bpf_ntohl(context->user_ip6[2]) << 32 | bpf_ntohl(context->user_ip6[3]);

	return tcp_connects(context, (struct gate_address){ high, low });
}

/* The caller's side is established first, since it sends the last packet of the handshake. */
SEC("sockops")
int handshake_ends(struct bpf_sock_ops *context)
{
	struct sock *socket = ((struct bpf_sock_ops_kern *)bpf_cast_to_kern_ctx(context))->sk;
	u64 address = address_of(socket), key, id, *caller;
	struct tcp_sock *tcp = bpf_core_cast(socket, struct tcp_sock);
	struct end *end = NULL;

	if (context->op == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB && end_at(address)) {
		key = (u64)tcp->snd_una << 32 | tcp->rcv_nxt;
		bpf_map_update_elem(&handshakes, &key, &address, BPF_ANY);
	}
	id = context->op == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB ? domain_over(socket->sk_cgrp_data.cgroup) :
								  0;
	if (!id)
		return 1;
	key = (u64)tcp->rcv_nxt << 32 | tcp->snd_nxt;
	caller = bpf_map_lookup_elem(&handshakes, &key);
	if (caller) {
		end = join(address, id, *caller);
		bpf_map_delete_elem(&handshakes, &key);
	}
	end = end ?: end_create(address, CLIENT_END, id);
	if (end)
		keep_client_current(end, address);
	note_delivery(end, address);
	return 1;
}
