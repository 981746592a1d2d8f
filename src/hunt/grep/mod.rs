//! `grep`: the lines of a log that hold an indicator.
//!
//! Start at `Grep::search`. It unpacks each input, and refuses the formats that [`binary`] knows.
//! It reads the rest in chunks of whole lines, asks the [`finder`] for the indicators in each
//! chunk, and prints the lines that have one.

mod binary;
mod finder;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::ops::ControlFlow;

use itertools::Itertools;
use serde::Serialize;

use crate::base::error::{Context, bail};
use crate::base::json::json_line;
use crate::base::text::{as_utf8, printable};
use crate::base::unpack::{self, Unpacked};
use crate::policy::{Policy, Reason};
use crate::{Error, ErrorKind, Result};
use finder::{Finder, Hit, Indicator};

const CHUNK_LEN: usize = 256 << 10;
const MAX_LINE_LEN: usize = 64 << 20;
const MAX_MATCHES: usize = 100;
const OUTPUT: &str = "standard output";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Print {
    Lines,
    Json,
    Nothing,
}

/// Which lines are printed after the name of their file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileNames {
    Always,
    InTars,
    Never,
}

pub(crate) struct Grep<'a> {
    policy: &'a Policy,
    print: Print,
    file_names: FileNames,
    /// True if the lines that have no hit are taken.
    is_inverted: bool,
    /// The lines taken so far.
    pub count: u64,
    finder: Finder<'a>,
}

/// Some whole lines of a log. Only the last line of the log may lack its end.
struct Chunk<'a> {
    name: &'a str,
    /// What is printed before each line.
    prefix: &'a str,
    text: &'a [u8],
    line_end: u8,
    /// The number of the line that starts at `counted_to`.
    line: u64,
    counted_to: usize,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    file: &'a str,
    line: u64,
    text: &'a str,
    addresses: Vec<JsonAddress<'a>>,
    names: Vec<JsonName<'a>>,
}

#[derive(Serialize)]
struct JsonName<'a> {
    name: &'a str,
    matches: Vec<Reason<'a>>,
}

#[derive(Serialize)]
struct JsonAddress<'a> {
    address: IpAddr,
    matches: Vec<Reason<'a>>,
}

impl<'a> Grep<'a> {
    pub fn new(policy: &'a Policy, print: Print, file_names: FileNames, is_inverted: bool) -> Self {
        Self {
            policy,
            print,
            file_names,
            is_inverted,
            count: 0,
            finder: Finder::new(policy),
        }
    }

    /// Searches a log, or each log in a tar, and gives `report` the error of each that could not be
    /// searched to its end. It returns `Break` when nobody reads `out` any longer.
    pub fn search(
        &mut self,
        name: &str,
        input: impl Read,
        out: &mut impl Write,
        mut report: impl FnMut(Error),
    ) -> ControlFlow<()> {
        unpack::for_each_file(name, input, |name, log| {
            match log.at(name).and_then(|log| self.search_log(name, log, out)) {
                Err(error) if error.kind() == ErrorKind::Closed => return ControlFlow::Break(()),
                Err(error) => report(error),
                Ok(()) => {}
            }
            ControlFlow::Continue(())
        })
    }

    /// `out` is flushed before each read, so that a line from a pipe shows at once.
    fn search_log(&mut self, name: &str, log: Unpacked<'_>, out: &mut impl Write) -> Result<()> {
        if let Some(refusal) = binary::refusal(name, log.start()) {
            bail!(InvalidData, "{name}: {refusal}");
        }
        let prefix = match (self.file_names, log.is_in_tar()) {
            (FileNames::Always, _) | (FileNames::InTars, true) => format!("{}:", printable(name)),
            (FileNames::Never, _) | (FileNames::InTars, false) => String::new(),
        };
        let is_utf16 = binary::is_utf16(log.start());
        let mut foreign_part = None;
        let mut log = as_utf8(log);
        let mut buffer = vec![0; CHUNK_LEN];
        // The start of a line whose end has not been read.
        let mut held = 0;
        let mut line = 1;
        let mut line_end = None;
        loop {
            if held == buffer.len() {
                if held >= MAX_LINE_LEN {
                    bail!(
                        Limit,
                        "{name}: a line is longer than {} MiB, and the rest was not searched",
                        MAX_LINE_LEN >> 20
                    );
                }
                buffer.resize(2 * held, 0);
            }
            out.flush().at(OUTPUT)?;
            let reading = match log.read(&mut buffer[held..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                reading => reading,
            };
            let len = held + reading.as_ref().unwrap_or(&0);
            let has_ended = len == held;
            line_end = line_end.or_else(|| line_end_of(&buffer[..len], has_ended));
            let whole_len = match line_end {
                _ if has_ended => len,
                Some(end) => memchr::memrchr(end, &buffer[..len]).map_or(0, |last| last + 1),
                None => 0,
            };
            let mut chunk = Chunk {
                name,
                prefix: &prefix,
                text: &buffer[..whole_len],
                line_end: line_end.unwrap_or(b'\n'),
                line,
                counted_to: 0,
            };
            foreign_part = foreign_part.or_else(|| binary::foreign_part(chunk.text, is_utf16));
            self.search_chunk(&mut chunk, out).at(OUTPUT)?;
            if self.print == Print::Json {
                line = chunk.line_at(whole_len);
            }
            if has_ended {
                out.flush().at(OUTPUT)?;
                reading.at(name)?;
                return match foreign_part {
                    Some(cause) => bail!(InvalidData, "{name}: {cause}"),
                    None => Ok(()),
                };
            }
            buffer.copy_within(whole_len..len, 0);
            held = len - whole_len;
        }
    }

    fn search_chunk(&mut self, chunk: &mut Chunk<'_>, out: &mut impl Write) -> io::Result<()> {
        let (text, line_end) = (chunk.text, chunk.line_end);
        let end_of_line = |at: usize| {
            memchr::memchr(line_end, &text[at..]).map_or(text.len(), |len| at + len + 1)
        };
        let hits = self.finder.hits(text);
        let mut hits = &hits[..];
        let mut start = 0;
        while start < text.len() {
            if !self.is_inverted {
                let Some(&Hit { place, .. }) = hits.first() else {
                    break;
                };
                start = memchr::memrchr(line_end, &text[..place]).map_or(0, |last| last + 1);
            }
            let end = end_of_line(start);
            let (own, later) = hits.split_at(hits.iter().take_while(|hit| hit.place < end).count());
            if own.is_empty() == self.is_inverted {
                self.take(chunk, start..end, own, out)?;
            }
            hits = later;
            start = end;
        }
        Ok(())
    }

    fn take(
        &mut self,
        chunk: &mut Chunk<'_>,
        range: std::ops::Range<usize>,
        hits: &[Hit],
        out: &mut impl Write,
    ) -> io::Result<()> {
        self.count += 1;
        let line = &chunk.text[range.clone()];
        match self.print {
            Print::Nothing => Ok(()),
            Print::Lines => {
                out.write_all(chunk.prefix.as_bytes())?;
                out.write_all(line.strip_suffix(&[chunk.line_end]).unwrap_or(line))?;
                out.write_all(&[chunk.line_end])
            }
            Print::Json => {
                let (mut addresses, mut names) = (Vec::new(), Vec::new());
                for indicator in hits.iter().map(|hit| &hit.indicator).unique() {
                    match indicator {
                        &Indicator::Address(address) => addresses.push(JsonAddress {
                            address,
                            matches: self.policy.explain_first(address, MAX_MATCHES),
                        }),
                        Indicator::Name(name) => names.push(JsonName {
                            name,
                            matches: self.policy.explain_name(name.as_bytes(), MAX_MATCHES),
                        }),
                    }
                }
                let text = String::from_utf8_lossy(line);
                let line = JsonLine {
                    file: chunk.name,
                    line: chunk.line_at(range.start),
                    text: text.trim_end_matches(['\r', '\n']),
                    addresses,
                    names,
                };
                json_line(out, &line)
            }
        }
    }
}

impl Chunk<'_> {
    /// Returns the number of the line at a position. `at` must be no lower than in the last call.
    fn line_at(&mut self, at: usize) -> u64 {
        self.line +=
            memchr::memchr_iter(self.line_end, &self.text[self.counted_to..at]).count() as u64;
        self.counted_to = at;
        self.line
    }
}

/// CR ends lines only in a log that starts with several such lines and no LF.
fn line_end_of(start: &[u8], is_whole: bool) -> Option<u8> {
    if start.contains(&b'\n') {
        return Some(b'\n');
    }
    let needed = if is_whole { 1 } else { 2 };
    (memchr::memchr_iter(b'\r', start).count() >= needed).then_some(b'\r')
}
