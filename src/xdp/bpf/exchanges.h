// Tracks the exchanges that this host has opened. policy/rules/exchanges.rs explains how.

#pragma once

#include "key_table.h"

#define OWN_TCP TABLE(EXCHANGES, 1, 131072)
#define OWN_OTHER TABLE_AFTER(OWN_TCP, 131072)
#define STRANGERS TABLE_AFTER(OWN_OTHER, 131072)
#define FRAGMENTS TABLE_AFTER(STRANGERS, 16384)

enum { OWN_REFUSED = 1, STRANGERS_REFUSED, DOUBTFUL_OPENINGS };
enum { ANSWERED = 1, FIN_IN = 2, FIN_OUT = 4 };
enum timeout { SHORT = 30000, LONG = 120000, ESTABLISHED = 5 * 86400000 };

#include "unnoted.h"

INLINE int is_opening_syn(const struct headers *headers)
{
	return headers->flags < HIDDEN_FLAGS && (headers->flags & (SYN | ACK)) == SYN;
}

// Sets the key of the exchange that the packet would be part of. With `is_of_quoted`, the packet
// that it quotes is used instead. Returns that exchange's table, or zero.
APART u64 choose_exchange(u32 is_of_quoted)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	const struct headers *headers = is_of_quoted ? &packet->quoted : &packet->headers;
	int is_outgoing = is_of_quoted ? !packet->is_outgoing : packet->is_outgoing;
	u64 own_port = OF_HOST(headers->ports, is_outgoing);
	u64 peer_port = OF_PEER(headers->ports, is_outgoing);
	if (headers->protocol != TCP && headers->protocol != UDP) {
		// Echo requests go out, and their answers come in.
		u32 kind = headers->is_v6 ? (is_outgoing ? 128 : 129) : (is_outgoing ? 8 : 0);
		if (headers->icmp_kind != kind)
			return 0;
		own_port = peer_port = headers->echo_id;
	}
	if (own_port >= HIDDEN_PORT)
		return 0;
	set_key(packet, OF_HOST(headers->addresses, is_outgoing), OF_PEER(headers->addresses, is_outgoing),
		headers->protocol | headers->is_v6 << 8 | own_port << 16 | peer_port << 32);
	return headers->protocol == TCP ? OWN_TCP : OWN_OTHER;
}

INLINE void choose_fragments(struct packet *packet)
{
	const struct headers *headers = &packet->headers;
	u64 protocol = headers->is_v6 ? 256 : headers->protocol;
	set_key(packet, headers->addresses[SOURCE], headers->addresses[DESTINATION],
		protocol | (u64)headers->fragment_id << 16);
}

// Returns the entry that makes the packet a reply, or zero if the packet is no reply.
APART u32 find_exchange(void)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	if (packet->headers.fragment == LATER_FRAGMENT) {
		choose_fragments(packet);
		return find_entry(FRAGMENTS);
	}
	if (is_opening_syn(&packet->headers) && !packet->is_outgoing)
		return 0;
	u64 table = choose_exchange(packet->has_quoted);
	return table ? find_entry(table) : 0;
}

// This function and the next three return whether the packet is part of an exchange that this host
// opened.

APART int open_exchange(u64 table, u64 timeout)
{
	u32 entry = find_or_add_entry(table);
	u64 *value = value_of(table, entry);
	if (!value) {
		count_in_header(table, OWN_REFUSED);
		return 0;
	}
	*value = 0;
	expire_after(table, entry, timeout);
	return 1;
}

INLINE int note_stranger(void)
{
	u32 stranger = find_or_add_entry(STRANGERS);
	if (stranger) {
		expire_after(STRANGERS, stranger, LONG);
		return 0;
	}
	count_in_header(STRANGERS, STRANGERS_REFUSED);
	insert_unnoted();
	return 0;
}

INLINE int open_udp(struct packet *packet)
{
	u32 stranger = find_entry(STRANGERS);
	if (stranger) {
		expire_after(STRANGERS, stranger, LONG);
		return 0;
	}
	u64 own_port = packet->key[4] >> 16 & 0xffff;
	u64 peer_port = packet->key[4] >> 32;
	int is_to_a_server = peer_port < 1024 || peer_port == own_port;
	// Look whether the port was serving before tracking began.
	set_key(packet, (struct address){}, (struct address){}, own_port << 16);
	u32 server = is_to_a_server ? 0 : find_entry(STRANGERS);
	choose_exchange(0);
	if (server)
		return note_stranger();
	if (may_be_unnoted()) {
		count_in_header(STRANGERS, DOUBTFUL_OPENINGS);
		return note_stranger();
	}
	return open_exchange(OWN_OTHER, SHORT);
}

APART int prolong(u64 table, u32 entry)
{
	const struct packet *packet = this_packet();
	u64 *stored = value_of(table, entry);
	if (!packet || !stored)
		return 0;
	u32 flags = packet->headers.flags < HIDDEN_FLAGS ? packet->headers.flags : 0;
	u64 value = *stored;
	if (!packet->is_outgoing)
		value |= ANSWERED;
	if (flags & FIN)
		value |= packet->is_outgoing ? FIN_OUT : FIN_IN;
	int is_closing = flags & RST || (value & (FIN_IN | FIN_OUT)) == (FIN_IN | FIN_OUT);
	u64 timeout = SHORT;
	if (packet->headers.protocol == TCP && !is_closing)
		timeout = value & ANSWERED ? ESTABLISHED : LONG;
	if (packet->headers.protocol == UDP && value & ANSWERED)
		timeout = LONG;
	// Both directions pass here on different CPUs, so the cache line is written only when the
	// value changes.
	if (value != *stored)
		*stored = value;
	expire_after(table, entry, timeout);
	return 1;
}

// Updates the exchanges with a packet that was let through. `entry` is what `find_exchange` gave for
// the packet.
APART int note_exchange(u32 entry)
{
	struct packet *packet = this_packet();
	if (!packet)
		return 0;
	const struct headers *headers = &packet->headers;
	u64 table = choose_exchange(0);
	int is_own = entry != 0;
	if (!table)
		;
	else if (packet->is_outgoing && is_opening_syn(headers))
		is_own = open_exchange(table, LONG);
	else if (entry)
		is_own = prolong(table, entry);
	else if (headers->protocol == UDP)
		is_own = packet->is_outgoing ? open_udp(packet) : note_stranger();
	else if (packet->is_outgoing && headers->icmp_kind != NO_ICMP)
		is_own = open_exchange(table, SHORT);
	if (is_own && headers->fragment == FIRST_FRAGMENT) {
		choose_fragments(packet);
		open_exchange(FRAGMENTS, SHORT);
	}
	return 0;
}
