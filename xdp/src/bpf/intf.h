/* SPDX-License-Identifier: GPL-2.0-only */
/* What the agent and the gate say to each other. The Rust side is generated from this. */
#pragma once

#ifndef __VMLINUX_H__
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;
#endif

enum gate_limits {
	MAX_GATED = 4096,
	MAX_CLASSES = 8,
	MAX_PENALTIES = 100000,
	NAME_BYTES = 128,
	FANOUT = 16,
	SLOTS_PER_CHUNK = 64,
	PORTS = 65536,
	/* A cost is in nanoseconds, shifted left by this. */
	COST_SHIFT = 16,
	/* In the table of stated ports: the claims on this one differ by address. */
	BY_ADDRESS = 0xffff,
};

enum gate_class {
	UNTRUSTED,
	TRUSTED,
	PENALISED,
};

enum gate_verdict {
	STOPPED,
	OVER_SYN_RATE,
	OVER_HALF_OPEN,
	OVER_PACKET_RATE,
	OVER_BYTE_RATE,
	COOKIE,
	ADMITTED,
	PASSED,
	NR_VERDICTS,
};

enum gate_cookies {
	NO_COOKIES,
	KERNEL_COOKIES,
	OUR_COOKIES,
};

struct gate_name {
	u8 text[NAME_BYTES];
};

/* In the host's byte order. IPv4 is mapped into ::ffff:0:0/96. */
struct gate_address {
	u64 high;
	u64 low;
};

/* Where packets are sent. A service is a port, plus PORTS for UDP. */
struct gate_endpoint {
	struct gate_address address; /* zero in a claim on all addresses */
	u64 service;
};

/* A rate, kept as the time at which all that it has let through will have been paid for. */
struct gate_meter {
	u64 cost;
	s64 slack_ns;
	u64 clock_ns;
};

/* One source class of one path. All zeroes, it limits nothing. */
struct gate_lane {
	struct gate_meter syns, packets, bytes;
	u64 full_until_ns;
	u64 asked_until_ns;
	u32 capped;
	u32 half_open;
	u32 cookies;
	u32 drops; /* a bit for each verdict that is enforced */
	u64 cursor;
	u64 answering_until_ns;
	u64 has_room_until_ns;
};

struct gate_path {
	u64 cgroup_id;
	u64 generation;	      /* what was learnt under another is void */
	u64 stopped_until_ns; /* on the monotonic clock, as penalties are */
	u32 metered;
	u32 penalises;
	u64 clash; /* one more than a service on which it has met another path */
	u64 serial;
	struct gate_meter ceiling, floor;
	struct gate_name name;
	u64 padding[4];
};

struct gate_host {
	u64 watches_all; /* some path judges more than SYNs */
	u64 penalised_until_ns;
	u64 namespace_inode;
	u64 tick_ns;
	u64 tree; /* which of the two is in use */
	u64 padding[3];
	struct gate_name classes[MAX_CLASSES];
};

/* An endpoint on which a path's socket has lately received. */
struct gate_lesson {
	struct gate_address address;
	u64 until_ns;
	u32 generation;
	u16 path; /* MAX_GATED while it is shared */
	u16 udp;
};

/* Where a range of source addresses starts, and its class, or MAX_CLASSES more than the index of its node. */
struct gate_range {
	struct gate_address start;
	u64 below;
};

/* In order. The last is repeated to fill it. */
struct gate_node {
	struct gate_range ranges[FANOUT];
};

struct gate_slot {
	u64 turn;
	u64 request;
	u64 fingerprint;
};

struct gate_chunk {
	struct gate_slot slots[SLOTS_PER_CHUNK];
};

struct gate_counters {
	u64 packets[NR_VERDICTS];
};

/* A class is full, and is to overflow into cookies. */
struct gate_plea {
	u64 namespace; /* the inode of its listener's */
	u64 is_met;
};

/* These are one value that the agent maps, since a lookup would cost as much as the work on each. */
struct gate_tables {
	struct gate_host host;
	struct gate_node roots[2];
	struct gate_path paths[MAX_GATED];
	/* By a path's index times MAX_CLASSES, plus a class. */
	struct gate_lane lanes[MAX_GATED * MAX_CLASSES];
	/* By service: one more than a path's index, BY_ADDRESS or zero. It spares most packets a hash. */
	u32 stated[2 * PORTS];
	/* A cache. An endpoint that finds its place taken is judged at the socket alone. */
	struct gate_lesson lessons[PORTS];
};

#include "domains/intf.h"
