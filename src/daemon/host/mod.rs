//! What this host is and has: its protected addresses, and its free memory.
//!
//! All is read from Linux's `/proc` and `/run`. Elsewhere those files are absent, and name nothing.

mod memory;
mod network;
mod services;
mod sessions;
mod sockets;

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::{Duration, Instant};

pub(super) use memory::free_memory_bytes;
use network::LastNetwork;
pub(crate) use services::live_host;
use sessions::Sessions;
pub(super) use sockets::under_way;

use crate::control::Protected;
use crate::policy::Match;

/// Between commands, the protected addresses are read again this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Host {
    judged: Match,
    sessions: Sessions,
    last_network: Option<LastNetwork>,
    pub protected: Protected,
    /// How often they have changed.
    pub changes: u64,
    refreshed: Instant,
}

impl Host {
    pub fn new(judged: Match, state_dir: Option<&Path>) -> Self {
        Self {
            judged,
            sessions: Sessions::default(),
            last_network: state_dir.map(LastNetwork::read),
            protected: Protected::default(),
            changes: 0,
            refreshed: Instant::now(),
        }
    }

    pub fn refresh(&mut self) {
        let mut protected = network::find();
        if let Some(last) = &mut self.last_network {
            last.complete(&mut protected);
        }
        self.sessions.add_to(&mut protected);
        if self.judged != Match::Source {
            protected.add_neighbour_groups();
        }
        self.changes += u64::from(protected != self.protected);
        self.protected = protected;
        self.refreshed = Instant::now();
    }

    /// Keeps the protected addresses current, and on disk for the next boot.
    pub fn tick(&mut self, spared: Vec<IpAddr>) {
        if self.refreshed.elapsed() >= REFRESH_INTERVAL {
            self.refresh();
        }
        if let Some(last) = &mut self.last_network {
            last.save(spared);
        }
    }

    /// What the lockout guard of the last process was sparing.
    pub fn spared_before(&self) -> Vec<IpAddr> {
        self.last_network
            .as_ref()
            .map_or(Vec::new(), |last| last.spared.clone())
    }
}

fn read_text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect())
}

/// An address as `/proc/net` prints it: 32-bit words in this machine's byte order.
fn from_words(hex: &str) -> Option<IpAddr> {
    let word = |at: usize| u32::from_str_radix(hex.get(8 * at..8 * at + 8)?, 16).ok();
    if hex.len() == 8 {
        return Some(Ipv4Addr::from(word(0)?.to_ne_bytes()).into());
    }
    let bytes: [u8; 16] = bytemuck::cast([word(0)?, word(1)?, word(2)?, word(3)?]);
    Some(Ipv6Addr::from(bytes).to_canonical())
}
