/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The guaranteed tier: each CPU runs EDF over the servers that admission placed on it, and over
 * its system server. A server has work while a task of its path waits that may use its CPU. A task
 * that is running elsewhere is getting more than it reserved, and needs nothing from it.
 */
#pragma once

#include "shortfall.h"
#include "waiting.h"

#define SYSTEM_BUDGET_NS (500 * USEC)
#define SYSTEM_PERIOD_NS (10 * MSEC)
/* From a timer to the switch that it causes. */
#define BRAKING_NS (6 * USEC)
/* How often a server retries tasks that affinity or a cap inside the path keeps from it. */
#define RETRY_NS (10 * MSEC)

static inline bool seat_is_first(seat_t *seat)
{
	return edf_first(&seat->cpu->edf) == &seat->server;
}

/* Its CPU is locked. */
static inline void seat_wake(seat_t *seat, u64 now_ns)
{
	if (!seat->server.ready)
		edf_wake(&seat->cpu->edf, &seat->server, now_ns);
}

/* Only caps inside the path bind its guaranteed time. */
static inline u64 seat_allowance(seat_t *seat, task_t *task, u64 now_ns)
{
	return cap_allowance(task->group, seat->cpu, seat->path ? task_free_level(task, seat->path) : ~0U,
			     now_ns);
}

static inline void seat_grant(seat_t *seat, task_t *task, u64 length_ns, u64 now_ns)
{
	grant(seat->cpu, task, TIER_GUARANTEED, seat, length_ns, now_ns);
}

/* Kernel threads and the agent come first; then tasks that have starved. */
static inline bool system_serve(cpu_t *cpu, u64 now_ns)
{
	task_t *task = (task_t *)waiting_first(&cpu->waiting_system, cpu, NEVER);
	u64 length_ns = NEVER;

	if (!task && cpu->running && cpu->current.task->system && cpu->current.seat)
		task = cpu->current.task;
	if (!task) {
		task = waiting_starved(cpu, now_ns);
		length_ns = MIN_SLICE_NS;
	}
	if (!task) {
		edf_remove(&cpu->edf, &cpu->system.server);
		return false;
	}
	seat_grant(&cpu->system, task, length_ns, now_ns);
	claim(cpu);
	return true;
}

/* Runs a task on @seat's server, or takes the server out of the ready tree. */
SUBPROG bool seat_serve(seat_t *seat __arg_arena, u64 now_ns)
{
	cpu_t *cpu = seat->cpu;
	path_t *path = seat->path;
	task_t *task;

	lock(&path->lock);
	task = (task_t *)path_choose(path, cpu, now_ns);
	seat->busy = task;
	if (task) {
		u64 length_ns = earlier(path_slice(path, &seat->server), seat_allowance(seat, task, now_ns));

		seat_grant(seat, task, later(length_ns, MIN_SLICE_NS), now_ns);
		claim(cpu);
	} else if (path->nr_waiting || path_running_on(path, cpu)) {
		u64 span_ns = earlier(seat->server.period_ns, RETRY_NS);

		if (path->nr_stranded)
			shortfall_stranded(seat, span_ns, now_ns);
		edf_doze(&cpu->edf, &seat->server, now_ns + span_ns);
	} else {
		edf_remove(&cpu->edf, &seat->server);
		expect_return(cpu, &seat->server, now_ns);
	}
	unlock(&path->lock);
	return task;
}

static inline void seat_repay(seat_t *seat, u64 now_ns)
{
	server_charge(&seat->server, __sync_lock_test_and_set(&seat->path->debt_ns, 0));
	server_forgive(&seat->server, now_ns);
	edf_queue(&seat->cpu->edf, &seat->server);
}

static inline bool guaranteed_has_work(cpu_t *cpu, u64 now_ns)
{
	if (waiting_starved(cpu, now_ns) && !cpu->system.server.link.linked)
		seat_wake(&cpu->system, now_ns);
	return edf_first(&cpu->edf) || edf_next_recharge(&cpu->edf) <= now_ns;
}

/* The CPU is locked. */
SUBPROG bool guaranteed_pick(cpu_t *cpu __arg_arena, u64 now_ns)
{
	seat_t *seat;

	while ((seat = (seat_t *)edf_earliest(&cpu->edf, now_ns)) && can_loop) {
		if (seat->server.deadline_ns <= now_ns)
			shortfall_miss(seat, now_ns);
		else if (seat->path && seat->path->debt_ns)
			seat_repay(seat, now_ns);
		else if (seat->path ? seat_serve(seat, now_ns) : system_serve(cpu, now_ns))
			return true;
	}
	return false;
}

/* Whether an idle server would run at once if it woke now. A guess: its CPU is not locked. */
static inline bool seat_would_run(seat_t *seat, u64 now_ns)
{
	server_t *server = &seat->server, *first = edf_first(&seat->cpu->edf);
	bool fresh = server_zero_lag(server) <= now_ns;

	if (seat->busy || (!fresh && server->left_ns <= BRAKING_NS))
		return false;
	return !first || (fresh ? now_ns + server->period_ns : server->deadline_ns) < first->deadline_ns;
}

/* The CPU of a server that @task should wake beside, or -1 if it is better off looking for idle time. */
SUBPROG s32 guaranteed_select(task_t *task __arg_arena, s32 previous, u64 now_ns)
{
	path_t *path = task->path;
	s32 best = -1, best_score = 0;

	for (seat_t *seat = path->seats; seat && can_loop; seat = seat->next) {
		s32 score = seat_would_run(seat, now_ns) ? 4 : path->algorithm == PW_HARD ? 2 : 0;

		if (!score || seat->cpu->offline || !task_may_use(task, seat->cpu))
			continue;
		score += seat->cpu->id == previous;
		if (score > best_score) {
			best = seat->cpu->id;
			best_score = score;
		}
	}
	return best;
}

static inline seat_t *idle_seat_on(path_t *path, cpu_t *cpu, u64 now_ns)
{
	for (seat_t *seat = path->seats; seat && can_loop; seat = seat->next)
		if (seat->cpu == cpu && !seat->busy && now_ns < seat->server.ends_ns)
			return seat;
	return NULL;
}

/*
 * Wakes the path's idle server on the locked @cpu, if it has one, and returns it. The first look is
 * without the path's lock. A task for which that is wrong either runs anyway, or is offered again.
 */
static inline seat_t *guaranteed_wake_here(path_t *path, cpu_t *cpu, u64 now_ns)
{
	seat_t *seat = idle_seat_on(path, cpu, now_ns);

	if (!seat)
		return NULL;
	lock(&path->lock);
	seat = idle_seat_on(path, cpu, now_ns);
	if (seat)
		seat->busy = true;
	unlock(&path->lock);
	if (seat)
		seat_wake(seat, now_ns);
	return seat;
}

static inline bool task_is_stranded(task_t *task, path_t *path)
{
	for (seat_t *seat = path->seats; seat && can_loop; seat = seat->next)
		if (task_may_use(task, seat->cpu))
			return false;
	return !task->stuck;
}

/* The path is locked. A stranded task wakes any server, so that its shortfall is counted. */
static inline seat_t *seat_take_idle(path_t *path, task_t *task)
{
	for (seat_t *seat = path->seats; seat && can_loop; seat = seat->next) {
		if (seat->busy || !(task->stranded || task_may_use(task, seat->cpu)))
			continue;
		seat->busy = true;
		return seat;
	}
	return NULL;
}

/*
 * Queues a waiting task in its path, and wakes the path's servers until one will run it at once.
 * Returns whether one will. No lock is held.
 */
SUBPROG bool guaranteed_offer(task_t *task __arg_arena, u64 now_ns)
{
	path_t *path = task->path;
	bool taken = false;
	seat_t *seat;

	lock(&path->lock);
	task->stranded = task_is_stranded(task, path);
	path_link(path, task);
	while (!taken && task->state == TASK_WAITS && (seat = seat_take_idle(path, task)) && can_loop) {
		cpu_t *cpu = seat->cpu;

		unlock(&path->lock);
		lock(&cpu->lock);
		/* The agent may have stopped the server while neither lock was held. */
		if (seat->path == path && seat->cpu == cpu) {
			seat_wake(seat, now_ns);
			replan(cpu, now_ns);
			taken = seat_is_first(seat) && !task->stranded;
		}
		unlock(&cpu->lock);
		lock(&path->lock);
		if (task->stranded)
			break;
	}
	unlock(&path->lock);
	return taken;
}
