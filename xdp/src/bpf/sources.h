/* SPDX-License-Identifier: GPL-2.0-only */
/* Which class a source address is in. */
#pragma once

#include "state.h"

/* Enough for two ranges to each of 100,000 prefixes. */
#define MAX_DEPTH 5

struct nodes {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_INNER_MAP);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct gate_node));
};

/* Two trees, less their roots. The agent builds the one that is not in use, and turns to it. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 2);
	__type(key, u32);
	__array(values, struct nodes);
} sources SEC(".maps");

/* When each ends, by IPv4 address or by IPv6 /64. */
HASH(penalties, struct gate_address, u64, MAX_PENALTIES);

static inline u64 node_search(const struct gate_node *node, u64 high, u64 low)
{
	const struct gate_range *range = node->ranges;

#pragma unroll
	for (int step = FANOUT / 2; step; step /= 2) {
		if (range[step].start.high < high ||
		    (range[step].start.high == high && range[step].start.low <= low))
			range += step;
		barrier_var(range);
	}
	return range->below;
}

static inline u64 class_by_prefix(const struct gate_address *source)
{
	u32 which = tables.host.tree & 1, index;
	u64 found = node_search(&tables.roots[which], source->high, source->low);
	void *tree;

	if (found < MAX_CLASSES)
		return found;
	index = which;
	tree = bpf_map_lookup_elem(&sources, &index);
	for (int depth = 1; tree && depth < MAX_DEPTH; depth++) {
		struct gate_node *node;

		index = found - MAX_CLASSES;
		node = bpf_map_lookup_elem(tree, &index);
		if (!node)
			break;
		found = node_search(node, source->high, source->low);
		if (found < MAX_CLASSES)
			return found;
	}
	return UNTRUSTED;
}

static inline bool has_penalty(const struct gate_address *source)
{
	struct gate_address key = { source->high, source->high ? 0 : source->low };
	u64 *until_ns = bpf_map_lookup_elem(&penalties, &key);

	return until_ns && is_still_to_come(*until_ns);
}

/* A path without rules for the penalised class leaves a client where it was, and so never looser. */
static inline u64 class_of(const struct gate_address *source, struct gate_path *path)
{
	u64 class = class_by_prefix(source);

	if (!path->penalises)
		return class == PENALISED ? UNTRUSTED : class;
	if (class != TRUSTED && is_still_to_come(tables.host.penalised_until_ns) && has_penalty(source))
		return PENALISED;
	return class;
}
