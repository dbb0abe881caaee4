/* SPDX-License-Identifier: GPL-2.0-only */
/* IP traffic by path, and destroying the connections that a killed path leaves behind. */
#pragma once

#include "lookup.h"

#define PF_EXITING 0x4
#define PASS 1

/* A socket keeps its listener's cgroup, so one that was handed over is marked as its holder exits. */
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, u64);
} abandoned_by SEC(".maps");

static u64 sweep_target;

static inline int count_packet(struct __sk_buff *context, bool sent)
{
	struct sock *socket = ((struct sk_buff *)bpf_cast_to_kern_ctx(context))->sk;
	u64 id = 0;
	struct pw_account *account = socket ? account_above(socket->sk_cgrp_data.cgroup, &id) : NULL;

	if (!sent)
		note_receipt(account ? id : 0);
	if (account) {
		struct pw_traffic *traffic =
			sent ? &tally_here(account)->sent : &tally_here(account)->received;

		__sync_fetch_and_add(&traffic->bytes, context->len);
		__sync_fetch_and_add(&traffic->packets, context->gso_segs ?: 1);
	}
	return PASS;
}

SEC("cgroup_skb/ingress")
int packet_received(struct __sk_buff *context)
{
	return count_packet(context, false);
}

SEC("cgroup_skb/egress")
int packet_sent(struct __sk_buff *context)
{
	return count_packet(context, true);
}

SEC("tp_btf/inet_sock_set_state")
int BPF_PROG(socket_closes, struct sock *socket, int from, int to)
{
	struct pw_account *account;
	u64 id;

	if ((to != TCP_FIN_WAIT1 && to != TCP_LAST_ACK) || !(bpf_get_current_task_btf()->flags & PF_EXITING))
		return 0;
	account = current_account(&id);
	if (account && bpf_sk_storage_get(&abandoned_by, socket, &id, BPF_SK_STORAGE_GET_F_CREATE))
		__sync_fetch_and_add(&account->abandoned_sockets, 1);
	return 0;
}

/* Runs over the network namespace of whoever opens it. A socket that some process holds is spared. */
SEC("iter/tcp")
int sweeper(struct bpf_iter__tcp *context)
{
	struct sock_common *common = context->sk_common;
	struct tcp_sock *full = common ? bpf_skc_to_tcp_sock(common) : NULL;
	u8 outcome = PW_STILL_HELD;
	u64 *mark;

	if (!common || !full)
		return 0;
	mark = bpf_sk_storage_get(&abandoned_by, full, NULL, 0);
	if (!(mark && *mark == sweep_target) &&
	    !is_within(full->inet_conn.icsk_inet.sk.sk_cgrp_data.cgroup, sweep_target))
		return 0;
	if (common->skc_flags >> bpf_core_enum_value(enum sock_flags, SOCK_DEAD) & 1 &&
	    !bpf_sock_destroy(common))
		outcome = PW_DESTROYED;
	bpf_seq_write(context->meta->seq, &outcome, sizeof(outcome));
	return 0;
}
