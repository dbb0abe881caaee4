/* SPDX-License-Identifier: GPL-2.0-only */
/* Whom a domain's thread is serving. The domains' hooks write this, and the scheduler follows it. */
#pragma once

#include "rules/portable.h"

/* Work for a path that is on its way to one end of a connection. */
struct pw_delivery {
	u64 path;
	u64 domain;
	u64 end;
};

struct pw_binding {
	u64 domain;
	u64 lender;   /* its path, where that bears on how it is scheduled */
	u64 receipts; /* grows whenever it reads a request, or part of one */
	bool parks;   /* it has only what that gives, and nothing of its domain's */

	/* The scheduler reads none of the rest. */
	bool is_scheduled; /* these two are copied from its path's record, and the next three from its
			      domain's */
	bool can_park;
	bool is_reserved;
	bool multiplexed;
	bool inherits;
	u64 path;
	u64 held;    /* the path that it wakes to, whoever wakes it */
	u64 end;     /* the socket that it last looked for a request on */
	u64 awaited; /* one more than that socket's tag, if it found none and has done nothing since */
	u64 cgroup_id;
	u64 generation;
	u64 settled_ns;
	u64 skew_ns; /* its sum_exec_runtime less the clock, while it runs */
	struct pw_delivery delivery;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct pw_binding);
} bindings SEC(".maps");

static inline struct pw_binding *binding_of(struct task_struct *p)
{
	return bpf_task_storage_get(&bindings, p, NULL, 0);
}
