// The structures that the program shares with user space. layout.rs has the same ones, and says
// what each field means.

#pragma once

#include "linux.h"

// The bits of a list set, as in policy/sets.rs.
#define BANNED (1u << 31)
#define ALLOWED (1u << 30)
#define SET_NUMBER (ALLOWED - 1)

// Marks a slot of a range table that leads to a node, as in policy/ranges.rs.
#define NODE (1u << 31)

#define FIRST_SETS 128
#define RECENT_SLOTS 256

enum side { SOURCE, DESTINATION };

struct address {
	u64 high;
	u64 low;
};

struct range_table {
	u32 nodes_at;
	u32 slots_at;
	u32 spans_at;
	u32 span_count;
};

struct family {
	u64 hosts_key;
	u32 hosts_at;
	u32 bucket_count;
	u32 cover_at;
	u32 cover_bits;
	struct range_table ranges;
};

struct settings {
	u64 fingerprint_key;
	u32 filter_keys[2];
	u32 filter_words;
	u32 network_len;
	u32 judges[2];
	struct family families[2];
};

// The array of bans and allows has a header, three cells of lengths for each family, and the slots.
#define OVERRIDE_LENGTHS_AT(is_v6) (1 + 3 * (is_v6))
#define OVERRIDE_SLOTS_AT 7

struct override_header {
	u64 boot_time;
	u64 hash_key;
	u64 slot_mask;
	u32 length_counts[2];
};

struct override_slot {
	struct address address;
	u64 tag;
	u64 ends;
};

struct node {
	struct address base;
	u32 shift;
	u32 first_slot;
	u32 last_slot;
	u32 unused;
};

struct v4_span {
	u32 first;
	u32 last;
	u32 value;
	u32 unused;
};

struct v6_span {
	struct address first;
	struct address last;
	u32 value;
	u32 unused[7];
};

// The buckets of policy/hosts.rs. There an IPv6 address is a little-endian 128-bit number.
struct v4_bucket {
	u32 addresses[8];
	u32 sets[8];
};

struct v6_bucket {
	struct { u64 low, high; } addresses[3];
	u32 sets[3];
};

// Every table is a run of cells in one array.
union cell {
	u64 words[8];
	u32 slots[16];
	struct node nodes[2];
	struct v4_span v4_spans[4];
	struct v6_span v6_span;
	struct v4_bucket v4_bucket;
	struct v6_bucket v6_bucket;
	struct override_header override_header;
	u8 host_bits[64];
	struct override_slot override_slots[2];
};

struct amount {
	u64 packets;
	u64 bytes;
};

struct totals {
	struct amount dropped;
	u64 banned;
	u64 unparsed;
	u64 unsampled;
	u64 unpaired;
};

struct recent {
	struct address address;
	struct amount amount;
	u32 is_v6;
	u32 tick;
};

struct cpu_counts {
	struct totals totals;
	u64 first_sets[FIRST_SETS];
	u32 tick;
	u32 samples_in_tick;
	struct recent recent[RECENT_SLOTS];
};

struct sample {
	struct address addresses[2];
	struct amount amount;
	u32 sets[2];
	u32 is_v6;
	u32 unused;
};
