//! Where listed names were seen, and which connections follow from that.
//!
//! A connection belongs to a name if it carried the name, or if the host opened it to an address
//! that DNS gave for the name within the hour before. Neither shows in the connection's first
//! packets, which may even lie in another file than the name. So a first pass gathers leads, and a
//! second one records the packets that they point to.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::exchange::{Exchange, IDLE_NANOS};
use super::hit::Hit;
use super::indicator::{Indicator, Name};
use super::pair_filter::PairFilter;
use super::plan::{ANSWER_LIFE_NANOS, Window};
use super::sighting::{Channel, Pair, Party, Position};
use crate::base::time::NANOS_PER_SECOND;
use crate::names::{SeenIn, Sighting};
use crate::policy::Listing;

/// One sensor's clock may put a call this long before the DNS answer that another sensor saw.
const EARLY_CALL_NANOS: u64 = NANOS_PER_SECOND;
/// A call counts for this many of the latest answers that gave its address. Without a limit, a flood of
/// names for one address would take the square of their number in time.
const MAX_ANSWERS_PER_CALL: usize = 1000;
const DNS_PORT: u16 = 53;
/// At these two limits, the hits and the leads take about 500 MB. Further sightings of names are
/// only counted.
pub(super) const MAX_HITS: usize = 500_000;
pub(super) const MAX_LEADS: usize = 4_000_000;

/// A reason to look for a host's connection to a server. Leads sort by their fields, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lead {
    /// The server, and the host.
    pair: Pair,
    clue: Clue,
    nanos: u64,
    /// A position among the hits.
    hit: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Clue {
    /// DNS gave the server's address for the name.
    Answer,
    /// A connection to the server carried the name.
    Connection(Channel),
    /// A DNS message to or from this resolver had the name. Other messages on its channel are of other names.
    Message(Channel),
}

/// What the first pass gathers.
#[derive(Default)]
pub(super) struct Gathering {
    hits: Vec<Hit>,
    places: HashMap<(IpAddr, Box<str>), u32>,
    leads: Vec<Lead>,
    files: HashSet<u32>,
    /// The sightings that found no room.
    pub left_out: u64,
}

/// What the second pass follows.
pub(super) struct Leads {
    /// The leads, in sorted order.
    all: Vec<Lead>,
    pub filter: PairFilter,
    /// The files in which a listed name was seen.
    files: HashSet<u32>,
    /// For each server, its hosts. Each host comes with the time from which its packets matter.
    hosts_by_server: HashMap<IpAddr, Vec<(IpAddr, u64)>>,
    earliest_nanos: u64,
}

impl Gathering {
    /// A sighting from before the window only leads to the connections in it.
    pub fn add(
        &mut self,
        sighting: &Sighting<'_>,
        listing: Listing,
        position: Position,
        window: Window,
    ) {
        let key = (sighting.host, sighting.name.into());
        let is_full = self.hits.len() >= MAX_HITS && !self.places.contains_key(&key);
        if is_full || self.leads.len() >= MAX_LEADS {
            self.left_out += 1;
            return;
        }
        let place = *self.places.entry(key).or_insert_with(|| {
            let name = Name::new(sighting.name, listing);
            self.hits
                .push(Hit::new(Indicator::Name(name), sighting.host));
            self.hits.len() as u32 - 1
        });
        let hit = &mut self.hits[place as usize];
        hit.add_name(sighting);
        if window.contains(position.nanos) {
            hit.add_position(position);
        }
        self.files.insert(position.capture.file);

        let ports = [sighting.server_port, sighting.host_port];
        let channel = Channel::with_ports(sighting.protocol, ports);
        let own_clue = match sighting.seen_in {
            SeenIn::Dns => Clue::Message(channel),
            _ => Clue::Connection(channel),
        };
        let answers = sighting.addresses.iter().map(|&it| (it, Clue::Answer));
        for (server, clue) in answers.chain([(sighting.server, own_clue)]) {
            self.leads.push(Lead {
                pair: Pair::followed(server, sighting.host),
                clue,
                nanos: position.nanos,
                hit: place,
            });
        }
    }

    /// Gives the leads, and the hits that they belong to, which have no exchange yet.
    pub fn finish(self) -> (Leads, Vec<Hit>) {
        let mut all = self.leads;
        drop_needless_answers(&mut all);
        all.sort_unstable();
        let mut leads = Leads {
            filter: PairFilter::new(all.len()),
            all: Vec::new(),
            files: self.files,
            hosts_by_server: HashMap::default(),
            earliest_nanos: u64::MAX,
        };
        for of_pair in all.chunk_by(|a, b| a.pair == b.pair) {
            let pair = of_pair[0].pair;
            let [server, host] = [Party::Listed, Party::Host].map(|it| pair.address_of(it));
            leads.filter.insert([server, host]);
            let of_calls = of_pair
                .iter()
                .filter(|it| !matches!(it.clue, Clue::Message(_)));
            if let Some(nanos) = of_calls.map(|lead| lead.nanos).min() {
                // A connection may have begun a while before it carried the name.
                let since = nanos.saturating_sub(IDLE_NANOS);
                leads
                    .hosts_by_server
                    .entry(server)
                    .or_default()
                    .push((host, since));
                leads.earliest_nanos = leads.earliest_nanos.min(since);
            }
        }
        leads.all = all;
        (leads, self.hits)
    }
}

/// Removes each DNS answer that lies between two equal answers, if those two leave no gap in the
/// time that answers cover.
fn drop_needless_answers(leads: &mut Vec<Lead>) {
    let kind = |lead: &Lead| (lead.hit, lead.pair, lead.clue);
    leads.sort_unstable_by_key(|lead| (kind(lead), lead.nanos));
    let mut len = 0;
    for at in 0..leads.len() {
        let lead = leads[at];
        if let [.., before, _] = &leads[..len]
            && lead.clue == Clue::Answer
            && kind(before) == kind(&lead)
            && lead.nanos - before.nanos <= ANSWER_LIFE_NANOS
        {
            len -= 1;
        }
        leads[len] = lead;
        len += 1;
    }
    leads.truncate(len);
}

impl Leads {
    pub fn has_name_in(&self, file: u32) -> bool {
        self.files.contains(&file)
    }

    /// Whether a capture that ends at this time can have a packet of a name's connection.
    pub fn reach(&self, last_nanos: u64) -> bool {
        !self.hosts_by_server.is_empty() && self.earliest_nanos <= last_nanos
    }

    /// Does the same as [`Self::reach`], for a capture whose addresses are known.
    pub fn reach_among(
        &self,
        last_nanos: u64,
        addresses: impl Iterator<Item = IpAddr>,
        has_address: impl Fn(IpAddr) -> bool,
    ) -> bool {
        let mut hosts = addresses
            .filter_map(|it| self.hosts_by_server.get(&it))
            .flatten();
        hosts.any(|&(host, since)| since <= last_nanos && has_address(host))
    }

    /// Whether a packet may be of a name's hit. Only its whole exchange can tell for sure.
    pub fn lead_to(&self, pair: Pair, channel: Channel, nanos: u64) -> bool {
        let any_time = [0, u64::MAX];
        !self.between(pair, Clue::Answer, any_time).is_empty()
            || !self
                .between(pair, Clue::Connection(channel), any_time)
                .is_empty()
            || !self
                .between(pair, Clue::Message(channel), [nanos; 2])
                .is_empty()
    }

    /// Adds an exchange of the second pass to the hits that it belongs to, and says whether there is one.
    pub fn credit(&self, exchange: &Exchange, hits: &mut [Hit]) -> bool {
        let (pair, channel) = (exchange.pair, exchange.channel);
        let during = [exchange.first_nanos, exchange.last_nanos];
        let is_dns = channel
            .ports()
            .is_some_and(|[server, _]| server == DNS_PORT);
        let mut answers: &[Lead] = &[];
        if exchange.opener() == Some(Party::Host) && !is_dns {
            let from = exchange.first_nanos.saturating_sub(ANSWER_LIFE_NANOS);
            let to = exchange.first_nanos.saturating_add(EARLY_CALL_NANOS);
            answers = self.between(pair, Clue::Answer, [from, to]);
        }
        let latest_answers = answers.iter().rev().take(MAX_ANSWERS_PER_CALL);
        let carried = self.between(pair, Clue::Connection(channel), during);
        let places = latest_answers.chain(carried).map(|lead| lead.hit);
        for place in places.sorted_unstable().dedup() {
            hits[place as usize].add_call(exchange);
        }
        let messages = self.between(pair, Clue::Message(channel), during);
        answers.len() + carried.len() + messages.len() > 0
    }

    /// Returns the leads of one pair and one clue between two times, both included.
    fn between(&self, pair: Pair, clue: Clue, [first, last]: [u64; 2]) -> &[Lead] {
        let key = |lead: &Lead| (lead.pair, lead.clue, lead.nanos);
        let rest = &self.all[self.all.partition_point(|it| key(it) < (pair, clue, first))..];
        &rest[..rest.partition_point(|it| key(it) <= (pair, clue, last))]
    }
}
