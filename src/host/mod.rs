//! What this host is and has: its interfaces, routes, sockets, sessions and free memory.
//!
//! Interfaces, routes and tc filters are reached through netlink. The rest is read from `/proc` and
//! `/run`. On systems other than Linux, most of the answers are empty. Nothing here decides
//! anything: the daemon turns these facts into protected addresses.
//!
//! Each file answers one question, so start at the one that you need: `links.rs` for interfaces,
//! `network.rs` for gateways and resolvers, `sessions.rs` for logins, or `sockets.rs` for
//! connections. `selection.rs` and `zones.rs` work out what `-i` and `--inside` stand for.

mod connection;
#[cfg(all(feature = "program", target_os = "linux"))]
mod conntrack;
mod drops;
#[cfg(all(feature = "program", target_os = "linux"))]
mod gateways;
#[cfg(all(feature = "program", target_os = "linux"))]
pub(crate) mod links;
#[cfg(all(feature = "program", target_os = "linux"))]
mod listeners;
mod memory;
#[cfg(feature = "program")]
pub(crate) mod names;
#[cfg(all(feature = "program", target_os = "linux"))]
mod netlink;
pub(crate) mod network;
#[cfg(all(feature = "program", target_os = "linux"))]
mod openers;
mod proc;
#[cfg(all(feature = "program", target_os = "linux"))]
mod routes;
#[cfg(all(feature = "program", target_os = "linux"))]
pub(crate) mod selection;
mod services;
mod sessions;
#[cfg(all(feature = "program", target_os = "linux"))]
mod sock_diag;
mod sockets;
#[cfg(all(feature = "program", target_os = "linux"))]
pub(crate) mod sys;
#[cfg(all(feature = "program", target_os = "linux"))]
pub(crate) mod tc;
#[cfg(feature = "program")]
pub(crate) mod writers;
#[cfg(feature = "program")]
pub(crate) mod zones;

pub(crate) use connection::{Connection, Earlier};
#[cfg(all(feature = "program", target_os = "linux"))]
pub(crate) use conntrack::Nat;
#[cfg(all(feature = "program", target_os = "linux"))]
use conntrack::tracked;
pub(crate) use drops::Drops;
#[cfg(all(feature = "program", target_os = "linux"))]
pub(crate) use links::drops_of;
#[cfg(all(feature = "program", target_os = "linux"))]
use listeners::tcp_listeners;
pub(crate) use memory::free_memory_bytes;
#[cfg(all(feature = "program", target_os = "linux"))]
use openers::opened_here;
pub(crate) use proc::read_text;
pub(crate) use services::{Services, services};
pub(crate) use sessions::Sessions;
pub(crate) use sockets::under_way;

/// Only Linux tells which end opened a connection.
#[cfg(not(all(feature = "program", target_os = "linux")))]
fn opened_here() -> std::collections::HashMap<u64, bool> {
    Default::default()
}

/// Only Linux has sock_diag.
#[cfg(not(all(feature = "program", target_os = "linux")))]
fn tcp_listeners() -> Vec<connection::Listener> {
    Vec::new()
}

/// Only Linux has netfilter.
#[cfg(not(all(feature = "program", target_os = "linux")))]
fn tracked() -> connection::Tracked {
    Default::default()
}

/// Only Linux tells who is behind NAT.
#[cfg(not(all(feature = "program", target_os = "linux")))]
#[derive(Default)]
pub(crate) struct Nat {}

#[cfg(not(all(feature = "program", target_os = "linux")))]
impl Nat {
    pub fn opener_of(&mut self, _protocol: u8, _outside: Connection) -> Option<std::net::IpAddr> {
        None
    }
}

/// Only Linux reports drops.
#[cfg(not(all(feature = "program", target_os = "linux")))]
pub(crate) fn drops_of(_names: &[String]) -> Option<Drops> {
    None
}
