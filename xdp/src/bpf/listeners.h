/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which path a packet is for, before any socket is known.
 *
 * An endpoint is either stated, or learnt when the stack delivers a packet on it to a path's socket.
 * So only exact addresses are learnt, and traffic that the host forwards is never taken for a path's.
 */
#pragma once

#include "packet.h"

/* Bounds the harm if an endpoint changes hands with no socket closing, as when an address moves. */
#define LESSON_NS (10 * SEC_NS)

HASH(claims, struct gate_endpoint, u32, PORTS);

static inline u32 path_stated(const struct gate_address *address, u32 service)
{
	u32 *found = element_at(tables.stated, service);
	struct gate_endpoint key;

	if (!found || !*found)
		return MAX_GATED;
	if (*found != BY_ADDRESS)
		return *found - 1;
	key = (struct gate_endpoint){ *address, service };
	found = bpf_map_lookup_elem(&claims, &key);
	return found ? *found : MAX_GATED;
}

/* The ports of one address and protocol never collide, so an entry need not hold its own. */
static inline struct gate_lesson *lesson_for(const struct packet *packet)
{
	u64 mixed = (packet->destination.high ^ packet->destination.low) + packet->service / PORTS;

	return &tables.lessons[((mixed * 0x9e3779b97f4a7c15ULL >> 48) + packet->service) % PORTS];
}

static inline bool lesson_is_about(struct gate_lesson *lesson, const struct packet *packet)
{
	return is_same(&lesson->address, &packet->destination) && lesson->udp == packet->service / PORTS;
}

/* @path is the one that it names, if any. */
static inline bool lesson_holds(struct gate_lesson *lesson, struct gate_path *path, u64 now_ns)
{
	return now_ns < lesson->until_ns && (!path || lesson->generation == (u32)path->generation);
}

static inline void note_clash(u32 first, u32 second, u32 service)
{
	struct gate_path *path = path_at(first);

	if (path && second < MAX_GATED && first != second && path->clash != service + 1)
		path->clash = service + 1;
}

/* @packet has reached a listener of the path at @index, or with MAX_GATED, of none. */
static inline void learn(const struct packet *packet, u32 index, u64 now_ns)
{
	struct gate_lesson *lesson = lesson_for(packet);
	struct gate_path *path = path_at(index);
	u64 until_ns = lesson->until_ns;

	if (lesson_holds(lesson, path_at(lesson->path), now_ns)) {
		if (!lesson_is_about(lesson, packet))
			return;
		if (lesson->path != index) {
			note_clash(index, lesson->path, packet->service);
			lesson->path = MAX_GATED;
		} else if (until_ns < now_ns + LESSON_NS / 2) {
			lesson->until_ns = now_ns + LESSON_NS;
		}
		return;
	}
	/* A time of 1 shows that another CPU is writing it. */
	if (!path || until_ns == 1 || __sync_val_compare_and_swap(&lesson->until_ns, until_ns, 1) != until_ns)
		return;
	lesson->address = packet->destination;
	lesson->udp = packet->service / PORTS;
	lesson->path = index;
	lesson->generation = path->generation;
	__sync_lock_test_and_set(&lesson->until_ns, now_ns + LESSON_NS);
}

#define SOCK_BINDPORT_LOCK 8

static inline bool is_listener(struct sock *socket)
{
	if (socket->sk_protocol == IPPROTO_UDP)
		return socket->sk_userlocks & SOCK_BINDPORT_LOCK;
	return socket->__sk_common.skc_state == TCP_LISTEN;
}

SEC("cgroup/sock_release")
int socket_closes(struct bpf_sock *context)
{
	struct sock *socket = bpf_cast_to_kern_ctx(context);
	struct gate_path *path = is_listener(socket) ? path_at(path_above(socket)) : NULL;

	if (path)
		__sync_fetch_and_add(&path->generation, 1);
	return 1;
}
