/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Records of one size, cut from arena pages. A freed record is only ever reused as the same
 * type, so a reader that races with the free sees wrong values but never another structure.
 */
#pragma once

#include "lock.h"

typedef struct pw_slab __arena slab_t;
typedef u64 __arena word_t;

static inline u32 pages_for(u64 bytes)
{
	return (bytes + __PAGE_SIZE - 1) / __PAGE_SIZE;
}

/* Interrupts must be off. */
static inline void slab_free(slab_t *slab, void __arena *record)
{
	lock(&slab->lock);
	*(word_t *)record = slab->free;
	slab->free = (u64)record;
	unlock(&slab->lock);
}

static inline word_t *slab_take(slab_t *slab)
{
	word_t *record;

	lock(&slab->lock);
	record = (word_t *)slab->free;
	if (record)
		slab->free = *record;
	unlock(&slab->lock);
	return record;
}

/* Returns a zeroed record, or NULL. May sleep. */
static inline void __arena *slab_alloc(slab_t *slab)
{
	u64 size = slab->size, pages = pages_for(size), start;
	volatile word_t *record;

	IRQS_OFF(record = slab_take(slab));
	if (record) {
		for (u64 word = zero; word < size / sizeof(u64) && can_loop; word++)
			record[word] = 0;
		return (void __arena *)record;
	}

	start = (u64)bpf_arena_alloc_pages(&arena, NULL, pages, NUMA_NO_NODE, 0);
	if (!start)
		return NULL;
	for (u64 at = size; at + size <= pages * __PAGE_SIZE && can_loop; at += size)
		IRQS_OFF(slab_free(slab, (void __arena *)(start + at)));
	return (void __arena *)start;
}
