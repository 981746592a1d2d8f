//! Warns of rules that would cut this host off from its feeds or its fleet.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use super::Daemon;
use crate::Result;
use crate::base::log::warn;
use crate::host::Connection;
use crate::policy::rules::Opener;

impl Daemon {
    /// Looking up the servers' names may take long, so it goes on in the background.
    pub(super) fn warn_of_cut_servers(self: &Arc<Self>) -> Result<()> {
        if self.settings.kernel.is_none()
            || !self
                .lists
                .plan()
                .rules
                .all
                .iter()
                .any(|rule| rule.may_block())
        {
            return Ok(());
        }
        self.spawn("servers", |daemon| {
            let plan = daemon.lists.plan();
            let feeds = plan.slots.iter().filter_map(|slot| {
                Some((format!("the feed {}", slot.watched.spec.name), slot.watched.server.clone()?))
            });
            let fleet = daemon.settings.fleet.as_ref().map(|fleet| ("the fleet".into(), fleet.status(0).server));
            for (what, server) in feeds.chain(fleet) {
                if let Some(rule) = server.to_socket_addrs().into_iter().flatten().find_map(|peer| daemon.rule_cutting(peer)) {
                    warn(format_args!(
                        "{rule} would cut off {what} at {server}; put `pass replies` before it, or the server on an allowlist"
                    ));
                }
            }
            Ok(())
        })
    }

    fn rule_cutting(&self, peer: SocketAddr) -> Option<String> {
        let policy = self.run.policy().get();
        let rules = &policy
            .rules()
            .filter(|_| !policy.allows(peer.ip()) && !peer.ip().is_loopback())?
            .rules;
        let connection = Connection {
            own: SocketAddr::new(peer.ip(), 49_999),
            peer,
        };
        rules.cutting(connection, Opener::Host, false, policy.lists())
    }
}
