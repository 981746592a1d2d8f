//! Seeded synthetic traffic, and a list to go with it.
//!
//! Listed and unlisted sources come from different blocks of addresses, so the right verdict of
//! each packet is known without asking a policy.

use std::io::{self, Write};
use std::net::IpAddr;

use etherparse::{IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder};

use crate::base::address::{Address, IpRange};
use crate::base::error::Context;
use crate::base::keys::{derive, mix};
use crate::base::text::percent;
use crate::capture::Frame;
use crate::list::{Action, List};
use crate::packet::LinkType;
use crate::{Result, Timestamp};

/// An output holds what it is given until it is flushed.
pub(crate) const RECORDS_PER_FLUSH: u64 = 2048;
/// 2026-01-01.
const START_SECONDS: i64 = 1_767_225_600;
const DNS: u16 = 53;
const NTP: u16 = 123;
const SSDP: u16 = 1900;
/// At most one flow opens for this many packets. Rarer flows would get no second packet, and so
/// many unanswered calls are a flood.
const PACKETS_PER_OPENING: u64 = 10;
/// A flow has had its call and its answer after this many packets.
const UNDER_WAY: u8 = 2;
/// The frame check sequence, which counts in a frame's size and is not captured.
pub(crate) const FCS_LEN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameSize {
    Fixed(usize),
    /// 64, 594 and 1518 bytes, as 7 to 4 to 1.
    Imix,
}

impl FrameSize {
    pub const MAX: usize = 9216;

    pub fn name(self) -> String {
        match self {
            Self::Fixed(bytes) => bytes.to_string(),
            Self::Imix => "imix".into(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum FloodKind {
    /// UDP from one unlisted source
    Source,
    /// TCP SYNs, each from a new unlisted source
    Spoofed,
    /// Answers from 3,000 NTP, DNS and SSDP servers
    Reflection,
    /// The same, spread over all of the target's /24
    Carpet,
}

#[derive(Debug, Clone)]
pub(crate) struct Recipe {
    pub seed: u64,
    pub packets: u64,
    pub entries: u64,
    pub flows: u64,
    pub size: FrameSize,
    /// The exponent of a Zipf law over the flows.
    pub skew: f64,
    pub ipv6_share: f64,
    pub listed_share: f64,
    pub pps: u64,
    /// On top of the rest, during the middle third.
    pub flood: Option<(FloodKind, u64)>,
    /// Stay within the ranges that are set aside for tests and documentation.
    pub test_addresses: bool,
}

impl Recipe {
    fn hash(&self, purpose: u64, number: u64) -> u64 {
        mix(
            mix(number, self.seed ^ 0x5eed),
            purpose.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        )
    }

    /// An address in a /24 or /48 that holds only listed or only unlisted sources.
    fn address(&self, v6: bool, listed: bool, mut random: u64) -> IpAddr {
        loop {
            random = self.hash(1, random);
            let (address, block) = if v6 {
                let network = if self.test_addresses {
                    0x2001_0db8_0001 + random % 0xffff
                } else {
                    0x2400 << 32 | random >> 22
                };
                let rest = self.hash(2, random);
                (
                    (u128::from(network << 16 | rest >> 60) << 64 | u128::from(rest as u16)).ip(),
                    network,
                )
            } else {
                // Within 198.18.0.0/15, or from 11.0.0.0 to 168.255.255.255 less 100.0.0.0 to 127.255.255.255.
                let address = match (11 << 24) + random % (130 << 24) {
                    _ if self.test_addresses => 0xc612_0100 + random % 0x1_fe00,
                    public if public < 100 << 24 => public,
                    public => public + (28 << 24),
                };
                ((address as u32).ip(), address >> 8)
            };
            if (self.hash(3, block) & 1 == 1) == listed {
                return address;
            }
        }
    }

    /// Every tenth entry is IPv6, from the second on. One in twenty is a prefix.
    fn entry(&self, number: u64) -> (IpAddr, IpRange) {
        let address = self.address(number % 10 == 1, true, self.hash(4, number));
        let random = self.hash(5, number);
        let len = match address {
            _ if !random.is_multiple_of(20) => return (address, address.into()),
            IpAddr::V4(_) => 24 + (random >> 32) as u8 % 7,
            IpAddr::V6(_) => [48, 56, 64][(random >> 32) as usize % 3],
        };
        (address, ipnet::IpNet::new_assert(address, len).into())
    }

    pub fn write_list(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "# Synthetic, from `bloomgate generate --seed {} --entries {}`.",
            self.seed, self.entries
        )?;
        for number in 0..self.entries {
            writeln!(out, "{}", self.entry(number).1)?;
            if number.is_multiple_of(RECORDS_PER_FLUSH) {
                out.flush()?;
            }
        }
        Ok(())
    }

    /// All that shapes the packets, but their number and size.
    pub fn description(&self) -> String {
        let flood = self
            .flood
            .map(|(kind, pps)| format!(", a flood of kind {kind:?} at {pps} to {} pps", self.pps));
        format!(
            "synthetic traffic ({} flows, skew {}, {} IPv6, {} listed{})",
            self.flows,
            self.skew,
            percent(self.ipv6_share),
            percent(self.listed_share),
            flood.unwrap_or_default()
        )
    }

    pub fn list(&self) -> Result<List> {
        let mut text = Vec::new();
        self.write_list(&mut text).at("the synthetic list")?;
        List::read("synthetic", Action::Block, &text[..])
    }

    fn listed_source(&self, v6: bool, random: u64) -> IpAddr {
        let number = random % self.entries;
        let tens = number - number % 10;
        let number = match (v6, number % 10) {
            (true, _) if tens + 1 < self.entries => tens + 1,
            (true, _) => 1,
            (false, 1) => tens,
            (false, _) => number,
        };
        self.entry(number).0
    }

    fn server(&self, v6: bool, random: u64) -> IpAddr {
        let host = 1 + (random % 16) as u32;
        if v6 {
            (0x2001_0db8 << 96 | u128::from(host)).ip()
        } else {
            (0xc000_0200 + host).ip()
        }
    }
}

/// The flows of one family that are listed, or those that aren't.
struct Class {
    flows: usize,
    /// For each of the busiest flows, how many packets it has had, up to [`UNDER_WAY`]. The other
    /// flows began before the capture.
    progress: Vec<u8>,
}

struct Packet {
    addresses: [IpAddr; 2],
    ports: [u16; 2],
    /// SYN and ACK, or `None` for UDP.
    tcp: Option<[bool; 2]>,
    listed: bool,
}

pub(crate) struct Generator<'a> {
    recipe: &'a Recipe,
    rng: fastrand::Rng,
    classes: [Class; 4],
    /// Ordinary packets so far, and those of the flood.
    sent: [u64; 2],
    buffer: Vec<u8>,
}

impl<'a> Generator<'a> {
    pub fn new(recipe: &'a Recipe) -> Self {
        let class = |number: usize| {
            let part = |share: f64, within: bool| if within { share } else { 1.0 - share };
            let share = part(recipe.ipv6_share, number & 1 == 1)
                * part(recipe.listed_share, number & 2 == 2);
            let share_of = |flows: u64| ((flows as f64 * share).round() as usize).max(1);
            let openings = recipe.flows.min(recipe.packets / PACKETS_PER_OPENING);
            Class {
                flows: share_of(recipe.flows),
                progress: vec![0; share_of(openings)],
            }
        };
        Self {
            recipe,
            rng: fastrand::Rng::with_seed(derive(recipe.seed, "traffic")),
            classes: std::array::from_fn(class),
            sent: [0; 2],
            buffer: Vec::new(),
        }
    }

    /// The next frame, and whether its source is listed.
    pub fn next(&mut self) -> Option<(Frame<'_>, bool)> {
        let recipe = self.recipe;
        if self.sent[0] + self.sent[1] == recipe.packets {
            return None;
        }
        let mut time = self.sent[0] as f64 / recipe.pps as f64;
        let flood = recipe.flood.and_then(|(kind, pps)| {
            let third = recipe.packets as f64 / (3 * recipe.pps + pps) as f64;
            let due = third + self.sent[1] as f64 / pps as f64;
            (due < time && due < 2.0 * third)
                .then(|| time = due)
                .map(|()| kind)
        });
        let packet = match flood {
            Some(kind) => self.flood_packet(kind),
            None => self.ordinary_packet(),
        };
        self.sent[usize::from(flood.is_some())] += 1;
        let size = match recipe.size {
            _ if matches!(flood, Some(FloodKind::Reflection | FloodKind::Carpet)) => {
                match packet.ports[0] {
                    NTP => 486,
                    DNS => self.rng.usize(1000..=1518),
                    _ => self.rng.usize(300..400),
                }
            }
            _ if flood.is_some()
                || packet.tcp.is_some_and(|[syn, _]| syn) && recipe.size == FrameSize::Imix =>
            {
                64
            }
            FrameSize::Fixed(size) => size,
            FrameSize::Imix => {
                [64, 594, 1518][[0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2][self.rng.usize(..12)]]
            }
        };
        build(&packet, size - FCS_LEN, &mut self.buffer);
        Some((
            Frame::new(
                LinkType::ETHERNET,
                Timestamp::new(START_SECONDS, (time * 1e9) as u64),
                &self.buffer,
            ),
            packet.listed,
        ))
    }

    fn flood_packet(&mut self, kind: FloodKind) -> Packet {
        if matches!(kind, FloodKind::Reflection | FloodKind::Carpet) {
            return self.reflected_packet(kind == FloodKind::Carpet);
        }
        let spoofed = kind == FloodKind::Spoofed;
        let v6 = spoofed && self.rng.f64() < self.recipe.ipv6_share;
        let source = self
            .recipe
            .address(v6, false, if spoofed { self.rng.u64(..) } else { 0 });
        let ports = if spoofed {
            [self.rng.u16(1024..), 443]
        } else {
            [40_000, 53]
        };
        Packet {
            addresses: [source, self.recipe.server(v6, 0)],
            ports,
            tcp: spoofed.then_some([true, false]),
            listed: false,
        }
    }

    fn reflected_packet(&mut self, is_spread: bool) -> Packet {
        let server = self.rng.u64(..3000);
        let service = match server % 10 {
            0..6 => NTP,
            6..9 => DNS,
            _ => SSDP,
        };
        let host = if is_spread { self.rng.u8(..) } else { 1 };
        Packet {
            addresses: [
                self.recipe.address(false, false, server),
                [192, 0, 2, host].into(),
            ],
            ports: [service, self.rng.u16(1024..)],
            tcp: None,
            listed: false,
        }
    }

    /// Listed sources scan, and get no answer. The others hold conversations.
    fn ordinary_packet(&mut self) -> Packet {
        let recipe = self.recipe;
        let (v6, listed) = (
            self.rng.f64() < recipe.ipv6_share,
            self.rng.f64() < recipe.listed_share,
        );
        let class = usize::from(v6) | usize::from(listed) << 1;
        let Class { flows, progress } = &mut self.classes[class];
        let flow = zipf(self.rng.f64(), *flows, recipe.skew);
        let random = recipe.hash(6 + class as u64, flow as u64);
        let step = progress.get(flow).copied().unwrap_or(UNDER_WAY);
        if step < UNDER_WAY {
            progress[flow] += 1;
        }

        let client = if listed {
            recipe.listed_source(v6, recipe.hash(10, random))
        } else {
            recipe.address(v6, false, random)
        };
        let is_tcp = random & 1 == 1;
        let services: [u16; 4] = match (is_tcp, listed) {
            (true, true) => [22, 23, 445, 3389],
            (true, false) => [443, 443, 80, 25],
            (false, true) => [161, 1900, 5060, 11211],
            (false, false) => [443, 53, 123, 4500],
        };
        let (mut addresses, mut ports) = (
            [client, recipe.server(v6, random >> 8)],
            [
                32_768 + (random >> 49) as u16,
                services[(random >> 1) as usize % 4],
            ],
        );
        if !listed && (step == 1 || step == UNDER_WAY && self.rng.bool()) {
            addresses.reverse();
            ports.reverse();
        }
        Packet {
            addresses,
            ports,
            tcp: is_tcp.then_some([listed || step < UNDER_WAY, !listed && step > 0]),
            listed,
        }
    }
}

/// A rank below `len`, by inverting the continuous form of Zipf's law at `uniform`.
fn zipf(uniform: f64, len: usize, exponent: f64) -> usize {
    let (end, rest) = (len as f64 + 1.0, 1.0 - exponent);
    let rank = if rest.abs() < 1e-6 {
        end.powf(uniform)
    } else {
        ((end.powf(rest) - 1.0) * uniform + 1.0).powf(1.0 / rest)
    };
    (rank as usize).clamp(1, len) - 1
}

/// Writes a frame of `len` bytes, or as many as its headers need, with valid checksums.
fn build(packet: &Packet, len: usize, frame: &mut Vec<u8>) {
    static ZEROS: [u8; FrameSize::MAX] = [0; FrameSize::MAX];
    let ip = match packet.addresses {
        [IpAddr::V4(source), IpAddr::V4(destination)] => IpHeaders::Ipv4(
            Ipv4Header {
                source: source.octets(),
                destination: destination.octets(),
                time_to_live: 64,
                ..Default::default()
            },
            Default::default(),
        ),
        [source, destination] => {
            let octets = |address| match address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            };
            IpHeaders::Ipv6(
                Ipv6Header {
                    source: octets(source),
                    destination: octets(destination),
                    hop_limit: 64,
                    ..Default::default()
                },
                Default::default(),
            )
        }
    };
    let headers = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]).ip(ip);
    let [source, destination] = packet.ports;
    frame.clear();
    match packet.tcp {
        Some([syn, ack]) => {
            let tcp = headers.tcp(source, destination, u32::from(!syn), 65_535);
            let tcp = if syn { tcp.syn() } else { tcp };
            let tcp = if ack { tcp.ack(1) } else { tcp };
            let payload = &ZEROS[..len.saturating_sub(tcp.size(0))];
            tcp.write(frame, payload)
        }
        None => {
            let udp = headers.udp(source, destination);
            let payload = &ZEROS[..len.saturating_sub(udp.size(0))];
            udp.write(frame, payload)
        }
    }
    .expect("no payload is longer than its headers allow");
}
