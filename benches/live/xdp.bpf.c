// The real program and a plain hash-map lookup, each behind a step that gives every run a new source.

#include "../../src/xdp/filter.bpf.c"

enum { ENTRIES = 1000000 };
struct { NUMBER(type, HASH); NUMBER(max_entries, ENTRIES); TYPE(key, u32); TYPE(value, u32); } hosts SEC(".maps");

// Makes the source a random one of the listed hosts or, if the frame's TTL is 1, an unlisted one.
// The frame lasts from run to run, so its payload holds the generator's state.
INLINE u32 vary_source(struct xdp_md *context)
{
	u8 *frame = (void *)(long)context->data;
	if (frame + 60 > (u8 *)(long)context->data_end)
		return 0;
	u64 random = *(u64 *)(frame + 48) = *(u64 *)(frame + 48) * 6364136223846793005 + 1442695040888963407;
	u32 number = frame[22] == 1 ? ENTRIES + (random >> 33) : (random >> 32) * ENTRIES >> 32;
	return *(u32 *)(frame + 26) = __builtin_bswap32(number * 0x9e3779b1);
}

SEC("xdp") int empty(struct xdp_md *context)
{
	return vary_source(context) ? XDP_PASS : XDP_DROP;
}

SEC("xdp") int ours(struct xdp_md *context)
{
	vary_source(context);
	return filter(context, ETHERNET);
}

SEC("xdp") int hash_map(struct xdp_md *context)
{
	u32 source = vary_source(context);
	return map_lookup(&hosts, &source) ? XDP_DROP : XDP_PASS;
}
