// Drops packets whose address is listed or banned. `build.sh` compiles this to filter.bpf.o.

#include "bpf/counts.h"
#include "bpf/judge.h"
#include "bpf/parse.h"

enum framing { RAW, ETHERNET, ETHERNET_IN_PIECES, WRAPPED };

// `addresses` are the source and the destination in an IP header.
INLINE int filter_addresses(struct xdp_md *context, const enum framing framing,
			    const u8 *addresses, const int is_v6, u64 len)
{
	struct address source = address_at(addresses, is_v6);
	struct address destination = address_at(addresses + (is_v6 ? 16 : 4), is_v6);
	u32 source_set = settings.judges[SOURCE] ? judge(is_v6, source) : 0;
	u32 destination_set = settings.judges[DESTINATION] ? judge(is_v6, destination) : 0;
	if (!source_set && !destination_set)
		return XDP_PASS;
	count_dropped(&(struct sample){
		.addresses = { source, destination },
		.amount = { 1, framing == ETHERNET_IN_PIECES ? frame_len(context) : len },
		.sets = { source_set, destination_set },
		.is_v6 = is_v6,
	});
	return XDP_DROP;
}

INLINE int filter(struct xdp_md *context, const enum framing framing)
{
	const u8 *at = (void *)(long)context->data;
	const u8 *end = (void *)(long)context->data_end;
	if (framing == WRAPPED)
		skip_outer_headers(&at, end);
	u64 len = end - at;
	u16 type = framing == ETHERNET || framing == ETHERNET_IN_PIECES ? skip_ethernet(&at, end) : IPV4;
	// As in user space, the version field decides the family.
	if ((type == IPV4 || type == IPV6) && at + IPV4_HEADER_LEN <= end) {
		if (at[0] >= 0x45 && at[0] <= 0x4f)
			return filter_addresses(context, framing, at + IPV4_SOURCE_AT, 0, len);
		if (at[0] >> 4 == 6 && at + IPV6_HEADER_LEN <= end)
			return filter_addresses(context, framing, at + IPV6_SOURCE_AT, 1, len);
	}
	if (type != ARP)
		count_unparsed();
	return XDP_PASS;
}

SEC("xdp") int bloomgate(struct xdp_md *context)
{
	return filter(context, ETHERNET);
}

// From Linux 5.18, drivers take this one at any MTU. The headers are in a frame's first piece.
SEC("xdp.frags") int bloomgate_frags(struct xdp_md *context)
{
	return filter(context, ETHERNET_IN_PIECES);
}

// For devices without a link header, such as tun and WireGuard.
SEC("xdp") int bloomgate_raw(struct xdp_md *context)
{
	return filter(context, RAW);
}

// Before Linux 5.14, ipip and sit devices show a packet with its outer headers still in front.
SEC("xdp") int bloomgate_wrapped(struct xdp_md *context)
{
	return filter(context, WRAPPED);
}

char licence[] SEC("license") = "MIT OR Apache-2.0";
