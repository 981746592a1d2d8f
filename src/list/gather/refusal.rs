//! The refusal of a file that could mean two things, with each reading as a ready setting.

use itertools::Itertools;

use crate::base::text::{counted, grouped};
use crate::list::spec::Request;
use crate::{Error, ErrorKind};

const MAX_SHOWN: usize = 12;
/// A longer setting is no help to anyone.
const MAX_JOINED_LEN: usize = 100;
const MIN_SENTENCE_WORDS: usize = 5;

/// One way to read a file.
#[derive(Clone)]
pub(in crate::list) struct Reading {
    /// The setting that chooses this reading, like `field=client`.
    pub setting: String,
    pub entries: u64,
    pub first_line: u32,
    /// What the user should know before choosing this reading. The remark may be empty.
    pub remark: &'static str,
}

impl Reading {
    pub fn new(setting: String, entries: u64, first_line: u32) -> Self {
        Self {
            setting,
            entries,
            first_line,
            remark: "",
        }
    }

    /// Joins several readings into one. Each part comes with the value that `key` has in its
    /// reading.
    pub fn joined<'a>(key: &str, parts: impl Iterator<Item = (&'a str, &'a Self)>) -> Option<Self> {
        let (values, readings): (Vec<_>, Vec<_>) = parts.unzip();
        let setting = format!("{key}={}", values.join(","));
        let entries = readings.iter().map(|reading| reading.entries).sum();
        let first_line = readings.get(1).and(readings.first())?.first_line;
        (setting.len() <= MAX_JOINED_LEN).then(|| Self::new(setting, entries, first_line))
    }

    /// True if this reading takes one sentence of a text, and not a column or a section.
    fn is_sentence(&self) -> bool {
        self.entries <= 2 && self.setting.split(' ').count() >= MIN_SENTENCE_WORDS
    }

    pub fn with_remark(self, remark: &'static str) -> Self {
        Self { remark, ..self }
    }
}

/// Makes the error that refuses a file. `cause` says why the file can't be read as it is. Prose is
/// offered after the readings, or before them if most of those are single sentences.
pub(in crate::list) fn refusal(request: &Request<'_>, cause: &str, readings: &[Reading]) -> Error {
    let describe = |reading: &Reading| {
        format!(
            "{} ({}, first on line {}) {}",
            request.option(&reading.setting),
            counted(reading.entries, "entry", "entries"),
            reading.first_line,
            reading.remark
        )
    };
    let shown = readings.iter().take(MAX_SHOWN).map(describe);
    let mut advice = shown.map(|line| line.trim_end().to_string()).collect_vec();
    if readings.len() > MAX_SHOWN {
        advice.push(format!("and {} more", grouped(readings.len() - MAX_SHOWN)));
    }
    if !request.spec.picks() {
        let option = request.option("format=prose");
        let sentences = readings.iter().filter(|reading| reading.is_sentence());
        let is_running_text = 2 * sentences.count() > readings.len();
        advice.insert(
            if is_running_text { 0 } else { advice.len() },
            format!(
                "{option} takes every address and name in the file, whatever the file says of it"
            ),
        );
    }
    let question = if advice.is_empty() {
        ""
    } else {
        ". Say how to read it:"
    };
    let message = format!("{}: {cause}{question}", request.origin);
    Error::of_kind(ErrorKind::Ambiguous, message).with_advice(advice)
}
