/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * overflow = "xdp-cookie". While a class is full, the front answers its SYNs itself, and a program
 * at tcx turns each ACK that bears a good cookie into a connection.
 *
 * The front answers only where that is sure to work. Any other SYN goes on to the gate, which falls
 * back on the kernel's cookies.
 */
#pragma once

#include "cookie.h"
#include "front.h"
#include "half_open.h"

/* A class that is found full is answered for this long, which lets its slots empty. */
#define ANSWER_FOR_NS (64 * SEC_NS)
#define MAX_ADDRESSES 64
/* Room for a first flight of ten segments, and then for windows of 32 MiB. */
#define FIRST_WINDOW 14600
#define OUR_SCALE 9
#define HOPS 64
#define IPV4_DONT_FRAGMENT 0x4000

extern int bpf_sk_assign_tcp_reqsk(struct __sk_buff *context, struct sock *listener,
				   struct bpf_tcp_req_attrs *terms, int terms__sz) __weak __ksym;

/* Until when a cookie of ours can still come back. */
static u64 expected_until_ns;

/* The listener that @segment is for, unless a connection or a request has it. It must be released. */
static inline struct tcp_sock *listener_for(void *context, const struct segment *segment)
{
	const struct packet *packet = &segment->packet;
	struct bpf_sock_tuple ends __attribute__((aligned(8)));
	struct tcp_sock *listener;
	struct bpf_sock *found;

	if (is_ipv4(segment)) {
		ends.ipv4.saddr = bpf_htonl(packet->source.low);
		ends.ipv4.daddr = bpf_htonl(packet->destination.low);
		ends.ipv4.sport = segment->tcp.source;
		ends.ipv4.dport = segment->tcp.dest;
		found = bpf_skc_lookup_tcp(context, &ends, sizeof(ends.ipv4), BPF_F_CURRENT_NETNS, 0);
	} else {
		write_ipv6(ends.ipv6.saddr, &packet->source);
		write_ipv6(ends.ipv6.daddr, &packet->destination);
		ends.ipv6.sport = segment->tcp.source;
		ends.ipv6.dport = segment->tcp.dest;
		found = bpf_skc_lookup_tcp(context, &ends, sizeof(ends.ipv6), BPF_F_CURRENT_NETNS, 0);
	}
	if (!found)
		return NULL;
	listener = found->state == TCP_LISTEN ? bpf_skc_to_tcp_sock(found) : NULL;
	if (!listener)
		bpf_sk_release(found);
	return listener;
}

/* Before its module is loaded, all of conntrack's settings are zero. */
static inline bool conntrack_is_strict(struct net *namespace)
{
	return bpf_core_field_exists(namespace->ct) && namespace->ct.nf_ct_proto.tcp.timeouts[1] &&
	       !namespace->ct.nf_ct_proto.tcp.tcp_loose;
}

/* Each depends on how the kernel was built. */
struct tcp_sock___optional {
	bool is_mptcp;
	void *md5sig_info, *ao_info;
} __attribute__((preserve_access_index));

#define IS_SET(field) (bpf_core_field_exists(field) && (field))

static inline bool takes_our_cookies(struct tcp_sock *listener, struct net *namespace)
{
	struct tcp_sock___optional *extras = (void *)listener;

	return bpf_ksym_exists(bpf_sk_assign_tcp_reqsk) && namespace->ipv4.sysctl_tcp_syncookies &&
	       !conntrack_is_strict(namespace) && !IS_SET(extras->is_mptcp) && !IS_SET(extras->md5sig_info) &&
	       !IS_SET(extras->ao_info);
}

/* A listener on all addresses is also found for packets that the host would forward. */
static inline bool has_address(struct net_device *device, const struct segment *segment)
{
	const struct gate_address *wanted = &segment->packet.destination;
	struct in_ifaddr *ipv4 = device->ip_ptr->ifa_list;
	struct list_head *head = &device->ip6_ptr->addr_list, *link = head->next;

	for (u32 seen = zero; is_ipv4(segment) && ipv4 && seen < MAX_ADDRESSES && can_loop; seen++) {
		if (ipv4->ifa_local == bpf_htonl(wanted->low))
			return true;
		ipv4 = ipv4->ifa_next;
	}
	for (u32 seen = zero; !is_ipv4(segment) && link != head && seen < MAX_ADDRESSES && can_loop; seen++) {
		struct inet6_ifaddr *ipv6 =
			bpf_core_cast((void *)link - bpf_core_field_offset(struct inet6_ifaddr, if_list),
				      struct inet6_ifaddr);
		const __be32 *words = ipv6->addr.in6_u.u6_addr32;

		if (((u64)bpf_ntohl(words[0]) << 32 | bpf_ntohl(words[1])) == wanted->high &&
		    ((u64)bpf_ntohl(words[2]) << 32 | bpf_ntohl(words[3])) == wanted->low)
			return true;
		link = ipv6->if_list.next;
	}
	return false;
}

/* A virtual device loses what XDP sends back, unless its peer takes frames. */
static inline bool can_send_back(struct net_device *device)
{
	return !device->rtnl_link_ops || device->xdp_features & NETDEV_XDP_ACT_NDO_XMIT;
}

static inline bool is_one_host(const struct segment *segment)
{
	u8 first = is_ipv4(segment) ? segment->packet.source.low >> 24 : segment->packet.source.high >> 56;

	return first && (is_ipv4(segment) ? first != 127 && first < 224 : first != 0xff);
}

static inline bool is_answering(struct gate_lane *lane, u32 lane_index, u64 now_ns)
{
	if (now_ns < lane->answering_until_ns)
		return true;
	if (claim_slot(lane_index, ONLY_LOOK, now_ns)) {
		if (lane->has_room_until_ns < now_ns + FULL_NS)
			lane->has_room_until_ns = now_ns + 2 * FULL_NS;
		return false;
	}
	lane->answering_until_ns = now_ns + ANSWER_FOR_NS;
	expected_until_ns = now_ns + ANSWER_FOR_NS + COOKIE_LIFE_NS;
	return true;
}

/* Clang relocates the wrong members when it initialises a kernel structure that has bit fields. */
struct reply {
	__be16 source, dest;
	__be32 sequence, acknowledged;
	__be16 length_and_flags, window, check, urgent;
	__be32 mss, sack_and_stamp, stamp, echo, scale;
};

static inline __sum16 checksum(void *bytes, u32 length, u64 sum)
{
	sum += (u32)bpf_csum_diff(NULL, 0, bytes, length, 0);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* Returns its length. A client without timestamps cannot hand back a scale or SACK, so it is offered neither.
 */
static inline u32 compose(struct reply *reply, const struct segment *syn, struct net *namespace, u32 mtu,
			  u64 now_ns)
{
	const u32 nothing = OPTION_NOTHING * 0x01010101;
	u32 our_mss = earlier(mtu, 1500) - syn->network_bytes - sizeof(struct tcphdr);
	u32 sequence = bpf_ntohl(syn->tcp.seq), terms = 0, length = offsetof(struct reply, sack_and_stamp);

	if (syn->is_stamped && namespace->ipv4.sysctl_tcp_timestamps) {
		bool sack = syn->takes_sack && namespace->ipv4.sysctl_tcp_sack;
		u32 scale = namespace->ipv4.sysctl_tcp_window_scaling ? syn->scale : NO_SCALE;

		terms = STAMPED | scale | (sack ? TAKES_SACK : 0);
		length = sizeof(*reply);
		reply->sack_and_stamp = bpf_htonl((sack ? OPTION_SACK << 24 | 2 << 16 : nothing << 16) |
						  OPTION_STAMP << 8 | 10);
		reply->stamp = bpf_htonl(terms);
		reply->echo = bpf_htonl(syn->stamp);
		reply->scale = bpf_htonl(scale == NO_SCALE ?
						 nothing :
						 nothing << 24 | OPTION_SCALE << 16 | 3 << 8 | OUR_SCALE);
	}
	reply->mss = bpf_htonl(OPTION_MSS << 24 | 4 << 16 | our_mss);
	reply->source = syn->tcp.dest;
	reply->dest = syn->tcp.source;
	reply->sequence = bpf_htonl(
		cookie_for(&syn->packet, sequence, size_within(syn, syn->mss), terms, now_ns / EPOCH_NS));
	reply->acknowledged = bpf_htonl(sequence + 1);
	reply->length_and_flags = bpf_htons(length / 4 << 12 | FLAG_SYN | FLAG_ACK);
	reply->window = bpf_htons(FIRST_WINDOW);
	return length;
}

/* Turns the frame round, with @length bytes of @reply in it. */
static inline int send_back(struct xdp_md *context, const struct segment *syn, struct reply *reply,
			    u32 length)
{
	u32 sum = bpf_htons(IPPROTO_TCP + length);
	void *start, *end, *network;
	struct ethhdr *link, old;

	if (bpf_xdp_adjust_tail(context, tcp_offset(syn) + length - bpf_xdp_get_buff_len(context)))
		return XDP_DROP;
	link = start = (void *)(long)context->data;
	end = (void *)(long)context->data_end;
	network = link + 1;
	if (network + sizeof(struct ipv6hdr) > end)
		return XDP_DROP;
	old = *link;
	__builtin_memcpy(link->h_dest, old.h_source, sizeof(old.h_source));
	__builtin_memcpy(link->h_source, old.h_dest, sizeof(old.h_dest));

	if (is_ipv4(syn)) {
		struct iphdr *header = network;

		__builtin_memset(header, 0, sizeof(*header));
		*(u8 *)header = PLAIN_IPV4;
		header->tot_len = bpf_htons(sizeof(*header) + length);
		header->frag_off = bpf_htons(IPV4_DONT_FRAGMENT);
		header->ttl = HOPS;
		header->protocol = IPPROTO_TCP;
		header->saddr = bpf_htonl(syn->packet.destination.low);
		header->daddr = bpf_htonl(syn->packet.source.low);
		header->check = checksum(header, sizeof(*header), 0);
		sum = bpf_csum_diff(NULL, 0, &header->saddr, 2 * sizeof(header->saddr), sum);
	} else {
		struct ipv6hdr *header = network;

		*(__be32 *)header = bpf_htonl(6 << 28);
		header->payload_len = bpf_htons(length);
		header->hop_limit = HOPS;
		write_ipv6(&header->saddr, &syn->packet.destination);
		write_ipv6(&header->daddr, &syn->packet.source);
		sum = bpf_csum_diff(NULL, 0, (__be32 *)&header->saddr, 2 * sizeof(header->saddr), sum);
	}
	reply->check = checksum(reply, sizeof(*reply), sum);
	return bpf_xdp_store_bytes(context, tcp_offset(syn), reply, length) ? XDP_DROP : XDP_TX;
}

/* Whether @syn is ours to answer. If so it is paid for and counted, as the gate would have done. */
SUBPROG bool admit_to_cookie(const struct segment *syn, u32 index, u64 now_ns)
{
	struct gate_path *path = path_at(index);
	enum gate_verdict counted;
	struct gate_lane *lane;

	if (!syn || !path || is_still_to_come(path->stopped_until_ns))
		return false;
	index = index * MAX_CLASSES + class_of(&syn->packet.source, path);
	lane = lane_at(index);
	if (!lane || lane->cookies != OUR_COOKIES ||
	    lane_verdict(lane, lane->drops, true, now_ns) != PASSED || !is_answering(lane, index, now_ns))
		return false;
	counted = lane_verdict(lane, ~lane->drops, true, now_ns);
	count(index, counted == PASSED ? COOKIE : counted, 1);
	lane_pay(lane, true, 1, syn->packet.header_bytes, now_ns);
	note_receipt(path->cgroup_id);
	return true;
}

SUBPROG int answer(struct xdp_md *context)
{
	struct net_device *device = bpf_core_cast(
		((struct xdp_buff *)bpf_cast_to_kern_ctx(context))->rxq->dev, struct net_device);
	struct net *namespace = device->nd_net.net;
	struct segment syn = {};
	struct reply reply = {};
	struct tcp_sock *listener;
	u64 now_ns, length;
	u32 index;

	if (!read_segment(&syn, (void *)(long)context->data, (void *)(long)context->data_end, FLAG_SYN) ||
	    !is_one_host(&syn) || !can_send_back(device) || !has_address(device, &syn))
		return XDP_PASS;
	length = option_bytes(&syn);
	if (length && bpf_xdp_load_bytes(context, tcp_offset(&syn) + sizeof(syn.tcp), syn.options, length))
		return XDP_PASS;
	listener = listener_for(context, &syn);
	if (!listener)
		return XDP_PASS;
	index = takes_our_cookies(listener, namespace) ? path_above((struct sock *)listener) : MAX_GATED;
	bpf_sk_release(listener);

	now_ns = coarse_clock();
	if (!admit_to_cookie(&syn, index, now_ns))
		return XDP_PASS;
	read_options(&syn);
	return send_back(context, &syn, &reply, compose(&reply, &syn, namespace, device->mtu, now_ns));
}

/* In place of front_xdp, while some path has this kind of overflow. */
SEC("xdp.frags")
int front_answering(struct xdp_md *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	struct packet packet = {};

	if (front_drops(&packet, start, end, 1))
		return XDP_DROP;
	return packet.syn ? answer(context) : XDP_PASS;
}

static inline bool bears_cookie(const struct segment *ack, u64 now_ns)
{
	u32 cookie = bpf_ntohl(ack->tcp.ack_seq) - 1, sequence = bpf_ntohl(ack->tcp.seq) - 1;
	u32 size = cookie & SIZE_BITS, epoch = now_ns / EPOCH_NS;

	return cookie == cookie_for(&ack->packet, sequence, size, ack->echo, epoch) ||
	       cookie == cookie_for(&ack->packet, sequence, size, ack->echo, epoch - 1);
}

static inline void connect(struct __sk_buff *context, struct tcp_sock *listener, const struct segment *ack)
{
	bool scales = ack->echo && (ack->echo & NO_SCALE) != NO_SCALE;
	struct bpf_tcp_req_attrs terms = {
		.rcv_tsval = ack->stamp,
		.rcv_tsecr = ack->echo,
		.mss = mss_of_size(ack, (bpf_ntohl(ack->tcp.ack_seq) - 1) & SIZE_BITS),
		.rcv_wscale = scales ? OUR_SCALE : 0,
		.snd_wscale = scales ? ack->echo & NO_SCALE : 0,
		.wscale_ok = scales,
		.sack_ok = !!(ack->echo & TAKES_SACK),
		.tstamp_ok = !!ack->echo,
	};

	if (bpf_ksym_exists(bpf_sk_assign_tcp_reqsk))
		bpf_sk_assign_tcp_reqsk(context, (struct sock *)listener, &terms, sizeof(terms));
}

/* Every packet goes on, so the firewall and the gate still have their say. */
SEC("tcx/ingress")
int finisher(struct __sk_buff *context)
{
	u64 now_ns = coarse_clock(), length;
	struct tcp_sock *listener;
	struct segment ack;

	if (now_ns >= expected_until_ns)
		return TCX_NEXT;
	ack = (struct segment){};
	if (!read_segment(&ack, (void *)(long)context->data, (void *)(long)context->data_end, FLAG_ACK))
		return TCX_NEXT;
	listener = listener_for(context, &ack);
	if (!listener)
		return TCX_NEXT;
	length = option_bytes(&ack);
	if (length && !bpf_skb_load_bytes(context, tcp_offset(&ack) + sizeof(ack.tcp), ack.options, length))
		read_options(&ack);
	if (bears_cookie(&ack, now_ns))
		connect(context, listener, &ack);
	bpf_sk_release(listener);
	return TCX_NEXT;
}
