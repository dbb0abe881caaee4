/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A domain's thread is a guest in the path that it serves: it has that path's reservation and CPU
 * limits, and keeps its own cgroup's weight and caps. The hooks that bind it (xdp/src/bpf/domains)
 * only write its binding and kick its CPU.
 *
 * A thread that others are waiting on, because it multiplexes or has yet to read a request, must
 * not be parked. It borrows a reservation only while that has budget, and stays in the fair tier.
 */
#pragma once

#include "meter.h"
#include "path.h"

/* A guess: no lock is held. */
static inline bool path_has_budget(path_t *path)
{
	u64 now_ns = bpf_ktime_get_ns();

	for (seat_t *seat = path->seats; seat && can_loop; seat = seat->next)
		if (seat->server.left_ns > (s64)MIN_SLICE_NS || seat->server.deadline_ns <= now_ns)
			return true;
	return false;
}

/* Whether the task's path must be found again. Takes note of what its binding says. */
SUBPROG bool guest_has_moved(task_t *task __arg_arena, struct task_struct *p __arg_trusted)
{
	struct pw_binding *binding = binding_of(p);
	u64 lender = binding && binding->domain == task->domain ? binding->lender : 0;
	bool parks = binding && lender && binding->parks,
	     moved = task->lender != lender || task->parks != parks;

	task->lender = lender;
	task->parks = parks;
	return moved || (task->lodger && !path_has_budget(task->path));
}

/*
 * Takes the task's own @path, held, and the id of that in @cgroup_id. Returns the one that it is to
 * run in, held, and leaves the id of the one whose limits it is under.
 */
static inline path_t *guest_choose(task_t *task, struct task_struct *p, path_t *path, u64 *cgroup_id)
{
	struct pw_account *account = *cgroup_id ? account_on(*cgroup_id) : NULL;
	path_t *borrowed;
	u64 lent;

	task->domain = account && account->is_domain ? *cgroup_id : 0;
	task->guest = task->lodger = false;
	if (!task->domain)
		return path;
	guest_has_moved(task, p);
	account = task->lender ? account_on(task->lender) : NULL;
	if (!account || (account_is_halted(account) && !task->parks))
		return path;
	*cgroup_id = task->lender;
	lent = path_hold_on(task->lender);
	borrowed = lent > 1 ? (path_t *)lent : NULL;
	if (!task->parks && !(borrowed && path_has_budget(borrowed))) {
		path_release(borrowed);
		return path;
	}
	task->guest = borrowed;
	task->lodger = !task->parks;
	path_release(path);
	return borrowed;
}
