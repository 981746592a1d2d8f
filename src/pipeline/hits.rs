//! Turns the first sighting of each blocked address into a `hit` event.

use std::net::IpAddr;

use super::Clock;
use super::event::{EventKind, Line};
use super::outlets::Outlets;
use crate::Timestamp;
use crate::attack::{Hits, Sighting};
use crate::base::time::NANOS_PER_SECOND;
use crate::packet::Side;
use crate::policy::{Cause, Policy};

const LINES_PER_HIT: usize = 16;

#[derive(Default)]
pub(super) struct HitReporter {
    hits: Hits,
    /// First sightings beyond the rate limit that no event has told of yet, and when the last was.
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
        self.advance(outlets, time);
        for side in Side::BOTH
            .into_iter()
            .filter(|&side| cause.blocks_side(side))
        {
            match self.hits.see(addresses[side], cause.rule_number(), time) {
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

    /// Tells of those left out in a second that is over by `now`.
    pub fn advance(&mut self, outlets: &Outlets, now: u64) {
        if self.untold > 0 && now / NANOS_PER_SECOND > self.last_untold / NANOS_PER_SECOND {
            self.flush(outlets);
        }
    }

    /// Tells of all that were left out.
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
    let reasons = policy.explain_first(address, LINES_PER_HIT).into_iter();
    let behind = reasons.filter(|reason| lists.iter().any(|name| name == reason.list));
    let matches = behind.map(|reason| Line {
        list: reason.list.into(),
        line: reason.line,
        entry: reason.entry,
        text: reason.text,
    });
    EventKind::Hit {
        address,
        matches: matches.collect(),
        lists,
        source,
        destination,
        rule_number: cause.rule_number(),
    }
}
