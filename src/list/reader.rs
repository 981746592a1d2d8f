//! Streams a list's text into entries, within the limits.

use std::io::{BufRead, BufReader, Cursor, Read};

use super::entries::Collected;
use super::line::{Reading, read_line};
use super::{Action, Rejection, json, plain};
use crate::Result;
use crate::base::address::IpRange;
use crate::base::cpu::Isa;
use crate::base::error::{Context, bail};
use crate::base::text::{excerpt, grouped, scaled};

const MAX_ENTRIES: usize = 50_000_000;
/// With this, even a stream of empty lines ends, and line numbers fit 32 bits.
pub(super) const MAX_LINES: u32 = 500_000_000;
const MAX_BYTES: u64 = 16 << 30;
pub(crate) const MAX_LINE_LEN: usize = 1 << 20;
const KEPT_REJECTIONS: usize = 1000;
const BUFFER: usize = 128 << 10;

pub(super) struct Reader<'a> {
    pub origin: &'a str,
    action: Action,
    pub most_entries: usize,
    pub max_memory_bytes: Option<u64>,
    pub v4: Collected<u32>,
    pub v6: Collected<u128>,
    pub rejections: Vec<Rejection>,
    pub rejected: u64,
    /// The first line that is neither blank nor an entry, to show when there is no entry at all.
    first_other: Option<(u32, String)>,
    isa: Isa,
}

impl<'a> Reader<'a> {
    pub fn new(origin: &'a str, action: Action) -> Self {
        Self {
            origin,
            action,
            most_entries: MAX_ENTRIES,
            max_memory_bytes: None,
            v4: Collected::default(),
            v6: Collected::default(),
            rejections: Vec::new(),
            rejected: 0,
            first_other: None,
            isa: Isa::best(),
        }
    }

    pub fn read(mut self, input: impl Read) -> Result<Self> {
        let origin = self.origin;
        let mut input = input.take(MAX_BYTES + 1);
        let mut start = Vec::new();
        input
            .by_ref()
            .take(4096)
            .read_to_end(&mut start)
            .at(origin)?;
        let is_json = json::starts(&start);
        let text = BufReader::with_capacity(BUFFER, Cursor::new(start).chain(input.by_ref()));
        let outcome = if is_json {
            json::read(&mut self, text)
        } else {
            self.read_lines(text)
        };
        if input.limit() == 0 {
            bail!(
                Limit,
                "{origin}: more than {} GiB of text, which is the limit for a list",
                MAX_BYTES >> 30
            );
        }
        outcome?;
        match (
            self.v4.len() + self.v6.len(),
            self.rejections.first(),
            &self.first_other,
        ) {
            (0, Some(Rejection { line, text, reason }), _) => {
                bail!(
                    InvalidData,
                    "{origin}:{line}: {reason}: `{text}`; no other line holds an entry either"
                )
            }
            (0, _, Some(_)) if is_json => {
                bail!(
                    InvalidData,
                    "{origin}: no address, prefix or range is a string value of this JSON"
                )
            }
            (0, _, Some((line, text))) => {
                bail!(
                    InvalidData,
                    "{origin}: no address, prefix or range in the whole file; line {line} is `{text}`"
                )
            }
            _ => Ok(self),
        }
    }

    fn read_lines(&mut self, mut input: impl BufRead) -> Result<()> {
        // The start of a line that the last buffer didn't finish.
        let mut partial = Vec::new();
        let mut number = 1;
        let mut after_cr = false;
        loop {
            let buffer = input
                .fill_buf()
                .at(format_args!("{}:{number}", self.origin))?;
            if buffer.is_empty() {
                return self.line(number, &partial);
            }
            let mut rest = if after_cr {
                buffer.strip_prefix(b"\n").unwrap_or(buffer)
            } else {
                buffer
            };
            loop {
                if partial.is_empty() {
                    rest = self.read_plain_lines(rest, &mut number);
                }
                let Some(len) = memchr::memchr2(b'\n', b'\r', rest) else {
                    break;
                };
                if partial.is_empty() {
                    self.line(number, &rest[..len])?;
                } else {
                    partial.extend_from_slice(&rest[..len]);
                    self.line(number, &partial)?;
                    partial.clear();
                }
                let end_len = if rest[len..].starts_with(b"\r\n") {
                    2
                } else {
                    1
                };
                rest = &rest[len + end_len..];
                number += 1;
            }
            partial.extend_from_slice(rest);
            self.check_limits(number, partial.len())?;
            after_cr = buffer.ends_with(b"\r");
            let len = buffer.len();
            input.consume(len);
        }
    }

    /// Takes the plain lines that `text` starts with, and returns what follows them.
    #[inline(never)]
    fn read_plain_lines<'t>(&mut self, text: &'t [u8], number: &mut u32) -> &'t [u8] {
        self.isa.run(
            #[inline(always)]
            || {
                // As locals, these stay in registers.
                let mut text = text;
                let mut line = *number;
                while let Some((entry, len)) = plain::line(text) {
                    self.push(entry, line);
                    text = &text[len..];
                    line += 1;
                }
                *number = line;
                text
            },
        )
    }

    #[inline(always)]
    fn push(&mut self, entry: IpRange, line: u32) {
        match entry {
            IpRange::V4(first, last) => self.v4.push(first, last, line),
            IpRange::V6(first, last) => self.v6.push(first, last, line),
        }
    }

    fn line(&mut self, number: u32, text: &[u8]) -> Result<()> {
        if text.contains(&0) {
            bail!(
                InvalidData,
                "{}:{number}: a NUL byte, so this is a binary file or mixes encodings; a list is text (UTF-8, or UTF-16 with its byte-order mark), plain or in gzip or zstd",
                self.origin
            );
        }
        if is_html(text) {
            bail!(
                InvalidData,
                "{}:{number}: this is an HTML page, not a list; a download may have saved an error page, or a web view instead of the raw file",
                self.origin
            );
        }
        self.record(number, text, read_line(text, Some(self.action)))
    }

    pub fn record(&mut self, line: u32, text: &[u8], reading: Reading) -> Result<()> {
        match reading {
            Reading::Entry(entry) => self.push(entry, line),
            Reading::Rejected(reason) => {
                self.rejected += 1;
                if self.rejections.len() < KEPT_REJECTIONS {
                    self.rejections.push(Rejection {
                        line,
                        text: excerpt(text),
                        reason,
                    });
                }
            }
            Reading::Blank => {}
            Reading::Ignored => {
                self.first_other
                    .get_or_insert_with(|| (line, excerpt(text)));
            }
        }
        self.check_limits(line, text.len())
    }

    fn check_limits(&self, line: u32, line_len: usize) -> Result<()> {
        let origin = self.origin;
        if line_len > MAX_LINE_LEN {
            bail!(
                Limit,
                "{origin}:{line}: the line is longer than {} MiB; a list has one entry on each line",
                MAX_LINE_LEN >> 20
            );
        }
        if self.v4.len() + self.v6.len() > self.most_entries {
            bail!(
                Limit,
                "{origin}: more than {} entries, which is the limit for one list; split it",
                grouped(self.most_entries)
            );
        }
        if let Some(free) = self.max_memory_bytes
            && self.v4.memory_needed() + self.v6.memory_needed() > free
        {
            let free = scaled(free as f64, "B");
            bail!(
                OutOfMemory,
                "{origin}:{line}: the list needs more memory than the {free} that is free"
            );
        }
        if line > MAX_LINES {
            bail!(
                Limit,
                "{origin}: more than {} lines, which is the limit for one list",
                grouped(MAX_LINES)
            );
        }
        Ok(())
    }
}

fn is_html(line: &[u8]) -> bool {
    const TAGS: [&str; 14] = [
        "!doctype", "html", "head", "body", "title", "meta", "script", "div", "h1", "p", "pre",
        "br", "table", "center",
    ];
    let opens_tag = |text: &[u8]| {
        let name = text
            .split(|byte| b"> \t/".contains(byte))
            .next()
            .unwrap_or_default();
        TAGS.iter()
            .any(|tag| name.eq_ignore_ascii_case(tag.as_bytes()))
    };
    line.trim_ascii_start().starts_with(b"<") && line.split(|&byte| byte == b'<').any(opens_tag)
}
