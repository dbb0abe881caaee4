/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The headers in this folder know nothing of the kernel. They compile into BPF, where their
 * objects live in the arena, and for the host, where the simulation drives them.
 */
#pragma once

#ifdef __bpf__
/* A global function is verified once, on its own. It must return a scalar. */
#define SUBPROG __noinline
/* Calls nest at most eight deep, so nothing else may become one. */
#define inline inline __attribute__((always_inline))
#else
#include <stddef.h>
#include <stdint.h>

typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t s64;

#define __arena
#define __arg_arena
#define can_loop true
#define SUBPROG static inline
#endif

#define USEC 1000ULL
#define MSEC 1000000ULL
#define SEC_NS 1000000000ULL

/* Later than any reading of the clock, and still safe to subtract from. */
#define NEVER (1ULL << 62)

/* Virtual times wrap, so order is the sign of the difference. */
static inline bool precedes(u64 a, u64 b)
{
	return (s64)(a - b) < 0;
}

static inline u64 earlier(u64 a, u64 b)
{
	return precedes(a, b) ? a : b;
}

static inline u64 later(u64 a, u64 b)
{
	return precedes(a, b) ? b : a;
}
