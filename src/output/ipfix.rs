//! Flow records to a collector, as IPFIX over UDP (RFC 7011).
//!
//! Each direction of a flow is a record of its own, which every collector understands.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use crate::base::error::{Context, bail};
use crate::base::log::warn;
use crate::flow::{EndReason, Flow};
use crate::pipeline::{Sink, State, Summary, Wants};
use crate::policy::Policy;
use crate::{Result, Timestamp};

/// What fits IPv6's least MTU, and so any path.
const MAX_MESSAGE_LEN: usize = 1232;
const HEADER_LEN: usize = 16;
/// Templates go out again after this many messages or this long, whichever comes first.
const TEMPLATES_EVERY: (u32, Duration) = (64, Duration::from_secs(30));
/// Messages that may go out together. A default receive buffer holds about ninety.
const BURST: u32 = 16;
const TEMPLATE_SET: u16 = 2;
/// IPv4, then IPv6.
const TEMPLATE_IDS: [u16; 2] = [256, 257];

/// The information elements of a record, with their lengths.
const fn fields(family: usize) -> [[u16; 2]; 11] {
    let [source, destination] = [[[8, 4], [12, 4]], [[27, 16], [28, 16]]][family];
    // Start and end in milliseconds, the addresses, ports, protocol, TCP flags, packets, octets, end reason.
    [
        [152, 8],
        [153, 8],
        source,
        destination,
        [7, 2],
        [11, 2],
        [4, 1],
        [6, 2],
        [2, 4],
        [1, 8],
        [136, 1],
    ]
}

/// Builds messages, and gives each to `send` when it is full.
#[derive(Default)]
struct Encoder {
    templates: Vec<u8>,
    /// The records waiting, by family.
    sets: [Vec<u8>; 2],
    records: u32,
    /// Records in all earlier messages.
    sequence: u32,
    since_templates: Option<(u32, Instant)>,
}

impl Encoder {
    fn add(&mut self, flow: &Flow, side: usize, send: &mut impl FnMut(&[u8])) {
        let family = usize::from(flow.addresses[0].is_ipv6());
        let len: usize = fields(family)
            .iter()
            .map(|field| usize::from(field[1]))
            .sum();
        if HEADER_LEN + 3 * 4 + self.templates.len() + self.sets[0].len() + self.sets[1].len() + len
            > MAX_MESSAGE_LEN
        {
            self.flush(send);
        }
        if self.records == 0
            && self.since_templates.is_none_or(|(count, sent)| {
                count >= TEMPLATES_EVERY.0 || sent.elapsed() >= TEMPLATES_EVERY.1
            })
        {
            for (family, id) in TEMPLATE_IDS.into_iter().enumerate() {
                let fields = fields(family);
                self.templates.extend(
                    [id, fields.len() as u16]
                        .iter()
                        .chain(fields.as_flattened())
                        .flat_map(|word| word.to_be_bytes()),
                );
            }
            self.since_templates = Some((0, Instant::now()));
        }
        let set = &mut self.sets[family];
        for nanos in [flow.start, flow.end] {
            set.extend(
                if nanos == u64::MAX {
                    0
                } else {
                    nanos / 1_000_000
                }
                .to_be_bytes(),
            );
        }
        for address in [flow.addresses[side], flow.addresses[1 - side]] {
            match address {
                IpAddr::V4(address) => set.extend(address.octets()),
                IpAddr::V6(address) => set.extend(address.octets()),
            }
        }
        set.extend(
            [flow.ports[side], flow.ports[1 - side]]
                .map(u16::to_be_bytes)
                .as_flattened(),
        );
        set.push(flow.protocol);
        set.extend(flow.tcp_flags.to_be_bytes());
        set.extend(flow.packets[side].to_be_bytes());
        set.extend(flow.bytes[side].to_be_bytes());
        set.push(match flow.reason {
            EndReason::Idle => 1,
            EndReason::Active => 2,
            EndReason::End => 4,
            EndReason::Full => 5,
        });
        self.records += 1;
    }

    fn flush(&mut self, send: &mut impl FnMut(&[u8])) {
        if self.records == 0 {
            return;
        }
        let mut message = Vec::with_capacity(MAX_MESSAGE_LEN);
        // The version with room for the length, the export time, the sequence number, the domain.
        message.extend(
            [
                10 << 16,
                Timestamp::now().seconds() as u32,
                self.sequence,
                0,
            ]
            .map(u32::to_be_bytes)
            .as_flattened(),
        );
        let [v4, v6] = &mut self.sets;
        for (id, set) in [
            (TEMPLATE_SET, &mut self.templates),
            (TEMPLATE_IDS[0], v4),
            (TEMPLATE_IDS[1], v6),
        ] {
            if !set.is_empty() {
                message.extend(
                    [id, 4 + set.len() as u16]
                        .map(u16::to_be_bytes)
                        .as_flattened(),
                );
                message.append(set);
            }
        }
        let len = message.len() as u16;
        message[2..4].copy_from_slice(&len.to_be_bytes());
        self.sequence = self
            .sequence
            .wrapping_add(std::mem::take(&mut self.records));
        self.since_templates = self.since_templates.map(|(count, sent)| (count + 1, sent));
        send(&message);
    }
}

/// A paced socket. UDP has no backpressure, so a burst would overflow the collector in silence.
struct Link {
    name: String,
    socket: UdpSocket,
    gap: Duration,
    due: Instant,
    live: bool,
    failure: Option<(io::Error, Instant)>,
}

impl Link {
    fn send(&mut self, message: &[u8]) {
        let now = Instant::now();
        self.due = self.due.max(now) + self.gap;
        if self.due - now > BURST * self.gap {
            std::thread::sleep(self.due - now);
        }
        // The error is about an earlier message, and kept this one from being sent.
        if let Err(error) = self.socket.send(message) {
            self.note(error);
            let _ = self.socket.send(message);
        }
    }

    fn note(&mut self, error: io::Error) {
        if self
            .failure
            .as_ref()
            .is_none_or(|(_, noted)| noted.elapsed() > Duration::from_secs(60))
        {
            if self.live {
                warn(self.explain(&error));
            }
            self.failure = Some((error, Instant::now()));
        }
    }

    fn explain(&self, error: &io::Error) -> String {
        format!(
            "{}: {error}; flow records were lost. Is a collector listening on that UDP port?",
            self.name
        )
    }
}

pub(crate) struct IpfixSink {
    encoder: Encoder,
    link: Link,
}

impl IpfixSink {
    pub fn connect(collector: &str, messages_per_second: u32, live: bool) -> Result<Self> {
        let name = format!("IPFIX collector {collector}");
        let addresses: Vec<_> = collector
            .to_socket_addrs()
            .at(format_args!("{name} (HOST:PORT)"))?
            .collect();
        // Collectors listen on IPv4 unless told otherwise.
        let Some(address) = addresses.into_iter().min_by_key(SocketAddr::is_ipv6) else {
            bail!("{name}: the name has no address")
        };
        let any: IpAddr = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind((any, 0)).at(&name)?;
        socket.connect(address).at(&name)?;
        let link = Link {
            name,
            socket,
            gap: Duration::from_secs(1) / messages_per_second,
            due: Instant::now(),
            live,
            failure: None,
        };
        Ok(Self {
            encoder: Encoder::default(),
            link,
        })
    }
}

impl Sink for IpfixSink {
    fn wants(&self) -> Wants {
        Wants {
            flows: true,
            ..Wants::default()
        }
    }

    fn flows(&mut self, flows: &[Flow], _: &Policy) -> Result<()> {
        for flow in flows {
            for side in (0..2).filter(|&side| flow.packets[side] > 0) {
                self.encoder
                    .add(flow, side, &mut |message| self.link.send(message));
            }
        }
        // A live run goes on, since its collector may come back.
        match &self.link.failure {
            Some((error, _)) if !self.link.live => bail!("{}", self.link.explain(error)),
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.encoder.flush(&mut |message| self.link.send(message));
        Ok(())
    }

    fn finish(&mut self, _: &State, _: &Summary) -> Result<()> {
        self.flush()?;
        // Time for an ICMP error about the last message to come back.
        std::thread::sleep(Duration::from_millis(50));
        if let Ok(Some(error)) = self.link.socket.take_error() {
            self.link.note(error);
        }
        match &self.link.failure {
            Some((error, _)) if !self.link.live => bail!("{}", self.link.explain(error)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_fit_the_mtu_count_their_records_and_repeat_the_templates() {
        let (mut encoder, mut messages) = (Encoder::default(), Vec::new());
        let mut send = |message: &[u8]| messages.push(message.to_vec());
        for number in 0..5000 {
            let address: IpAddr = if number % 3 == 0 {
                Ipv6Addr::LOCALHOST.into()
            } else {
                Ipv4Addr::LOCALHOST.into()
            };
            let (ports, packets, bytes, lists) = Default::default();
            let flow = Flow {
                start: 0,
                end: 0,
                protocol: 6,
                addresses: [address; 2],
                ports,
                packets,
                bytes,
                tcp_flags: 0,
                blocked_packets: 0,
                lists,
                reason: EndReason::End,
            };
            encoder.add(&flow, 0, &mut send);
        }
        encoder.flush(&mut send);

        let word =
            |bytes: &[u8], at: usize| usize::from(u16::from_be_bytes([bytes[at], bytes[at + 1]]));
        let mut records = 0;
        for (number, message) in messages.iter().enumerate() {
            assert!(message.len() <= 1232);
            assert_eq!(
                [word(message, 0), word(message, 2), word(message, 10)],
                [10, message.len(), records]
            );
            assert_eq!(word(message, 16) == 2, number % 64 == 0);
            let mut rest = &message[16..];
            while !rest.is_empty() {
                let (id, len) = (word(rest, 0), word(rest, 2));
                records += if id == 2 {
                    0
                } else {
                    (len - 4) / [44, 68][id - 256]
                };
                rest = &rest[len..];
            }
        }
        assert!(records == 5000 && messages.len() > 128);
    }
}
