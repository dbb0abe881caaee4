/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * An account for each path, with what its cgroup's files do not count. This is apart from the
 * scheduler, so that it needs no sched_ext and goes on through an ejection.
 *
 * Known weakness: beyond 16 CPUs, those that handle one path's packets share its stripes.
 */
#include <bpf_experimental.h>
#include <asm-generic/errno-base.h>

#include "census.h"
#include "ipc.h"
#include "recorder.h"
#include "sockets.h"
#include "time.h"

char _license[] SEC("license") = "GPL";

/* cgroup.events tells the same, but no more than once in 10 ms, and not while the agent is away. */
SEC("tp_btf/cgroup_notify_populated")
int BPF_PROG(population_changes, struct cgroup *cgroup, const char *name, int populated)
{
	u64 id = cgroup->kn->id;
	struct pw_account *account = account_on(id);

	if (!account)
		return 0;
	if (populated) {
		account->used_ns = account->spent = account->first_cpu = account->long_runs = 0;
		account->halted[PW_CPU_TIME] = account->halted[PW_RUN_TIME] = false;
		account->spell_began_ns = bpf_ktime_get_ns();
		account->spells++;
	}
	account->population = populated ? PW_POPULATED : PW_EMPTY;
	ring(account, id);
	return 0;
}

static inline int open_account(struct pw_errand *errand)
{
	/* It is too large for the stack, and only the agent's loop comes here. */
	static struct pw_striped_account fresh;
	u64 id = errand->cgroup_id, is_domain = errand->account.is_domain;
	struct pw_account *account = account_on(id);

	errand->account.is_domain = account && account->is_domain;
	(account ?: &fresh.account)->is_domain = is_domain;
	fresh.account.serial = bpf_ktime_get_ns();
	return account ? 0 : bpf_map_update_elem(&accounts, &id, &fresh, BPF_NOEXIST);
}

/* A halt lasts until the agent has changed its limit, or said that it halts no longer. */
static inline void set_limit(struct pw_account *account, enum pw_cpu_resource resource,
			     struct pw_cpu_limit *limit)
{
	struct pw_cpu_limit *old = &account->limits[resource];

	if (old->max_ns == limit->max_ns && old->halts == limit->halts)
		return;
	old->max_ns = limit->max_ns;
	old->halts = limit->halts;
	account->halted[resource] = false;
	if (resource == PW_CPU_TIME)
		account->spent = false;
}

static inline struct pw_tally sum_of_stripes(struct pw_account *account)
{
	struct pw_tally sum = {};

	for (u32 cpu = 0; cpu < STRIPES; cpu++) {
		struct pw_tally *stripe = stripe_of(account, cpu);

		sum.interrupted_ns += stripe->interrupted_ns;
		sum.receiving_ns += stripe->receiving_ns;
		sum.received.bytes += stripe->received.bytes;
		sum.received.packets += stripe->received.packets;
		sum.sent.bytes += stripe->sent.bytes;
		sum.sent.packets += stripe->sent.packets;
	}
	return sum;
}

SEC("syscall")
int errand(struct pw_errand *errand)
{
	struct pw_account *account = account_on(errand->cgroup_id);
	struct pw_host_time time = {};
	struct pw_census census = {};

	switch (errand->kind) {
	case PW_OPEN:
		return open_account(errand);
	case PW_CENSUS:
		take_census(errand->cgroup_id, errand->member_id, &census);
		errand->census = census;
		return 0;
	case PW_ROLL_CALL:
		return roll_call();
	case PW_AIM:
		sweep_target = errand->cgroup_id;
		return 0;
	case PW_READ_HOST:
		read_host(&time);
		errand->host = time;
		return 0;
	}
	if (!account)
		return -ENOENT;
	switch (errand->kind) {
	case PW_ANSWER:
		/* First, so that whatever the copy misses rings again. */
		__sync_lock_test_and_set(&account->rung, 0);
		/* fall through */
	case PW_READ:
		errand->account = *account;
		errand->account.tally = sum_of_stripes(account);
		return 0;
	case PW_LIMIT:
		set_limit(account, PW_CPU_TIME, &errand->account.limits[PW_CPU_TIME]);
		set_limit(account, PW_RUN_TIME, &errand->account.limits[PW_RUN_TIME]);
		account->used_ns = later(account->used_ns, errand->account.used_ns);
		return 0;
	}
	return -EINVAL;
}
