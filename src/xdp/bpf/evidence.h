// Keeps evidence of dropped packets: a count for each kind, and on request the frames themselves.

#pragma once

#include "counts.h"

#define EVICTIONS_PER_TICK 1000
#define COPIES_PER_TICK 100
#define KEY_WORDS (sizeof(struct drop_key) / 8)

INLINE int has_key(const struct drop_row *row, const struct drop_key *key)
{
	u64 difference = 0;
#pragma unroll
	for (int at = 0; at < KEY_WORDS; at++)
		difference |= ((const u64 *)&row->key)[at] ^ ((const u64 *)key)[at];
	return row->serial && !difference;
}

// A row only grows, and user space takes the differences. A new key gets the older of two rows, once
// that one's last state has been sent.
APART int add_to_row(void)
{
	const struct packet *packet = this_packet();
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	const u32 *tick = value_at(&ticks, 0);
	if (!packet || !counts || !tick)
		return 0;
	const struct headers *headers = &packet->headers;
	struct drop_key key = {
		.addresses = { headers->addresses[SOURCE], headers->addresses[DESTINATION] },
		.sets = { packet->sets[SOURCE], packet->sets[DESTINATION] },
		.is_v6 = headers->is_v6,
		.protocol = headers->protocol,
		.port = headers->ports[DESTINATION],
		.rule_number = packet->rule_number,
	};
	u64 hash = 0;
#pragma unroll
	for (int at = 0; at < KEY_WORDS; at++)
		hash = (hash + ((const u64 *)&key)[at]) * 0x9e3779b97f4a7c15 + (hash >> 32);
	u32 place = current_cpu() * DROP_ROWS_PER_CPU + (hash >> 54);
	struct drop_row *row = value_at(&drop_rows, place);
	struct drop_row *other = value_at(&drop_rows, place ^ 1);
	if (!row || !other)
		return 0;
	int is_known = has_key(row, &key);
	if (!is_known && ((is_known = has_key(other, &key)) || other->tick < row->tick)) {
		row = other;
		place ^= 1;
	}
	if (!is_known) {
		if (row->serial && (!may_have(&counts->evictions, *tick, EVICTIONS_PER_TICK) ||
				    ring_output(&evicted_rows, row, sizeof *row, NO_WAKEUP) != 0)) {
			counts->totals.without_row++;
			return 0;
		}
		// User space reads from the front, so it sees two serials alike only around one key.
		row->serial_again = row->serial + 1;
		BARRIER();
		row->place = place;
		row->key = key;
		row->amount = (struct amount){ 0, 0 };
		BARRIER();
		row->serial += 1;
	}
	row->tick = *tick;
	row->amount.bytes += packet->bytes;
	row->amount.packets += 1;
	return 0;
}

// Room for a copy of the frame, which the caller fills and submits. Null beyond the rate.
INLINE struct frame_copy *start_copy(const struct packet *packet, const int has_ethernet)
{
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	const u32 *tick = value_at(&ticks, 0);
	if (!counts || !tick)
		return 0;
	struct frame_copy *copy = 0;
	if (may_have(&counts->copies, *tick, COPIES_PER_TICK))
		copy = ring_reserve(&frame_copies, sizeof *copy, 0);
	if (!copy) {
		counts->totals.uncopied++;
		return 0;
	}
	copy->boot_nanos = boot_nanos();
	copy->wire_len = packet->bytes;
	copy->has_ethernet = has_ethernet;
	copy->is_outgoing = packet->is_outgoing;
	return copy;
}

// The helpers that copy from an XDP frame are only for GPL programs, or only in new kernels.
INLINE void copy_frame(struct xdp_md *frame, u64 start, struct frame_copy *copy)
{
	const u8 *bytes = (const u8 *)(long)frame->data + start;
	const u8 *end = (const u8 *)(long)frame->data_end;
	u32 len = 0;
#pragma nounroll
	for (; len < MAX_COPIED_LEN; len++, bytes++) {
		asm volatile("" : "+r"(bytes));
		if (bytes + 1 > end)
			break;
		copy->bytes[len] = *bytes;
	}
	copy->len = len;
	ring_submit(copy, NO_WAKEUP);
}

INLINE void copy_skb(struct __sk_buff *skb, struct frame_copy *copy)
{
	u64 len = skb->len;
	asm volatile("" : "+r"(len));
	if (len > MAX_COPIED_LEN)
		len = MAX_COPIED_LEN;
	// The verifier must see that the length is at least one.
	len = (len - 1) & 2047;
	asm volatile("" : "+r"(len));
	copy->len = len < MAX_COPIED_LEN && skb_load(skb, 0, copy->bytes, len + 1) == 0 ? len + 1 : 0;
	ring_submit(copy, NO_WAKEUP);
}
