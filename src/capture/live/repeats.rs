//! Keeps `-i any` from seeing a packet once on a bridge, bond or VLAN, and again on its port.
//!
//! A packet counts where it comes in from the wire, and on the first interface that it goes out
//! through. So one that only crosses a bridge counts once too.

use std::io;
use std::time::{Duration, Instant};

use socket2::SockFilter;

use super::linux::PacketSocket;
use crate::base::log::warn;
use crate::host::links::{self, Link};

/// Interfaces that join several ports. Open vSwitch isn't one: its ports have packets of their own.
const JOINING_KINDS: [&str; 3] = ["bridge", "bond", "team"];
/// In each direction. A socket filter has at most 4,096 instructions, and this takes two for each.
const MAX_SKIPPED: usize = 1000;
const REFRESH: Duration = Duration::from_secs(1);

/// The indexes of the interfaces that repeat what another has shown.
#[derive(Debug, Default, PartialEq, Eq)]
struct Repeaters {
    incoming: Vec<u32>,
    outgoing: Vec<u32>,
}

impl Repeaters {
    fn among(links: &[Link]) -> Self {
        let mut repeaters = Self::default();
        for link in links {
            let subdivides = link.lower_index().is_some();
            if subdivides || JOINING_KINDS.contains(&&*link.kind) {
                repeaters.incoming.push(link.index);
            }
            if subdivides || JOINING_KINDS.contains(&&*link.master_kind) {
                repeaters.outgoing.push(link.index);
            }
        }
        repeaters
    }

    /// A classic BPF program that lets in `snap_len` bytes of every other packet.
    fn filter(&self, snap_len: u32) -> Vec<SockFilter> {
        let incoming = skipping(&self.incoming, snap_len);
        let jump_over_incoming = instruction(libc::BPF_JMP | libc::BPF_JA, incoming.len() as u32);
        let mut program = vec![
            load(libc::SKF_AD_PKTTYPE),
            next_only_if(libc::PACKET_OUTGOING.into()),
            jump_over_incoming,
        ];
        program.extend(incoming);
        program.extend(skipping(&self.outgoing, snap_len));
        program
    }
}

fn skipping(indexes: &[u32], snap_len: u32) -> Vec<SockFilter> {
    let mut program = vec![load(libc::SKF_AD_IFINDEX)];
    for &index in indexes.iter().take(MAX_SKIPPED) {
        program.push(next_only_if(index));
        program.push(keep(0));
    }
    program.push(keep(snap_len));
    program
}

pub(super) fn instruction(code: u32, value: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, value)
}

pub(super) fn load(field: i32) -> SockFilter {
    let code = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    instruction(code, (libc::SKF_AD_OFF + field) as u32)
}

pub(super) fn next_only_if(loaded: u32) -> SockFilter {
    let code = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    SockFilter::new(code as u16, 0, 1, loaded)
}

pub(super) fn keep(len: u32) -> SockFilter {
    instruction(libc::BPF_RET | libc::BPF_K, len)
}

/// Keeps a socket's filter in step with the interfaces.
pub(super) struct RepeatFilter {
    snap_len: u32,
    repeaters: Option<Repeaters>,
    refreshed: Instant,
}

impl RepeatFilter {
    /// Has `socket` start to receive.
    pub fn attach(socket: &PacketSocket, snap_len: u32) -> io::Result<Self> {
        let mut filter = Self {
            snap_len,
            repeaters: None,
            refreshed: Instant::now(),
        };
        if let Err(error) = filter.refresh(socket) {
            warn(format_args!(
                "packets may count on a bridge, bond or VLAN and again on its port: {error}"
            ));
            socket.accept(snap_len)?;
        }
        Ok(filter)
    }

    pub fn set_snap_len(&mut self, socket: &PacketSocket, snap_len: u32) -> io::Result<()> {
        self.snap_len = snap_len;
        match &self.repeaters {
            Some(repeaters) => socket.attach_filter(&repeaters.filter(snap_len)),
            None => socket.accept(snap_len),
        }
    }

    pub fn refresh_if_due(&mut self, socket: &PacketSocket) {
        if self.refreshed.elapsed() >= REFRESH {
            // After a failure the old filter stays until the next try.
            let _ = self.refresh(socket);
        }
    }

    fn refresh(&mut self, socket: &PacketSocket) -> io::Result<()> {
        self.refreshed = Instant::now();
        let repeaters = Repeaters::among(&links::all()?);
        if self.repeaters.as_ref() == Some(&repeaters) {
            return Ok(());
        }
        socket.attach_filter(&repeaters.filter(self.snap_len))?;
        if repeaters.incoming.len().max(repeaters.outgoing.len()) > MAX_SKIPPED {
            warn(format_args!(
                "beyond {MAX_SKIPPED} ports of bridges and bonds, their packets count twice; name the interfaces"
            ));
        }
        self.repeaters = Some(repeaters);
        Ok(())
    }
}
