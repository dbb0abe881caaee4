/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Threads, descriptors, sockets and timers, counted by walking a path's tasks when the agent asks.
 * Opening and closing them costs nothing extra, and no count can drift.
 */
#pragma once

#include <bpf/bpf_endian.h>

#include "lookup.h"

#define AF_INET 2
#define S_IFMT 0170000
#define S_IFSOCK 0140000

/* Starts a counted loop. From a literal 0 the verifier would walk every round. */
static volatile u64 zero;

static inline u64 word_at(const void *array, u64 index)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (const u64 *)array + index);
	return word;
}

/* A timerfd has an anonymous inode, of no type, and is known by its name. */
static inline bool is_timerfd(struct file *file)
{
	const u64 start_of_name = 0x646672656d69745b; /* "[timerfd" */

	return file->f_path.dentry->d_parent == file->f_path.dentry &&
	       word_at(file->f_path.dentry->d_name.name, 0) == start_of_name;
}

struct mptcp_sock___subflows {
	struct sock *first;
} __attribute__((preserve_access_index));

/* Only an accepted connection has a backlog, and its first delivery is the end of its handshake. */
static inline void count_client(struct file *file, struct pw_census *census)
{
	struct sock *socket = bpf_core_cast(file->private_data, struct socket)->sk;
	const u64 *address;
	u64 first, second;

	if (socket->sk_type != SOCK_STREAM)
		return;
	if (socket->sk_protocol == IPPROTO_MPTCP && bpf_core_type_exists(struct mptcp_sock___subflows))
		socket = bpf_core_cast(socket, struct mptcp_sock___subflows)->first;
	if (socket->sk_protocol != IPPROTO_TCP || !socket->sk_max_ack_backlog ||
	    !bpf_core_cast(socket, struct tcp_sock)->delivered)
		return;
	address = (const u64 *)&socket->__sk_common.skc_v6_daddr;
	first = word_at(address, 0);
	second = word_at(address, 1);
	if (socket->__sk_common.skc_family == AF_INET) {
		first = 0;
		second = bpf_cpu_to_be64(0xffffULL << 32 | bpf_ntohl(socket->__sk_common.skc_daddr));
	}
	census->clients = census->clients > 1 || (census->clients && (first != census->client[0] ||
								      second != census->client[1])) ?
				  2 :
				  1;
	census->client[0] = first;
	census->client[1] = second;
}

SUBPROG int count_descriptors(u64 files, struct pw_census *census)
{
	struct fdtable *table = BPF_CORE_READ((struct files_struct *)files, fdt);
	u64 *open = (u64 *)BPF_CORE_READ(table, open_fds), words = BPF_CORE_READ(table, max_fds) / 64;
	struct file **slots = BPF_CORE_READ(table, fd);

	if (!census)
		return 0;
	for (u64 word = zero; word < words && can_loop; word++) {
		for (u64 bits = word_at(open, word), at = word * 64; bits && can_loop; bits >>= 1, at++) {
			struct file *file = bits & 1 ? (struct file *)word_at(slots, at) : NULL;

			if (!file)
				continue;
			file = bpf_core_cast(file, struct file);
			census->descriptors++;
			if ((file->f_inode->i_mode & S_IFMT) == S_IFSOCK) {
				census->sockets++;
				count_client(file, census);
			} else if (is_timerfd(file)) {
				census->timers++;
			}
		}
	}
	return 0;
}

SUBPROG int count_timers(u64 signal, struct pw_census *census)
{
	struct hlist_node *timer = BPF_CORE_READ((struct signal_struct *)signal, posix_timers.first);

	for (; census && timer && can_loop; timer = BPF_CORE_READ(timer, next))
		census->timers++;
	return 0;
}

/* What threads share is counted at their leader, or at the first of them once it has exited. */
static inline void count_members(struct cgroup *cgroup, struct pw_census *census)
{
	u64 last_files = zero, last_signal = zero;
	struct task_struct *p;

	bpf_for_each(css_task, p, &cgroup->self, 0) {
		u64 files = (u64)BPF_CORE_READ(p, files), signal = (u64)BPF_CORE_READ(p, signal);
		bool first = p->pid == p->tgid ||
			     (BPF_CORE_READ(p, group_leader, exit_state) && signal != last_signal);

		census->threads++;
		if (first)
			count_timers(signal, census);
		if (first || (files != last_files && files != (u64)BPF_CORE_READ(p, group_leader, files)))
			count_descriptors(files, census);
		last_files = files;
		last_signal = signal;
	}
}

/* Of one cgroup, if it counts under @account_id. Its tasks cannot be walked inside a walk of the tree. */
static inline void take_census(u64 account_id, u64 cgroup_id, struct pw_census *census)
{
	struct cgroup *cgroup = bpf_cgroup_from_id(cgroup_id);
	u64 holder = 0;

	if (!cgroup)
		return;
	if (account_above(cgroup, &holder) && holder == account_id)
		count_members(cgroup, census);
	bpf_cgroup_release(cgroup);
}
