//! What keeps a long run going: lists and feeds, bans, the control socket, metrics and the fleet.

mod bans;
#[cfg(unix)]
pub(crate) mod control;

#[cfg_attr(not(feature = "fleet"), path = "without/fleet.rs")]
mod fleet;
#[cfg(all(feature = "xdp", target_os = "linux"))]
pub(crate) mod kernel;
pub(crate) mod metrics;
mod protected;
mod reload;
mod server;
pub(crate) mod signals;

mod status;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use bans::Bans;
use crossbeam_channel::Receiver;
pub(crate) use fleet::Fleet;
pub(crate) use reload::refuse_lockout;

pub(crate) use status::Status;

use crate::base::address::IpRange;
use crate::base::error::Context;
use crate::feed::ListSources;
use crate::pipeline::{EventKind, Handle, Options};
use crate::policy::Policy;
use crate::{Result, Timestamp};

/// How often expiry, signals and the kernel's counts are looked at.
const TICK: Duration = Duration::from_millis(100);

/// A second copy of the policy, which drops packets before they are captured.
pub(crate) trait Enforcer: Send + Sync {
    /// Puts the lists of `policy` in force, all at once and with its bans.
    fn set_lists(&self, policy: &Policy) -> Result<()>;
    fn set_bans(&self, policy: &Policy) -> Result<()>;
    /// Adds what has been dropped to the run's counts and events.
    fn poll(&self, run: &Handle) -> Result<()>;
    /// Stops dropping, and polls a last time.
    fn finish(&self, run: &Handle) -> Result<()>;
    fn status(&self) -> Enforcement;
}

#[derive(Debug, Clone, serde::Serialize)]
pub(crate) struct Enforcement {
    /// For each interface, `native`, `generic` or `detached`.
    pub modes: std::collections::BTreeMap<String, &'static str>,
    /// Packets that the kernel program couldn't parse, and so passed.
    pub unparsed_packets: u64,
    /// The kernel memory that the lists and bans take.
    pub map_bytes: u64,
}

pub(crate) struct Settings {
    pub options: Options,
    pub refresh: Duration,
    pub auto_ban: Option<Duration>,
    /// The sources that flood in each second.
    pub flooding_sources: Receiver<Vec<IpRange>>,
    /// Refuse lists that would block a protected address.
    pub guard_lists: bool,
    /// Set by SIGHUP, which must be caught from the start.
    pub hangup: Arc<AtomicBool>,
}

/// The parts of a live run that are off the packet path.
pub(crate) struct Service {
    pub run: Handle,
    settings: Settings,
    lists: reload::Lists,
    /// Also held while the policy is swapped, so that a reload and a ban can't undo each other.
    bans: Mutex<Bans>,
    enforcer: Option<Box<dyn Enforcer>>,
    fleet: Option<Fleet>,
}

impl Service {
    /// Starts the threads that keep lists, bans and the fleet current.
    pub fn start(
        run: Handle,
        settings: Settings,
        lists: ListSources,
        bans: Bans,
        enforcer: Option<Box<dyn Enforcer>>,
        fleet: Option<Fleet>,
    ) -> Result<Arc<Self>> {
        let service = Arc::new(Self {
            run,
            settings,
            lists: reload::Lists::new(lists),
            bans: Mutex::new(bans),
            enforcer,
            fleet,
        });

        service.spawn("housekeeping", move |service| {
            while service.pause(TICK) {
                if service.settings.hangup.swap(false, Relaxed) {
                    service.run.reopen_sinks();
                    service.reload_soon();
                }
                service
                    .enforcer
                    .as_ref()
                    .map_or(Ok(()), |enforcer| enforcer.poll(&service.run))?;
                service.expire_bans();
                service.retry_held_back_bans();
                service.run.policy().free_retired();
            }
            Ok(())
        })?;
        if let Some(length) = service.settings.auto_ban {
            service.spawn("auto-ban", move |service| {
                for sources in &service.settings.flooding_sources {
                    service.ban_flooding(sources, length);
                }
                Ok(())
            })?;
        }
        service.watch_lists()?;
        service.join_fleet()?;
        Ok(service)
    }

    pub fn options(&self) -> &Options {
        &self.settings.options
    }

    /// Ends enforcement, and gives the last counts to the run.
    pub fn finish(&self) -> Result<()> {
        self.enforcer
            .as_ref()
            .map_or(Ok(()), |enforcer| enforcer.finish(&self.run))
    }

    /// Starts a thread whose failure ends the run. It is never joined, so a stalled server or
    /// client can't hold up the end of the process.
    fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce(&Arc<Self>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let service = Arc::clone(self);
        let thread = std::thread::Builder::new().name(name.into());
        thread
            .spawn(move || service.run.ending.guard(name, || work(&service)))
            .map(drop)
            .at(format_args!("starting the {name} thread"))
    }

    fn emit(&self, event: EventKind) {
        self.run.outlets.send_event(Timestamp::now(), event);
    }

    /// Waits, and says whether the run is still going.
    fn pause(&self, length: Duration) -> bool {
        !self.run.input_ends_within(length)
    }
}
