/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A cookie: all that a handshake needs, handed to the client in place of being stored.
 *
 *   our sequence number   30 bits of a keyed hash, and 2 that choose the largest packet
 *   our timestamp         the client's window scale, and whether it takes SACK
 *
 * The hash covers both ends, the client's sequence number, those terms and the epoch. Two epochs
 * are accepted, so a blind guess is right once in 2^29, as with the kernel's own cookies.
 */
#pragma once

#include "packet.h"
#include "siphash.h"

#define EPOCH_NS (30 * SEC_NS)
#define COOKIE_LIFE_NS (2 * EPOCH_NS)

/* The first byte of an IPv4 header without options. */
#define PLAIN_IPV4 0x45

#define SIZE_BITS 3
#define NO_SCALE 15
#define MAX_SCALE 14
#define TAKES_SACK 0x10
/* So that no timestamp of ours is zero, which stands for none. */
#define STAMPED 0x40000000

enum tcp_option {
	OPTION_END,
	OPTION_NOTHING,
	OPTION_MSS,
	OPTION_SCALE,
	OPTION_SACK,
	OPTION_STAMP = 8,
};

const volatile u64 cookie_key[2];

/* A packet with no tag, IP option or extension header, and what its TCP header says. */
struct segment {
	struct packet packet;
	u32 network_bytes;
	struct tcphdr tcp;
	/* At most 40 are used. The rest lets an option be read at any offset below 64. */
	u8 options[76];
	/* How many of them have been read. In a register, 6.12's verifier would follow each value. */
	volatile u32 at;
	u32 mss, stamp, echo;
	u8 scale;
	bool takes_sack, is_stamped;
};

static inline bool is_ipv4(const struct segment *segment)
{
	return segment->network_bytes == sizeof(struct iphdr);
}

static inline u32 tcp_offset(const struct segment *segment)
{
	return sizeof(struct ethhdr) + segment->network_bytes;
}

/* Reads all but the options, and only if the flags that open and close a connection are @flags. */
static inline bool read_segment(struct segment *segment, void *start, void *end, u8 flags)
{
	struct ethhdr *link = start;
	u8 *network = (u8 *)(link + 1), *tcp;

	if ((void *)network + sizeof(struct iphdr) + sizeof(struct tcphdr) > end)
		return false;
	if (link->h_proto == bpf_htons(ETH_P_IP) && *network == PLAIN_IPV4 &&
	    ((struct iphdr *)network)->protocol == IPPROTO_TCP &&
	    read_ipv4_frame(&segment->packet, start, network, end))
		tcp = network + sizeof(struct iphdr);
	else if (link->h_proto == bpf_htons(ETH_P_IPV6) &&
		 ((struct ipv6hdr *)network)->nexthdr == IPPROTO_TCP &&
		 read_ipv6_frame(&segment->packet, start, network, end))
		tcp = network + sizeof(struct ipv6hdr);
	else
		return false;
	if ((void *)tcp + sizeof(struct tcphdr) > end ||
	    (tcp[TCP_FLAGS_AT] & (FLAG_SYN | FLAG_ACK | FLAG_RST)) != flags)
		return false;
	segment->network_bytes = tcp - network;
	segment->tcp = *(struct tcphdr *)tcp;
	return segment->tcp.doff >= sizeof(struct tcphdr) / 4;
}

/* read_segment() has seen to it that there are 0 to 40. The mask shows the verifier. */
static inline u64 option_bytes(const struct segment *segment)
{
	u64 length = (segment->tcp.doff * 4 - sizeof(struct tcphdr)) % 64;

	barrier_var(length);
	return length;
}

static inline u32 word_in(const u8 *bytes)
{
	return bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

SUBPROG int read_options(struct segment *segment)
{
	u32 length, size;

	if (!segment)
		return 0;
	length = option_bytes(segment);
	segment->scale = NO_SCALE;
	for (; segment->at < length && can_loop; segment->at += size) {
		const u8 *option = &segment->options[segment->at % 64];

		size = *option == OPTION_NOTHING ? 1 : option[1];
		if (*option == OPTION_END || !size || segment->at + size > length)
			break;
		if (*option == OPTION_MSS && size == 4) {
			segment->mss = word_in(option) & 0xffff;
		} else if (*option == OPTION_SCALE && size == 3) {
			segment->scale = earlier(option[2], MAX_SCALE);
		} else if (*option == OPTION_SACK && size == 2) {
			segment->takes_sack = true;
		} else if (*option == OPTION_STAMP && size == 10) {
			segment->is_stamped = true;
			segment->stamp = word_in(option + 2);
			segment->echo = word_in(option + 6);
		}
	}
	return 0;
}

/* The least size is what every host of the family must take. */
static inline u32 mss_of_size(const struct segment *segment, u32 size)
{
	u32 packet_bytes = size == 3 ? 1500 : size == 2 ? 1400 : size || !is_ipv4(segment) ? 1280 : 576;

	return packet_bytes - segment->network_bytes - sizeof(struct tcphdr);
}

static inline u32 size_within(const struct segment *segment, u32 mss)
{
	return (mss >= mss_of_size(segment, 1)) + (mss >= mss_of_size(segment, 2)) +
	       (mss >= mss_of_size(segment, 3));
}

/* @sequence is that of the client's SYN, and @terms our timestamp, or zero without one. */
SUBPROG u32 cookie_for(const struct packet *packet, u32 sequence, u32 size, u32 terms, u32 epoch)
{
	u64 words[6];

	if (!packet)
		return 0;
	words[0] = packet->source.high;
	words[1] = packet->source.low;
	words[2] = packet->destination.high;
	words[3] = packet->destination.low;
	words[4] = (u64)sequence << 32 | packet->source_service << 16 | packet->service;
	words[5] = (u64)terms << 32 | epoch << 2 | size;
	return (siphash(cookie_key[0], cookie_key[1], words, 6) & ~SIZE_BITS) | size;
}
