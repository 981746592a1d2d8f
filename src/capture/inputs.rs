//! How far a stream of several captures has come.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::base::text::{counted, grouped};

/// One file or pipe of a stream.
pub(super) struct InputState {
    pub name: String,
    /// Set at its end, or to the error that stopped the reading.
    pub outcome: OnceLock<Result<(), String>>,
}

#[derive(Clone, Default)]
pub(crate) struct Inputs(Vec<Arc<InputState>>);

#[derive(Debug, Default, Serialize)]
pub(crate) struct InputsRead {
    /// To their ends.
    pub read: u64,
    pub damaged: Vec<Damaged>,
    pub unread: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Damaged {
    pub path: String,
    pub error: String,
}

impl Inputs {
    pub(super) fn add(&mut self, name: String) -> Arc<InputState> {
        let state = Arc::new(InputState {
            name,
            outcome: OnceLock::new(),
        });
        self.0.push(Arc::clone(&state));
        state
    }

    pub fn read(&self) -> InputsRead {
        let mut all = InputsRead::default();
        for input in &self.0 {
            let path = input.name.clone();
            match input.outcome.get().cloned() {
                Some(Ok(())) => all.read += 1,
                Some(Err(error)) => all.damaged.push(Damaged { path, error }),
                None => all.unread.push(path),
            }
        }
        all
    }
}

impl InputsRead {
    pub fn is_whole(&self) -> bool {
        self.damaged.is_empty() && self.unread.is_empty()
    }
}

impl fmt::Display for InputsRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.read + (self.damaged.len() + self.unread.len()) as u64;
        write!(
            f,
            "{} of {} read to the end",
            grouped(self.read),
            counted(all, "file", "files")
        )
    }
}
