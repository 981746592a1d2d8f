//! One socket for all the interfaces that patterns match. It is bound to every interface, and its
//! filter lets in only the packets of those.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use socket2::SockFilter;

use super::linux::PacketSocket;
use super::passages::Passages;
use super::repeats::{instruction, keep, load, next_only_if};
use super::settings::LiveCapture;
use crate::base::log::warn;
use crate::host::links::Link;
use crate::host::names::InterfaceNames;
use crate::host::selection::Selection;
use crate::host::zones::Zones;

/// A socket filter has at most 4,096 instructions, and this takes up to four for each interface.
const MAX_INTERFACES: usize = 1000;
const REFRESH: Duration = Duration::from_millis(500);

/// The indexes of the interfaces that are captured on.
#[derive(Default, PartialEq, Eq)]
struct Wanted {
    outer: BTreeSet<u32>,
    /// Only what arrives on these is captured.
    inside: BTreeSet<u32>,
}

impl Wanted {
    fn all(&self) -> impl Iterator<Item = &u32> {
        self.outer.iter().chain(&self.inside)
    }

    /// A classic BPF program that lets in `snap_len` bytes of each wanted packet.
    fn filter(&self, snap_len: u32) -> Vec<SockFilter> {
        let incoming = accepting(self.all(), snap_len);
        let mut program = vec![
            load(libc::SKF_AD_PKTTYPE),
            next_only_if(libc::PACKET_OUTGOING.into()),
            instruction(libc::BPF_JMP | libc::BPF_JA, incoming.len() as u32),
        ];
        program.extend(incoming);
        program.extend(accepting(self.outer.iter(), snap_len));
        program
    }
}

fn accepting<'a>(indexes: impl Iterator<Item = &'a u32>, snap_len: u32) -> Vec<SockFilter> {
    let mut program = vec![load(libc::SKF_AD_IFINDEX)];
    for &index in indexes.take(MAX_INTERFACES) {
        program.push(next_only_if(index));
        program.push(keep(snap_len));
    }
    program.push(keep(0));
    program
}

/// Keeps a socket's filter in step with the interfaces.
pub(super) struct Matching {
    names: InterfaceNames,
    snap_len: u32,
    is_promiscuous: bool,
    wanted: Wanted,
    refreshed: Instant,
    /// There is none unless the inside is captured too.
    pub passages: Option<Passages>,
}

impl Matching {
    /// Has `socket` start to receive.
    pub fn attach(
        socket: &PacketSocket,
        settings: &LiveCapture,
        snap_len: u32,
    ) -> io::Result<Self> {
        let mut matching = Self {
            names: settings.interfaces.clone(),
            snap_len,
            is_promiscuous: settings.promiscuous,
            wanted: Wanted::default(),
            refreshed: Instant::now(),
            passages: settings.captures_inside().then(Passages::new),
        };
        matching.refresh(socket)?;
        Ok(matching)
    }

    pub fn set_snap_len(&mut self, socket: &PacketSocket, snap_len: u32) -> io::Result<()> {
        self.snap_len = snap_len;
        socket.attach_filter(&self.wanted.filter(snap_len))
    }

    pub fn refresh_if_due(&mut self, socket: &PacketSocket) {
        if self.refreshed.elapsed() >= REFRESH {
            // After a failure the old filter stays until the next try.
            let _ = self.refresh(socket);
        }
    }

    fn refresh(&mut self, socket: &PacketSocket) -> io::Result<()> {
        self.refreshed = Instant::now();
        let selection = Selection::read(&self.names)?;
        let indexes = |links: &[Link]| BTreeSet::from_iter(links.iter().map(|link| link.index));
        let mut wanted = Wanted {
            outer: indexes(&selection.matched),
            inside: BTreeSet::new(),
        };
        if let Some(passages) = &mut self.passages {
            wanted.outer.extend(indexes(&selection.named));
            wanted.inside = indexes(&selection.inside);
            // The ring may still hold packets of an interface that has just gone.
            passages.inside = &wanted.inside | &(&self.wanted.inside - &wanted.outer);
            passages.zones = Zones::read(&self.names, &[])?;
        }
        if wanted == self.wanted {
            return Ok(());
        }
        if self.is_promiscuous {
            for &index in wanted.outer.difference(&self.wanted.outer) {
                socket.make_promiscuous(index)?;
            }
        }
        socket.attach_filter(&wanted.filter(self.snap_len))?;
        if wanted.all().count() > MAX_INTERFACES {
            warn(format_args!(
                "the names match over {MAX_INTERFACES} interfaces, and only so many are captured on"
            ));
        }
        self.wanted = wanted;
        Ok(())
    }
}
