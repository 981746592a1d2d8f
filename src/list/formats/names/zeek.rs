//! The files of Zeek's intelligence framework: cells between tabs, under a line of `#fields`.

use super::line::{Line, read_lines};
use crate::Result;
use crate::list::doubt::Omission;
use crate::list::gather::found::Found;
use crate::list::input::{Input, lines};
use crate::list::syntax::value::Value;
use crate::list::syntax::vocabulary::is_any;
use crate::list::syntax::{name, token};

/// Zeek's types of indicator that no packet names, though a value may look like a name or an address.
const OTHER_KINDS: [&str; 7] = [
    "Intel::SOFTWARE",
    "Intel::EMAIL",
    "Intel::USER_NAME",
    "Intel::CERT_HASH",
    "Intel::PUBKEY_HASH",
    "Intel::FILE_HASH",
    "Intel::FILE_NAME",
];

#[derive(Clone, Copy)]
struct Columns {
    indicator: usize,
    kind: usize,
}

impl Columns {
    /// Returns `None` if the line is not the line of titles.
    fn of(line: &[u8]) -> Option<Self> {
        let titles = line.strip_prefix(b"#fields\t")?;
        let position = |title: &[u8]| cells(titles).position(|cell| cell == title);
        Some(Self {
            indicator: position(b"indicator")?,
            kind: position(b"indicator_type")?,
        })
    }
}

fn cells(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b'\t').map(<[u8]>::trim_ascii)
}

pub(in crate::list) fn fits(sample: &[u8]) -> bool {
    let mut comments =
        lines(sample).take_while(|line| matches!(line.trim_ascii(), [] | [b'#', ..]));
    comments.any(|line| Columns::of(line).is_some())
}

pub(in crate::list) fn read(found: &mut Found<'_>, input: &mut Input<'_>) -> Result<()> {
    found.notes.separator = Some(b'\t');
    let mut columns = Columns {
        indicator: 0,
        kind: 1,
    };
    read_lines(found, input, |line| match line.text {
        [b'#', ..] => columns = Columns::of(line.text).unwrap_or(columns),
        _ => read_row(line, columns),
    })
    .map(drop)
}

fn read_row(line: &mut Line<'_, '_>, columns: Columns) {
    let cell = |column| cells(line.text).nth(column).unwrap_or_default();
    let (indicator, kind) = (cell(columns.indicator), cell(columns.kind));
    if is_any(kind, &OTHER_KINDS) {
        return;
    }
    let is_url = is_any(kind, &["Intel::URL"]);
    let note = line.text.strip_prefix(indicator).filter(|_| !is_url);
    line.found
        .notes
        .add(line.number, b"", note.unwrap_or(line.text));
    let value = match Value::of(indicator) {
        Value::Other if is_url => Value::of_url(indicator),
        value => value,
    };
    match value {
        Value::Entry(entry) | Value::Within(entry) => line.take_address(entry),
        Value::Broken(reason) => line.found.reject(line.number, line.text, reason),
        _ if is_url && let Some(written) = name::of_url(indicator) => line.take(written),
        _ if is_any(kind, &["Intel::DOMAIN"]) => {
            line.take(name::of(indicator).unwrap_or_else(|| name::of_domain(indicator)));
        }
        _ if is_url || is_any(kind, &["Intel::ADDR", "Intel::SUBNET"]) => {
            line.found.reject(line.number, line.text, token::NO_ADDRESS)
        }
        _ if kind.is_empty() && line.take_plain(indicator) => {}
        _ if kind.is_empty() => line.leave_out(line.text),
        _ if name::of(indicator).is_some() => line
            .found
            .leave_out_name(Omission::UnknownKind, line.number),
        // Zeek's packages add types of their own, such as the hashes of JA3.
        _ => {}
    }
}
