// The program's maps. Each policy is loaded as a program of its own with its own maps, because the
// kernel inlines a lookup only in an array whose size it knows.

#pragma once

#include "layout.h"

// Filled in before loading. The verifier takes them as constants, and drops what they rule out.
const volatile struct settings settings = {};

// The Bloom filter, from the first cell on, and then the covers and the exact tables.
struct {
	NUMBER(type, ARRAY);
	NUMBER(map_flags, MMAPABLE);
	NUMBER(max_entries, 1); // Set before loading.
	NUMBER(key_size, 4);
	NUMBER(value_size, sizeof(union cell));
} tables SEC(".maps");

// The bans and allows. User space changes them in place, and swaps in a new array when it is full.
struct override_table {
	NUMBER(type, ARRAY);
	NUMBER(map_flags, MMAPABLE | INNER_MAP);
	NUMBER(max_entries, 1);
	NUMBER(key_size, 4);
	NUMBER(value_size, sizeof(union cell));
};

struct {
	NUMBER(type, ARRAY_OF_MAPS);
	NUMBER(max_entries, 1);
	TYPE(key, u32);
	struct override_table *values[];
} overrides SEC(".maps");

// User space raises this ten times a second, which spares the packet path a clock.
struct {
	NUMBER(type, ARRAY);
	NUMBER(max_entries, 1);
	TYPE(key, u32);
	TYPE(value, u32);
} ticks SEC(".maps");

struct {
	NUMBER(type, PERCPU_ARRAY);
	NUMBER(max_entries, 1);
	TYPE(key, u32);
	TYPE(value, struct cpu_counts);
} cpu_counts SEC(".maps");

// Dropped packets by list set, for the sets after the first few. All CPUs share it.
struct {
	NUMBER(type, ARRAY);
	NUMBER(map_flags, MMAPABLE);
	NUMBER(max_entries, 1); // Set before loading.
	TYPE(key, u32);
	TYPE(value, u64);
} later_sets SEC(".maps");

// The two list sets of each packet whose source and destination are blocked by different ones.
struct {
	NUMBER(type, RINGBUF);
	NUMBER(max_entries, 1 << 16); // Raised before loading, if both are judged.
} pairs SEC(".maps");

struct {
	NUMBER(type, RINGBUF);
	NUMBER(max_entries, 1 << 20);
} samples SEC(".maps");

INLINE void *value_at(void *map, u32 position)
{
	return map_lookup(map, &position);
}
