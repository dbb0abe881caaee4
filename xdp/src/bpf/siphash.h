/* SPDX-License-Identifier: GPL-2.0-only */
/* SipHash-2-4 of whole words. The kernel offers none to BPF. This also compiles for the host, to be tested.
 */
#pragma once

#include "../../../bpf/src/bpf/rules/portable.h"

static inline u64 rotated(u64 word, int bits)
{
	return word << bits | word >> (64 - bits);
}

static inline void sip_rounds(u64 v[4], int rounds)
{
	for (int round = 0; round < rounds; round++) {
		v[0] += v[1];
		v[1] = rotated(v[1], 13) ^ v[0];
		v[2] += v[3];
		v[3] = rotated(v[3], 16) ^ v[2];
		v[0] = rotated(v[0], 32) + v[3];
		v[3] = rotated(v[3], 21) ^ v[0];
		v[2] += v[1];
		v[1] = rotated(v[1], 17) ^ v[2];
		v[2] = rotated(v[2], 32);
	}
}

static inline u64 siphash(u64 key0, u64 key1, const u64 *words, u64 count)
{
	u64 v[4] = { key0 ^ 0x736f6d6570736575, key1 ^ 0x646f72616e646f6d, key0 ^ 0x6c7967656e657261,
		     key1 ^ 0x7465646279746573 };

	for (u64 at = 0; at <= count; at++) {
		u64 word = at < count ? words[at] : count * sizeof(u64) << 56;

		v[3] ^= word;
		sip_rounds(v, 2);
		v[0] ^= word;
	}
	v[2] ^= 0xff;
	sip_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
