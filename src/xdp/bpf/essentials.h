// What no rule blocks, as in policy/rules/essentials.rs.

#pragma once

#include "packet.h"

enum essential_kind { RESOLVER = 1, GATEWAY, SESSION };

INLINE int is_link_upkeep(const struct headers *headers)
{
	u32 kind = headers->icmp_kind;
	if (kind >= 133 && kind <= 137)
		return headers->hop_limit == 255;
	struct address source = headers->addresses[SOURCE];
	int is_local = source.high >> 54 == 0xfe80 >> 6 || !(source.high | source.low);
	return is_local && ((kind >= 130 && kind <= 132) || kind == 143);
}

APART int is_spared(void)
{
	const struct packet *packet = this_packet();
	if (!packet || OF_PEER(packet->sets, packet->is_outgoing) & ALLOWED)
		return 1;
	const struct headers *headers = &packet->headers;
	struct essential key = { OF_PEER(headers->addresses, packet->is_outgoing), headers->is_v6, GATEWAY };
	if (headers->icmp_kind != NO_ICMP)
		return (headers->is_v6 && is_link_upkeep(headers)) || map_lookup(&essentials, &key);
	u32 peer_port = OF_PEER(headers->ports, packet->is_outgoing);
	u32 own_port = OF_HOST(headers->ports, packet->is_outgoing);
	if ((headers->protocol != TCP && headers->protocol != UDP) || peer_port >= HIDDEN_PORT)
		return 0;
	int is_dhcp = headers->is_v6 ? peer_port == 547 && own_port == 546 : peer_port == 67 && own_port == 68;
	if (headers->protocol == UDP && is_dhcp)
		return 1;
	key.kind = RESOLVER;
	if (peer_port == 53 && map_lookup(&essentials, &key))
		return 1;
	key.kind = SESSION;
	key.peer_port = peer_port;
	key.own_port = own_port;
	return headers->protocol == TCP && map_lookup(&essentials, &key);
}
