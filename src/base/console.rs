//! Standard error, which warnings share with progress bars and the dashboard.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex};

use indicatif::{MultiProgress, ProgressBar};

use super::sync::lock;
use super::text::printable;

const MOST_HELD: usize = 200;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// The latest lines, while something else has the screen.
static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);

/// Prints one line. Nobody can be told that standard error failed, so that is ignored.
pub(crate) fn note(message: impl fmt::Display) {
    let line = printable(&message.to_string()).into_owned();
    match &mut *lock(&HELD) {
        Some(held) => {
            held.drain(..held.len().saturating_sub(MOST_HELD - 1));
            held.push_back(line);
        }
        None => drop(BARS.suspend(|| io::stderr().write_all((line + "\n").as_bytes()))),
    }
}

pub(crate) fn warn(message: impl fmt::Display) {
    note(format_args!("warning: {message}"));
}

/// Shows a bar, on a terminal only, so that lines are printed above it.
pub(crate) fn show(bar: ProgressBar) -> ProgressBar {
    BARS.add(bar)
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
        held.into_iter().flatten().for_each(note);
    }
}
