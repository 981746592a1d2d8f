//! A listed address and a host, and all that passed between them.
//!
//! Files are searched side by side, so parts of a hit can be put together in any order.

use std::net::IpAddr;

use itertools::Itertools;

use super::sighting::{Exchange, Party, Position, Service, Sighting};
use crate::Timestamp;
use crate::base::time::UNKNOWN_NANOS;

/// A hit names the earliest of its services, and the first of its files by name.
const MAX_SERVICES: usize = 32;
const MAX_FILES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pair {
    pub listed: IpAddr,
    pub host: IpAddr,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Sent {
    pub packets: u64,
    pub bytes: u64,
    /// Something other than resets and ICMP errors.
    pub has_spoken: bool,
    /// One of those that opens no exchange, and so answers or goes on with one.
    pub has_gone_on: bool,
}

/// A packet that may be the first of a hit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Start {
    position: Position,
    sender: Party,
    exchange: Exchange,
    may_open: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hit {
    earliest: Start,
    /// One sensor's clock may put a SYN after the answer that another saw.
    earliest_syn: Option<(u64, Party, Exchange)>,
    last_nanos: Option<u64>,
    /// By [`Party`].
    sent: [Sent; 2],
    /// The surest first. Of these and of the files, one more is kept than is shown.
    services: Vec<Service>,
    files: Vec<u32>,
}

impl Hit {
    pub(super) fn new(sighting: &Sighting) -> Self {
        let mut hit = Self {
            earliest: start_of(sighting),
            earliest_syn: None,
            last_nanos: None,
            sent: Default::default(),
            services: Vec::with_capacity(1),
            files: vec![sighting.position.file],
        };
        hit.add(sighting);
        hit
    }

    /// Takes another packet of the same file.
    pub(super) fn add(&mut self, sighting: &Sighting) {
        let nanos = sighting.position.nanos;
        self.earliest = self.earliest.min(start_of(sighting));
        if sighting.may_open && sighting.exchange.protocol == Some(crate::packet::headers::TCP) {
            self.add_syn((nanos, sighting.sender, sighting.exchange));
        }
        self.last_nanos = self
            .last_nanos
            .max(Some(nanos).filter(|&nanos| nanos != UNKNOWN_NANOS));
        self.sent[sighting.sender as usize].add(Sent {
            packets: 1,
            bytes: sighting.wire_len.into(),
            has_spoken: !sighting.is_refusal,
            has_gone_on: !sighting.is_refusal && !sighting.may_open,
        });
        if let Some(service) = sighting.service
            && !self
                .services
                .iter()
                .any(|known| *known <= service && known.explains(&service))
        {
            self.add_service(service);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.earliest = self.earliest.min(other.earliest);
        if let Some(syn) = other.earliest_syn {
            self.add_syn(syn);
        }
        self.last_nanos = self.last_nanos.max(other.last_nanos);
        for (sent, more) in self.sent.iter_mut().zip(other.sent) {
            sent.add(more);
        }
        for service in other.services {
            self.add_service(service);
        }
        for file in other.files {
            if let Err(position) = self.files.binary_search(&file) {
                self.files.insert(position, file);
                self.files.truncate(MAX_FILES + 1);
            }
        }
    }

    fn add_syn(&mut self, syn: (u64, Party, Exchange)) {
        self.earliest_syn = Some(self.earliest_syn.map_or(syn, |known| known.min(syn)));
    }

    /// Keeps the surest sighting of each service.
    fn add_service(&mut self, service: Service) {
        let is_same = |known: &Service| known.server == service.server && known.explains(&service);
        if let Some(position) = self.services.iter().position(is_same) {
            if self.services[position] <= service {
                return;
            }
            self.services.remove(position);
        }
        let position = self.services.partition_point(|known| *known < service);
        if position <= MAX_SERVICES {
            self.services.truncate(MAX_SERVICES);
            self.services.insert(position, service);
        }
    }

    pub fn first(&self) -> Timestamp {
        Timestamp::from_nanos(self.earliest.position.nanos)
    }

    pub fn last(&self) -> Timestamp {
        Timestamp::from_nanos(self.last_nanos.unwrap_or(UNKNOWN_NANOS))
    }

    pub fn sent_by(&self, party: Party) -> Sent {
        self.sent[party as usize]
    }

    /// Who opened the earliest exchange, unless that was first seen in mid-stream.
    pub fn opened_by(&self) -> Option<Party> {
        match self.earliest_syn {
            _ if self.earliest.may_open => Some(self.earliest.sender),
            Some((_, sender, exchange)) if exchange == self.earliest.exchange => Some(sender),
            _ => None,
        }
    }

    pub fn is_answered(&self) -> bool {
        self.sent.iter().all(|sent| sent.has_spoken)
    }

    /// How much it should worry an analyst: 1 if the host called, and 2 if it answered or went on.
    pub(super) fn involvement(&self) -> u8 {
        let sent = self.sent_by(Party::Host);
        if sent.has_gone_on {
            2
        } else {
            sent.has_spoken.into()
        }
    }

    /// Their names in order of time, and whether there are more.
    pub fn services(&self) -> (Vec<String>, bool) {
        let mut real: Vec<&Service> = Vec::new();
        for service in self.services.iter().take(MAX_SERVICES) {
            if !real.iter().any(|known| known.explains(service)) {
                real.push(service);
            }
        }
        real.sort_by_key(|service| service.nanos);
        let names = real.iter().map(ToString::to_string).unique();
        (names.collect(), self.services.len() > MAX_SERVICES)
    }

    /// Their positions in the archive, and whether there are more.
    pub fn files(&self) -> (&[u32], bool) {
        (
            &self.files[..self.files.len().min(MAX_FILES)],
            self.files.len() > MAX_FILES,
        )
    }
}

fn start_of(sighting: &Sighting) -> Start {
    Start {
        position: sighting.position,
        sender: sighting.sender,
        exchange: sighting.exchange,
        may_open: sighting.may_open,
    }
}

impl Sent {
    fn add(&mut self, more: Self) {
        self.packets += more.packets;
        self.bytes += more.bytes;
        self.has_spoken |= more.has_spoken;
        self.has_gone_on |= more.has_gone_on;
    }
}
