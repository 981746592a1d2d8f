//! `bloomgate enforce`.

use super::Status;
use super::live_args::LiveArgs;
use super::monitor::{Enforcing, run_live};
use crate::Result;
use crate::base::error::bail;
use crate::base::log::warn;
use crate::capture::live::ANY;
use crate::daemon::Enforcer;
use crate::policy::{Match, Policy};

/// As monitor, and drop blocked packets in the kernel
#[derive(clap::Args)]
pub(super) struct Args {
    /// Enforce lists even where they block this host's own addresses, gateways, resolvers or SSH peers
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    live: LiveArgs,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let (live, interfaces) = (&args.live, args.live.capture().interfaces);
    if live.lists.decap {
        bail!(
            "enforce can't honour --decap, since the kernel program opens no tunnel; enforce on the tunnel's own interface, or use monitor"
        );
    }
    if live.outputs.write_blocked.is_some() {
        bail!(
            "enforce can't honour --write-blocked, since dropped packets never leave the kernel; use monitor, or --events for samples"
        );
    }
    if interfaces.iter().any(|name| name == ANY) {
        bail!("enforce attaches to each interface by name, so it can't take `any`");
    }
    let judged = live.lists.judged();
    if judged != Match::Source {
        warn(
            "only incoming packets are dropped: those that this host sends to a listed destination are counted as blocked, and still go out",
        );
    }
    run_live(
        live,
        Some(Enforcing {
            force: args.force,
            attach: &|policy| attach(&interfaces, judged, policy),
        }),
    )
}

#[cfg(all(feature = "xdp", target_os = "linux"))]
fn attach(interfaces: &[String], judged: Match, policy: &Policy) -> Result<Box<dyn Enforcer>> {
    Ok(Box::new(crate::daemon::kernel::Kernel::attach(
        interfaces, judged, policy,
    )?))
}

#[cfg(not(all(feature = "xdp", target_os = "linux")))]
fn attach(_: &[String], _: Match, _: &Policy) -> Result<Box<dyn Enforcer>> {
    bail!("enforce needs Linux, and a build with the `xdp` feature; monitor works here")
}
