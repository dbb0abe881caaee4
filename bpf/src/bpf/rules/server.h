/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The arithmetic of one server: a budget Q every period P, of which c is left before the
 * deadline d. Rule numbers are those of CBS, CBS-HR and IRIS as docs/architecture.md lists them.
 *
 * Q <= P <= 4 s, so a product of two such times fits 64 bits.
 */
#pragma once

#include "tree.h"

/* Debt is forgiven beyond what the server would repay in this time, or in one period. */
#define MAX_REPAYMENT_NS (2 * SEC_NS)

typedef struct pw_server __arena server_t;

struct pw_server {
	struct pw_link link;
	u64 budget_ns;
	u64 period_ns;
	s64 left_ns; /* negative after an overrun */
	u64 deadline_ns;
	u64 ends_ns; /* when a server on another CPU takes over, or NEVER */
	bool ready;  /* which tree of its queue holds it */
};

/* A new server looks like one that has spent its budget for a period that ends at @start_ns. */
static inline void server_init(server_t *server, u64 budget_ns, u64 period_ns, u64 start_ns)
{
	server->budget_ns = budget_ns;
	server->period_ns = period_ns;
	server->left_ns = 0;
	server->deadline_ns = start_ns;
	server->ends_ns = NEVER;
}

/* What the server's bandwidth amounts to over @span_ns. */
static inline u64 server_worth(server_t *server, u64 span_ns)
{
	u64 budget_ns = server->budget_ns, period_ns = server->period_ns;

	return span_ns / period_ns * budget_ns + span_ns % period_ns * budget_ns / period_ns;
}

/*
 * d - c·P/Q: the time at which a steady Q/P would have supplied exactly what the server has had.
 * Until then its bandwidth cannot go to anybody else, nor to itself afresh.
 */
static inline u64 server_zero_lag(server_t *server)
{
	s64 left_ns = server->left_ns;
	u64 span_ns = (u64)(left_ns < 0 ? -left_ns : left_ns) * server->period_ns / server->budget_ns;

	return left_ns < 0 ? server->deadline_ns + span_ns : server->deadline_ns - span_ns;
}

/* Adds the period that starts at @start_ns. The last one is cut short, budget and all. */
static inline void server_add_period(server_t *server, u64 start_ns)
{
	if (start_ns + server->period_ns <= server->ends_ns) {
		server->left_ns += server->budget_ns;
		server->deadline_ns = start_ns + server->period_ns;
		return;
	}
	if (start_ns < server->ends_ns)
		server->left_ns += server_worth(server, server->ends_ns - start_ns);
	server->deadline_ns = server->ends_ns;
}

static inline void server_restart(server_t *server, u64 now_ns)
{
	server->left_ns = 0;
	server_add_period(server, now_ns);
}

/* Rule 3. "d <= t or c > (d - t)·Q/P" says that the zero-lag time has come. */
static inline void server_wake(server_t *server, u64 now_ns)
{
	if (server_zero_lag(server) <= now_ns)
		server_restart(server, now_ns);
}

/* Rules 6 and 7: the next budget, less any debt, and the next deadline. */
static inline void server_replenish(server_t *server)
{
	server_add_period(server, server->deadline_ns);
}

/* Rule 5. Whole budgets of debt become whole periods of waiting, so c stays above -Q. */
static inline void server_charge(server_t *server, u64 ran_ns)
{
	u64 debt_ns, most_ns, periods;

	server->left_ns -= ran_ns;
	if (server->left_ns > -(s64)server->budget_ns)
		return;
	most_ns = later(server_worth(server, MAX_REPAYMENT_NS), server->budget_ns);
	debt_ns = earlier(-server->left_ns, most_ns);
	periods = debt_ns / server->budget_ns;
	server->left_ns = -(s64)(debt_ns % server->budget_ns);
	server->deadline_ns += periods * server->period_ns;
}

/* Bounds the wait that charges made between budgets can add up to. */
static inline void server_forgive(server_t *server, u64 now_ns)
{
	u64 latest_ns = now_ns + server->period_ns + later(MAX_REPAYMENT_NS, server->period_ns);

	server->deadline_ns = earlier(server->deadline_ns, latest_ns);
}

/*
 * The deadline has passed with budget unspent, which admission rules out unless something took
 * the CPU from the scheduler. Catching up would make its neighbours late in turn, so the server
 * starts again. Returns the time it is owed.
 */
static inline u64 server_miss(server_t *server, u64 now_ns)
{
	u64 owed_ns = server->left_ns;

	owed_ns += server_worth(server, earlier(now_ns, server->ends_ns) - server->deadline_ns);
	server_restart(server, now_ns);
	return owed_ns;
}

/*
 * Ends the server where a successor can start without a gap in supply: at the current deadline,
 * or at @not_before_ns if that is later. Returns that time.
 */
static inline u64 server_hand_over(server_t *server, u64 not_before_ns)
{
	server->ends_ns = later(later(server->deadline_ns, server_zero_lag(server)), not_before_ns);
	return server->ends_ns;
}
