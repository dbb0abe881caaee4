/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Admits each source class of each path separately, and shares out what paths send.
 *
 *   front   on named interfaces; finds the path by address and port, and drops early   front.h
 *   answer  the same, and sends our own cookies                                        answer.h
 *   gate    at the socket; decides                                                     gate.h
 *   egress  ceilings at the socket, and floors on named interfaces                     egress.h
 *
 * Known weaknesses: every CPU that admits a lane's packets writes to its meters, and every CPU that
 * sends on a link with floors writes to its clock.
 */
#include <bpf_experimental.h>
#include <bpf/bpf_endian.h>

#include "answer.h"
#include "egress.h"

char _license[] SEC("license") = "GPL";
