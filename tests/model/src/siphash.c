/* SPDX-License-Identifier: GPL-2.0-only */
#include "../../../xdp/src/bpf/siphash.h"

u64 siphash_of(u64 key0, u64 key1, const u64 *words, u64 count)
{
	return siphash(key0, key1, words, count);
}
