/* SPDX-License-Identifier: GPL-2.0-only */
/* The buffer for a recording of the schedule. The accounting hooks own it; the scheduler borrows it. */
#pragma once

#include "intf.h"

#define MOMENTS_BYTES (4 << 20)
/* Room for every CPU to say that there is no more. */
#define MOMENTS_MARGIN_BYTES (2 * PW_MAX_CPUS * sizeof(struct pw_moment))

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, MOMENTS_BYTES);
} moments SEC(".maps");

/* The agent polls, since waking it would be one more moment. */
static inline void record(struct pw_moment *moment)
{
	if (bpf_ringbuf_query(&moments, BPF_RB_AVAIL_DATA) > MOMENTS_BYTES - MOMENTS_MARGIN_BYTES)
		moment->kind = PW_OVERFLOW;
	moment->time_ns = bpf_ktime_get_ns();
	bpf_ringbuf_output(&moments, moment, sizeof(*moment), BPF_RB_NO_WAKEUP);
}
