/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Who gets time that would be idle: EDF on a second server per path, against a clock of its own.
 *
 * Rule 8 warps time by moving that clock forward, which brings every recharge nearer by the same
 * amount. The clock follows real time but waits at the earliest deadline, so shares stay in
 * proportion to bandwidth however little idle time there is.
 */
#pragma once

#include "edf.h"

#define MAX_AGEING_PERIODS 100

typedef struct pw_reclaim __arena reclaim_t;

struct pw_reclaim {
	struct pw_edf edf;
	u64 clock_ns;
	u64 read_at_ns; /* real time when the clock was last advanced */
};

static inline void reclaim_advance(reclaim_t *reclaim, u64 now_ns)
{
	server_t *first = edf_first(&reclaim->edf);
	u64 limit_ns = edf_next_recharge(&reclaim->edf);

	if (now_ns <= reclaim->read_at_ns)
		return;
	if (first)
		limit_ns = earlier(limit_ns, first->deadline_ns);
	limit_ns = earlier(limit_ns, reclaim->clock_ns + now_ns - reclaim->read_at_ns);
	reclaim->clock_ns = later(reclaim->clock_ns, limit_ns);
	reclaim->read_at_ns = now_ns;
}

/* Rule 6. Ageing is bounded by dragging the clock along, which keeps the servers' order. */
static inline void reclaim_postpone(reclaim_t *reclaim, server_t *server)
{
	u64 most_ns = MAX_AGEING_PERIODS * server->period_ns;

	server_replenish(server);
	reclaim->clock_ns = later(reclaim->clock_ns, server->deadline_ns - most_ns);
}

static inline void reclaim_wake(reclaim_t *reclaim, server_t *server, bool postpones, u64 now_ns)
{
	reclaim_advance(reclaim, now_ns);
	server_wake(server, reclaim->clock_ns);
	if (postpones && server->left_ns <= 0)
		reclaim_postpone(reclaim, server);
	edf_queue(&reclaim->edf, server);
}

static inline void reclaim_charge(reclaim_t *reclaim, server_t *server, bool postpones, u64 ran_ns)
{
	server_charge(server, ran_ns);
	if (server->left_ns > 0)
		return;
	if (postpones)
		reclaim_postpone(reclaim, server);
	else
		server_forgive(server, reclaim->clock_ns);
	if (server->link.linked)
		edf_queue(&reclaim->edf, server);
}

/*
 * Rule 8: time warps when no server is ready. One that has postponed itself into the future is
 * always ready, so it counts only from the start of its period.
 */
static inline server_t *reclaim_earliest(reclaim_t *reclaim, u64 now_ns)
{
	server_t *first;
	u64 recharge_ns;

	reclaim_advance(reclaim, now_ns);
	first = edf_earliest(&reclaim->edf, reclaim->clock_ns);
	recharge_ns = edf_next_recharge(&reclaim->edf);
	if (recharge_ns == NEVER || (first && first->deadline_ns - first->period_ns < recharge_ns))
		return first;
	reclaim->clock_ns = recharge_ns;
	return edf_earliest(&reclaim->edf, recharge_ns);
}
