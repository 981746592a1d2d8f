//! Every address and host name that a text mentions, as in a vendor's advisory.

use foldhash::HashSet;

use crate::Result;
use crate::base::address::IpRange;
use crate::base::host_name::HostName;
use crate::list::doubt::Omission;
use crate::list::gather::found::Found;
use crate::list::gather::places::Standing;
use crate::list::input::{Input, lines};
use crate::list::scanner::{NameMention, has_broken_address, mentions, name_mentions};
use crate::list::spec::Format;
use crate::list::store::names::Reach;
use crate::list::syntax::defang::refanged;
use crate::list::syntax::token::NO_ADDRESS;
use crate::list::syntax::value::Value;

/// Whether the author of a text has defanged all its addresses. If the text has no address, its
/// names decide.
pub(in crate::list) fn is_defanged(text: &[u8]) -> bool {
    let addresses = lines(text).flat_map(mentions);
    let names = lines(text).flat_map(|line| name_mentions(line).names);
    all_of(addresses.map(|mention| mention.is_defanged))
        .or_else(|| all_of(names.filter_map(defanging_of)))
        .unwrap_or(false)
}

/// Whether all answers are true, or `None` if there is no answer.
fn all_of(mut answers: impl Iterator<Item = bool>) -> Option<bool> {
    Some(answers.next()? && answers.all(|answer| answer))
}

/// Whether a name is defanged. A link that is left whole says nothing, since advisories cite their sources.
fn defanging_of(mention: NameMention) -> Option<bool> {
    let is_link = matches!(mention.reach, Reach::Alone | Reach::UrlPath);
    (mention.is_defanged || !is_link).then_some(mention.is_defanged)
}

/// True if a text has a line of six words or more, which shows that it is written for people.
pub(in crate::list) fn has_sentence(text: &[u8]) -> bool {
    let is_word = |word: &&[u8]| word.first().is_some_and(u8::is_ascii_alphabetic);
    let mut uncommented = lines(text).filter(|line| !line.starts_with(b"#"));
    uncommented.any(|line| line.split(u8::is_ascii_whitespace).filter(is_word).count() >= 6)
}

/// The names that a text's author has defanged outside its comments.
pub(in crate::list) fn defanged_names(text: &[u8]) -> Vec<HostName> {
    let uncommented = lines(text).filter_map(|line| {
        let comment = line
            .windows(2)
            .position(|pair| pair == b" #" || pair == b"\t#");
        Some(&line[..comment.unwrap_or(line.len())]).filter(|line| !line.starts_with(b"#"))
    });
    let names = uncommented.flat_map(|line| name_mentions(line).names);
    let defanged = names.filter(|mention| mention.is_defanged);
    defanged.map(|mention| mention.name).collect()
}

/// True if some of `names` are not among the reader's sure entries.
pub(in crate::list) fn lacks_any(found: &Found<'_>, names: &[HostName]) -> bool {
    let sure = found.with_names(|standing| standing == Standing::Sure);
    let entries = sure.flat_map(|place| place.names.iter());
    let mut lacking: HashSet<&[u8]> = names.iter().map(HostName::as_bytes).collect();
    for entry in entries {
        lacking.remove(entry.name);
    }
    !lacking.is_empty()
}

/// Whether a file's own lines, headings or comments speak against some of its addresses.
pub(in crate::list) fn has_verdicts(found: &Found<'_>) -> bool {
    let mut places = found.used(|standing| standing != Standing::Ignored);
    found.is_opposed
        || found.hints.unknown_verdicts().is_some()
        || places.any(|place| match place.standing {
            Standing::Aside(why) => why != Omission::InText,
            _ => found.is_named_as_opposite(&place.name),
        })
}

/// Adds the addresses and names that `found` doesn't have yet. Says whether they were defanged, as
/// [`is_defanged`] does.
pub(in crate::list) fn read(found: &mut Found<'_>, input: &mut Input<'_>) -> Result<bool> {
    let known = Known::of(found);
    let place = found.places.add("prose", Standing::Sure);
    found.has_applied_fields = true;
    let takes_all = found.request.is_for_search || found.request.spec.format == Some(Format::Prose);
    let (mut are_addresses_defanged, mut are_names_defanged) = (None, None);
    let mut read_line = |found: &mut Found<'_>, number: u32, line: &[u8]| {
        let (addresses, names) = (mentions(line), name_mentions(line));
        for mention in addresses
            .iter()
            .filter(|it| !known.addresses.contains(&it.entry))
        {
            found.push(place, mention.entry, number);
            *are_addresses_defanged.get_or_insert(true) &= mention.is_defanged;
        }
        for mention in names
            .names
            .iter()
            .filter(|it| !known.names.contains(it.name.as_bytes()))
        {
            // An author who defangs indicators leaves other names whole, so no export may block those.
            let reach = match takes_all || mention.is_defanged {
                true => mention.reach,
                false => Reach::UrlPath,
            };
            found.push_name(place, &mention.name, reach, number);
            if let Some(is_defanged) = defanging_of(*mention) {
                *are_names_defanged.get_or_insert(true) &= is_defanged;
            }
        }
        if let Some(fault) = has_broken_address(line)
            .then_some(NO_ADDRESS)
            .or(names.fault)
        {
            found.reject(number, line, fault);
        }
        let mentioned = addresses.len() + names.names.len();
        let is_one_word = !line.trim_ascii().iter().any(u8::is_ascii_whitespace);
        let is_lone_name =
            is_one_word && matches!(names.names[..], [only] if only.reach == Reach::Domain);
        match Value::of(line) {
            Value::Entry(_) => found.notes.add_none(number),
            _ if is_lone_name && mentioned == 1 => found.notes.add_none(number),
            _ if mentioned > 0 => found.notes.add(number, b"", line),
            _ if line.trim_ascii().is_empty() => {}
            _ => {
                found.notes.add_none(number);
                found.note_other_line(number, line);
            }
        }
    };
    let mut wrapped = Vec::new();
    let mut last_number = 0;
    found.for_each_line(input, |found, number, line| {
        last_number = number;
        let joined = match wrapped.is_empty() {
            true => line.to_vec(),
            false => [&wrapped, line.trim_ascii_start()].concat(),
        };
        if line.trim_ascii().is_empty() {
            wrapped.clear();
            read_line(found, number, &joined);
            return Ok(());
        }
        let (whole_words, rest) = split_off_wrapped(&joined);
        read_line(found, number, whole_words);
        wrapped = rest.into();
        Ok(())
    })?;
    if !wrapped.is_empty() {
        read_line(found, last_number + 1, &wrapped);
    }
    Ok(are_addresses_defanged
        .or(are_names_defanged)
        .unwrap_or(true))
}

/// Splits off a line's last word if that goes on in the next line, as in text from a PDF. Such a
/// word ends in a hyphen, or in a defanged dot that follows no whole address or name. A URL's path
/// may well end in a hyphen, and so may a heading such as `Domains-`.
fn split_off_wrapped(line: &[u8]) -> (&[u8], &[u8]) {
    const MAX_WRAPPED_LEN: usize = 500;
    let text = line.trim_ascii_end();
    let space = text.iter().rposition(u8::is_ascii_whitespace);
    let (start, word) = text.split_at(space.map_or(0, |at| at + 1));
    let plain = refanged(word);
    let is_whole = |word| !mentions(word).is_empty() || !name_mentions(word).names.is_empty();
    let may_be_of_host = || {
        let slashes = memchr::memchr_iter(b'/', word).count();
        let has_path = slashes > 2 * memchr::memmem::find_iter(word, b"//").count();
        !has_path && (word.contains(&b'.') || has_sentence(line))
    };
    let is_wrapped = match &*plain.text {
        [.., last, b'-'] => last.is_ascii_alphanumeric() && may_be_of_host(),
        [before @ .., b'.'] => plain.marks.last() == Some(&before.len()) && !is_whole(before),
        _ => false,
    };
    match is_wrapped && word.len() <= MAX_WRAPPED_LEN {
        true => (start, word),
        false => (line, &[]),
    }
}

/// What the reader of another format has found in the same text.
#[derive(Default)]
struct Known {
    addresses: HashSet<IpRange>,
    names: HashSet<Box<[u8]>>,
}

impl Known {
    fn of(found: &Found<'_>) -> Self {
        let mut known = Self::default();
        let places = found.places.all.iter();
        for place in places.filter(|place| place.standing != Standing::Ignored) {
            known
                .addresses
                .extend(place.entries.iter().map(|(_, entry)| entry));
            known
                .names
                .extend(place.names.iter().map(|entry| entry.name.into()));
        }
        known
    }
}
