//! An indicator and a host, and all that passed between them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::exchange::{Captures, Exchange, MAX_CAPTURES, Sent};
use super::indicator::Indicator;
use super::service::Services;
use super::sighting::{CaptureId, Party, Position};
use crate::Timestamp;
use crate::base::time::UNKNOWN_NANOS;
use crate::names;

/// The exchanges that one side opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Calls {
    pub all: u64,
    pub answered: u64,
}

/// The gravest thing that happened in a hit. The gravest of all comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Contact {
    /// The host called, and got an answer.
    AnsweredCall,
    /// The two talked, and the captures don't show who began.
    Conversation,
    /// The host was called, and answered.
    AcceptedCall,
    /// The host called, and got no answer.
    Call,
    /// The host asked DNS for a name, and called none of its addresses.
    Lookup,
    /// The host was called, and refused or was silent.
    Probe,
    /// Packets went one way, and opened nothing.
    Stray,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Hit {
    pub listed: Indicator,
    pub host: IpAddr,
    pub first_nanos: u64,
    last_nanos: Option<u64>,
    /// `sent` and `calls` are indexed by [`Party`].
    sent: [Sent; 2],
    calls: [Calls; 2],
    pub is_answered: bool,
    /// When the earliest exchange began, and who opened it.
    earliest: Option<(u64, Option<Party>)>,
    pub services: Services,
    captures: Captures,
}

impl Hit {
    /// A hit that has no exchange yet.
    pub fn new(listed: Indicator, host: IpAddr) -> Self {
        Self {
            listed,
            host,
            first_nanos: UNKNOWN_NANOS,
            last_nanos: None,
            sent: Default::default(),
            calls: Default::default(),
            is_answered: false,
            earliest: None,
            services: Services::default(),
            captures: Captures::default(),
        }
    }

    /// Adds a place in which the hit's name was seen.
    pub fn add_name(&mut self, sighting: &names::Sighting<'_>) {
        if let Indicator::Name(name) = &mut self.listed {
            name.add(sighting);
        }
    }

    /// Adds the capture and the time of a packet that has the hit's name.
    pub fn add_position(&mut self, position: Position) {
        self.captures.insert(position.capture);
        self.add_time(position.nanos);
    }

    /// Adds an exchange with the hit's address. Exchanges may come in any order.
    pub fn add(&mut self, exchange: &Exchange) {
        self.add_opened_by(exchange, exchange.opener());
    }

    /// Adds a connection of the hit's name. It is the host's call, even if the captures lack its start.
    pub fn add_call(&mut self, exchange: &Exchange) {
        self.add_opened_by(exchange, Some(Party::Host));
    }

    fn add_opened_by(&mut self, exchange: &Exchange, opener: Option<Party>) {
        for &capture in &exchange.captures.0 {
            self.captures.insert(capture);
        }
        self.add_time(exchange.counted_from.unwrap_or(UNKNOWN_NANOS));
        self.add_time(exchange.last_nanos);
        for (sent, more) in self.sent.iter_mut().zip(exchange.sent) {
            sent.packets += more.packets;
            sent.bytes += more.bytes;
        }
        self.is_answered |= exchange.is_answered();
        if let Some(opener) = opener {
            self.calls[opener as usize].all += u64::from(!exchange.answers_other_call);
            self.calls[opener as usize].answered += u64::from(exchange.is_answered());
        }
        if self
            .earliest
            .is_none_or(|(nanos, _)| exchange.first_nanos < nanos)
        {
            self.earliest = Some((exchange.first_nanos, opener));
        }
        if let Some(service) = exchange.service() {
            self.services.insert(service);
        }
    }

    fn add_time(&mut self, nanos: u64) {
        if nanos != UNKNOWN_NANOS {
            self.first_nanos = self.first_nanos.min(nanos);
            self.last_nanos = self.last_nanos.max(Some(nanos));
        }
    }

    /// True if all that is known of this hit lies before the hunt's window.
    pub fn is_empty(&self) -> bool {
        self.captures.0.is_empty()
    }

    pub fn first(&self) -> Timestamp {
        Timestamp::from_nanos(self.first_nanos)
    }

    pub fn last(&self) -> Timestamp {
        Timestamp::from_nanos(self.last_nanos.unwrap_or(UNKNOWN_NANOS))
    }

    pub fn sent_by(&self, party: Party) -> Sent {
        self.sent[party as usize]
    }

    pub fn calls_by(&self, party: Party) -> Calls {
        self.calls[party as usize]
    }

    /// Who opened the earliest exchange, unless that was first seen in mid-stream.
    pub fn opened_by(&self) -> Option<Party> {
        match self.listed {
            Indicator::Address(_) => self.earliest.and_then(|(_, opener)| opener),
            Indicator::Name(_) => Some(Party::Host),
        }
    }

    pub fn contact(&self) -> Contact {
        let [by_listed, by_host] = self.calls;
        if by_host.answered > 0 {
            Contact::AnsweredCall
        } else if by_listed.answered > 0 {
            Contact::AcceptedCall
        } else if self.is_answered {
            Contact::Conversation
        } else if by_host.all > 0 {
            Contact::Call
        } else if self.listed.name().is_some() {
            Contact::Lookup
        } else if by_listed.all > 0 {
            Contact::Probe
        } else {
            Contact::Stray
        }
    }

    /// Returns the hit's rank. An analyst should look at the lower ranks first. Of two hits that
    /// are otherwise alike, the one in which the host sent something comes first.
    pub fn rank(&self) -> u64 {
        let is_silent = self.sent_by(Party::Host).packets == 0;
        u64::from(self.is_weak()) << 32 | (self.contact() as u64) << 1 | u64::from(is_silent)
    }

    /// True if the hit rests only on the host of a URL with a path.
    pub fn is_weak(&self) -> bool {
        self.listed
            .name()
            .is_some_and(|name| name.rests_on_url_path)
    }

    /// True if the host called a sure indicator, and got an answer.
    pub fn is_urgent(&self) -> bool {
        self.contact() == Contact::AnsweredCall && !self.is_weak()
    }

    /// Returns the captures that have the hit's packets, and whether there are more.
    pub fn captures(&self) -> (&[CaptureId], bool) {
        let all = &self.captures.0;
        (
            &all[..all.len().min(MAX_CAPTURES)],
            all.len() > MAX_CAPTURES,
        )
    }
}
