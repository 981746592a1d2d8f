//! Packets from network interfaces.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod offload;
mod portable;
#[cfg(target_os = "linux")]
mod repeats;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(target_os = "linux")]
mod ring_packet;
pub(crate) mod ring_size;

use std::io;

use itertools::Itertools;
#[cfg(target_os = "linux")]
pub(crate) use linux::index_of;

use super::Source;
use crate::base::error::bail;
use crate::base::log::warn;
use crate::{Error, Result};

/// Stands for every interface.
pub(crate) const ANY: &str = "any";
pub(crate) const MAX_CAPTURE_THREADS: usize = 64;
/// How long a read waits for a packet.
const TIMEOUT: std::time::Duration = std::time::Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Backend {
    /// A TPACKET_V3 ring, on Linux
    Ring,
    /// Portable, and much slower
    Pnet,
}

#[derive(Debug, Clone)]
pub(crate) struct LiveCapture {
    pub interfaces: Vec<String>,
    pub backend: Backend,
    /// For each interface.
    pub threads: usize,
    pub promiscuous: bool,
    /// Some output shows the packets themselves. Otherwise the ring keeps only their start.
    pub whole_packets: bool,
    /// An interface that doesn't exist is waited for, and not refused.
    pub waits_for_interfaces: bool,
}

/// An interface's index, which changes when it is made anew. `any` has index 0.
#[cfg(not(target_os = "linux"))]
pub(crate) fn index_of(name: &str) -> Option<u32> {
    let found = pnet_datalink::interfaces()
        .into_iter()
        .find(|interface| interface.name == name);
    found
        .map(|interface| interface.index)
        .or((name == ANY).then_some(0))
}

impl LiveCapture {
    /// Refuses what can be known to be wrong without opening anything.
    pub fn check(&self) -> Result<()> {
        let known: Vec<String> = pnet_datalink::interfaces()
            .into_iter()
            .map(|interface| interface.name)
            .collect();
        let choices = format!(
            "this host has {}, and `any` is all of them",
            known.join(", ")
        );
        if self.interfaces.is_empty() {
            bail!("name an interface with -i: {choices}");
        }
        for name in self
            .interfaces
            .iter()
            .filter(|name| index_of(name).is_none())
        {
            if !self.waits_for_interfaces {
                bail!("there is no interface `{name}`: {choices}");
            }
            warn(format_args!(
                "there is no interface `{name}`, so it is waited for: {choices}"
            ));
        }
        let mut identities = self
            .interfaces
            .iter()
            .map(|name| index_of(name).ok_or(name));
        let has_any = self.interfaces.iter().any(|name| name == ANY);
        if !identities.all_unique() || has_any && self.interfaces.len() > 1 {
            bail!("an interface is named twice, or beside `any`, so its packets would count twice");
        }
        if has_any && self.promiscuous {
            bail!("`any` can't be promiscuous; name the interfaces");
        }
        if self.backend == Backend::Pnet && self.threads > 1 {
            bail!("--capture-threads needs --backend ring");
        }
        Ok(())
    }

    /// One source for each capture thread.
    pub fn open(&self) -> Result<Vec<Box<dyn Source>>> {
        let open = |name: &String| match self.backend {
            #[cfg(target_os = "linux")]
            Backend::Ring => ring::open(name, self),
            #[cfg(not(target_os = "linux"))]
            Backend::Ring => Err(io::Error::other("the ring needs Linux; use --backend pnet")),
            Backend::Pnet => portable::open(name, self.promiscuous),
        };
        self.interfaces
            .iter()
            .map(|name| open(name).map_err(|error| explain(name, &error)))
            .flatten_ok()
            .collect()
    }
}

fn explain(interface: &str, error: &io::Error) -> Error {
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "; capturing needs CAP_NET_RAW: use sudo, or `sudo setcap cap_net_raw+ep $(which bloomgate)`"
        }
        _ => "",
    };
    Error::new(format!("capturing on {interface}: {error}{fix}"))
}
