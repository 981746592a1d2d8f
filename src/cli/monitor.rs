//! `bloomgate monitor`, and all of `enforce` but the kernel.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::live_args::LiveArgs;
use super::output_args::{OutputPlan, Outputs, take_early_end};
use super::{Status, display};
use crate::Result;
use crate::base::error::bail;
use crate::base::log::{note, warn};
use crate::base::text::counted;
use crate::capture::CaptureFormat;
#[cfg(unix)]
use crate::daemon::control::ControlSocket;
use crate::daemon::metrics::MetricsSocket;
use crate::daemon::signals::{self, Hangup};
use crate::daemon::{self, Bans, Enforcer, Fleet, Service, Settings};
use crate::output::{Destination, OnLoss, console};
use crate::pipeline::{Builder, Clock, Handle, Options, Outcome, WhenFull};
use crate::policy::{Match, Policy};

/// How long the end of a run waits for the terminal to be given back.
const DISPLAY_TIMEOUT: Duration = Duration::from_secs(1);
/// Seconds of flooding sources that may wait to be banned.
const QUEUED_FLOOD_SECONDS: usize = 4;

/// Judge live traffic, and drop nothing
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    live: LiveArgs,
}

/// What `enforce` adds to a run.
pub(super) struct Enforcing<'a> {
    pub force: bool,
    pub attach: &'a dyn Fn(&Policy) -> Result<Box<dyn Enforcer>>,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    run_live(&args.live, None)
}

pub(super) fn run_live(args: &LiveArgs, enforcing: Option<Enforcing<'_>>) -> Result<Status> {
    crate::base::pages::return_large_blocks_at_once();
    console::never_wait()?;
    signals::survive_file_size_limit()?;
    let options = Options {
        when_workers_full: WhenFull::Shed,
        clock: Clock::System,
        kernel_drops: enforcing.is_some(),
        max_packets: args.count,
        ..args.analysis.options(&args.lists)
    };
    let capture = args.capture();
    let mut lists = args.lists.sources()?;
    let fleet = args.fleet.as_deref().map(Fleet::new).transpose()?;
    capture.check()?;
    check(args, &options)?;
    let inputs: Vec<&Path> = lists.paths().chain(args.config.as_deref()).collect();
    args.outputs.refuse_overwrites(&inputs)?;
    let hangup = signals::hangups()?;
    let guard_lists = enforcing.as_ref().is_some_and(|enforcing| !enforcing.force);
    let loaded = lists.load()?;
    if guard_lists {
        daemon::refuse_lockout(&loaded, options.judged)?;
    }
    let policy = Policy::compile(loaded, Bans::SPARE_KEYS, options.seed)?;
    let contents = describe_lists(&policy);
    if args.validate {
        return super::print_text(format_args!("the settings are valid: {contents}\n"));
    }

    // All that can fail comes before the start of the run, which is what empties the output files.
    let subject = capture.interfaces.join(", ");
    let outputs = open_outputs(args, &options, &subject);
    if !outputs.errors.is_empty() {
        return Ok(Status::of(outputs.errors));
    }
    #[cfg(unix)]
    let control = args
        .control
        .as_deref()
        .map(ControlSocket::bind)
        .transpose()?;
    let metrics = args
        .metrics
        .as_deref()
        .map(MetricsSocket::bind)
        .transpose()?;
    let bans = Bans::open(args.state_dir.as_deref(), fleet.is_some(), &policy)?;
    let policy = bans.applied_to(&policy);
    let enforcer = enforcing
        .map(|enforcing| (enforcing.attach)(&policy))
        .transpose()?;
    let effect = describe_effect(enforcer.as_deref());
    let (banner, flooding_sources) = crossbeam_channel::bounded(QUEUED_FLOOD_SECONDS);
    let builder = Builder::from_sources(policy, capture.open()?)
        .options(options.clone())
        .flooding_sources(banner);
    let on_error = outputs.on_error;
    let run = outputs.add_to(builder).start()?;

    signals::stop_on_interrupt(&run.handle().ending.stop_flag, Hangup::Reloads)?;
    let command = if options.kernel_drops {
        "enforce"
    } else {
        "monitor"
    };
    let settings = Settings {
        options,
        refresh: args.refresh,
        auto_ban: args.auto_ban,
        flooding_sources,
        guard_lists,
        hangup,
    };
    let service: Arc<Service> =
        Service::start(run.handle().clone(), settings, lists, bans, enforcer, fleet)?;
    #[cfg(unix)]
    if let Some(control) = &control {
        control.serve(&service)?;
    }
    if let Some(metrics) = metrics {
        metrics.serve(&service)?;
    }
    note(format_args!(
        "listening on {subject} with {contents}; {effect}"
    ));
    #[cfg(unix)]
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        warn(format_args!(
            "telling systemd that the service is ready: {error}"
        ));
    }

    let display = display::start(
        &service,
        args.dashboard
            .then(|| format!("bloomgate {command} {subject}")),
    )?;
    wait_for_the_end(run.handle(), args.duration);
    let finishing = service.finish();
    display.wait(Some(DISPLAY_TIMEOUT));
    let Outcome {
        summary,
        mut errors,
    } = run.wait();
    errors.extend(finishing.err());
    if !take_early_end(on_error, &mut errors) {
        let status = service.status(summary);
        let text = |colour| status.text(&service, colour);
        errors.extend(args.outputs.print_summary(&status, text, || false).err());
    }
    Ok(Status::of(errors))
}

fn open_outputs(args: &LiveArgs, options: &Options, subject: &str) -> Outputs {
    let serves_others = args.control.is_some() || args.metrics.is_some() || args.fleet.is_some();
    args.outputs.open(&OutputPlan {
        options,
        subject: subject.into(),
        destination: &|path| Destination {
            path: path.into(),
            append: args.append,
            reader_timeout: None,
        },
        capture_format: CaptureFormat::PCAPNG,
        when_full: WhenFull::Shed,
        on_ipfix_loss: OnLoss::Warn,
        serves_only_outputs: !(options.kernel_drops || serves_others || args.dashboard),
    })
}

fn describe_lists(policy: &Policy) -> String {
    let entries = counted(
        policy.lists().iter().map(|list| list.entries()).sum(),
        "entry",
        "entries",
    );
    format!(
        "{entries} in {}",
        counted(policy.lists().len() as u64, "list", "lists")
    )
}

fn describe_effect(enforcer: Option<&dyn Enforcer>) -> String {
    let Some(enforcer) = enforcer else {
        return "nothing is dropped".into();
    };
    let modes = enforcer.status().modes;
    format!(
        "dropping with XDP ({})",
        modes
            .iter()
            .map(|(name, mode)| format!("{name}: {mode} mode"))
            .join(", ")
    )
}

/// Stops the run after `duration`, unless it has stopped by then.
fn wait_for_the_end(run: &Handle, duration: Option<Duration>) {
    const POLL: Duration = Duration::from_millis(100);
    let started = Instant::now();
    while !run.ending.is_stopping() {
        let left = duration.map_or(POLL, |duration| duration.saturating_sub(started.elapsed()));
        if left.is_zero() || run.input_ends_within(left.min(POLL)) {
            run.stop();
        }
    }
}

fn check(args: &LiveArgs, options: &Options) -> Result<()> {
    if args.auto_ban.is_some()
        && (options.floods.source.is_none() || options.judged == Match::Destination)
    {
        bail!(
            "--auto-ban bans flooding sources, so it needs --flood-source-pps, and --match source or either"
        );
    }
    if args.dashboard
        && !args.validate
        && (!std::io::stdout().is_terminal() || args.outputs.uses_stdout())
    {
        bail!("--dashboard needs standard output to be a terminal, and to itself");
    }
    if args.dashboard && !cfg!(feature = "dashboard") {
        bail!("--dashboard: this bloomgate was built without the `dashboard` feature");
    }
    if args.control.is_some() && !cfg!(unix) {
        bail!("--control needs Unix sockets");
    }
    if args.lists.block.is_empty() {
        warn("no blocklist was given (-b), so only bans block anything");
    }
    Ok(())
}
