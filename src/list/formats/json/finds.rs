//! Every address and name of a document, kept until its end shows which place each belongs to.

use foldhash::HashSet;
use itertools::Itertools;

use super::paths::{Path, PathId, Paths};
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::host_name::HostName;
use crate::base::pages::push_on_huge_pages;
use crate::list::doubt::Omission;
use crate::list::gather::found::Found;
use crate::list::gather::places::{PlaceId, Standing};
use crate::list::spec::Format;
use crate::list::store::names::Reach;
use crate::list::syntax::value::AMONG_WORDS;
use crate::list::syntax::vocabulary::Role;

/// How an address stood in the document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The address stood where the document's format has its entries.
    OfFormat,
    /// The address was a whole string, or a member's name.
    Plain,
    /// The address was a URL's host, or stood behind a tag.
    Within,
    /// The address stood in some prose.
    Mention,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Open,
    /// The address's own object agrees with the list's action, so no outer object is asked.
    Confirmed,
    LeftOut(Omission),
    /// The address is left out, and the user need not be told.
    Dropped,
}

/// The facts about one address or name. The address or name itself is stored in the place that
/// holds all finds, where its mark is this find's position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Find {
    pub path: PathId,
    pub is_name: bool,
    pub kind: Kind,
    pub fate: Fate,
    /// A bit for each `where` condition that the find has met.
    pub conditions_met: u8,
}

pub(super) struct Finds {
    pub all: Vec<Find>,
    /// The number of finds that are addresses.
    pub addresses: usize,
    place: PlaceId,
    /// A bit for each `where` whose field some object has had.
    pub conditions_seen: u8,
}

impl Finds {
    pub fn new(found: &mut Found<'_>) -> Self {
        Self {
            all: Vec::new(),
            addresses: 0,
            place: found.places.add("", Standing::Ignored),
            conditions_seen: 0,
        }
    }

    /// Adds a find, and returns its mark.
    #[inline(always)]
    pub fn add(
        &mut self,
        found: &mut Found<'_>,
        entry: IpRange,
        line: u32,
        path: PathId,
        kind: Kind,
    ) -> u32 {
        let mark = self.add_find(found, line, path, kind, false);
        found.places[self.place].entries.push(entry, mark);
        self.addresses += 1;
        mark
    }

    /// Adds a find, and returns its mark.
    pub fn add_name(
        &mut self,
        found: &mut Found<'_>,
        (name, reach): (HostName, Reach),
        line: u32,
        path: PathId,
        kind: Kind,
    ) -> u32 {
        let mark = self.add_find(found, line, path, kind, true);
        found.push_name(self.place, &name, reach, mark);
        mark
    }

    #[inline(always)]
    fn add_find(
        &mut self,
        found: &mut Found<'_>,
        line: u32,
        path: PathId,
        kind: Kind,
        is_name: bool,
    ) -> u32 {
        let mark = self.all.len() as u32;
        push_on_huge_pages(
            &mut self.all,
            Find {
                path,
                is_name,
                kind,
                fate: Fate::Open,
                conditions_met: 0,
            },
        );
        push_on_huge_pages(&mut found.lines, line);
        mark
    }

    /// True if any of the finds could be an entry.
    pub fn has_candidates(&self, paths: &Paths<'_>) -> bool {
        self.addresses > 0
            || self
                .all
                .iter()
                .any(|find| !paths[find.path].has_lone_name())
    }

    /// Gives this fate to the finds from `start` on that are still open.
    pub fn decide(&mut self, start: usize, fate: Fate) {
        for find in self.all[start..]
            .iter_mut()
            .filter(|find| find.fate == Fate::Open)
        {
            find.fate = fate;
        }
    }

    /// Moves each address to its place.
    pub fn settle(self, found: &mut Found<'_>, paths: &mut Paths<'_>) -> Result<()> {
        let conditions = &found.request.spec.conditions;
        let has_candidates = self.has_candidates(paths);
        let unseen = (0..conditions.len()).find(|bit| self.conditions_seen & 1 << bit == 0);
        if let Some(bit) = unseen.filter(|_| has_candidates) {
            bail!(
                InvalidInput,
                "{}: `where` asks for `{}`, and no object of this file has such a member",
                found.request.origin,
                conditions[bit].field
            );
        }
        // Neighbouring finds are mostly equal, so each run of equal finds is looked at once.
        let runs = self
            .all
            .chunk_by(|a, b| a == b)
            .map(|run| (run[0], run.len()))
            .collect_vec();
        for (find, _) in &runs {
            paths[find.path].has_plain |= find.kind == Kind::Plain && !find.is_name;
            paths[find.path].has_address |=
                matches!(find.kind, Kind::Plain | Kind::Within) && !find.is_name;
            paths[find.path].has_format |= find.kind == Kind::OfFormat;
        }
        let chosen = chosen_paths(found, paths, &runs)?;
        let mut addresses = std::mem::take(&mut found.places[self.place].entries);
        let names = std::mem::take(&mut found.places[self.place].names);
        let mut names = names.iter();
        let beside_addresses = paths.standing_beside_addresses();
        let mut places = Vec::new();
        let mut first_mark = 0;
        for &(find, len) in &runs {
            let path = &mut paths[find.path];
            let is_chosen = chosen.as_ref().map(|chosen| chosen.contains(&find.path));
            if find.is_name {
                let place = place_of_names(find, path, found, is_chosen, beside_addresses);
                names
                    .by_ref()
                    .take(len)
                    .for_each(|entry| found.places[place].names.push(entry));
                first_mark += len as u32;
                continue;
            }
            let as_plain = Find {
                kind: Kind::Plain,
                ..find
            };
            let is_odd_entry = find.kind == Kind::Mention
                && path.has_plain
                && !found.request.is_for_search
                && standing(as_plain, path, found, is_chosen) <= Standing::Open;
            if is_odd_entry {
                let marks = first_mark..first_mark + len as u32;
                let strings = marks.map(|mark| (found.line_of(mark), found.notes.get(mark)));
                for (line, text) in strings.dedup().collect_vec() {
                    found.reject(line, text.as_bytes(), AMONG_WORDS);
                }
            }
            first_mark += len as u32;
            let standing = match is_odd_entry {
                true => Standing::Ignored,
                false => standing(find, path, found, is_chosen),
            };
            if standing <= Standing::Open {
                count_broken_names(path, found);
                for (line, text, reason) in std::mem::take(&mut path.broken) {
                    found.reject(line, &text, reason);
                }
            }
            places.push((place_of(find, path, found, standing), len));
        }
        if let Ok(&(place, _)) = places.iter().dedup_by(|a, b| a.0 == b.0).exactly_one() {
            std::mem::swap(&mut found.places[place].entries, &mut addresses);
        }
        let place_of_each = places
            .iter()
            .flat_map(|&(place, len)| std::iter::repeat_n(place, len));
        for ((mark, entry), place) in addresses.iter().zip(place_of_each) {
            found.push(place, entry, mark);
        }
        if !has_candidates {
            for (line, text, reason) in paths
                .all
                .iter()
                .filter(|path| path.role == Role::Address || path.is_items)
                .flat_map(|path| &path.broken)
            {
                found.reject(*line, text, reason);
            }
        }
        found.rejections.sort_by_key(|rejection| rejection.line);
        found.has_applied_fields = true;
        Ok(())
    }
}

fn place_of(find: Find, path: &Path, found: &mut Found<'_>, standing: Standing) -> PlaceId {
    let name = if find.kind == Kind::OfFormat {
        &path.name
    } else {
        &path.text
    };
    found.places.named(name, standing)
}

/// Returns the place for a name. Names share the place of the addresses at their path.
/// `beside_addresses` is used if the path has no addresses itself, but has stood beside some.
fn place_of_names(
    find: Find,
    path: &mut Path,
    found: &mut Found<'_>,
    is_chosen: Option<bool>,
    beside_addresses: Standing,
) -> PlaceId {
    let standing = match standing(find, path, found, is_chosen) {
        _ if matches!(found.format, Format::Nft | Format::Ipset) => Standing::Ignored,
        standing if is_chosen.is_some() || path.has_address || find.kind == Kind::OfFormat => {
            standing
        }
        _ if path.has_lone_name() => Standing::Ignored,
        Standing::Ignored => Standing::Ignored,
        Standing::Minor if path.is_beside_address => beside_addresses,
        _ if path.is_beside_address => Standing::Ignored,
        Standing::Minor => Standing::Open,
        standing => standing,
    };
    if standing <= Standing::Minor {
        count_broken_names(path, found);
    }
    place_of(find, path, found, standing)
}

fn count_broken_names(path: &mut Path, found: &mut Found<'_>) {
    let (count, first_line) = std::mem::take(&mut path.broken_names);
    (0..count).for_each(|_| found.leave_out_name(Omission::NotValid, first_line));
}

/// `is_chosen` says whether `field` names the find's path, if that setting is given.
fn standing(find: Find, path: &Path, found: &Found<'_>, is_chosen: Option<bool>) -> Standing {
    let all_conditions = ((1u16 << found.request.spec.conditions.len()) - 1) as u8;
    let has_format = !matches!(found.format, Format::Json | Format::Yaml);
    let is_set = matches!(found.format, Format::Nft | Format::Ipset);
    // Formats have addresses in many places that their specs give another meaning.
    let is_beside_format = find.kind != Kind::OfFormat
        && if is_chosen.is_some() {
            path.has_format
        } else {
            has_format
        };
    let is_worth_telling = found.format == Format::Nft
        || found.format == Format::Stix && matches!(path.name.as_str(), "value" | "pattern")
        || found.format == Format::Misp
            && path.text.ends_with("Attribute[].value")
            && !path.text.contains("Shadow");
    match (find.fate, find.kind) {
        (Fate::Dropped, _) => Standing::Ignored,
        _ if find.conditions_met != all_conditions || is_chosen == Some(false) => Standing::Ignored,
        _ if is_beside_format && is_worth_telling => Standing::Aside(Omission::InText),
        _ if is_beside_format => Standing::Ignored,
        (Fate::LeftOut(why), _) => Standing::Aside(why),
        _ if is_chosen.is_some() => Standing::Sure,
        (_, Kind::OfFormat) if is_set && all_conditions == 0 => Standing::Open,
        (_, Kind::OfFormat) => Standing::Sure,
        (_, Kind::Mention) => Standing::Aside(Omission::InText),
        _ if path.role == Role::Note => Standing::Aside(Omission::InText),
        _ if path.has_plain => Standing::Open,
        _ => Standing::Minor,
    }
}

/// Returns the paths that `field` chooses, or `None` without that setting.
fn chosen_paths(
    found: &Found<'_>,
    paths: &Paths<'_>,
    runs: &[(Find, usize)],
) -> Result<Option<HashSet<PathId>>> {
    let fields = &found.request.spec.fields;
    // A format's own member comes before any other of its name.
    let paths_of = |field: &String| {
        paths
            .chosen_by(field)
            .into_iter()
            .max_set_by_key(|&id| paths[id].has_format)
    };
    let chosen: HashSet<_> = fields.iter().flat_map(paths_of).collect();
    let used = || runs.iter().map(|(find, _)| find.path);
    // One of several fields may be missing today, as `ipv6_prefixes` might.
    if !fields.is_empty() && !runs.is_empty() && !used().any(|path| chosen.contains(&path)) {
        bail!(
            InvalidInput,
            "{}: no address or name is at `{}`; this file has some at {}",
            found.request.origin,
            fields.join(","),
            used()
                .unique()
                .take(10)
                .map(|id| format!("`{}`", paths[id].text))
                .join(", ")
        );
    }
    Ok((!fields.is_empty()).then_some(chosen))
}
