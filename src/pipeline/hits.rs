//! Makes a `hit` event when a blocked address meets a host, for the first time or after a quiet time.

use std::net::IpAddr;

use super::Clock;
use super::event::{EventKind, Line};
use super::outlets::Outlets;
use crate::Timestamp;
use crate::attack::{Hits, Pair, Sighting};
use crate::base::time::NANOS_PER_SECOND;
use crate::packet::Side;
use crate::policy::{Cause, Policy};

#[derive(Default)]
pub(super) struct HitReporter {
    hits: Hits,
    /// The number of first sightings beyond the rate limit that no event has reported yet.
    /// `last_untold` is the time of the last one.
    untold: u64,
    last_untold: u64,
    /// All first sightings beyond the rate limit.
    pub left_out: u64,
}

impl HitReporter {
    pub fn new(clock: Clock) -> Self {
        let mut reporter = Self::default();
        reporter.hits.is_unlimited = clock == Clock::Packets;
        reporter
    }

    /// Takes a blocked packet, with its source and destination.
    pub fn see(
        &mut self,
        outlets: &Outlets,
        policy: &Policy,
        time: u64,
        addresses: [IpAddr; 2],
        cause: Cause,
    ) {
        // A flood's sources are mostly forged, and their events would crowd out those of the lists.
        let rule_number = cause.rule_number();
        if rule_number.is_some_and(|number| policy.given_rules.is_mitigation(number)) {
            return;
        }
        self.advance(outlets, time);
        for side in Side::BOTH
            .into_iter()
            .filter(|&side| cause.blocks_side(side))
        {
            let pair = Pair {
                listed: addresses[side],
                host: addresses[side.other()],
                rule_number,
            };
            match self.hits.see(pair, time) {
                Sighting::Known => {}
                Sighting::LeftOut => self.leave_out(outlets, time, 1),
                Sighting::First => outlets.send_event(
                    Timestamp::from_nanos(time),
                    hit(policy, addresses, side, cause),
                ),
            }
        }
    }

    pub fn leave_out(&mut self, outlets: &Outlets, time: u64, count: u64) {
        self.advance(outlets, time);
        self.left_out += count;
        self.untold += count;
        self.last_untold = time;
    }

    /// Reports the hits that were left out in a second that is over by `now`.
    pub fn advance(&mut self, outlets: &Outlets, now: u64) {
        if self.untold > 0 && now / NANOS_PER_SECOND > self.last_untold / NANOS_PER_SECOND {
            self.flush(outlets);
        }
    }

    /// Reports all the hits that were left out so far.
    pub fn flush(&mut self, outlets: &Outlets) {
        let count = std::mem::take(&mut self.untold);
        if count > 0 {
            outlets.send_event(
                Timestamp::from_nanos(self.last_untold),
                EventKind::HitsLeftOut { count },
            );
        }
    }
}

fn hit(policy: &Policy, [source, destination]: [IpAddr; 2], side: Side, cause: Cause) -> EventKind {
    let address = [source, destination][side];
    let lists: Vec<_> = policy
        .lists_of(cause.of_side(side))
        .into_iter()
        .map(String::from)
        .collect();
    EventKind::Hit {
        address,
        matches: Line::holding(policy, address, &lists),
        lists,
        source,
        destination,
        rule_number: cause.rule_number(),
    }
}
