//! Turns the sorted sightings into exchanges, and those into hits.

use super::copies::{Copies, Novelty};
use super::evidence::Ledger;
use super::exchange::Exchange;
use super::hit::Hit;
use super::indicator::Indicator;
use super::leads::Leads;
use super::plan::Window;
use super::ranking::Ranker;
use super::sighting::{Pair, Party, Sighting};
use super::tftp::Requests;

pub(super) struct Tally<'a> {
    window: Window,
    leads: &'a Leads,
    /// The hits of names, which the leads point into.
    name_hits: Vec<Hit>,
    ranker: Ranker<'a>,
    /// The ledger is kept only if an output needs the single packets.
    ledger: Option<Ledger<'a>>,
    copies: Copies,
    tftp_requests: Requests,
    /// The exchange and the hit that the last sighting went into.
    exchange: Option<Exchange>,
    hit: Option<(Pair, Hit)>,
    packets: u64,
}

impl<'a> Tally<'a> {
    pub fn new(
        window: Window,
        leads: &'a Leads,
        name_hits: Vec<Hit>,
        ranker: Ranker<'a>,
        ledger: Option<Ledger<'a>>,
    ) -> Self {
        Self {
            window,
            leads,
            name_hits,
            ranker,
            ledger,
            copies: Copies::default(),
            tftp_requests: Requests::default(),
            exchange: None,
            hit: None,
            packets: 0,
        }
    }

    /// Takes the sightings in their order.
    pub fn add(&mut self, sighting: &Sighting) {
        let is_elsewhere =
            |it: &Exchange| (it.pair, it.channel) != (sighting.pair, sighting.channel);
        if self.exchange.as_ref().is_some_and(is_elsewhere) {
            self.end_exchange();
            self.copies.clear();
        }
        let novelty = self.copies.add(sighting);
        let is_over = |it: &Exchange| it.ends_before(sighting);
        if novelty == Novelty::New && self.exchange.as_ref().is_some_and(is_over) {
            self.end_exchange();
        }
        let exchange = self.exchange.get_or_insert_with(|| Exchange::new(sighting));
        if novelty == Novelty::New {
            exchange.add(sighting);
        }
        if !self.window.contains(sighting.position.nanos) {
            return;
        }
        exchange.captures.insert(sighting.position.capture);
        if novelty == Novelty::New {
            exchange.count(sighting);
        }
        match (&mut self.ledger, novelty) {
            (Some(ledger), Novelty::New) => ledger.add(sighting),
            (Some(ledger), Novelty::LongerCopy(shorter)) => ledger.replace(shorter, sighting),
            _ => {}
        }
    }

    /// Returns the number of packets of all hits.
    pub fn finish(mut self) -> u64 {
        self.end_exchange();
        if let Some((_, hit)) = &self.hit {
            self.ranker.add(hit);
        }
        self.name_hits.retain(|hit| !hit.is_empty());
        let name_of = |hit: &Hit| hit.listed.name().map(|name| name.text.clone());
        self.name_hits
            .sort_by_cached_key(|hit| (name_of(hit), hit.host));
        for hit in &self.name_hits {
            self.ranker.add(hit);
        }
        self.packets
    }

    fn end_exchange(&mut self) {
        let Some(mut exchange) = self.exchange.take() else {
            return;
        };
        self.tftp_requests.match_up(&mut exchange);
        let is_of_hit = if exchange.counted_from.is_none() {
            false
        } else if exchange.pair.is_followed() {
            self.leads.credit(&exchange, &mut self.name_hits)
        } else {
            self.add_to_address(&exchange);
            true
        };
        if is_of_hit {
            self.packets += exchange.frames;
        }
        if let Some(ledger) = &mut self.ledger {
            ledger.end_exchange(is_of_hit);
        }
    }

    fn add_to_address(&mut self, exchange: &Exchange) {
        let pair = exchange.pair;
        if let Some((_, hit)) = self.hit.take_if(|(earlier, _)| *earlier != pair) {
            self.ranker.add(&hit);
        }
        let (_, hit) = self.hit.get_or_insert_with(|| {
            let listed = Indicator::Address(pair.address_of(Party::Listed));
            (pair, Hit::new(listed, pair.address_of(Party::Host)))
        });
        hit.add(exchange);
    }
}
