// Drops packets whose address is listed or banned. `build.sh` compiles this to filter.bpf.o.
//
// It includes no header, so that the object depends on nothing but this file and the compiler.
// The structures are mirrored in image.rs and counts.rs, and the hash in bloom/blocked.rs.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define NUMBER(name, value) int (*name)[value]
#define TYPE(name, type) typeof(type) *name

// From linux/bpf.h.
enum { XDP_DROP = 1, XDP_PASS = 2 };
enum { ARRAY = 2, PERCPU_HASH = 5, PERCPU_ARRAY = 6, ARRAY_OF_MAPS = 12, RINGBUF = 27 };
enum { NO_EXIST = 1, NO_WAKEUP = 1, MMAPABLE = 1 << 10, INNER_MAP = 1 << 12 };
struct xdp_md { u32 data, data_end; };
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*const boot_nanos)(void) = (void *)125;
static long (*const ring_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;

#define BANNED (1u << 31)
#define MOST_VLAN_TAGS 8
#define SAMPLES_PER_TICK 100
#define RECENT_SLOTS 256
#define PAGE_CELLS (1 << 16)
#define FIRST_SETS 128

// An IPv4 address is in the top 32 bits.
struct address { u64 high, low; };

// Positions are in cells.
struct family { u32 cover_at, index_at, spans_at; u8 cover_bits, index_bits, wide_len; };
struct header { u32 keys[2], filter_words, filter_at; struct family families[2]; u64 boot_time; };

// An image is a filter and its exact table in one array, so that they are swapped together.
// Its first cell is the header.
union cell {
	struct header header;
	u64 words[8];
	u32 index[16];
	struct { u32 first, last, value, unused; } v4[4];
	struct { struct address first, last; u32 value; } v6;
};

// A lookup in an inner array is a function call, which costs more than the probe. So the array's
// values are pages of 4 MiB, the most that Linux 5.10 allows, and a packet seldom needs a second.
struct page { union cell cells[PAGE_CELLS]; };
struct reader { void *image; struct page *page; u32 page_number; };

struct image {
	NUMBER(type, ARRAY);
	NUMBER(map_flags, MMAPABLE | INNER_MAP);
	NUMBER(max_entries, 1);
	NUMBER(key_size, 4);
	NUMBER(value_size, sizeof(struct page));
};

// The lists, whose values are list sets, and the bans, whose values are expiry times.
struct {
	NUMBER(type, ARRAY_OF_MAPS);
	NUMBER(max_entries, 2);
	TYPE(key, u32);
	struct image *values[];
} images SEC(".maps");

// User space raises `tick` ten times a second, which spares the packet path a clock.
struct settings { u32 sides, tick; };
struct { NUMBER(type, ARRAY); NUMBER(max_entries, 1); TYPE(key, u32); TYPE(value, struct settings); } settings SEC(".maps");

struct amount { u64 packets, bytes; };
// Most drops have one blocked side and one of the first list sets, and are counted here by both.
struct totals { u64 unparsed, unsampled; struct amount unattributed; u32 tick, samples; struct amount first_sets[FIRST_SETS][2]; };
struct { NUMBER(type, PERCPU_ARRAY); NUMBER(max_entries, 1); TYPE(key, u32); TYPE(value, struct totals); } totals SEC(".maps");

// The other drops, by the list sets of the source and the destination.
struct { NUMBER(type, PERCPU_HASH); NUMBER(max_entries, 16384); TYPE(key, u64); TYPE(value, struct amount); } drops SEC(".maps");

// A blocked address, and what it has sent since its last sample.
struct recent { struct address address; struct amount amount; u32 v6, tick; };
struct { NUMBER(type, PERCPU_ARRAY); NUMBER(max_entries, RECENT_SLOTS); TYPE(key, u32); TYPE(value, struct recent); } recent SEC(".maps");

struct sample { struct address addresses[2]; struct amount amount; u32 sets[2], v6, unused; };
struct { NUMBER(type, RINGBUF); NUMBER(max_entries, 1 << 20); } samples SEC(".maps");

INLINE union cell *cell(struct reader *image, u32 at)
{
	u32 number = at / PAGE_CELLS;
	if (number != image->page_number) {
		image->page_number = number;
		image->page = map_lookup(image->image, &number);
	}
	return image->page ? &image->page->cells[at % PAGE_CELLS] : 0;
}

INLINE u32 scramble(u32 value)
{
	value = (value ^ value >> 16) * 0x85ebca6b;
	value = (value ^ value >> 13) * 0xc2b2ae35;
	return value ^ value >> 16;
}

INLINE u64 three_bits(u32 picks)
{
	return 1u << (picks & 31) | 1u << (picks >> 5 & 31) | 1u << (picks >> 10 & 31);
}

INLINE int has_bits(struct reader *image, u32 start, u32 word, u64 mask)
{
	union cell *found = cell(image, start + word / 8);
	return found && (found->words[word % 8] & mask) == mask;
}

INLINE int may_contain(struct reader *image, const struct header *header, u64 key)
{
	u32 high = (u32)(key >> 32) * (header->keys[1] | 1);
	u32 place = scramble((u32)key ^ header->keys[0] ^ scramble(high));
	u32 spread = ((place ^ header->keys[1]) + high) * 0x9e3779b1;
	u32 picks = spread ^ spread >> 15;
	return has_bits(image, header->filter_at, (u64)place * header->filter_words >> 32, three_bits(picks) | three_bits(picks >> 16) << 32);
}

INLINE u32 index_entry(struct reader *image, const struct family *family, u32 bucket)
{
	union cell *found = cell(image, family->index_at + bucket / 16);
	return found ? found->index[bucket % 16] : 0;
}

INLINE int is_below(struct address a, struct address b)
{
	return a.high < b.high || (a.high == b.high && a.low < b.low);
}

// The value of the span that holds an address, or zero.
INLINE u32 search(struct reader *image, const struct family *family, const int v6, struct address address)
{
	u32 head = address.high >> 32, bucket = head >> (32 - family->index_bits);
	// The span at the end may reach back into this bucket. The last of all matches nothing.
	u32 start = index_entry(image, family, bucket), end = index_entry(image, family, bucket + 1) + 1;
#pragma clang loop unroll(disable)
	for (int step = 0; step < 33 && start < end; step++) {
		u32 middle = start + (end - start - 1) / 2;
		union cell *found = cell(image, family->spans_at + (v6 ? middle : middle / 4));
		if (!found)
			break;
		if (v6 ? is_below(found->v6.last, address) : found->v4[middle % 4].last < head)
			start = middle + 1;
		else if (v6 ? is_below(address, found->v6.first) : head < found->v4[middle % 4].first)
			end = middle;
		else
			return v6 ? found->v6.value : found->v4[middle % 4].value;
	}
	return 0;
}

// As `search`, behind the filter and the cover bitmap.
INLINE u32 look_up(void *map, const struct header **found, const int v6, struct address address)
{
	u32 first = 0;
	struct reader reader = { map, map_lookup(map, &first) }, *image = &reader;
	if (!image->page)
		return 0;
	const struct header *header = *found = &image->page->cells[0].header;
	const struct family *family = &header->families[v6];
	u32 head = address.high >> 32, bit = head >> (32 - family->cover_bits);
	if (!may_contain(image, header, v6 ? address.high : head) && !has_bits(image, family->cover_at, bit / 64, 1ull << bit % 64) &&
	    !(v6 && may_contain(image, header, 0xffff000000000000 | address.high >> (64 - family->wide_len))))
		return 0;
	return search(image, family, v6, address);
}

// The list set that blocks an address, with BANNED if a ban does.
INLINE u32 judge(void *lists, void *bans, const int v6, struct address address)
{
	const struct header *header;
	u32 set = look_up(lists, &header, v6, address);
	u64 expiry = bans ? look_up(bans, &header, v6, address) : 0;
	return expiry && header->boot_time + boot_nanos() < expiry * 1000000000 ? set | BANNED : set;
}

// Sends a sample when an address is new to this CPU, and then once a tick while it keeps sending.
INLINE void take_sample(struct sample *sample, u32 tick, struct totals *total)
{
	struct address address = sample->sets[0] ? sample->addresses[0] : sample->addresses[1];
	u32 at = ((address.high ^ address.low) >> 32 ^ (u32)(address.high ^ address.low)) * 0x9e3779b97f4a7c15 >> 56;
	struct recent *slot = map_lookup(&recent, &at);
	if (!slot)
		return;
	int known = slot->address.high == address.high && slot->address.low == address.low && slot->v6 == sample->v6;
	if (known) {
		slot->amount.packets += 1;
		slot->amount.bytes += sample->amount.bytes;
		if (slot->tick == tick)
			return;
		sample->amount = slot->amount;
	}
	if (total->tick != tick) {
		total->tick = tick;
		total->samples = 0;
	}
	if (total->samples >= SAMPLES_PER_TICK || ring_output(&samples, sample, sizeof *sample, NO_WAKEUP)) {
		total->unsampled += !known;
		return;
	}
	total->samples++;
	*slot = (struct recent){ .address = address, .v6 = sample->v6, .tick = tick };
}

INLINE struct amount *drop_count(const u32 sets[2], struct totals *total)
{
	if (!sets[1] && sets[0] < FIRST_SETS)
		return &total->first_sets[sets[0]][0];
	if (!sets[0] && sets[1] < FIRST_SETS)
		return &total->first_sets[sets[1]][1];
	u64 key = (u64)sets[1] << 32 | sets[0];
	struct amount *amount = map_lookup(&drops, &key);
	if (!amount) {
		map_update(&drops, &key, &(struct amount){}, NO_EXIST);
		amount = map_lookup(&drops, &key);
	}
	return amount ? amount : &total->unattributed;
}

INLINE struct address address_at(const u8 *bytes, const int v6)
{
	if (v6)
		return (struct address){ __builtin_bswap64(*(const u64 *)bytes), __builtin_bswap64(*(const u64 *)(bytes + 8)) };
	return (struct address){ (u64)__builtin_bswap32(*(const u32 *)bytes) << 32, 0 };
}

INLINE int filter_addresses(const u8 *addresses, const int v6, u64 len, struct totals *total)
{
	u32 first = 0, second = 1;
	struct settings *setting = map_lookup(&settings, &first);
	// Looked up once, so that both addresses are judged by one version of the lists.
	void *lists = map_lookup(&images, &first), *bans = map_lookup(&images, &second);
	if (!setting || !lists)
		return XDP_PASS;
	struct address source = address_at(addresses, v6), destination = address_at(addresses + (v6 ? 16 : 4), v6);
	u32 source_set = setting->sides & 1 ? judge(lists, bans, v6, source) : 0;
	u32 destination_set = setting->sides & 2 ? judge(lists, bans, v6, destination) : 0;
	if (!(source_set | destination_set))
		return XDP_PASS;
	struct sample sample = { { source, destination }, { 1, len }, { source_set, destination_set }, v6 };
	struct amount *count = drop_count(sample.sets, total);
	count->packets += 1;
	count->bytes += len;
	take_sample(&sample, setting->tick, total);
	return XDP_DROP;
}

INLINE int filter(struct xdp_md *context, const int has_ethernet)
{
	const u8 *at = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	u64 len = end - at;
	u32 first = 0;
	struct totals *total = map_lookup(&totals, &first);
	if (!total)
		return XDP_PASS;
	if (has_ethernet) {
		u16 type = 0;
		at += 10;
#pragma clang loop unroll(disable)
		for (int tags = 0; tags <= MOST_VLAN_TAGS; tags++) {
			if (at + 4 > end)
				goto unparsed;
			type = at[2] << 8 | at[3];
			at += 4;
			if (type != 0x8100 && type != 0x88a8 && type != 0x9100 && type != 0x9200 && type != 0x9300)
				break;
		}
		if (type == 0x0806) // ARP
			return XDP_PASS;
		if (type != 0x0800 && type != 0x86dd)
			goto unparsed;
	}
	// As in user space, the version field decides the family.
	if (at + 20 > end)
		goto unparsed;
	if (at[0] >= 0x45 && at[0] <= 0x4f)
		return filter_addresses(at + 12, 0, len, total);
	if (at + 40 <= end && at[0] >> 4 == 6)
		return filter_addresses(at + 8, 1, len, total);
unparsed:
	total->unparsed++;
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
