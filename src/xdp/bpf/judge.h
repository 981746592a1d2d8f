// From an address to the lists and bans that block it.

#pragma once

#include "hosts.h"
#include "overrides.h"
#include "prefilter.h"
#include "ranges.h"

INLINE u32 find_exactly(const int is_v6, struct address address)
{
	u32 set = find_host(is_v6, address);
	if (!set)
		set = find_range(&settings.families[is_v6].ranges, is_v6, address);
	if (set & ALLOWED)
		return set;
	return set | find_overrides(is_v6, address);
}

APART u32 find_exactly_v4(u32 low)
{
	return find_exactly(0, (struct address){ 0, low });
}

APART u32 find_exactly_v6(u64 high, u64 low)
{
	return find_exactly(1, (struct address){ high, low });
}

// The list set of an address. Without rules, one that blocks nothing may come out as zero.
// Bans have their bits in the prefilter too.
INLINE u32 judge(const int is_v6, struct address address)
{
	if (!may_be_blocked(is_v6, address))
		return 0;
	return is_v6 ? find_exactly_v6(address.high, address.low) : find_exactly_v4(address.low);
}
