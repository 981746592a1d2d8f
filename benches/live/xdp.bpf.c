// The real program, and beside it a plain lookup of the source in a hash map.

#include "../../src/xdp/filter.bpf.c"

enum { ENTRIES = 1000000 };
struct { NUMBER(type, HASH); NUMBER(max_entries, ENTRIES); TYPE(key, u32); TYPE(value, u32); } hosts SEC(".maps");

SEC("xdp") int hash_map(struct xdp_md *context)
{
	u8 *frame = (void *)(long)context->data;
	if (frame + 34 > (u8 *)(long)context->data_end)
		return XDP_PASS;
	u32 source = *(u32 *)(frame + 26);
	return map_lookup(&hosts, &source) ? XDP_DROP : XDP_PASS;
}
