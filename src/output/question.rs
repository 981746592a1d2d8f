//! What `check` and `ctl check` may be told of a packet beside its peer.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::error::bail;
use crate::host::zones::{Zone, Zones};
use crate::packet::headers::{
    ACK, Field, Headers, ICMP, ICMP_V6, ICMP_V6_CLASSES, Icmp, SYN, TCP, UDP, WITH_PORTS,
};
use crate::policy::rules::{Probe, parse_flags, parse_icmp_type, parse_protocol};
use crate::policy::{Match, Policy};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub(super) enum Way {
    /// From the address
    In,
    /// To the address
    Out,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Protocol {
    Number(u8),
    /// ICMP of one type, by its [class](Icmp::class) in IPv4 and its class in IPv6.
    Icmp([u16; 2]),
}

impl Protocol {
    fn parse(word: &str) -> std::result::Result<Self, String> {
        match word.to_lowercase().strip_prefix("icmp/") {
            Some(kind) => parse_icmp_type(kind).map(|classes| Self::Icmp([classes[0], classes[1]])),
            None => parse_protocol(word).map(Self::Number),
        }
    }

    fn number(self) -> u8 {
        match self {
            Self::Number(number) => number,
            Self::Icmp(_) => ICMP,
        }
    }

    /// The message that ICMP stands for. It is an echo request unless a type was given.
    fn message(self, is_v6: bool) -> Icmp {
        let classes = match self {
            Self::Icmp(classes) => classes,
            Self::Number(_) => [8, ICMP_V6_CLASSES + 128],
        };
        Icmp::of_class(classes[usize::from(is_v6)])
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(
    next_help_heading = "The packet to try the rules on (a field that is left out meets no condition)"
)]
pub(crate) struct Question {
    /// The packet's direction [default: in]
    #[arg(long)]
    pub(super) direction: Option<Way>,
    /// tcp, udp, icmp (an echo), icmp/TYPE or a number [default: tcp, if a port or flags are given]
    #[arg(long, visible_alias = "proto", value_parser = Protocol::parse)]
    protocol: Option<Protocol>,
    /// The source port [default: 49152, if --dport is given]
    #[arg(long, value_name = "PORT")]
    sport: Option<u16>,
    /// The destination port [default: 49152, if --sport is given]
    #[arg(long, value_name = "PORT")]
    dport: Option<u16>,
    /// The TCP flags [default: syn, or ack with --reply]
    #[arg(long, value_parser = parse_flags)]
    flags: Option<u8>,
    /// The length of the IP packet [default: 60]
    #[arg(long, value_name = "BYTES")]
    length: Option<u16>,
    /// The address of this host, or of the host behind it
    #[arg(long, value_name = "ADDRESS")]
    local: Option<IpAddr>,
    /// The packet is part of an exchange that this host opened
    #[arg(long)]
    reply: bool,
}

const DEFAULT_LENGTH: u16 = 60;
const DEFAULT_PORT: u16 = 49_152;

impl Question {
    /// Whether nothing was said of the packet.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The same question about a packet of one protocol, with ports. `None` if it already says what the packet is.
    pub fn in_protocol(&self, protocol: u8) -> Option<Self> {
        let is_open = self.protocol.is_none()
            && self.dport.is_none()
            && self.flags.is_none()
            && self.direction != Some(Way::Out)
            && !self.reply;
        is_open.then(|| Self {
            protocol: Some(Protocol::Number(protocol)),
            dport: Some(DEFAULT_PORT),
            ..self.clone()
        })
    }

    /// Which addresses of the packet the lists and bans judge. A host with inside interfaces has
    /// `zones`, and there the answer depends on who sends the packet.
    pub fn judged_sides(
        &self,
        policy: &Policy,
        peer: IpAddr,
        judged: Match,
        zones: Option<&Zones>,
    ) -> Result<Match> {
        let Some(zones) = zones else {
            return Ok(judged);
        };
        if zones.zone_of(peer) == Zone::Inside {
            bail!(
                "{peer} is on an inside network, which no list or ban judges; ask about an outside address, with --direction out --local {peer}"
            );
        }
        if self.direction != Some(Way::Out) {
            return Ok(judged);
        }
        match self.local {
            Some(local) if zones.zone_of(local) != Zone::Host => Ok(Match::Destination),
            None if judged == Match::Source && (policy.blocks(peer) || policy.bans(peer)) => bail!(
                "the lists stop what inside hosts send, and not what this host sends; name the sender with --local"
            ),
            _ => Ok(judged),
        }
    }

    pub fn probe(&self, peer: IpAddr, is_known: bool) -> Result<Probe> {
        if self
            .local
            .is_some_and(|local| local.is_ipv4() != peer.is_ipv4())
        {
            bail!("--local and {peer} must both be IPv4, or both IPv6");
        }
        let has_ports = self.sport.or(self.dport).is_some();
        let protocol = match self.protocol.map(Protocol::number) {
            Some(ICMP) if peer.is_ipv6() => Some(ICMP_V6),
            None if has_ports || self.flags.is_some() => Some(TCP),
            given => given,
        };
        if protocol.is_some_and(|protocol| {
            has_ports && !WITH_PORTS.contains(&protocol) || self.flags.is_some() && protocol != TCP
        }) {
            bail!("only TCP has flags, and only TCP, UDP and the like have ports");
        }
        let is_outgoing = self.direction == Some(Way::Out);
        let is_tracked =
            protocol.is_none_or(|protocol| [TCP, UDP, ICMP, ICMP_V6].contains(&protocol));
        let opens = !is_outgoing && self.flags.is_some_and(|flags| flags & (SYN | ACK) == SYN);
        if self.reply && (!is_tracked || opens) {
            bail!(
                "--reply: only TCP, UDP and ICMP have replies, and a SYN without ACK is never a reply"
            );
        }
        let own = self.local.unwrap_or(peer);
        let mut headers = Headers::between(if is_outgoing {
            [own, peer]
        } else {
            [peer, own]
        });
        headers.length = self.length.unwrap_or(DEFAULT_LENGTH);
        headers.protocol = protocol.map_or(Field::Absent, Field::Known);
        if has_ports {
            headers.ports =
                Field::Known([self.sport, self.dport].map(|port| port.unwrap_or(DEFAULT_PORT)));
        }
        if protocol == Some(TCP) {
            let usual = if self.reply { ACK } else { SYN };
            headers.tcp_flags = Field::Known(self.flags.unwrap_or(usual));
        }
        let own_icmp = if peer.is_ipv6() { ICMP_V6 } else { ICMP };
        if let Some(given) = self.protocol.filter(|_| protocol == Some(own_icmp)) {
            headers.icmp = Field::Known(given.message(peer.is_ipv6()));
        }
        Ok(Probe {
            headers,
            is_outgoing,
            is_reply: self.reply,
            is_known,
            knows_own_address: self.local.is_some(),
        })
    }
}
