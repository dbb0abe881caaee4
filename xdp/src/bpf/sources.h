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

/* The agent builds a whole tree, with its root first, and swaps it in. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, u32);
	__array(values, struct nodes);
} sources SEC(".maps");

/* When each ends, by IPv4 address or by IPv6 /64. */
HASH(penalties, struct gate_address, u64, MAX_PENALTIES);

static inline u32 class_by_prefix(const struct gate_address *source)
{
	u32 index = 0;
	void *tree = bpf_map_lookup_elem(&sources, &index);

	for (int depth = 0; tree && depth < MAX_DEPTH; depth++) {
		struct gate_node *node = bpf_map_lookup_elem(tree, &index);
		u64 at = 0;

		if (!node)
			break;
#pragma unroll
		for (int step = FANOUT / 2; step; step /= 2) {
			struct gate_address *start = &node->starts[at + step];

			if (start->high == source->high ? start->low <= source->low :
							  start->high < source->high)
				at += step;
		}
		index = node->below[at];
		if (index < MAX_CLASSES)
			return index;
		index -= MAX_CLASSES;
	}
	return UNTRUSTED;
}

static inline bool has_penalty(const struct gate_address *source, u64 now_ns)
{
	struct gate_address key = { source->high, source->high ? 0 : source->low };
	u64 *until_ns = bpf_map_lookup_elem(&penalties, &key);

	return until_ns && now_ns < *until_ns;
}

/* A path without rules for the penalised class leaves a client where it was, and so never looser. */
static inline u32 class_of(const struct gate_address *source, struct gate_host *settings,
			   struct gate_path *path, u64 now_ns)
{
	u32 class = class_by_prefix(source);

	if (!path->penalises)
		return class == PENALISED ? UNTRUSTED : class;
	if (class != TRUSTED && now_ns < settings->penalised_until_ns && has_penalty(source, now_ns))
		return PENALISED;
	return class;
}
