//! The facts that the owner, the kernel and the fleet each give to the [status](super::status).

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::SystemTime;

use serde::Serialize;

use super::families::OpenFamily;

/// The owner's part of the status.
#[derive(Serialize)]
pub(super) struct Decisions {
    pub bans: BanCounts,
    pub allows: usize,
    /// Protected addresses that pass although a list has them.
    pub spared: Vec<IpAddr>,
    /// True if some ban or allow in force is not on disk.
    pub unsaved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xdp: Option<Enforcement>,
    pub failed_reloads: u64,
    /// Why the configuration file, as it was last read, is not in force.
    pub config_error: Option<String>,
    /// The keys that have changed in the configuration file, and that only a restart can put in force.
    pub needs_restart: Vec<String>,
    /// The lists of which no version could be read since a partial start.
    pub missing_lists: Vec<String>,
    /// True if no list is in force, because an allowlist is among the missing lists.
    pub lists_withheld: bool,
    pub open_family: Option<OpenFamily>,
    #[serde(skip)]
    pub unsent: usize,
    /// For each list, the last time at which its source had the version in force, and the reason
    /// why a newer version is not in force.
    #[serde(skip)]
    pub sources: BTreeMap<String, (Option<SystemTime>, Option<String>)>,
}

#[derive(Serialize)]
pub(super) struct BanCounts {
    pub in_force: usize,
    pub automatic: usize,
    pub refused: u64,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct Enforcement {
    /// For each interface, `native`, `generic` or `detached`.
    pub modes: BTreeMap<String, &'static str>,
    /// For each inside interface, `attached` or `detached`.
    pub inside: BTreeMap<String, &'static str>,
    /// Why an interface isn't in native mode or attached, where that is known.
    pub causes: BTreeMap<String, String>,
    /// Why an interface lacks the tc program that the policy needs for outgoing packets.
    pub egress_failures: BTreeMap<String, String>,
    pub persists: bool,
    /// Packets that the kernel program couldn't parse, and so passed.
    pub unparsed_packets: u64,
    /// The kernel memory that the lists and bans take.
    pub map_bytes: u64,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct FleetStatus {
    /// The server's host and port, without any password.
    pub server: String,
    pub connected: bool,
    /// The number of changes that have not reached the server yet.
    pub unsent: usize,
    pub invalid_records: u64,
    pub error: Option<String>,
}
