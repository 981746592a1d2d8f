//! Makes a `name_hit` event when a host uses a listed name, for the first time or after a quiet time.

use std::net::IpAddr;

use super::event::{EventKind, Line, NameHit};
use super::hits::HitReporter;
use super::name_search::{ListedNames, Visit};
use super::outlets::Outlets;
use super::top_names::TopNames;
use super::{Clock, Options};
use crate::Timestamp;
use crate::attack::{Hits, Sighting};
use crate::host::{Connection, Nat};
use crate::policy::Policy;

pub(super) struct NameHitReporter {
    /// Names have a rate limit of their own, so that a scan from listed addresses can't use it up.
    hits: Hits,
    sends_events: bool,
    /// Only a live run has one.
    nat: Option<Nat>,
    /// The number of all hits, whether they got an event or not.
    pub count: u64,
    pub top: TopNames,
}

impl NameHitReporter {
    pub fn new(options: &Options, sends_events: bool) -> Self {
        let mut hits = Hits::default();
        hits.is_unlimited = options.clock == Clock::Packets;
        Self {
            hits,
            sends_events,
            nat: (options.clock == Clock::System).then(Nat::default),
            count: 0,
            top: TopNames::default(),
        }
    }

    /// `all_hits` is told of the events that the rate limit leaves out.
    pub fn take(
        &mut self,
        names: &ListedNames,
        policy: &Policy,
        outlets: &Outlets,
        all_hits: &mut HitReporter,
    ) {
        for (name, visit) in names.iter() {
            let host = self.host_of(visit);
            let sighting = self.hits.see((name, host), visit.nanos);
            match sighting {
                Sighting::Known => continue,
                _ if !self.sends_events => {}
                Sighting::LeftOut => all_hits.leave_out(outlets, visit.nanos, 1),
                Sighting::First => outlets.send_event(
                    Timestamp::from_nanos(visit.nanos),
                    name_hit(policy, name, host, visit),
                ),
            }
            self.count += 1;
            self.top.add(name, host);
        }
    }

    /// Returns the client, even if this host's NAT has hidden it.
    fn host_of(&mut self, visit: Visit) -> IpAddr {
        let outside = Connection {
            own: visit.host,
            peer: visit.server,
        };
        let nat = self.nat.as_mut();
        let opener = nat.and_then(|nat| nat.opener_of(visit.protocol, outside));
        opener.unwrap_or(visit.host.ip())
    }
}

fn name_hit(policy: &Policy, name: &str, host: IpAddr, visit: Visit) -> EventKind {
    let positions = policy.names().blocklists_with(name.as_bytes());
    let name_of = |position: usize| policy.lists()[position].name().into();
    EventKind::NameHit(Box::new(NameHit {
        name: name.into(),
        host,
        server: visit.server.ip(),
        seen_in: visit.seen_in,
        lists: positions.into_iter().map(name_of).collect(),
        matches: Line::covering(policy, name),
    }))
}
