/* SPDX-License-Identifier: GPL-2.0-only */
/* An XDP program that passes everything: somebody else's, and the least that any can cost. */
__attribute__((section("xdp.frags"), used)) int pass(void *context)
{
	return 2;
}
