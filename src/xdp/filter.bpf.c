// Drops packets whose address is listed or banned. `build.sh` compiles this to filter.bpf.o.

#include "bpf/counts.h"
#include "bpf/judge.h"
#include "bpf/parse.h"

// `addresses` are the source and the destination in an IP header.
INLINE int filter_addresses(const u8 *addresses, const int is_v6, u64 len)
{
	struct address source = address_at(addresses, is_v6);
	struct address destination = address_at(addresses + (is_v6 ? 16 : 4), is_v6);
	u32 source_set = settings.judges[SOURCE] ? judge(is_v6, source) : 0;
	u32 destination_set = settings.judges[DESTINATION] ? judge(is_v6, destination) : 0;
	if (!source_set && !destination_set)
		return XDP_PASS;
	count_dropped(&(struct sample){
		.addresses = { source, destination },
		.amount = { 1, len },
		.sets = { source_set, destination_set },
		.is_v6 = is_v6,
	});
	return XDP_DROP;
}

INLINE int filter(struct xdp_md *context, const int has_ethernet)
{
	const u8 *at = (void *)(long)context->data;
	const u8 *end = (void *)(long)context->data_end;
	u64 len = end - at;
	u16 type = has_ethernet ? skip_ethernet(&at, end) : IPV4;
	// As in user space, the version field decides the family.
	if ((type == IPV4 || type == IPV6) && at + IPV4_HEADER_LEN <= end) {
		if (at[0] >= 0x45 && at[0] <= 0x4f)
			return filter_addresses(at + IPV4_SOURCE_AT, 0, len);
		if (at[0] >> 4 == 6 && at + IPV6_HEADER_LEN <= end)
			return filter_addresses(at + IPV6_SOURCE_AT, 1, len);
	}
	if (type != ARP)
		count_unparsed();
	return XDP_PASS;
}

SEC("xdp") int bloomgate(struct xdp_md *context)
{
	return filter(context, 1);
}

// For devices without a link header, such as tun and WireGuard.
SEC("xdp") int bloomgate_raw(struct xdp_md *context)
{
	return filter(context, 0);
}

char licence[] SEC("license") = "MIT OR Apache-2.0";
