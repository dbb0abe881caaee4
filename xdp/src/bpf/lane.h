/* SPDX-License-Identifier: GPL-2.0-only */
/* What a lane makes of a packet. The front only looks; the gate looks, and then pays. */
#pragma once

#include "sources.h"

static inline bool meter_is_spent(struct gate_meter *meter, u64 now_ns)
{
	return (s64)(meter->clock_ns - now_ns) > meter->slack_ns;
}

/* Returns when @units may go, at @earliest_ns or later. CPUs that pay at once leave a debt, not a gain. */
static inline u64 meter_pay(struct gate_meter *meter, u64 units, u64 earliest_ns)
{
	u64 clock_ns = meter->clock_ns;

	if (!meter->cost)
		return earliest_ns;
	if (clock_ns < earliest_ns)
		__sync_val_compare_and_swap(&meter->clock_ns, clock_ns, earliest_ns);
	return __sync_fetch_and_add(&meter->clock_ns, units * meter->cost >> COST_SHIFT);
}

/* A bit for each rate that a packet is over. */
static inline u32 lane_excess(struct gate_lane *lane, bool syn, u64 now_ns)
{
	u32 excess = 0;

	if (syn && meter_is_spent(&lane->syns, now_ns))
		excess |= 1 << OVER_SYN_RATE;
	if (meter_is_spent(&lane->packets, now_ns))
		excess |= 1 << OVER_PACKET_RATE;
	if (meter_is_spent(&lane->bytes, now_ns))
		excess |= 1 << OVER_BYTE_RATE;
	return excess;
}

/* Those of @verdicts that are enforced. */
static inline u32 lane_drops(struct gate_lane *lane, u32 verdicts)
{
	return verdicts & (lane->drops | 1 << STOPPED);
}

/* A rate that only counts is not paid past its limit, so that it counts what it would have dropped. */
static inline void lane_pay(struct gate_lane *lane, u32 excess, bool syn, u32 packets, u32 bytes, u64 now_ns)
{
	if (syn && !(excess & 1 << OVER_SYN_RATE))
		meter_pay(&lane->syns, 1, now_ns);
	if (!(excess & 1 << OVER_PACKET_RATE))
		meter_pay(&lane->packets, packets, now_ns);
	if (!(excess & 1 << OVER_BYTE_RATE))
		meter_pay(&lane->bytes, bytes, now_ns);
}

/* Counts under the first of @verdicts. */
static inline void count(u32 lane_index, u32 verdicts, u32 packets)
{
	struct gate_counters *counted = entry_at(counters, lane_index);

	for (int verdict = 0; counted && verdict < NR_VERDICTS; verdict++) {
		if (verdicts & 1 << verdict) {
			counted->packets[verdict] += packets;
			break;
		}
	}
}
