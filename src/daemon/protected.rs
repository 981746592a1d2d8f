//! Keeps the addresses that this host can't do without up to date.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use ipnet::IpNet;

use super::last_network::LastNetwork;
use super::settings::{Server, Settings};
use crate::base::log::warn;
use crate::base::text::grouped;
use crate::control::{Protected, Role};
use crate::host::names::InterfaceNames;
use crate::host::zones::{MAX_NETWORKS, Zone, Zones};
use crate::host::{Sessions, network};
use crate::policy::Match;

/// Between commands, the protected addresses are read again this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Host {
    judged: Match,
    interfaces: InterfaceNames,
    /// The indexes of the interfaces that have the inside program. One that was renamed may still have it.
    pub judged_inside: Vec<u32>,
    sessions: Sessions,
    last_network: Option<LastNetwork>,
    pub protected: Protected,
    /// The servers in use, each with the addresses that its name had last.
    pub servers: BTreeMap<Server, Vec<SocketAddr>>,
    refreshed: Instant,
}

impl Host {
    pub fn new(settings: &Settings) -> Self {
        Self {
            judged: settings.options.judged,
            interfaces: settings.interfaces.clone(),
            judged_inside: Vec::new(),
            sessions: Sessions::default(),
            last_network: settings.state_dir.as_deref().map(LastNetwork::read),
            protected: Protected::default(),
            servers: BTreeMap::new(),
            refreshed: Instant::now(),
        }
    }

    /// If the routes can't be read, this returns the zones as they were.
    pub fn read_zones(&self) -> Zones {
        let earlier = &self.protected.zones;
        let zones =
            Zones::read(&self.interfaces, &self.judged_inside).unwrap_or_else(|_| earlier.clone());
        if zones.left_out > 0 && earlier.left_out == 0 {
            warn(format_args!(
                "there are over {} inside networks or addresses of this host, so packets to some of them are judged as outgoing ones",
                grouped(MAX_NETWORKS)
            ));
        }
        zones
    }

    pub fn refresh(&mut self) {
        let mut protected = network_addresses();
        let zones = self.read_zones();
        // No list and no rule judges what passes between this host and an inside network.
        let is_exposed = |&address: &IpAddr, _: &mut Role| zones.zone_of(address) != Zone::Inside;
        protected.roles.retain(is_exposed);
        if let Some(last) = &mut self.last_network {
            last.complete(&mut protected);
        }
        self.sessions.refresh();
        for &peer in self.sessions.peers() {
            protected.add(peer, Role::SessionPeer);
        }
        for &connection in self.sessions.connections() {
            protected.add_session(connection);
        }
        for address in self.servers.values().flatten() {
            protected.add(address.ip(), Role::Server);
        }
        protected.roles.retain(is_exposed);
        if self.judged != Match::Source {
            protected.add_neighbour_groups();
        }
        protected.zones = zones;
        self.protected = protected;
        self.refreshed = Instant::now();
    }

    /// Keeps the protected addresses current, and stores them for the next boot.
    pub fn tick(&mut self, spared: Vec<IpAddr>) {
        if self.refreshed.elapsed() >= REFRESH_INTERVAL {
            self.refresh();
        }
        if let Some(last) = &mut self.last_network {
            last.save(spared);
        }
    }

    /// Returns the addresses that the lockout guard of the last process was sparing.
    pub fn spared_before(&self) -> Vec<IpAddr> {
        self.last_network
            .as_ref()
            .map_or(Vec::new(), |last| last.spared.clone())
    }
}

/// This host's own addresses, its gateways and its resolvers.
fn network_addresses() -> Protected {
    let mut protected = Protected::default();
    for interface in pnet_datalink::interfaces() {
        for own in &interface.ips {
            protected.add(own.ip(), Role::Own);
            if let Ok(network) = IpNet::new(own.ip(), own.prefix()) {
                protected
                    .networks
                    .push((network.into(), interface.name.clone()));
            }
        }
    }
    for address in network::gateways() {
        protected.add(address, Role::Gateway);
    }
    for address in network::resolvers() {
        protected.add(address, Role::Resolver);
    }
    protected
}
