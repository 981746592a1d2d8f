// Runs the rules, as judge/rules.rs does in user space. policy/rules/tables.rs builds their tables.

#pragma once

#include "buckets.h"
#include "counts.h"
#include "essentials.h"
#include "exchanges.h"
#include "judge.h"
#include "known.h"
#include "rations.h"
#include "zones.h"

#define PROTOCOL_ROWS 4
#define FLAG_ROWS (PROTOCOL_ROWS + 256 + 2)
#define ICMP_ROWS (FLAG_ROWS + 16 + 2)
#define BLOCK 256
#define BLOCKS_PER_FIELD (65536 / BLOCK + 1)
#define MAX_ADDRESS_TESTS 4

enum outcome { GOES_ON, UNDECIDED, PASSED, DROPPED };

INLINE void keep_only(u64 matches[4], u32 row)
{
	const union cell *cell = value_at(&rule_tables, settings.rules.rows_at + row / 2);
	if (!cell)
		return;
	const u64 *words = cell->rule_sets[row % 2];
#pragma unroll
	for (int at = 0; at < 4; at++)
		matches[at] &= words[at];
}

INLINE u32 number_row_at(u32 position)
{
	const union cell *cell = value_at(&rule_tables, settings.rules.number_rows_at + position / 32);
	return cell ? cell->number_rows[position % 32] : 0;
}

INLINE u32 row_of_number(const u32 field, u32 number)
{
	u32 block = number_row_at(field * BLOCKS_PER_FIELD + number / BLOCK);
	return number_row_at(block * BLOCK + number % BLOCK);
}

// Keeps the rules that are in at least one of two rows.
INLINE void keep_either(u64 matches[4], u32 row, u32 other_row)
{
	const union cell *cell = value_at(&rule_tables, settings.rules.rows_at + row / 2);
	const union cell *other = value_at(&rule_tables, settings.rules.rows_at + other_row / 2);
	if (!cell || !other)
		return;
	const u64 *words = cell->rule_sets[row % 2];
	const u64 *other_words = other->rule_sets[other_row % 2];
#pragma unroll
	for (int at = 0; at < 4; at++)
		matches[at] &= words[at] | other_words[at];
}

INLINE u32 first_row(const volatile struct part_rows *part, u32 number, const enum side side)
{
	const union cell *cell = value_at(&rule_tables, part->first_rows_at + number / 8);
	return cell ? cell->first_rows[number % 8][side] : 0;
}

APART u32 find_spelled_v4(u32 low)
{
	return find_range(&rule_tables, &settings.rules.spelled_families[0].ranges, 0, (struct address){ 0, low });
}

APART u32 find_spelled_v6(u64 high, u64 low)
{
	return find_range(&rule_tables, &settings.rules.spelled_families[1].ranges, 1, (struct address){ high, low });
}

// The number of an address among those that the rules spell out, or zero.
INLINE u32 spelled_number(const int is_v6, struct address address)
{
	const volatile struct spelled *spelled = &settings.rules.spelled_families[is_v6];
	if (!spelled->ranges.span_count ||
	    !is_covered(&rule_tables, spelled->cover_at, spelled->cover_bits, is_v6, address))
		return 0;
	return is_v6 ? find_spelled_v6(address.high, address.low) : find_spelled_v4(address.low);
}

// Applies the conditions on one address, as policy/rules/addresses.rs describes them.
INLINE void keep_by_address(u64 matches[4], const struct packet *packet, const enum side side)
{
	u32 named_row = 0;
	if (settings.rules.named.is_used[side]) {
		named_row = first_row(&settings.rules.named, packet->sets[side] & SET_NUMBER, side);
		keep_only(matches, named_row);
	}
	if (!settings.rules.spelled.is_used[side])
		return;
	struct address address = packet->headers.addresses[side];
	u32 number = packet->headers.is_v6 ? spelled_number(1, address) : spelled_number(0, address);
	u32 spelled_row = first_row(&settings.rules.spelled, number, side);
	keep_only(matches, spelled_row);
#pragma nounroll
	for (u32 row = 1; row <= MAX_ADDRESS_TESTS && row <= settings.rules.mixed_tests[side]; row++)
		keep_either(matches, named_row + row, spelled_row + row);
}

// Finds the rules that the packet would match if it were a reply. Returns true if there are any.
APART int find_matches(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	const struct headers *headers = &packet->headers;
	u64 matches[4] = { -1, -1, -1, -1 };
	keep_only(matches, 2 * packet->is_outgoing + (headers->fragment != WHOLE));
	keep_only(matches, PROTOCOL_ROWS + headers->protocol);
	keep_only(matches, FLAG_ROWS + headers->flags);
	if (settings.rules.names_icmp_types)
		keep_only(matches, ICMP_ROWS + headers->icmp_class);
	keep_only(matches, row_of_number(0, headers->ports[SOURCE]));
	keep_only(matches, row_of_number(1, headers->ports[DESTINATION]));
	keep_only(matches, row_of_number(2, headers->length));
	keep_by_address(matches, packet, SOURCE);
	keep_by_address(matches, packet, DESTINATION);
	__builtin_memcpy(packet->matches, matches, sizeof matches);
	return (matches[0] | matches[1] | matches[2] | matches[3]) != 0;
}

// The position of the only bit that is set. BPF has no instruction for it, so the lower bits are counted.
INLINE u32 position_of(u64 bit)
{
	u64 below = bit - 1;
	below -= (below >> 1) & 0x5555555555555555;
	below = (below & 0x3333333333333333) + ((below >> 2) & 0x3333333333333333);
	return ((below + (below >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// Removes the first of the packet's matches. Returns that rule's number, counted from 1, or zero if
// there is none.
APART u32 take_first_match(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
#pragma unroll
	for (int at = 0; at < 4; at++) {
		u64 word = packet->matches[at];
		if (word) {
			packet->matches[at] = word & (word - 1);
			return 1 + 64 * at + position_of(word & -word);
		}
	}
	return 0;
}

// Returns a side's set for the cause, as `Policy::caught_by` does. The set keeps only its lists,
// and blocks if this side is the rule's subject.
INLINE u32 caught_set(const struct packet *packet, const struct rule *rule, const enum side side)
{
	return (packet->sets[side] & SET_NUMBER) | (rule->subject == side ? LISTED : 0);
}

// True if the rule has ended. The kernel's clock decides, so that a rule ends on time even while no
// process runs.
INLINE int has_ended(const struct rule *rule, const struct packet *packet)
{
	u64 end = *(const volatile u64 *)&rule->end_boot_nanos;
	return end && end <= (settings.rules.tracks_exchanges ? packet->now_nanos : boot_nanos());
}

// True if the packet may be a reply that could not be tracked. Without the tc program no packet is
// known to be a reply, and `pass replies` before `drop` would cut the host off.
INLINE int may_be_unseen_reply(const struct packet *packet)
{
	const volatile u64 *wanting = settings.rules.wanting_reply;
	return (wanting[0] | wanting[1] | wanting[2] | wanting[3]) && !packet->is_outgoing &&
	       !is_opening_syn(&packet->headers) && !BLOCKS(packet->sets[SOURCE]) &&
	       value_at(&blind_interfaces, packet->interface_index);
}

APART int run_next_rule(void)
{
	u32 number = take_first_match();
	u64 position = (number - 1) % MAX_RULES;
	struct packet *packet = this_packet();
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	const union cell *cell = value_at(&rule_tables, settings.rules.rules_at + position / 2);
	if (!number || !packet || !counts || !cell)
		return UNDECIDED;
	const struct rule *rule = &cell->rules[position % 2];
	if (has_ended(rule, packet))
		return GOES_ON;
	struct rule_count *count = &counts->rules[position];
	count->packets += packet->segments;
	count->bytes += packet->bytes;
	if (rule->action == PASS)
		return PASSED;
	u32 source_set = caught_set(packet, rule, SOURCE);
	u32 destination_set = caught_set(packet, rule, DESTINATION);
	if (rule->action == LOG) {
		log_packet(source_set, destination_set, number);
		return GOES_ON;
	}
	if (is_spared() || is_spared_dhcp(packet) || (rule->spares_too_big && is_spared_too_big(packet)))
		return GOES_ON;
	if (rule->action == DROP && may_be_unseen_reply(packet))
		return GOES_ON;
	if (rule->action != DROP &&
	    admit(rule->id, rule->ticks_per_packet, rule->period_seconds * TICKS_PER_SECOND, rule->action == LIMIT_PER_SOURCE))
		return GOES_ON;
	count->blocked_packets += packet->segments;
	packet->sets[SOURCE] = source_set;
	packet->sets[DESTINATION] = destination_set;
	packet->rule_number = number;
	if (rule->counts_lists)
		count_later(source_set, destination_set, number, packet->segments);
	return DROPPED;
}

APART int run_rules(void)
{
#pragma nounroll
	for (int step = 0; step < MAX_RULES; step++) {
		int outcome = run_next_rule();
		if (outcome != GOES_ON)
			return outcome;
	}
	return UNDECIDED;
}

APART u32 set_of_address(u64 high, u64 low, u32 is_v6)
{
	struct address address = { high, low };
	return is_v6 ? judge(1, address) : judge(0, address);
}

// Under `--match source`, bans and -b lists drop only what comes in, and what inside hosts send.
INLINE int is_judged(const struct packet *packet, const enum side side)
{
	if (is_from_inside(packet))
		return side == DESTINATION;
	return settings.judges[side] && (settings.judges[DESTINATION] || !packet->is_outgoing);
}

INLINE u32 look_up(struct packet *packet, const enum side side)
{
	struct address address = packet->headers.addresses[side];
	packet->sets[side] = 0;
	if (settings.rules.needs_side[side] || is_judged(packet, side))
		packet->sets[side] = set_of_address(address.high, address.low, packet->headers.is_v6);
	u32 set = is_judged(packet, side) ? packet->sets[side] : 0;
	int blocks = side == SOURCE ? BLOCKS(set) : blocks_destination(set, address, packet->headers.is_v6);
	return blocks ? set : 0;
}

// Removes the matches that depend on whether the peer is known, and that this packet's peer doesn't
// meet.
APART int narrow_by_peer(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	u64 asking = 0;
#pragma unroll
	for (int at = 0; at < 4; at++)
		asking |= packet->matches[at] & (settings.rules.wanting_known[at] | settings.rules.sparing_known[at]);
	if (!asking)
		return 0;
	const volatile u64 *ruled_out = is_peer_known() ? settings.rules.sparing_known : settings.rules.wanting_known;
#pragma unroll
	for (int at = 0; at < 4; at++)
		packet->matches[at] &= ~ruled_out[at];
	return 0;
}

// Judges the packet at hand under a policy that has no rules.
APART int is_dropped_by_lists(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	if (!(packet->sets[SOURCE] | packet->sets[DESTINATION])) {
		packet->sets[SOURCE] = look_up(packet, SOURCE);
		packet->sets[DESTINATION] = look_up(packet, DESTINATION);
	}
	u32 sets = packet->sets[SOURCE] | packet->sets[DESTINATION];
	return sets && !is_spared_by_lists(packet, sets);
}

// Judges the packet at hand by the bans, the rules and the lists. If the packet is dropped, its
// cause is left in its fields.
APART int is_dropped_by_policy(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	u32 source_set = look_up(packet, SOURCE);
	u32 destination_set = look_up(packet, DESTINATION);
	int outcome = UNDECIDED;
	u32 exchange = 0;
	// Replies arrive with the addresses that NAT has given, so the outer interface notes those exchanges.
	int is_tracked = settings.rules.tracks_exchanges && (settings.inside.asks_replies || !is_from_inside(packet));
	if (!((source_set | destination_set) & BANNED)) {
		packet->now_nanos = settings.rules.tracks_exchanges ? boot_nanos() : 0;
		int matches_any = find_matches();
		exchange = is_tracked ? find_exchange() : 0;
		if (settings.rules.tracks_exchanges && !exchange) {
#pragma unroll
			for (int at = 0; at < 4; at++)
				packet->matches[at] &= ~settings.rules.wanting_reply[at];
		}
		if (exchange) {
#pragma unroll
			for (int at = 0; at < 4; at++)
				packet->matches[at] &= ~settings.rules.sparing_reply[at];
		}
		if (settings.rules.asks_known && matches_any)
			narrow_by_peer();
		if (matches_any)
			outcome = run_rules();
	}
	if (outcome == DROPPED)
		return 1;
	if (outcome != PASSED && (source_set | destination_set) &&
	    !is_spared_by_lists(packet, source_set | destination_set)) {
		packet->sets[SOURCE] = source_set;
		packet->sets[DESTINATION] = destination_set;
		return 1;
	}
	if (is_tracked)
		note_exchange(exchange);
	return 0;
}

// Updates the exchanges with a packet that another hook has judged.
APART int note_judged_packet(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	packet->now_nanos = boot_nanos();
	return note_exchange(find_exchange());
}
