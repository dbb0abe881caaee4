/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Spin locks in the arena. bpf_spin_lock will not do: a task must be handed to the kernel while
 * its queue is locked, and no kfunc may be called under that lock.
 *
 * Every ops callback that locks runs with interrupts off already. Other programs use IRQS_OFF.
 */
#pragma once

#include "state.h"

#define IRQS_OFF(statement)                      \
	({                                       \
		unsigned long __flags;           \
		bpf_local_irq_save(&__flags);    \
		statement;                       \
		bpf_local_irq_restore(&__flags); \
	})

static inline bool try_lock(lock_t *word)
{
	return !__sync_val_compare_and_swap(word, 0, 1);
}

/* can_loop gives up after a quarter of a second, and a hypervisor can pause the holder for longer. */
SUBPROG int lock_contended(lock_t *word __arg_arena)
{
	bpf_repeat(256)
		bpf_repeat(BPF_MAX_LOOPS)
			if (!*(volatile lock_t *)word && try_lock(word))
				return 0;
	scx_bpf_error("a lock was held for seconds");
	return 0;
}

static inline void lock(lock_t *word)
{
	if (!try_lock(word))
		lock_contended(word);
}

static inline void unlock(lock_t *word)
{
#ifdef __TARGET_ARCH_x86
	barrier();
	*(volatile lock_t *)word = 0;
#else
	__sync_lock_test_and_set(word, 0);
#endif
}
