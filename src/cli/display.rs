//! Keeps the terminal current during a live run, on a thread of its own, since a terminal can stall.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::Result;
use crate::base::error::Context;
use crate::base::log::warn;
use crate::base::sync::Background;
use crate::daemon::Service;
use crate::output::console::{self, Input};
use crate::output::dashboard::Dashboard;
use crate::output::rates::Rates;
use crate::output::summary::View;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

/// Shows the dashboard if it has a title, and else a status line, until the run is stopping.
pub(super) fn start(
    service: &Arc<Service>,
    dashboard_title: Option<String>,
) -> Result<Background<()>> {
    let service = Arc::clone(service);
    let show_all = move || {
        if let Err(error) = show(&service, dashboard_title.as_deref()) {
            warn(format_args!("the dashboard is off: {error}"));
        }
    };
    Background::start("display", show_all).at("starting the display's thread")
}

fn show(service: &Service, dashboard_title: Option<&str>) -> std::io::Result<()> {
    let run = &service.run;
    let mut dashboard = dashboard_title.map(Dashboard::open).transpose()?;
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is a constant");
    let line = console::show(ProgressBar::no_length().with_style(style));
    let mut rates = Rates::default();
    let mut sampled = Instant::now();
    let mut input = Input::Resized;
    while !run.ending.is_stopping() && (dashboard.is_some() || !line.is_hidden()) {
        let is_due = sampled.elapsed() >= SAMPLE_INTERVAL;
        if is_due || input == Input::Resized {
            let status = service.status(run.summary());
            let policy = run.policy().get();
            let view = View {
                summary: &status.summary,
                policy: &policy,
                options: service.options(),
            };
            if is_due {
                rates.add(view.summary);
                sampled = Instant::now();
            }
            match &mut dashboard {
                Some(dashboard) => dashboard.draw(view, &rates, status.facts())?,
                None if status.is_cut_off() => {
                    line.set_message(rates.status_line(view) + "; cut off from the fleet")
                }
                None => line.set_message(rates.status_line(view)),
            }
        }
        input = match &dashboard {
            Some(dashboard) => dashboard.input(POLL)?,
            None if run.input_ends_within(POLL) => break,
            None => Input::Nothing,
        };
        if input == Input::Quit {
            run.stop();
        }
    }
    line.finish_and_clear();
    Ok(())
}
