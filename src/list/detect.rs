//! Detects the format of a text by the marks in its first lines.

use itertools::Itertools;

use super::formats::names::{self, hosts, zeek};
use super::formats::rules::statement::{Mark, words};
use super::formats::rules::{
    apache, cisco, firewalld, hosts_deny, iptables, mikrotik, netsh, nft, nginx, pf, postfix,
    suricata,
};
use super::formats::table::Layout;
use super::formats::verdict_comments::sets_entries_apart;
use super::formats::{markdown, no_list, p2p, registry, yaml};
use super::input::lines;
use super::spec::{Format, Request, Spec};
use super::syntax::{name, quick, token};
use crate::Result;

/// This many lines are enough to find a format's marks.
const MAX_LINES: usize = 2000;

type MarkOf = fn(&[&str]) -> Mark;

/// If two programs have equally many marks, the later one here wins.
const PROGRAMS: [(Format, MarkOf); 13] = [
    (Format::HostsDeny, hosts_deny::mark),
    (Format::Postfix, postfix::mark),
    (Format::Suricata, suricata::mark),
    (Format::Netsh, netsh::mark),
    (Format::Firewalld, firewalld::mark),
    (Format::Cisco, cisco::mark),
    (Format::Apache, apache::mark),
    (Format::Nginx, nginx::mark),
    (Format::Mikrotik, mikrotik::mark),
    (Format::Nft, nft::mark),
    (Format::Pf, pf::mark),
    (Format::Ipset, iptables::ipset_mark),
    (Format::Iptables, iptables::mark),
];

/// Detects the format. `sample` is the whole lines at the start of the text. No program takes
/// defanged addresses, so with `is_defanged` any commands in the sample are only quoted.
pub(super) fn detect(sample: &[u8], request: &Request<'_>, is_defanged: bool) -> Result<Format> {
    if let Some(position) = lines(sample).take(100).position(no_list::is_html) {
        return if is_defanged {
            Ok(Format::Prose)
        } else {
            no_list::refuse_html(request, position as u32 + 1)
        };
    }
    if hosts::fits(sample) {
        return Ok(Format::Hosts);
    }
    // With `field` or `where`, Zeek's file is a table like any other.
    if zeek::fits(sample) && !request.spec.picks() {
        return Ok(Format::Zeek);
    }
    if registry::starts(sample) {
        return Ok(Format::Registry);
    }
    let is_content = |line: &&[u8]| !matches!(line.trim_ascii_start(), [] | [b'#' | b';', ..]);
    let content = lines(sample)
        .filter(is_content)
        .take(MAX_LINES)
        .collect_vec();
    let is_plain = |line: &&[u8]| {
        let padded = [line, &[b'\n'; 80][..]].concat();
        quick::line(&padded).is_some() || name::plain_line(&padded).is_some()
    };
    if content.iter().all(is_plain) && !request.spec.picks() {
        return Ok(Format::Text);
    }
    let of_names = names::detect(&content).filter(|_| request.spec.conditions.is_empty());
    if let Some(format) = of_names
        .or_else(|| program(&content))
        .filter(|_| !is_defanged)
    {
        return Ok(format);
    }
    if markdown::has_sections(sample) {
        Ok(Format::Text)
    } else if yaml::fits(sample) {
        Ok(Format::Yaml)
    } else if is_table(sample, request)? {
        Ok(Format::Table)
    } else {
        Ok(Format::Text)
    }
}

/// Where comments start sections, `field` may name one of those, and so is no sign of a table.
fn is_table(sample: &[u8], request: &Request<'_>) -> Result<bool> {
    let mut request = request.clone();
    if sets_entries_apart(sample, request.action) {
        request.spec = Spec::NONE;
    }
    Ok(Layout::recognise(sample, &request)?.is_some())
}

/// The program that most of these lines have the marks of.
fn program(content: &[&[u8]]) -> Option<Format> {
    let with_address = content
        .iter()
        .filter(|line| token::may_hold_address(line))
        .count();
    let is_half = |count: usize| count > 0 && 2 * count >= with_address;
    // A bare address is no mark, and a million of them should cost nothing here.
    let worded = content
        .iter()
        .filter(|line| quick::entry(line.trim_ascii()).is_none());
    let texts = worded
        .map(|line| String::from_utf8_lossy(&line[..line.len().min(64 << 10)]))
        .collect_vec();
    let all_words = texts
        .iter()
        .map(|text| words(text, "{};,="))
        .filter(|words| !words.is_empty())
        .collect_vec();
    let marked = PROGRAMS.into_iter().filter_map(|(format, mark)| {
        let marks = all_words
            .iter()
            .map(|words| mark(words))
            .filter(|&mark| mark != Mark::None)
            .collect_vec();
        (marks.contains(&Mark::Own) || is_half(marks.len())).then_some((format, marks.len()))
    });
    let program = marked
        .max_by_key(|&(_, marks)| marks)
        .map(|(format, _)| format);
    program.or_else(|| {
        is_half(content.iter().filter(|line| p2p::fits(line)).count()).then_some(Format::P2p)
    })
}
