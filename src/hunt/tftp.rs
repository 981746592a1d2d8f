//! Joins a TFTP transfer to its request. The request goes to port 69, and the server answers from a
//! new port (RFC 1350), so the two are on different channels.

use std::collections::BTreeMap;

use super::exchange::Exchange;
use super::sighting::{MAX_SKEW_NANOS, Pair, Party};
use crate::packet::headers::UDP;

const TFTP_PORT: u16 = 69;
/// At most this many requests are kept for each pair of addresses. The transfer of a further one
/// counts as a call of the server.
const MAX_REQUESTS: usize = 100_000;

/// The requests between two addresses that have no answer yet. Channels are sorted by their ports,
/// so a request comes before its transfer.
#[derive(Default)]
pub(super) struct Requests {
    pair: Option<Pair>,
    /// The key is the client, its port and the time of the request.
    waiting: BTreeMap<(Party, u16, u64), Request>,
}

struct Request {
    last_repeat_nanos: u64,
    /// False if the request lies before the hunt's window.
    is_counted: bool,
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
                let key = (opener, ports[opener as usize], exchange.first_nanos);
                let request = Request {
                    last_repeat_nanos: exchange.last_nanos,
                    is_counted: exchange.counted_from.is_some(),
                };
                self.waiting.insert(key, request);
            }
        } else if let Some(request) =
            self.take(called, ports[called as usize], exchange.first_nanos)
        {
            exchange.make_answer_to(called);
            exchange.answers_other_call = request.is_counted;
        }
    }

    /// Removes the request that a client's port had just sent at this time.
    fn take(&mut self, client: Party, port: u16, nanos: u64) -> Option<Request> {
        let latest_start = nanos.saturating_add(MAX_SKEW_NANOS);
        let earlier = (client, port, 0)..=(client, port, latest_start);
        let (&key, latest) = self.waiting.range(earlier).next_back()?;
        let is_recent = nanos.saturating_sub(latest.last_repeat_nanos) <= MAX_SKEW_NANOS;
        is_recent.then(|| self.waiting.remove(&key))?
    }
}
