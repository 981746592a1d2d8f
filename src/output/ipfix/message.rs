//! Builds IPFIX messages (RFC 7011). Each direction of a flow is a record of its own, which every
//! collector understands.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::Timestamp;
use crate::base::time::UNKNOWN_NANOS;
use crate::flow::{EndReason, Flow, Sent};

/// What fits IPv6's least MTU, and so any path.
const MAX_MESSAGE_LEN: usize = 1232;
const HEADER_LEN: usize = 16;
const SET_HEADER_LEN: usize = 4;
const VERSION: u16 = 10;
/// Templates go out again after this many messages or this long, whichever comes first.
const MESSAGES_PER_TEMPLATE: u32 = 64;
const TEMPLATE_INTERVAL: Duration = Duration::from_secs(30);
const TEMPLATE_SET: u16 = 2;

/// Information elements, each as its number in IANA's registry and its length.
mod element {
    pub type Element = [u16; 2];
    pub const OCTETS: Element = [1, 8];
    pub const PACKETS: Element = [2, 4];
    pub const PROTOCOL: Element = [4, 1];
    pub const TCP_FLAGS: Element = [6, 2];
    pub const PORTS: [Element; 2] = [[7, 2], [11, 2]];
    pub const IPV4_ADDRESSES: [Element; 2] = [[8, 4], [12, 4]];
    pub const IPV6_ADDRESSES: [Element; 2] = [[27, 16], [28, 16]];
    pub const ICMP_TYPE_AND_CODE: Element = [32, 2];
    pub const ICMPV6_TYPE_AND_CODE: Element = [139, 2];
    pub const END_REASON: Element = [136, 1];
    pub const START_MILLISECONDS: Element = [152, 8];
    pub const END_MILLISECONDS: Element = [153, 8];
}

/// A kind of record. ICMP has its own, since nfdump keeps the type where a port would be.
#[derive(Clone, Copy)]
struct Template {
    is_v6: bool,
    is_icmp: bool,
}

impl Template {
    const COUNT: usize = 4;

    fn of(flow: &Flow) -> Self {
        let is_v6 = flow.source.is_ipv6();
        Self {
            is_v6,
            is_icmp: flow.protocol == if is_v6 { 58 } else { 1 },
        }
    }

    fn numbered(number: usize) -> Self {
        Self {
            is_v6: number % 2 == 1,
            is_icmp: number >= 2,
        }
    }

    fn number(self) -> usize {
        usize::from(self.is_v6) + 2 * usize::from(self.is_icmp)
    }

    fn id(self) -> u16 {
        256 + self.number() as u16
    }

    /// In the order in which [`push_record`] writes them.
    fn elements(self) -> Vec<element::Element> {
        use element::*;
        let mut elements = vec![START_MILLISECONDS, END_MILLISECONDS];
        elements.extend(if self.is_v6 {
            IPV6_ADDRESSES
        } else {
            IPV4_ADDRESSES
        });
        elements.extend(PORTS);
        elements.extend([PROTOCOL, TCP_FLAGS, PACKETS, OCTETS, END_REASON]);
        if self.is_icmp {
            elements.push(if self.is_v6 {
                ICMPV6_TYPE_AND_CODE
            } else {
                ICMP_TYPE_AND_CODE
            });
        }
        elements
    }
}

/// Writes what the source (0) or the destination (1) of a flow sent.
fn push_record(out: &mut Vec<u8>, flow: &Flow, sender: usize, sent: &Sent) {
    for nanos in [sent.start, sent.end] {
        let millis = if nanos == UNKNOWN_NANOS {
            0
        } else {
            nanos / 1_000_000
        };
        out.extend(millis.to_be_bytes());
    }
    for side in [sender, 1 - sender] {
        match [flow.source, flow.destination][side] {
            IpAddr::V4(address) => out.extend(address.octets()),
            IpAddr::V6(address) => out.extend(address.octets()),
        }
    }
    for side in [sender, 1 - sender] {
        out.extend([flow.source_port, flow.destination_port][side].to_be_bytes());
    }
    out.push(flow.protocol);
    out.extend(sent.tcp_flags.to_be_bytes());
    out.extend(([flow.packets, flow.reverse_packets][sender] as u32).to_be_bytes());
    out.extend(sent.ip_bytes.to_be_bytes());
    out.push(match flow.end_reason {
        EndReason::Idle => 1,
        EndReason::Active => 2,
        EndReason::End => 4,
        EndReason::Full => 5,
    });
    if Template::of(flow).is_icmp {
        out.extend(sent.icmp_type_and_code.to_be_bytes());
    }
}

pub(super) struct Message {
    pub bytes: Vec<u8>,
    pub records: u32,
}

#[derive(Default)]
pub(super) struct Encoder {
    // The message that is being built: its templates if it has them, and its records by template.
    templates: Vec<u8>,
    sets: [Vec<u8>; Template::COUNT],
    records: u32,
    /// Records in all earlier messages.
    sequence: u32,
    messages_since_templates: u32,
    templates_sent: Option<Instant>,
}

impl Encoder {
    /// Encodes flows, in messages that are all full but the last.
    pub fn encode(&mut self, flows: &[Flow]) -> Vec<Message> {
        let mut messages = Vec::new();
        let mut record = Vec::new();
        for flow in flows {
            let ends = flow.sent.iter().flat_map(|ends| ends.iter().enumerate());
            for (sender, sent) in ends.filter(|(_, sent)| sent.ip_bytes > 0) {
                record.clear();
                push_record(&mut record, flow, sender, sent);
                if self.message_len() + SET_HEADER_LEN + record.len() > MAX_MESSAGE_LEN {
                    messages.push(self.take_message());
                }
                if self.records == 0 {
                    self.add_templates_if_due();
                }
                self.sets[Template::of(flow).number()].extend(&record);
                self.records += 1;
            }
        }
        if self.records > 0 {
            messages.push(self.take_message());
        }
        messages
    }

    fn message_len(&self) -> usize {
        let sets = self
            .sets
            .iter()
            .chain([&self.templates])
            .filter(|set| !set.is_empty());
        HEADER_LEN + sets.map(|set| SET_HEADER_LEN + set.len()).sum::<usize>()
    }

    fn add_templates_if_due(&mut self) {
        let are_recent = self
            .templates_sent
            .is_some_and(|sent| sent.elapsed() < TEMPLATE_INTERVAL);
        if are_recent && self.messages_since_templates < MESSAGES_PER_TEMPLATE {
            return;
        }
        for template in (0..Template::COUNT).map(Template::numbered) {
            let elements = template.elements();
            for word in [template.id(), elements.len() as u16]
                .iter()
                .chain(elements.as_flattened())
            {
                self.templates.extend(word.to_be_bytes());
            }
        }
        self.messages_since_templates = 0;
        self.templates_sent = Some(Instant::now());
    }

    fn take_message(&mut self) -> Message {
        const OBSERVATION_DOMAIN: u32 = 0;
        let mut bytes = Vec::with_capacity(MAX_MESSAGE_LEN);
        bytes.extend(VERSION.to_be_bytes());
        bytes.extend((self.message_len() as u16).to_be_bytes());
        bytes.extend((Timestamp::now().seconds() as u32).to_be_bytes());
        bytes.extend(self.sequence.to_be_bytes());
        bytes.extend(OBSERVATION_DOMAIN.to_be_bytes());
        move_set(&mut bytes, TEMPLATE_SET, &mut self.templates);
        for (number, set) in self.sets.iter_mut().enumerate() {
            move_set(&mut bytes, Template::numbered(number).id(), set);
        }
        let records = std::mem::take(&mut self.records);
        self.sequence = self.sequence.wrapping_add(records);
        self.messages_since_templates += 1;
        Message { bytes, records }
    }
}

fn move_set(message: &mut Vec<u8>, id: u16, set: &mut Vec<u8>) {
    if !set.is_empty() {
        message.extend(id.to_be_bytes());
        message.extend(((SET_HEADER_LEN + set.len()) as u16).to_be_bytes());
        message.append(set);
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    fn flow(number: usize) -> Flow {
        let address = if number.is_multiple_of(3) {
            Ipv6Addr::LOCALHOST.into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        Flow {
            start: Timestamp::UNKNOWN,
            end: Timestamp::UNKNOWN,
            protocol: [6, 1, 58, 17][number % 4],
            source: address,
            source_port: 0,
            destination: address,
            destination_port: 0,
            packets: 1,
            bytes: 60,
            reverse_packets: 0,
            reverse_bytes: 0,
            tcp_flags: 0,
            blocked_packets: 0,
            end_reason: EndReason::End,
            lists: None,
            sent: Some(Box::new([
                Sent {
                    ip_bytes: 46,
                    ..Sent::default()
                },
                Sent::default(),
            ])),
        }
    }

    #[test]
    fn messages_fit_the_mtu_count_their_records_and_repeat_the_templates() {
        let messages = Encoder::default().encode(&Vec::from_iter((0..5000).map(flow)));
        let word =
            |bytes: &[u8], at: usize| usize::from(u16::from_be_bytes([bytes[at], bytes[at + 1]]));
        let mut records = 0;
        for (number, Message { bytes, .. }) in messages.iter().enumerate() {
            assert!(bytes.len() <= 1232);
            assert_eq!(
                [word(bytes, 0), word(bytes, 2), word(bytes, 10)],
                [10, bytes.len(), records]
            );
            assert_eq!(word(bytes, 16) == 2, number % 64 == 0);
            let mut rest = &bytes[16..];
            while !rest.is_empty() {
                let len = word(rest, 2);
                if let id @ 256.. = word(rest, 0) {
                    let elements = Template::numbered(id - 256).elements();
                    let record_len: usize = elements.iter().map(|&[_, len]| usize::from(len)).sum();
                    assert_eq!((len - 4) % record_len, 0);
                    records += (len - 4) / record_len;
                }
                rest = &rest[len..];
            }
        }
        assert!(records == 5000 && messages.len() > 128);
    }
}
