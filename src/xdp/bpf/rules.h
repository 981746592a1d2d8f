// Runs the tables of policy/rules/tables.rs, as judge/rules.rs does.

#pragma once

#include "buckets.h"
#include "counts.h"
#include "essentials.h"
#include "exchanges.h"
#include "judge.h"

#define PROTOCOL_ROWS 4
#define FLAG_ROWS (PROTOCOL_ROWS + 256 + 2)
#define BLOCK 256
#define BLOCKS_PER_FIELD (65536 / BLOCK + 1)

enum outcome { GOES_ON, UNDECIDED, PASSED, DROPPED };

INLINE void keep_only(u64 matches[4], u32 row)
{
	const union cell *cell = value_at(&tables, settings.rules.rows_at + row / 2);
	if (!cell)
		return;
	const u64 *words = cell->rule_sets[row % 2];
#pragma unroll
	for (int at = 0; at < 4; at++)
		matches[at] &= words[at];
}

INLINE u32 number_row_at(u32 position)
{
	const union cell *cell = value_at(&tables, settings.rules.number_rows_at + position / 32);
	return cell ? cell->number_rows[position % 32] : 0;
}

INLINE u32 row_of_number(const u32 field, u32 number)
{
	u32 block = number_row_at(field * BLOCKS_PER_FIELD + number / BLOCK);
	return number_row_at(block * BLOCK + number % BLOCK);
}

INLINE u32 row_of_set(u32 set, const enum side side)
{
	u32 number = set & SET_NUMBER;
	const union cell *cell = value_at(&tables, settings.rules.set_rows_at + number / 8);
	return cell ? cell->set_rows[number % 8][side] : 0;
}

// Says whether the packet matches any rule, if it is a reply.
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
	keep_only(matches, row_of_number(0, headers->ports[SOURCE]));
	keep_only(matches, row_of_number(1, headers->ports[DESTINATION]));
	keep_only(matches, row_of_number(2, headers->length));
	keep_only(matches, row_of_set(packet->sets[SOURCE], SOURCE));
	keep_only(matches, row_of_set(packet->sets[DESTINATION], DESTINATION));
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

// Takes the first of the packet's matches, and returns its number from 1, or zero.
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

// As `Policy::caught_by`: only the lists are left, and the subject's set blocks.
INLINE u32 caught_set(const struct packet *packet, const struct rule *rule, const enum side side)
{
	return (packet->sets[side] & SET_NUMBER) | (rule->subject == side ? LISTED : 0);
}

APART int run_next_rule(void)
{
	u32 number = take_first_match();
	u64 position = (number - 1) % MAX_RULES;
	struct packet *packet = this_packet();
	struct cpu_counts *counts = value_at(&cpu_counts, 0);
	const union cell *cell = value_at(&tables, settings.rules.rules_at + position / 2);
	if (!number || !packet || !counts || !cell)
		return UNDECIDED;
	const struct rule *rule = &cell->rules[position % 2];
	struct rule_count *count = &counts->rules[position];
	count->matched.packets += 1;
	count->matched.bytes += packet->bytes;
	if (rule->action == PASS)
		return PASSED;
	u32 source_set = caught_set(packet, rule, SOURCE);
	u32 destination_set = caught_set(packet, rule, DESTINATION);
	if (rule->action == LOG) {
		log_packet(source_set, destination_set, number);
		return GOES_ON;
	}
	if (is_spared())
		return GOES_ON;
	if (rule->action != DROP && admit(rule->id, rule->ticks_per_packet, rule->action == LIMIT_PER_SOURCE))
		return GOES_ON;
	count->blocked += 1;
	packet->sets[SOURCE] = source_set;
	packet->sets[DESTINATION] = destination_set;
	packet->rule_number = number;
	if (rule->counts_lists)
		count_later(source_set, destination_set, number);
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

// Bans and -b lists drop only what comes in.
INLINE int is_judged(const struct packet *packet, const enum side side)
{
	return settings.judges[side] && !packet->is_outgoing;
}

INLINE u32 look_up(struct packet *packet, const enum side side)
{
	struct address address = packet->headers.addresses[side];
	packet->sets[side] = 0;
	if (settings.rules.needs_side[side] || is_judged(packet, side))
		packet->sets[side] = set_of_address(address.high, address.low, packet->headers.is_v6);
	return is_judged(packet, side) && BLOCKS(packet->sets[side]) ? packet->sets[side] : 0;
}

// Judges by the bans, the rules and the lists. If it drops the packet, that has its cause.
APART int is_dropped_by_policy(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	u32 source_set = look_up(packet, SOURCE);
	u32 destination_set = look_up(packet, DESTINATION);
	int outcome = UNDECIDED;
	int was_reply = 0;
	if (!((source_set | destination_set) & BANNED)) {
		packet->now_nanos = settings.rules.tracks_exchanges ? boot_nanos() : 0;
		int matches_any = find_matches();
		was_reply = settings.rules.tracks_exchanges && is_reply();
		if (settings.rules.tracks_exchanges && !was_reply) {
#pragma unroll
			for (int at = 0; at < 4; at++)
				packet->matches[at] &= ~settings.rules.wanting_reply[at];
		}
		if (was_reply) {
#pragma unroll
			for (int at = 0; at < 4; at++)
				packet->matches[at] &= ~settings.rules.sparing_reply[at];
		}
		if (matches_any)
			outcome = run_rules();
	}
	if (outcome == DROPPED)
		return 1;
	if (outcome != PASSED && (source_set | destination_set)) {
		packet->sets[SOURCE] = source_set;
		packet->sets[DESTINATION] = destination_set;
		return 1;
	}
	if (settings.rules.tracks_exchanges)
		note_exchange(was_reply);
	return 0;
}
