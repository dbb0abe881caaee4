/* SPDX-License-Identifier: GPL-2.0-only */
/* What the agent and the domains' hooks say to each other. Paths and domains go by cgroup id. */
#pragma once

enum domain_limits {
	MAX_DOMAINS = 64,
	MAX_EDGES = 16,
	MAX_STRAYS = 32,
	STRAY_NAME_BYTES = 112,
	ANY_CLASS = 0xff,
};

/* The options of getsockopt, and the requests of ioctl, that the client library makes. */
enum domain_call {
	SOL_PATHWARDEN = 0x7077,
	PATH_ENTER = 1,
	PATH_LEAVE = 2,
	BUFFER_ASSOCIATE = 0x7077c1,
	BUFFER_DISSOCIATE = 0x7077c2,
};

enum domain_passage {
	MADE,
	OVER_RATE,
	OVER_WORKERS,
	NR_PASSAGES,
};

struct domain_edge {
	u64 callee; /* zero if no path has the edge's name, or it has no cgroup */
	u64 is_unix;
	u64 port; /* zero without TCP */
	u64 is_local;
	struct gate_address first, last;
	struct gate_meter rate;
	u64 connections[NR_PASSAGES];
};

/* Where a domain has connected with no edge. For a Unix socket, the address tells listeners apart. */
struct domain_stray {
	struct gate_address address;
	u64 port;
	u64 connections;
	u8 name[STRAY_NAME_BYTES];
};

struct domain_record {
	u64 multiplexed;
	u64 inherits;
	u64 is_reserved;
	u64 refuses;
	u64 workers; /* for each path; zero for any number */
	u64 signal;  /* for a thread that is serving a path when that is killed, or zero */
	u64 is_terminal;
	u64 upstream[MAX_DOMAINS]; /* of a terminal one: itself, and those whose edges lead to it */
	u64 nr_edges;
	struct domain_edge edges[MAX_EDGES];
	u64 nr_strays; /* may pass the most that are kept */
	struct domain_stray strays[MAX_STRAYS];
};

/* A path that is selected by connection. */
struct domain_client {
	u64 is_scheduled;	/* it has a reservation or a CPU limit */
	u64 can_park;		/* and that can keep a thread from running */
	struct gate_meter debt; /* all the time that it has, against a hard reservation */
};

struct domain_door {
	struct gate_endpoint endpoint;
	u64 class;
};

struct domain_pair {
	u64 path;
	u64 domain;
};

/* A path's presence in a domain. */
struct domain_crossing {
	u64 serial;
	u64 used_ns;
	s64 connections;
};

struct domain_host {
	u64 generation; /* what was looked up under another is looked up again */
	u64 agent_tgid;
};

struct domain_eviction {
	u64 path;
	u64 signalled;
	u64 spared;
};
