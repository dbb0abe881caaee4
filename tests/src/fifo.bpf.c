/* SPDX-License-Identifier: GPL-2.0-only */
/* A sched_ext scheduler with no callbacks, for which the kernel runs one global FIFO. */

struct sched_ext_ops {
	char name[128];
};

struct sched_ext_ops fifo __attribute__((section(".struct_ops.link"))) = { .name = "fifo" };

char _license[] __attribute__((section("license"))) = "GPL";
