/* SPDX-License-Identifier: GPL-2.0-only */
/* Which account a cgroup, a task or a socket counts under: that of the deepest path above it. */
#pragma once

#include "../account.h"

static inline struct cgroup *parent_of(struct cgroup *cgroup)
{
	return cgroup->self.parent->cgroup;
}

/* Also gives the id of the account's cgroup. The root has none. */
static inline struct pw_account *account_above(struct cgroup *start, u64 *id)
{
	struct cgroup *cgroup = bpf_core_cast(start, struct cgroup);

	for (; cgroup->level && can_loop; cgroup = parent_of(cgroup)) {
		struct pw_account *account;

		*id = cgroup->kn->id;
		account = bpf_map_lookup_elem(&accounts, id);
		if (account)
			return account;
	}
	return NULL;
}

static inline struct pw_account *current_account(u64 *id)
{
	return account_above(bpf_get_current_task_btf()->cgroups->dfl_cgrp, id);
}

static inline bool is_within(struct cgroup *start, u64 id)
{
	struct cgroup *cgroup = bpf_core_cast(start, struct cgroup);

	while (cgroup->level && cgroup->kn->id != id && can_loop)
		cgroup = parent_of(cgroup);
	return cgroup->kn->id == id;
}

static inline struct pw_tally *stripe_of(struct pw_account *account, u32 cpu)
{
	return &((struct pw_striped_account *)account)->stripes[cpu % STRIPES].tally;
}

static inline struct pw_tally *tally_here(struct pw_account *account)
{
	return stripe_of(account, bpf_get_smp_processor_id());
}
