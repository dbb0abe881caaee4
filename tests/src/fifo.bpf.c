/* SPDX-License-Identifier: GPL-2.0-only */
/* The least that a sched_ext scheduler can be. */

#define SEC(name) __attribute__((section(name), used))

#define LOCAL_QUEUE (1ULL << 63 | 2)
#define WAKES 1
#define PREEMPTS (1ULL << 32)
#define SLICE_NS 3000000

struct task_struct {
};

struct sched_ext_ops {
	void (*enqueue)(struct task_struct *p, unsigned long long flags);
	char name[128];
};

extern void scx_bpf_dsq_insert(struct task_struct *p, unsigned long long queue, unsigned long long slice_ns,
			       unsigned long long flags) __attribute__((section(".ksyms")));

SEC("struct_ops/enqueue") void enqueue(unsigned long long *arguments)
{
	scx_bpf_dsq_insert((struct task_struct *)arguments[0], LOCAL_QUEUE, SLICE_NS,
			   arguments[1] & WAKES ? PREEMPTS : 0);
}

/* With no callbacks, the kernel runs one global FIFO. */
SEC(".struct_ops.link") struct sched_ext_ops fifo = { .name = "fifo" };
/* A task that wakes runs at once. */
SEC(".struct_ops.link")
struct sched_ext_ops preempting = { .enqueue = (void *)enqueue, .name = "preempting" };

SEC("license") char _license[] = "GPL";
