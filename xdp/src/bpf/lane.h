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

/* The first of the @considered verdicts that a packet has earned, or PASSED. */
static inline enum gate_verdict lane_verdict(struct gate_lane *lane, u32 considered, bool syn, u64 now_ns)
{
	if (syn && meter_is_spent(&lane->syns, now_ns) && considered & 1 << OVER_SYN_RATE)
		return OVER_SYN_RATE;
	/* Cookies are the gate's to give. */
	if (syn && now_ns < lane->full_until_ns && !lane->cookies && considered & 1 << OVER_HALF_OPEN)
		return OVER_HALF_OPEN;
	if (meter_is_spent(&lane->packets, now_ns) && considered & 1 << OVER_PACKET_RATE)
		return OVER_PACKET_RATE;
	if (meter_is_spent(&lane->bytes, now_ns) && considered & 1 << OVER_BYTE_RATE)
		return OVER_BYTE_RATE;
	return PASSED;
}

/* A rate that only counts is not paid past its limit, so that it counts what it would have dropped. */
static inline void pay_within(struct gate_meter *meter, u64 units, u64 now_ns)
{
	if (!meter_is_spent(meter, now_ns))
		meter_pay(meter, units, now_ns);
}

static inline void lane_pay(struct gate_lane *lane, bool syn, u32 packets, u32 bytes, u64 now_ns)
{
	if (syn)
		pay_within(&lane->syns, 1, now_ns);
	pay_within(&lane->packets, packets, now_ns);
	pay_within(&lane->bytes, bytes, now_ns);
}

static inline void count(u32 lane_index, enum gate_verdict verdict, u32 packets)
{
	struct gate_counters *counted = entry_at(counters, lane_index);

	if (counted)
		counted->packets[verdict] += packets;
}
