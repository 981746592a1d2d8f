// The zones of host/zones.rs: which destinations are this host's own, or on an inside network.

#pragma once

#include "maps.h"

enum zone { OUTSIDE, THIS_HOST, INSIDE };

struct zone_key {
	// The length includes the bits of `is_v6`.
	u32 prefix_len;
	u32 is_v6;
	// The address is in network order.
	u64 halves[2];
};

struct {
	NUMBER(type, LPM_TRIE);
	NUMBER(map_flags, NO_PREALLOC);
	NUMBER(max_entries, 1); // Set before loading.
	NUMBER(key_size, sizeof(struct zone_key));
	NUMBER(value_size, 1);
} zones SEC(".maps");

APART u32 zone_of(u64 high, u64 low, u32 is_v6)
{
	struct zone_key key = {
		.prefix_len = 32 + (is_v6 ? 128 : 32),
		.is_v6 = is_v6,
		.halves = { __builtin_bswap64(is_v6 ? high : low << 32), __builtin_bswap64(low) },
	};
	const u8 *zone = map_lookup(&zones, &key);
	return zone ? *zone : OUTSIDE;
}

// Whether a destination's list set blocks a packet. A list or a ban that covers an inside network blocks nothing there.
INLINE int blocks_destination(u32 set, struct address address, u32 is_v6)
{
	if (!BLOCKS(set))
		return 0;
	return !settings.inside.is_in_use || zone_of(address.high, address.low, is_v6) != INSIDE;
}
