/* SPDX-License-Identifier: GPL-2.0-only */
/* The tables, and finding a cgroup's domain and a socket's record. */
#pragma once

#include "../../../../bpf/src/bpf/accounts/lookup.h"
#include "../lane.h"
#include "../packet.h"

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define MAX_ENDS (1 << 20)
/* In place of the path of an end that is being freed. */
#define GONE (~0ULL)

enum role {
	CLIENT_END, /* a domain has accepted it from outside */
	CALLER_END,
	CALLEE_END,
};

/* One end of a stream that a domain has. Nothing but these programs writes its tag. */
struct end {
	u64 path;
	u64 domain;
	u64 peer;
	u64 peer_domain;
	u64 generation; /* in which a client's path was chosen */
	u32 role;
	u32 is_between_requests; /* a caller's next send is for whichever path its thread has */
};

HASH(domains, u64, struct domain_record, MAX_DOMAINS);
HASH(clients, u64, struct domain_client, MAX_GATED);
HASH(doors, struct domain_door, u64, MAX_GATED * 16 * MAX_CLASSES);
HASH(crossings, struct domain_pair, struct domain_crossing, MAX_GATED *MAX_DOMAINS);
/* A killed path goes on with a new cgroup, and takes over the requests that were queued under the old. */
TABLE(heirs, LRU_HASH, u64, u64, MAX_GATED, 0);
/* By the kernel's address for the socket. Unlike socket storage, this can be reached from a peer. */
HASH(ends, u64, struct end, MAX_ENDS);
TABLE(domain_host, ARRAY, u32, struct domain_host, 1, 0);
/* The latest packet that a softirq has brought on each CPU. */
TABLE(deliveries, PERCPU_ARRAY, u32, struct pw_delivery, 1, 0);

/* The verifier takes only the difference of two pointers for a number. */
static inline u64 address_of(const void *object)
{
	return (u64)object - (u64)bpf_core_cast(NULL, struct sock);
}

static inline u64 generation_now(void)
{
	struct domain_host *host = entry_at(domain_host, 0);

	return host ? host->generation : 0;
}

static inline struct domain_record *domain_on(u64 id)
{
	return bpf_map_lookup_elem(&domains, &id);
}

static inline struct domain_client *client_on(u64 id)
{
	return id ? bpf_map_lookup_elem(&clients, &id) : NULL;
}

static inline struct domain_crossing *crossing_of(u64 path, u64 domain)
{
	struct domain_pair key = { path, domain };

	return path ? bpf_map_lookup_elem(&crossings, &key) : NULL;
}

static inline struct domain_crossing *crossing_made(u64 path, u64 domain)
{
	struct domain_crossing *crossing = crossing_of(path, domain), fresh = {};
	struct domain_pair key = { path, domain };

	if (crossing || !client_on(path))
		return crossing;
	fresh.serial = bpf_ktime_get_ns();
	bpf_map_update_elem(&crossings, &key, &fresh, BPF_NOEXIST);
	return crossing_of(path, domain);
}

static inline struct end *end_at(u64 socket)
{
	return bpf_map_lookup_elem(&ends, &socket);
}

/* The deepest path above @cgroup, or zero. */
SUBPROG u64 path_over(u64 cgroup)
{
	u64 id = 0;

	return account_above((struct cgroup *)cgroup, &id) ? id : 0;
}

static inline u64 domain_over(struct cgroup *cgroup)
{
	u64 id = path_over(address_of(cgroup));

	return id && domain_on(id) ? id : 0;
}

static inline struct cgroup *current_cgroup(void)
{
	return bpf_get_current_task_btf()->cgroups->dfl_cgrp;
}

struct mptcp_sock___first {
	struct sock *first;
} __attribute__((preserve_access_index));

/* An MPTCP connection goes by its first subflow, which is the socket that the TCP hooks see. */
static inline struct sock *first_flow(struct sock *socket)
{
	if (socket->sk_protocol == IPPROTO_MPTCP && bpf_core_type_exists(struct mptcp_sock___first))
		return bpf_core_cast(socket, struct mptcp_sock___first)->first;
	return socket;
}

static inline bool is_unix(struct sock *socket)
{
	return socket->__sk_common.skc_family == AF_UNIX;
}
