// From an address to the lists and bans that block it.

#pragma once

#include "hosts.h"
#include "prefilter.h"
#include "ranges.h"

INLINE int is_banned(const int is_v6, struct address address)
{
	void *ban_tables = value_at(&bans, 0);
	if (!ban_tables)
		return 0;
	const union cell *cell = value_at(ban_tables, 0);
	if (!cell)
		return 0;
	const struct ban_header *header = &cell->ban_header;
	u64 expiry = find_range(ban_tables, &header->families[is_v6], is_v6, address);
	return expiry && header->boot_time + boot_nanos() < expiry * 1000000000;
}

INLINE u32 find_exactly(const int is_v6, struct address address)
{
	u32 set = find_host(is_v6, address);
	if (!set)
		set = find_range(&tables, &settings.families[is_v6].ranges, is_v6, address);
	if (set == ALLOWED)
		return 0;
	return is_banned(is_v6, address) ? set | BANNED : set;
}

// These two are functions of their own, so that the verifier reads each only once.
__attribute__((noinline)) u32 find_exactly_v4(u32 low)
{
	return find_exactly(0, (struct address){ 0, low });
}

__attribute__((noinline)) u32 find_exactly_v6(u64 high, u64 low)
{
	return find_exactly(1, (struct address){ high, low });
}

// The list set that blocks an address, or zero. Bans have their bits in the prefilter too.
INLINE u32 judge(const int is_v6, struct address address)
{
	if (!may_be_blocked(is_v6, address))
		return 0;
	return is_v6 ? find_exactly_v6(address.high, address.low) : find_exactly_v4(address.low);
}
