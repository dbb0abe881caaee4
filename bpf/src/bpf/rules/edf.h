/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Earliest deadline first among hard servers: rules 2 to 5 and 7. A server with work is either
 * ready, or recharging until its deadline. One whose work has gone stays queued until it would
 * run, and is then removed by the caller; that is as safe as if it had stayed busy.
 */
#pragma once

#include "server.h"

typedef struct pw_edf __arena edf_t;

struct pw_edf {
	struct pw_tree ready;	   /* by deadline */
	struct pw_tree recharging; /* by the time to look at it again */
	/* How long stopping a server takes. It is told that much sooner, and keeps any remainder. */
	s64 braking_ns;
};

static inline server_t *edf_first(edf_t *edf)
{
	return (server_t *)edf->ready.first;
}

static inline u64 edf_next_recharge(edf_t *edf)
{
	link_t *first = edf->recharging.first;

	return first ? first->key : NEVER;
}

static inline void edf_remove(edf_t *edf, server_t *server)
{
	if (server->link.linked)
		tree_remove(server->ready ? &edf->ready : &edf->recharging, &server->link);
	server->ready = false;
}

/* Puts @server where its budget and deadline say, which is nowhere once it has ended. */
SUBPROG int edf_queue(edf_t *edf __arg_arena, server_t *server __arg_arena)
{
	edf_remove(edf, server);
	server->ready = server->left_ns > edf->braking_ns;
	if (server->ready)
		tree_insert(&edf->ready, &server->link, server->deadline_ns);
	else if (server->deadline_ns < server->ends_ns)
		tree_insert(&edf->recharging, &server->link, server->deadline_ns);
	return 0;
}

static inline void edf_wake(edf_t *edf, server_t *server, u64 now_ns)
{
	server_wake(server, now_ns);
	edf_queue(edf, server);
}

/* Sets a ready server aside, to wake at @until_ns. */
static inline void edf_doze(edf_t *edf, server_t *server, u64 until_ns)
{
	edf_remove(edf, server);
	tree_insert(&edf->recharging, &server->link, until_ns);
}

static inline void edf_charge(edf_t *edf, server_t *server, u64 ran_ns)
{
	server_charge(server, ran_ns);
	if (server->left_ns <= edf->braking_ns && server->link.linked)
		edf_queue(edf, server);
}

/* Rules 7 and 4: replenishes the servers that are due, and returns the one to run. */
static inline server_t *edf_earliest(edf_t *edf, u64 now_ns)
{
	while (edf_next_recharge(edf) <= now_ns && can_loop) {
		server_t *server = (server_t *)edf->recharging.first;

		if (server->left_ns > edf->braking_ns)
			server_wake(server, now_ns);
		else
			server_replenish(server);
		edf_queue(edf, server);
	}
	return edf_first(edf);
}

/* Restarts a ready server whose deadline has passed, and returns the time it is owed. */
static inline u64 edf_miss(edf_t *edf, server_t *server, u64 now_ns)
{
	u64 owed_ns = server_miss(server, now_ns);

	edf_queue(edf, server);
	return owed_ns;
}

/*
 * When the choice must be made again, given that @running (or no server) has the CPU and has
 * been charged up to @charged_ns.
 */
static inline u64 edf_next_event(edf_t *edf, server_t *running, u64 charged_ns)
{
	u64 due_ns = edf_next_recharge(edf);

	if (edf_first(edf) != running)
		return charged_ns;
	if (!running)
		return due_ns;
	return earlier(due_ns,
		       earlier(charged_ns + running->left_ns - edf->braking_ns, running->deadline_ns));
}
