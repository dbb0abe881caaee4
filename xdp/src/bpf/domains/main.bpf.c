/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Carries a path through the domains that serve it. A thread cannot cheaply change cgroup for each
 * request, so it is bound to a path instead: its time is charged there, and the scheduler runs it
 * on that path's reservation.
 *
 *   clients  tags a connection that a domain accepts, by its port and source class   clients.h
 *   edges    vets a connection that a domain makes, and pairs its two ends           edges.h
 *   serving  binds a thread as it receives, sends, accepts and wakes                 serving.h
 *   buffers  charges for IOBuffers, and stops them at termination domains            buffers.h
 *
 * What runs in a system call is a security hook. A tracing program that is preempted makes the
 * kernel skip it for every other task on that CPU, and binding a thread often preempts it.
 *
 * Known weaknesses: every CPU that serves a path in a domain writes to one counter, and a thread
 * that multiplexes is charged to its latest path until it touches another socket or sleeps.
 */
#include <bpf_experimental.h>
#include <bpf/bpf_endian.h>
#include <asm-generic/errno.h>

/* The gate's headers use this, and a security hook may not. */
#define bpf_ktime_get_coarse_ns bpf_ktime_get_ns

#include "buffers.h"
#include "edges.h"
#include "killing.h"
#include "serving.h"

char _license[] SEC("license") = "GPL";
