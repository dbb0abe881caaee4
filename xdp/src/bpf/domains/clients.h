/* SPDX-License-Identifier: GPL-2.0-only */
/* Which path a client's connection is for, and slowing the input of one that is in debt. */
#pragma once

#include "ends.h"

#define DROP 0
#define PASS 1

static inline struct gate_address address_in(struct sock *socket, __be32 ipv4, const struct in6_addr *ipv6)
{
	u64 halves[2];

	if (socket->__sk_common.skc_family == AF_INET)
		return of_ipv4(ipv4);
	bpf_probe_read_kernel(halves, sizeof(halves), ipv6);
	return of_ipv6((struct in6_addr *)halves);
}

static inline u64 path_behind(const struct gate_address *address, u64 port, u64 class)
{
	struct domain_door door = { { *address, port }, class };
	u64 *path = bpf_map_lookup_elem(&doors, &door);

	if (path)
		return *path;
	door.endpoint.address = (struct gate_address){};
	path = bpf_map_lookup_elem(&doors, &door);
	return path ? *path : 0;
}

/* Where no path takes the penalised class, a penalised client stays in its own. */
SUBPROG u64 choose_path(u64 address, struct gate_address *source)
{
	struct sock *socket = bpf_core_cast((void *)address, struct sock);
	struct sock_common *common = &socket->__sk_common;
	struct gate_address local = address_in(socket, common->skc_rcv_saddr, &common->skc_v6_rcv_saddr);
	u64 port = common->skc_num, class, path = 0;

	if (!source)
		return 0;
	*source = address_in(socket, common->skc_daddr, &common->skc_v6_daddr);
	class = class_by_prefix(source);
	if (class != TRUSTED && is_still_to_come(tables.host.penalised_until_ns) && has_penalty(source))
		path = path_behind(&local, port, PENALISED);
	return path ?: path_behind(&local, port, class) ?: path_behind(&local, port, ANY_CLASS);
}

/* A connection that outlasts a change of settings, or its path's death, is given a path afresh. */
static inline void keep_client_current(struct end *end, u64 socket)
{
	u64 generation = generation_now(), path;
	struct pw_account *account;
	struct gate_address source = {};

	if (end->role != CLIENT_END || end->generation == generation)
		return;
	end->generation = generation;
	path = choose_path(socket, &source);
	retag(end, path);
	account = path ? account_on(path) : NULL;
	if (!account)
		return;
	account->clients = !account->clients || (account->clients == 1 && account->client[0] == source.high &&
						 account->client[1] == source.low) ?
				   1 :
				   2;
	account->client[0] = source.high;
	account->client[1] = source.low;
}

/* Tells on_waking whom this softirq is working for. */
static inline void note_delivery(struct end *end, u64 socket)
{
	struct pw_delivery *delivery = entry_at(deliveries, 0);

	if (delivery)
		*delivery = (struct pw_delivery){ end ? end->path : 0, end ? end->domain : 0, socket };
}

static inline bool has_payload(struct __sk_buff *context)
{
	struct sk_buff *packet = kernel_packet(context);
	u32 at = packet->transport_header - packet->network_header;
	u8 words = 0;

	/* The length of the TCP header is in the top half of its thirteenth byte. */
	bpf_skb_load_bytes(context, at + 12, &words, sizeof(words));
	return context->len > at + (words >> 4) * 4;
}

/* A thread that multiplexes is never parked for one path, so that path's clients wait instead. */
SEC("cgroup_skb/ingress")
int packet_arrives(struct __sk_buff *context)
{
	u64 socket = address_of(kernel_packet(context)->sk);
	struct end *end = end_at(socket);
	struct domain_client *client = end && end->role == CLIENT_END ? client_on(end->path) : NULL;

	if (client && client->debt.cost && meter_is_spent(&client->debt, coarse_clock()) &&
	    has_payload(context))
		return DROP;
	note_delivery(end, socket);
	return PASS;
}
