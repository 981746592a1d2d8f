//! Standard error, which the log shares with progress bars and the dashboard.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use log::{Level, LevelFilter};

use crate::Result;
use crate::base::error::Context;
use crate::base::sync::lock;
use crate::base::text::{counted, printable};

const MAX_HELD_LINES: usize = 200;
const MAX_QUEUED_LINES: usize = 4096;
/// How long [`flush`] waits for a standard error that takes nothing.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// The latest lines, while something else has the screen.
static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);
/// Leads to the thread that writes, once [`never_wait`] has started it.
static QUEUE: OnceLock<Sender<Queued>> = OnceLock::new();
/// Lines that found the queue full. Relaxed, since it is only a count.
static LEFT_OUT: AtomicU64 = AtomicU64::new(0);

enum Queued {
    Line(String),
    /// Answered once all that came before it is written.
    Flush(Sender<()>),
}

struct Logger;

impl log::Log for Logger {
    /// Other crates' messages are left out, since they may quote a URL with its secrets.
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target() == "bloomgate"
    }

    fn log(&self, record: &log::Record<'_>) {
        match record.level() {
            _ if !self.enabled(record.metadata()) => {}
            Level::Warn => print_line(format_args!("warning: {}", record.args())),
            _ => print_line(record.args()),
        }
    }

    fn flush(&self) {}
}

/// Sends the library's messages to standard error.
pub(crate) fn show_log() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// From now on a thread of its own writes the lines, so a full pipe holds nothing else up.
pub(crate) fn never_wait() -> Result<()> {
    let (sender, queue) = bounded(MAX_QUEUED_LINES);
    let write_queued = move || {
        for queued in queue {
            match queued {
                Queued::Line(line) => write_line(line),
                Queued::Flush(done) => drop(done.send(())),
            }
            if let count @ 1.. = LEFT_OUT.swap(0, Relaxed) {
                let messages = counted(count, "message was", "messages were");
                write_line(format!(
                    "warning: standard error was full, and {messages} left out"
                ));
            }
        }
    };
    let thread = std::thread::Builder::new().name("log".into());
    thread.spawn(write_queued).at("starting the log thread")?;
    QUEUE.get_or_init(|| sender);
    Ok(())
}

/// Waits until the lines so far are written, unless standard error is stuck.
pub(crate) fn flush() {
    let (done, written) = bounded(1);
    if QUEUE.get().is_some_and(|queue| {
        queue
            .send_timeout(Queued::Flush(done), FLUSH_TIMEOUT)
            .is_ok()
    }) {
        let _ = written.recv_timeout(FLUSH_TIMEOUT);
    }
}

pub(crate) fn print_line(message: impl fmt::Display) {
    let line = printable(&message.to_string()).into_owned();
    if let Some(held) = &mut *lock(&HELD) {
        if held.len() == MAX_HELD_LINES {
            held.pop_front();
        }
        return held.push_back(line);
    }
    let Some(queue) = QUEUE.get() else {
        return write_line(line);
    };
    if queue.try_send(Queued::Line(line)).is_err() {
        LEFT_OUT.fetch_add(1, Relaxed);
    }
}

/// Nobody can be told that standard error failed, so that is ignored.
fn write_line(line: String) {
    let _ = BARS.suspend(|| io::stderr().write_all((line + "\n").as_bytes()));
}

/// Shows a bar, on a terminal only, so that lines are printed above it.
pub(crate) fn show(bar: ProgressBar) -> ProgressBar {
    BARS.add(bar)
}

/// Does `work`, with a bar of `done` among `total` bytes once it has lasted half a second.
pub(crate) fn with_progress<T>(total: u64, done: &AtomicU64, work: impl FnOnce() -> T) -> T {
    let (working, end) = bounded::<()>(0);
    let goes_on_for = |millis| {
        end.recv_timeout(Duration::from_millis(millis))
            .is_err_and(|error| error.is_timeout())
    };
    let draw = || {
        if goes_on_for(500) {
            let bar = bar_of_bytes(Some(total));
            while goes_on_for(100) {
                bar.set_position(done.load(Relaxed));
            }
            bar.finish_and_clear();
        }
    };
    std::thread::scope(|scope| {
        // The work needs no bar.
        let _ = std::thread::Builder::new()
            .name("progress".into())
            .spawn_scoped(scope, draw);
        let _working = working;
        work()
    })
}

/// Shows a bar for reading this many bytes, if that is known.
pub(crate) fn bar_of_bytes(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
        ),
        None => (
            ProgressBar::no_length(),
            "{decimal_bytes} read, {decimal_bytes_per_sec}",
        ),
    };
    show(
        bar.with_style(
            ProgressStyle::with_template(template).expect("the templates are constants"),
        ),
    )
}

/// Keeps lines off the screen until it is dropped.
pub(crate) struct Hold(());

impl Hold {
    pub fn new() -> Self {
        *lock(&HELD) = Some(VecDeque::new());
        Self(())
    }

    pub fn latest(&self) -> Option<String> {
        lock(&HELD).as_ref()?.back().cloned()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let held = lock(&HELD).take();
        held.into_iter().flatten().for_each(print_line);
    }
}

/// What the user did at the terminal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Nothing,
    Resized,
    Quit,
}
