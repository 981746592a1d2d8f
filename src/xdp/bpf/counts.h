// Counts every dropped packet, and sends user space a sample of their addresses.

#pragma once

#include "packet.h"

#define SAMPLES_PER_TICK 100

// Uses up one of the `max` that a CPU may have in each tick, if any is left.
INLINE int may_have(struct allowance *allowance, u32 tick, const u32 max)
{
	if (allowance->tick != tick)
		*allowance = (struct allowance){ .tick = tick };
	if (allowance->used >= max)
		return 0;
	allowance->used++;
	return 1;
}

INLINE void count_for_set(struct cpu_counts *counts, u64 number)
{
	if (number < FIRST_SETS) {
		counts->first_sets[number]++;
		return;
	}
	u64 *shared = value_at(&later_sets, number);
	if (shared)
		__sync_fetch_and_add(shared, 1);
}

// Leaves it to user space to work out the lists behind a packet. Zero if there is no room for that.
APART int count_later(u32 source_set, u32 destination_set, u32 rule_number)
{
	u32 cause[3] = { source_set, destination_set, rule_number };
	if (ring_output(&pairs, cause, sizeof cause, NO_WAKEUP) == 0)
		return 1;
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	if (counts)
		counts->totals.unpaired++;
	return 0;
}

// A packet counts once for each list. Only user space can tell which lists two sets share.
INLINE void count_for_lists(struct cpu_counts *counts, const u32 sets[2])
{
	u32 source = sets[SOURCE] & SET_NUMBER;
	u32 destination = sets[DESTINATION] & SET_NUMBER;
	if (source && destination && source != destination && count_later(sets[SOURCE], sets[DESTINATION], 0))
		return;
	count_for_set(counts, source ? source : destination);
}

// Sends a sample when an address is new to this CPU, and then once a tick while it keeps sending.
APART int take_sample(u32 source_set, u32 destination_set, u32 rule_number, u32 is_logged)
{
	const struct packet *packet = this_packet();
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	const u32 *tick = value_at(&ticks, 0);
	if (!packet || !counts || !tick)
		return 0;
	const struct headers *headers = &packet->headers;
	struct address address = BLOCKS(source_set) ? headers->addresses[SOURCE] : headers->addresses[DESTINATION];
	u32 kind = headers->is_v6 | rule_number << 1;
	u64 hash = (address.high ^ address.low ^ (u64)kind << 40) * 0x9e3779b97f4a7c15;
	struct recent *recent = &counts->recent[hash >> 56];
	struct amount amount = { 1, packet->bytes };
	int is_known = recent->address.low == address.low && recent->address.high == address.high &&
		       recent->kind == kind;
	if (is_known) {
		recent->amount.packets += 1;
		recent->amount.bytes += amount.bytes;
		if (recent->tick == *tick)
			return 0;
		amount = recent->amount;
	}
	struct sample *sample = 0;
	if (may_have(&counts->samples, *tick, SAMPLES_PER_TICK))
		sample = ring_reserve(&samples, sizeof *sample, 0);
	if (!sample) {
		counts->totals.unsampled += !is_known;
		return 0;
	}
	*sample = (struct sample){
		.addresses = { headers->addresses[SOURCE], headers->addresses[DESTINATION] },
		.amount = amount,
		.sets = { source_set, destination_set },
		.is_v6 = headers->is_v6,
		.rule_number = rule_number,
		.is_logged = is_logged,
	};
	ring_submit(sample, NO_WAKEUP);
	*recent = (struct recent){ .address = address, .kind = kind, .tick = *tick };
	return 0;
}

APART int count_dropped(void)
{
	const struct packet *packet = this_packet();
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	if (!packet || !counts)
		return 0;
	if (!packet->rule_number)
		count_for_lists(counts, packet->sets);
	counts->totals.banned += ((packet->sets[SOURCE] | packet->sets[DESTINATION]) & BANNED) != 0;
	counts->totals.dropped.bytes += packet->bytes;
	counts->totals.dropped.packets += 1;
	return take_sample(packet->sets[SOURCE], packet->sets[DESTINATION], packet->rule_number, 0);
}

INLINE void count_unparsed(void)
{
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	if (counts)
		counts->totals.unparsed++;
}
