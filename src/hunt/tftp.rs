//! Joins a TFTP transfer to its request. The request goes to port 69, and the server answers from a
//! new port (RFC 1350), so the two are on different channels.

use std::collections::BTreeMap;

use super::exchange::Exchange;
use super::sighting::{MAX_SKEW_NANOS, Pair, Party};
use crate::packet::headers::UDP;

const TFTP_PORT: u16 = 69;
/// Of two addresses, this many requests are kept. The transfer of a further one counts as a call of the server.
const MAX_REQUESTS: usize = 100_000;

/// The requests between two addresses that have no answer yet. Channels are sorted by their ports,
/// so a request comes before its transfer.
#[derive(Default)]
pub(super) struct Requests {
    pair: Option<Pair>,
    /// The key is the client, its port and the time of the request. The value is the time of the
    /// request's last repeat.
    waiting: BTreeMap<(Party, u16, u64), u64>,
}

impl Requests {
    /// Takes each exchange when it is whole. A transfer is made the answer of its request.
    pub fn match_up(&mut self, exchange: &mut Exchange) {
        if self.pair.replace(exchange.pair) != Some(exchange.pair) {
            self.waiting.clear();
        }
        let (UDP, Some(ports), Some(opener)) = (
            exchange.channel.protocol(),
            exchange.channel.ports(),
            exchange.opener(),
        ) else {
            return;
        };
        let called = opener.other();
        if ports[called as usize] == TFTP_PORT {
            if !exchange.is_answered() && self.waiting.len() < MAX_REQUESTS {
                let request = (opener, ports[opener as usize], exchange.first_nanos);
                self.waiting.insert(request, exchange.last_nanos);
            }
        } else if self.take(called, ports[called as usize], exchange.first_nanos) {
            exchange.make_answer_to(called);
        }
    }

    /// Removes the request that a client's port had just sent at this time, and returns true if there is one.
    fn take(&mut self, client: Party, port: u16, nanos: u64) -> bool {
        let latest_start = nanos.saturating_add(MAX_SKEW_NANOS);
        let earlier = (client, port, 0)..=(client, port, latest_start);
        let latest = self.waiting.range(earlier).next_back();
        let recent = latest.filter(|&(_, &last)| nanos.saturating_sub(last) <= MAX_SKEW_NANOS);
        let request = recent.map(|(&request, _)| request);
        request.is_some_and(|request| self.waiting.remove(&request).is_some())
    }
}
