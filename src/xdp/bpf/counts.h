// Counts every dropped packet, and sends user space a sample of them.

#pragma once

#include "maps.h"

#define SAMPLES_PER_TICK 100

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

// A packet counts once for each list. Only user space can tell which lists two sets share.
INLINE void count_for_lists(struct cpu_counts *counts, u32 sets[2])
{
	u32 source = sets[SOURCE] & SET_NUMBER;
	u32 destination = sets[DESTINATION] & SET_NUMBER;
	if (source && destination && source != destination) {
		if (ring_output(&pairs, sets, 2 * sizeof(u32), NO_WAKEUP) == 0)
			return;
		counts->totals.unpaired++;
	}
	count_for_set(counts, source ? source : destination);
}

// Sends a sample when an address is new to this CPU, and then once a tick while it keeps sending.
INLINE void take_sample(struct cpu_counts *counts, struct sample *sample, u32 tick)
{
	struct address address = sample->addresses[DESTINATION];
	if (sample->sets[SOURCE])
		address = sample->addresses[SOURCE];
	u64 hash = (address.high ^ address.low) * 0x9e3779b97f4a7c15;
	struct recent *recent = &counts->recent[hash >> 56];
	int is_known = recent->address.low == address.low && recent->address.high == address.high &&
		       recent->is_v6 == sample->is_v6;
	if (is_known) {
		recent->amount.packets += 1;
		recent->amount.bytes += sample->amount.bytes;
		if (recent->tick == tick)
			return;
		sample->amount = recent->amount;
	}
	if (counts->tick != tick) {
		counts->tick = tick;
		counts->samples_in_tick = 0;
	}
	if (counts->samples_in_tick >= SAMPLES_PER_TICK ||
	    ring_output(&samples, sample, sizeof *sample, NO_WAKEUP) != 0) {
		counts->totals.unsampled += !is_known;
		return;
	}
	counts->samples_in_tick++;
	*recent = (struct recent){ .address = address, .is_v6 = sample->is_v6, .tick = tick };
}

INLINE void count_dropped(struct sample *packet)
{
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	const u32 *tick = value_at(&ticks, 0);
	if (!counts || !tick)
		return;
	count_for_lists(counts, packet->sets);
	counts->totals.banned += (packet->sets[SOURCE] | packet->sets[DESTINATION]) / BANNED;
	counts->totals.dropped.bytes += packet->amount.bytes;
	counts->totals.dropped.packets += 1;
	take_sample(counts, packet, *tick);
}

INLINE void count_unparsed(void)
{
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	if (counts)
		counts->totals.unparsed++;
}
