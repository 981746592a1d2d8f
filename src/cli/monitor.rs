//! `bloomgate monitor`, and all of `enforce` but the kernel.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::Status;
use super::live_args::LiveArgs;
use super::output_args::Run;
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::log::{note, warn};
use crate::base::text::counted;
use crate::output::console::{self, Input};
use crate::output::dashboard::Dashboard;
use crate::output::rates::Rates;
use crate::output::summary::View;
use crate::pipeline::{Options, Outcome, Pipeline};
use crate::policy::{Match, Policy};
#[cfg(unix)]
use crate::service::control::ControlSocket;
use crate::service::metrics::MetricsSocket;
use crate::service::{self, Bans, Enforcer, Fleet, Service, Settings, signals};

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
    let options = Options {
        live: true,
        enforcing: enforcing.is_some(),
        count: args.count.unwrap_or(u64::MAX),
        ..args.analysis.options(&args.lists)
    };
    let (capture, mut lists, fleet) = (
        args.capture(),
        args.lists.sources()?,
        args.fleet.as_deref().map(Fleet::new).transpose()?,
    );
    capture.check()?;
    check(args, &options)?;
    args.outputs.refuse_overwrites(
        &lists
            .paths()
            .chain(args.config.as_deref())
            .collect::<Vec<&Path>>(),
    )?;
    let hangup = signals::hangups()?;
    let guard_lists = enforcing.as_ref().is_some_and(|enforcing| !enforcing.force);
    let loaded = lists.load_guarded(|lists| {
        if guard_lists {
            service::refuse_lockout(lists, options.judged)
        } else {
            Ok(())
        }
    })?;
    let policy = Policy::compile(loaded, Bans::SPARE_KEYS, options.seed)?;
    let entries = counted(
        policy.lists().iter().map(|list| list.entries()).sum(),
        "entry",
        "entries",
    );
    let loaded = format!(
        "{entries} in {}",
        counted(policy.lists().len() as u64, "list", "lists")
    );
    if args.validate {
        return super::print_text(format_args!("the settings are valid: {loaded}\n"));
    }

    console::never_wait()?;
    // Outputs are opened last, so that a start that fails leaves their files as they were.
    let bans = Bans::open(args.state_dir.as_deref(), fleet.is_some(), &policy)?;
    let policy = bans.applied_to(&policy);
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
    let enforcer = enforcing
        .map(|enforcing| (enforcing.attach)(&policy))
        .transpose()?;
    let sources = capture.open()?;
    let subject = capture.interfaces.join(", ");
    let (sinks, unopened) = args.outputs.open(&Run {
        subject: subject.clone(),
        link: None,
        live: true,
        append: args.append,
    });
    if !unopened.is_empty() {
        return Ok(Status::of(unopened));
    }
    let effect = match &enforcer {
        Some(enforcer) => format!(
            "dropping with XDP ({})",
            itertools::join(
                enforcer
                    .status()
                    .modes
                    .iter()
                    .map(|(name, mode)| format!("{name}: {mode} mode")),
                ", "
            )
        ),
        None => "nothing is dropped".into(),
    };

    let pipeline = Pipeline::new(policy, options, sources, sinks)?;
    let state = Arc::clone(&pipeline.state);
    signals::stop_on_interrupt(&state.stopping)?;
    let service = Service::start(
        Arc::clone(&state),
        Settings {
            refresh: args.refresh,
            auto_ban: args.auto_ban,
            guard_lists,
            hangup,
        },
        lists,
        bans,
        enforcer,
        fleet,
    )?;
    #[cfg(unix)]
    control
        .as_ref()
        .map_or(Ok(()), |control| control.serve(&service))?;
    metrics.map_or(Ok(()), |metrics| metrics.serve(&service))?;

    let Outcome {
        summary,
        mut errors,
    } = pipeline.run(|_| {
        note(format_args!(
            "listening on {subject} with {loaded}; {effect}"
        ));
        #[cfg(unix)]
        sd_notify::notify(&[sd_notify::NotifyState::Ready]).unwrap_or_else(|error| {
            warn(format_args!(
                "telling systemd that the service is ready: {error}"
            ))
        });
        let shown = show(
            args,
            &service,
            &format!(
                "bloomgate {} {subject}",
                if state.options.enforcing {
                    "enforce"
                } else {
                    "monitor"
                }
            ),
        );
        state.stop();
        shown.and(service.finish())
    });
    if !errors
        .iter()
        .any(|error| error.kind() == crate::ErrorKind::Closed)
    {
        let status = service.status(summary);
        errors.extend(
            args.outputs
                .print_summary(&status, |colour| status.text(&state, colour))
                .err(),
        );
    }
    Ok(Status::of(errors))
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

/// Keeps the terminal current, if there is one, until the run is to end.
fn show(args: &LiveArgs, service: &Service, title: &str) -> Result<()> {
    const SECOND: Duration = Duration::from_secs(1);
    let (state, started) = (&service.state, Instant::now());
    let mut dashboard = args
        .dashboard
        .then(|| Dashboard::open(title))
        .transpose()
        .at("--dashboard")?;
    let line = console::show(ProgressBar::no_length().with_style(
        ProgressStyle::with_template("{wide_msg}").expect("the template is a constant"),
    ));
    let (mut rates, mut sampled, mut input) = (Rates::default(), started, Input::Resized);
    while !state.is_stopping() && input != Input::Quit {
        let due = sampled.elapsed() >= SECOND;
        if (due || input == Input::Resized) && (dashboard.is_some() || !line.is_hidden()) {
            let (status, policy) = (service.status(state.summary()), state.policy_for_long());
            let view = View {
                summary: &status.summary,
                policy: &policy,
                options: &state.options,
            };
            if due {
                rates.add(view.summary);
                sampled = Instant::now();
            }
            match &mut dashboard {
                Some(dashboard) => dashboard
                    .draw(view, &rates, status.facts())
                    .at("--dashboard")?,
                None => line.set_message(
                    rates.status_line(view)
                        + if status.is_cut_off() {
                            "; cut off from the fleet"
                        } else {
                            ""
                        },
                ),
            }
        }
        let Some(left) = args.duration.map_or(Some(SECOND), |duration| {
            duration.checked_sub(started.elapsed())
        }) else {
            break;
        };
        let timeout = left.min(SECOND / 10);
        input = match &dashboard {
            Some(dashboard) => dashboard.input(timeout).at("--dashboard")?,
            None if state.has_ended_within(timeout) => Input::Quit,
            None => Input::Nothing,
        };
    }
    line.finish_and_clear();
    Ok(())
}
