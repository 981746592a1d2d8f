//! Reads a list from its bytes: unpacks it, finds its format, and hands it to that format's reader.

use std::io::{Cursor, Read};

use super::detect::detect;
use super::doubt::{Doubt, DoubtKind, Omission};
use super::formats::names::{adblock, dnsmasq, hosts, rpz, unbound, zeek};
use super::formats::rules::{
    apache, cisco, firewalld, hosts_deny, iptables, mikrotik, netsh, nft, nginx, pf, postfix,
    suricata,
};
use super::formats::{json, p2p, prose, registry, table, text, yaml};
use super::gather::found::Found;
use super::gather::places::Standing;
use super::input::{Input, lines};
use super::scanner::mentions;
use super::search;
use super::spec::{Action, Format, MAX_NAME_LEN, Request, is_name};
use super::store::list::List;
use crate::base::address::IpRange;
use crate::base::decompress::ZIP_MARK;
use crate::base::error::{Context, bail};
use crate::base::text::decoded;
use crate::{ErrorKind, Result};

impl List {
    /// Reads a list, which may be compressed with gzip or zstd. A name is made of letters, digits,
    /// `.`, `_` and `-`.
    ///
    /// # Errors
    /// When the input can't be read, passes a limit, is an HTML page, has content but no entry, or
    /// [could mean two things](ErrorKind::Ambiguous). A single bad line is no error: see [`Self::rejections`].
    pub fn read(name: &str, action: Action, input: impl Read) -> Result<Self> {
        Self::read_as(&Request::new(name, name, action), input)
    }

    pub(crate) fn read_as(request: &Request<'_>, mut bytes: impl Read) -> Result<Self> {
        let (name, origin) = (request.name, request.origin);
        if !is_name(name) {
            bail!(
                InvalidInput,
                "`{name}` is no list name: use up to {MAX_NAME_LEN} letters, digits, `.`, `_` and `-`"
            );
        }
        let mut start = Vec::new();
        (&mut bytes).take(4).read_to_end(&mut start).at(origin)?;
        let is_zip = start == ZIP_MARK;
        let mut whole = Cursor::new(start).chain(bytes);
        #[cfg(feature = "program")]
        if is_zip {
            return super::archive::read_member(request, &mut whole, |member| {
                read_text(request, member)
            });
        }
        if request.spec.member.is_some() && !is_zip {
            bail!(
                InvalidInput,
                "{origin}: `member` names a file in a zip archive, and this is not a zip archive"
            );
        }
        read_text(request, &mut whole)
    }

    /// Reads a list that a start can't do without. If the file could mean two things, the
    /// list has every address in it, and a doubt that says so.
    pub(crate) fn read_needed(request: &Request<'_>, input: &mut dyn Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes).at(request.origin)?;
        let refusal = match Self::read_as(request, bytes.as_slice()) {
            Err(error) if error.kind() == ErrorKind::Ambiguous => error,
            other => return other,
        };
        let as_search = Request {
            is_for_search: true,
            ..request.clone()
        };
        let mut list = Self::read_as(&as_search, bytes.as_slice())?;
        list.doubts = vec![Doubt {
            kind: DoubtKind::TakenWhole(refusal.to_string()),
            line: 1,
            advice: Vec::new(),
        }];
        // The mended file will have another shape, which must be no reason to refuse it.
        list.shape = None;
        Ok(list)
    }

    /// Makes an empty list that stands in for a list that could not be read.
    pub(crate) fn missing(name: &str, action: Action) -> Self {
        Self {
            name: name.into(),
            action,
            is_missing: true,
            ..Self::of_entries(&[])
        }
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.is_missing
    }

    /// A list without a name, which blocks nothing.
    pub(crate) fn of_entries(entries: &[IpRange]) -> Self {
        let request = Request::new("", "", Action::Label);
        Self::of_described(
            &request,
            Format::Plain,
            entries.iter().map(|&entry| (entry, "")),
        )
    }

    /// Makes a list of names, whose lines count from 1.
    #[cfg(test)]
    pub(crate) fn of_names(action: Action, entries: &[(String, super::Reach)]) -> Self {
        let request = Request::new("", "", action);
        let mut found = Found::new(&request, Format::Plain);
        let place = found.places.add("", Standing::Sure);
        for ((name, reach), line) in entries.iter().zip(1..) {
            let name = crate::base::host_name::HostName::parse(name.as_bytes()).unwrap();
            found.push_name(place, &name, *reach, line);
        }
        found.into_list(Vec::new())
    }

    /// A list of entries that come from no text, each with its note. Their lines count from 1.
    pub(crate) fn of_described<'a>(
        request: &Request<'_>,
        format: Format,
        entries: impl Iterator<Item = (IpRange, &'a str)>,
    ) -> Self {
        let mut found = Found::new(request, format);
        let place = found.places.add("", Standing::Sure);
        for ((entry, note), line) in entries.zip(1..) {
            found.push(place, entry, line);
            found.notes.add(line, b"", note.as_bytes());
        }
        found.into_list(Vec::new())
    }
}

fn read_text(request: &Request<'_>, bytes: &mut dyn Read) -> Result<List> {
    let mut text = decoded(bytes).at(request.origin)?;
    let mut input = Input::new(request.origin, &mut text)?;
    let has_address = lines(input.whole_lines())
        .any(|line| !line.starts_with(b"#") && !mentions(line).is_empty());
    let mut list = read_input(request, &mut input)?;
    // A feed that has rows is not blank, even when none of them is picked today.
    list.is_blank &= !has_address;
    Ok(list)
}

fn read_input(request: &Request<'_>, input: &mut Input<'_>) -> Result<List> {
    input.keeps_all = request.is_for_search;
    let found = match request.spec.format {
        Some(format) => read_format(request, input, format),
        None => read_detected(request, input),
    };
    match found {
        Ok(found) if request.is_for_search && found.format != Format::Prose => {
            search::widened(found, input)
        }
        Err(error)
            if error.kind() == ErrorKind::Ambiguous
                && input.keeps_all
                && request.is_for_search
                && !request.spec.picks() =>
        {
            search::widened(Found::new(request, Format::Prose), input).map_err(|_| error)
        }
        found => found?.settle(),
    }
}

/// A text whose addresses are all defanged is prose, unless it is a list with a structure of its own.
fn read_detected<'r>(request: &'r Request<'r>, input: &mut Input<'_>) -> Result<Found<'r>> {
    if json::starts(input.rest()) {
        return read_format(request, input, Format::Json);
    }
    let sample = input.whole_lines();
    let is_defanged = !request.spec.picks() && prose::is_defanged(sample);
    let format = match input.nul_line {
        // A pasted sample may have brought a NUL into an advisory.
        Some(_) if is_defanged || request.is_for_search && str::from_utf8(sample).is_ok() => {
            Format::Prose
        }
        Some(_) => Format::Plain,
        None => detect(sample, request, is_defanged)?,
    };
    if !is_defanged {
        return read_format(request, input, format);
    }
    let has_sentence = prose::has_sentence(sample);
    let defanged_names = prose::defanged_names(sample);
    input.keeps_all = true;
    let mut found = read_format(request, input, format)?;
    let has_misfit = found.misfits > 0
        || found
            .rejections
            .iter()
            .any(|line| !mentions(line.text.as_bytes()).is_empty());
    if prose::has_verdicts(&found) {
        found.suspicion = (found.misfits > 0)
            .then_some("it has running text, and also marks some addresses as no entries");
        return Ok(found);
    }
    // A table with bars may be one of several in a document.
    let is_csv = format == Format::Table && found.notes.separator != Some(b'|');
    let has_names = found.with_names(|_| true).next().is_some();
    let is_document = !is_csv && (has_sentence || has_names);
    let is_divided = is_document && found.used(|_| true).count() > 1;
    let is_in_text = |standing| standing == Standing::Aside(Omission::InText);
    let has_running_text = has_sentence || found.with_names(is_in_text).next().is_some();
    let may_have_loose_names = request.is_for_search || !is_csv && has_running_text;
    let misses_a_name = may_have_loose_names && prose::lacks_any(&found, &defanged_names);
    if (has_misfit || is_divided || misses_a_name || found.suspicion.is_some()) && input.restart() {
        let mut as_prose = Found::new(request, Format::Prose);
        if prose::read(&mut as_prose, input)? {
            return Ok(as_prose);
        }
    }
    Ok(found)
}

fn read_format<'r>(
    request: &'r Request<'r>,
    input: &mut Input<'_>,
    format: Format,
) -> Result<Found<'r>> {
    let mut found = Found::new(request, format);
    if format != Format::Prose {
        input.refuse_binary()?;
    }
    let has_no_keys = matches!(format, Format::Prose | Format::P2p) || format.is_for_names();
    if has_no_keys && !request.spec.conditions.is_empty() {
        bail!(
            InvalidInput,
            "{}: the format {format} has no columns or keys for `where`",
            request.origin
        );
    }
    let read = match format {
        Format::Nft | Format::Ipset if json::starts(input.rest()) => json::read,
        Format::Json | Format::Misp | Format::Stix | Format::Crowdsec => json::read,
        Format::Plain | Format::Text | Format::Mmdb => text::read,
        Format::Table => table::read,
        Format::Yaml => yaml::read,
        Format::Prose => {
            |found: &mut Found<'_>, input: &mut Input<'_>| prose::read(found, input).map(drop)
        }
        Format::Registry => registry::read,
        Format::P2p => p2p::read,
        Format::Iptables | Format::Ipset => iptables::read,
        Format::Nft => nft::read,
        Format::Pf => pf::read,
        Format::Mikrotik => mikrotik::read,
        Format::Cisco => cisco::read,
        Format::Firewalld => firewalld::read,
        Format::Netsh => netsh::read,
        Format::Suricata => suricata::read,
        Format::Nginx => nginx::read,
        Format::Apache => apache::read,
        Format::Postfix => postfix::read,
        Format::HostsDeny => hosts_deny::read,
        Format::Hosts => hosts::read,
        Format::Adblock => adblock::read,
        Format::Dnsmasq => dnsmasq::read,
        Format::Unbound => unbound::read,
        Format::Rpz => rpz::read,
        Format::Zeek => zeek::read,
    };
    read(&mut found, input)?;
    Ok(found)
}
