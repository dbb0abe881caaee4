/* SPDX-License-Identifier: GPL-2.0-only */
/* Gives the scheduler's inline rules addresses that Rust can call. It adds no logic. */
#include "reclaim.h"

#include <stdlib.h>

struct numbered_server {
	struct pw_server server;
	size_t number;
};

#define NO_SERVER SIZE_MAX

static size_t number_of(server_t *server)
{
	return server ? ((struct numbered_server *)server)->number : NO_SERVER;
}

/* A reclaim queue starts with its EDF queue, so it serves as either. */
void *queue_new(void)
{
	return calloc(1, sizeof(struct pw_reclaim));
}

void *server_new(size_t number, u64 budget_ns, u64 period_ns, u64 start_ns)
{
	struct numbered_server *new = calloc(1, sizeof(*new));

	new->number = number;
	server_init(&new->server, budget_ns, period_ns, start_ns);
	return new;
}

s64 left(server_t *server)
{
	return server->left_ns;
}
u64 deadline(server_t *server)
{
	return server->deadline_ns;
}
bool is_queued(server_t *server)
{
	return server->link.linked;
}
u64 zero_lag(server_t *server)
{
	return server_zero_lag(server);
}
u64 hand_over(server_t *server, u64 not_before_ns)
{
	return server_hand_over(server, not_before_ns);
}
void enqueue(edf_t *edf, server_t *server)
{
	edf_queue(edf, server);
}
void dequeue(edf_t *edf, server_t *server)
{
	edf_remove(edf, server);
}
void wake(edf_t *edf, server_t *server, u64 now_ns)
{
	edf_wake(edf, server, now_ns);
}
void charge(edf_t *edf, server_t *server, u64 ran_ns)
{
	edf_charge(edf, server, ran_ns);
}
u64 miss(edf_t *edf, server_t *server, u64 now_ns)
{
	return edf_miss(edf, server, now_ns);
}
size_t earliest(edf_t *edf, u64 now_ns)
{
	return number_of(edf_earliest(edf, now_ns));
}
u64 next_event(edf_t *edf, u64 now_ns)
{
	return edf_next_event(edf, edf_first(edf), now_ns);
}

void spare_wake(reclaim_t *reclaim, server_t *server, bool postpones, u64 now_ns)
{
	reclaim_wake(reclaim, server, postpones, now_ns);
}
void spare_charge(reclaim_t *reclaim, server_t *server, bool postpones, u64 ran_ns)
{
	reclaim_charge(reclaim, server, postpones, ran_ns);
}
size_t spare_earliest(reclaim_t *reclaim, u64 now_ns)
{
	return number_of(reclaim_earliest(reclaim, now_ns));
}
