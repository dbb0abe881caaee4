/* SPDX-License-Identifier: GPL-2.0-only */
/* An XDP program that passes everything: somebody else's, and the least that any can cost. */
__attribute__((section("xdp.frags"), used)) int pass(void *context)
{
	return 2;
}

/* The far end of a link that nobody listens on. */
__attribute__((section("xdp.frags"), used)) int sink(void *context)
{
	return 1;
}
