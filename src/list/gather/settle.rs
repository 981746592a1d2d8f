//! Decides which of a file's places are loaded, and makes the list, or else refuses the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use itertools::Itertools;

use super::found::Found;
use super::holes;
use super::places::{Place, Standing};
use super::refusal::{Reading, refusal};
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::list::doubt::{Advice, Doubt, DoubtKind, Omission, Rejection};
use crate::list::spec::{Action, Format};
use crate::list::store::entries::{Entries, Gathered};
use crate::list::store::list::{List, Shape};
use crate::list::store::names::Names;
use crate::list::syntax::value::range_between;
use crate::list::syntax::vocabulary::{Role, Stance};
use crate::{Error, Result};

/// A setting that names more places is no help to anyone.
const MAX_PLACES_ADVISED: usize = 20;

impl Found<'_> {
    pub fn settle(mut self) -> Result<List> {
        let request = self.request;
        self.check_limits(1)?;
        if request.spec.fields.is_empty() {
            self.choose_places_of_names()?;
            self.choose_the_one_place()?;
            self.refuse_unclear_numbers()?;
        } else {
            self.choose_fields()?;
        }
        if let Some((column, readings)) = self.hints.unknown_verdicts() {
            let cause = format!("`{column}` has a value that may mean that its row is no entry");
            return Err(refusal(request, &cause, &readings));
        }
        self.doubt_unknown_verdicts_of_names()?;
        self.turn_lone_exceptions();
        if let Some(line) = self.open_comment_line {
            self.reject(
                line,
                b"/*",
                "a comment never ends, so it hides all that follows",
            );
        }
        if holes::cut_out(&mut self.places).is_err() {
            bail!(
                Limit,
                "{}: too many of its exceptions and entries overlap",
                request.origin
            );
        }
        self.check_limits(1)?;
        self.refuse_if_no_list()?;
        let mut doubts = self.doubts();
        doubts.extend(self.doubts_of_waiting_entries());
        Ok(self.into_list(doubts))
    }

    /// The places with addresses that `is_wanted` picks by their standing.
    pub fn filled(&self, is_wanted: impl Fn(Standing) -> bool) -> impl Iterator<Item = &Place> {
        let places = self.places.all.iter();
        places.filter(move |place| is_wanted(place.standing) && !place.entries.is_empty())
    }

    pub fn standing_as(&self, wanted: Standing) -> impl Iterator<Item = &Place> {
        self.filled(move |standing| standing == wanted)
    }

    /// The places with addresses or names that `is_wanted` picks by their standing.
    pub fn used(&self, is_wanted: impl Fn(Standing) -> bool) -> impl Iterator<Item = &Place> {
        let places = self.places.all.iter();
        places.filter(move |place| is_wanted(place.standing) && !place.is_empty())
    }

    fn loaded(&self) -> impl Iterator<Item = &Place> {
        self.used(|standing| standing == Standing::Sure)
    }

    pub fn first_line(&self, place: &Place) -> u32 {
        let address = place.entries.iter().next().map(|(mark, _)| mark);
        // The reader of JSON may hold a name back until its object ends.
        let candidates = if self.lines.is_empty() { 1 } else { usize::MAX };
        let names = place.names.iter().take(candidates).map(|entry| entry.mark);
        let lines = itertools::chain(address, names).map(|mark| self.line_of(mark));
        lines.min().unwrap_or(0)
    }

    /// A reading for each name among these places. Those that a word speaks against come last.
    pub fn readings<'a>(&self, places: impl Iterator<Item = &'a Place>) -> Vec<Reading> {
        let by_name = places.into_group_map_by(|place| &place.name);
        let mut readings = Vec::new();
        for (name, places) in by_name {
            let entries = places.iter().map(|place| place.len()).sum();
            let first_line = places.iter().map(|place| self.first_line(place)).min();
            let remark = match places[0].standing {
                Standing::Aside(why) if why != Omission::OtherPlace => {
                    why.clause(self.request.action)
                }
                _ if self.is_named_as_opposite(name) => "though its name says the opposite",
                _ => "",
            };
            let reading = Reading::new(format!("field={name}"), entries, first_line.unwrap_or(0));
            readings.push(reading.with_remark(remark));
        }
        readings
            .sort_by_key(|reading| (reading.remark, reading.first_line, reading.setting.clone()));
        readings
    }

    pub fn is_named_as_opposite(&self, name: &str) -> bool {
        Stance::of_name(name).is_some_and(|stance| stance.is_against(self.request.action))
    }

    /// Whether the file could mean two things, by its places or by what stands beside its entries.
    pub fn is_unclear(&self) -> bool {
        let places = self
            .filled(|standing| matches!(standing, Standing::Open | Standing::Minor))
            .collect_vec();
        places.len() > 1 && !are_twins(&places)
            || self.suspicion.is_some()
            || self.hints.unknown_verdicts().is_some()
            || places
                .iter()
                .any(|place| self.hints.wider_field(&place.name).is_some())
    }

    fn choose_fields(&mut self) -> Result<()> {
        let request = self.request;
        if self.has_applied_fields {
            return Ok(());
        }
        let can_be_chosen =
            |standing| !matches!(standing, Standing::Aside(why) if !why.is_of_a_place());
        let names = self
            .used(can_be_chosen)
            .map(|place| format!("`{}`", place.name));
        let names = names.unique().take(MAX_PLACES_ADVISED).join(", ");
        self.places
            .change(|standing| standing <= Standing::Minor, Standing::Ignored);
        // One of several fields may be missing today, as a set of IPv6 addresses might.
        let chosen = request
            .spec
            .fields
            .iter()
            .filter(|field| self.places.choose(field))
            .count();
        if chosen == 0 && !names.is_empty() {
            bail!(
                InvalidInput,
                "{}: `field` names no section, set or wording of this file; it has {names}",
                request.origin
            );
        }
        Ok(())
    }

    /// If the grammar is sure of no place, takes the only open place for the entries.
    fn choose_the_one_place(&mut self) -> Result<()> {
        let has_sure = self.standing_as(Standing::Sure).next().is_some();
        let open = self.standing_as(Standing::Open);
        let largest = open.map(|place| place.entries.len()).max().unwrap_or(0);
        for place in &mut self.places.all {
            place.standing = match place.standing {
                Standing::Minor if !has_sure && 10 * place.entries.len() >= largest => {
                    Standing::Open
                }
                Standing::Open if !has_sure => Standing::Open,
                Standing::Open | Standing::Minor => Standing::Aside(Omission::OtherPlace),
                other => other,
            };
        }
        let open = self.standing_as(Standing::Open).collect_vec();
        let has_several = !open.iter().map(|place| &place.name).all_equal();
        if has_several && !are_twins(&open) {
            return Err(self.refusal_of_places("addresses", &open));
        }
        self.refuse_opposite_place("addresses", &open)?;
        self.places
            .change(|standing| standing == Standing::Open, Standing::Sure);
        Ok(())
    }

    /// Makes the refusal of a file with several open places. `kind` says what the places hold.
    pub(super) fn refusal_of_places(&self, kind: &str, open: &[&Place]) -> Error {
        let mut readings = self.readings(open.iter().copied());
        let cause = format!(
            "its {kind} stand in {} places, which may mean different things",
            readings.len()
        );
        let unopposed = readings.iter().filter(|reading| reading.remark.is_empty());
        let names = unopposed.map(|reading| (&reading.setting["field=".len()..], reading));
        let all = Reading::joined("field", names);
        readings.extend(itertools::chain(all, self.as_ranges(open)));
        readings.extend(self.hints.other_reading.clone());
        refusal(self.request, &cause, &readings)
    }

    pub(super) fn refuse_opposite_place(&self, kind: &str, open: &[&Place]) -> Result<()> {
        let Some(place) = open
            .iter()
            .find(|place| self.is_named_as_opposite(&place.name))
        else {
            return Ok(());
        };
        let cause = format!(
            "its {kind} stand under `{}`, which says the opposite of this list",
            place.name
        );
        Err(refusal(
            self.request,
            &cause,
            &self.readings(open.iter().copied()),
        ))
    }

    /// The reading of two columns or members as the ends of ranges, if they could be that.
    fn as_ranges(&self, places: &[&Place]) -> Option<Reading> {
        let &[first, last] = places else {
            return None;
        };
        let member = first.name.rsplit('.').next()?;
        let may_pair = self.format == Format::Table
            || !self.lines.is_empty() && Role::of(member) == Role::First;
        (may_pair && !first.entries.is_empty()).then_some(())?;
        // The pairs that the reader could take for ranges are in the first place already.
        let starts = first
            .entries
            .iter()
            .filter(|(_, entry)| entry.host().is_some());
        let are_ranges = starts.zip_longest(last.entries.iter()).all(|pair| {
            pair.both().is_some_and(|((mark, start), (next, end))| {
                next.abs_diff(mark) <= 1 && range_between(start, end).is_ok()
            })
        });
        let setting = format!("field={}-{}", first.name, last.name);
        are_ranges.then(|| self.reading(setting, first).with_remark("for ranges"))
    }

    fn reading(&self, setting: String, place: &Place) -> Reading {
        Reading::new(setting, place.len(), self.first_line(place))
    }

    fn refuse_unclear_numbers(&self) -> Result<()> {
        for place in self.standing_as(Standing::Sure) {
            if let Some((alone, paired)) = self.hints.wider_field(&place.name) {
                let reading = |field: &str| self.reading(format!("field={field}"), place);
                let readings = [
                    reading(paired).with_remark("for the whole networks or ranges"),
                    reading(alone).with_remark("for the single addresses"),
                ];
                let cause = "the number beside an address may be its prefix length, its size or the end of its range";
                return Err(refusal(self.request, cause, &readings));
            }
        }
        Ok(())
    }

    /// Refuses a file that has content and no entry, or that mostly doesn't fit its format.
    fn refuse_if_no_list(&self) -> Result<()> {
        let (request, origin) = (self.request, self.request.origin);
        let entries: u64 = self.loaded().map(Place::len).sum();
        let first_line = self.loaded().map(|place| self.first_line(place)).min();
        if let Some(first_line) = first_line {
            let cause = match self.suspicion {
                _ if request.spec.format.is_some() => return Ok(()),
                _ if self.misfits > entries => "most of its lines with an address fit no format",
                Some(cause) if !request.spec.picks() => cause,
                _ => return Ok(()),
            };
            let reading = Reading::new(format!("format={}", self.format), entries, first_line);
            return Err(refusal(request, cause, &[reading]));
        }
        if let Some(Rejection { line, text, reason }) = self.rejections.first() {
            let cause = format!(
                "line {line} is rejected, and no other line holds an entry: {reason}: `{text}`"
            );
            match self.misfits {
                0 => bail!(
                    InvalidData,
                    "{origin}:{line}: {reason}: `{text}`; no other line holds an entry either"
                ),
                _ => return Err(refusal(request, &cause, &[])),
            }
        }
        if self.may_be_empty {
            return Ok(());
        }
        let doubts = self.doubts();
        if let Some(Doubt { kind, line, .. }) = doubts.first() {
            let wanted = self
                .used(|standing| matches!(standing, Standing::Aside(why) if why.may_be_wanted()));
            let readings = self.readings(wanted);
            let cause = format!(
                "it has no entry as {}, which {kind}, first on line {line}",
                self.format
            );
            let has = |why| doubts.iter().any(|doubt| doubt.is_about(why));
            if !readings.is_empty() || has(Omission::InText) {
                return Err(refusal(request, &cause, &readings));
            }
            let hint = match request.action {
                _ if !has(Omission::Opposite) => "",
                Action::Allow => ". A blocklist is given with -b",
                _ => ". An allowlist is given with -a",
            };
            bail!(InvalidData, "{origin}: {cause}{hint}");
        }
        match &self.complaint_if_empty {
            Some(complaint) => bail!(InvalidData, "{origin}: {complaint}"),
            None => Ok(()),
        }
    }

    /// Returns the doubts about everything that is left out.
    fn doubts(&self) -> Vec<Doubt> {
        let is_told = |standing| self.is_told(standing);
        let sure = || self.standing_as(Standing::Sure);
        let left_out = self.filled(is_told).flat_map(|place| place.entries.iter());
        let mut lost: HashSet<IpRange> = left_out.map(|(_, entry)| entry).collect();
        if !lost.is_empty() {
            // An address that is an entry elsewhere in the file is no loss.
            for (_, entry) in sure().flat_map(|place| place.entries.iter()) {
                lost.remove(&entry);
            }
        }
        let mut by_reason: BTreeMap<Omission, (Vec<&Place>, u64, u32)> = BTreeMap::new();
        for place in self.filled(is_told) {
            let Standing::Aside(why) = place.standing else {
                continue;
            };
            let mut marks = place
                .entries
                .iter()
                .filter(|(_, entry)| lost.contains(entry))
                .peekable();
            if let Some(&(mark, _)) = marks.peek() {
                let (places, count, line) =
                    by_reason.entry(why).or_insert((Vec::new(), 0, u32::MAX));
                places.push(place);
                *count += marks.count() as u64;
                *line = self.line_of(mark).min(*line);
            }
        }
        let action = self.request.action;
        let doubt = |(why, (places, count, line))| Doubt {
            kind: DoubtKind::LeftOut { why, count, action },
            line,
            advice: self.advice(why, places),
        };
        by_reason
            .into_iter()
            .map(doubt)
            .chain(self.doubts_of_names())
            .collect()
    }

    /// True if the user is told of a place with this standing. A user who has named the places is
    /// told only of rows that leave themselves out.
    pub(super) fn is_told(&self, standing: Standing) -> bool {
        match standing {
            Standing::Aside(why) => why.is_always_told() || self.request.spec.fields.is_empty(),
            _ => false,
        }
    }

    /// The settings that load these places, or that end the doubt about them.
    pub(super) fn advice(&self, why: Omission, left_out: Vec<&Place>) -> Vec<Advice> {
        let option = |places: Vec<&Place>| {
            let names = places
                .iter()
                .map(|place| &place.name)
                .unique()
                .collect_vec();
            let is_useful = (1..=MAX_PLACES_ADVISED).contains(&names.len());
            is_useful.then(|| {
                self.request
                    .option(&format!("field={}", names.iter().format(",")))
            })
        };
        let accept = option(self.loaded().collect()).filter(|_| !why.is_always_told());
        let take = match why {
            Omission::NotForDetection => Some(self.request.option("where=to_ids=true,false")),
            _ => option(self.loaded().chain(left_out).collect()).filter(|_| why.may_be_wanted()),
        };
        itertools::chain(take.map(Advice::Take), accept.map(Advice::Accept)).collect()
    }

    /// The entries that are not valid yet stay in the list, and wait there for their time.
    fn doubts_of_waiting_entries(&self) -> Vec<Doubt> {
        let now = self.request.now.seconds();
        let is_waiting = |mark: &u32| {
            let lifetime = self
                .lifetimes
                .binary_search_by_key(mark, |lifetime| lifetime.0);
            lifetime.is_ok_and(|position| now < self.lifetimes[position].1.start)
        };
        let sure = || self.loaded().filter(|_| !self.lifetimes.is_empty());
        let addresses = sure()
            .flat_map(|place| place.entries.iter())
            .map(|(mark, _)| mark);
        let names = sure()
            .flat_map(|place| place.names.iter())
            .map(|entry| entry.mark);
        let doubt = |marks: Vec<u32>, kind: &dyn Fn(u64) -> DoubtKind| {
            Some(Doubt {
                line: self.line_of(*marks.iter().min()?),
                kind: kind(marks.len() as u64),
                advice: Vec::new(),
            })
        };
        let (why, action) = (Omission::NotYetValid, self.request.action);
        let of_addresses = doubt(addresses.filter(is_waiting).collect(), &|count| {
            DoubtKind::LeftOut { why, count, action }
        });
        let of_names = doubt(names.filter(is_waiting).collect(), &|count| {
            DoubtKind::NamesLeftOut { why, count, action }
        });
        itertools::chain(of_addresses, of_names).collect()
    }

    pub fn into_list(mut self, doubts: Vec<Doubt>) -> List {
        let mut loaded = self.loaded().collect_vec();
        loaded.sort_by_key(|place| place.entries.is_empty());
        let place_names = loaded.iter().map(|place| place.name.clone()).collect_vec();
        let places = self.places.all.iter_mut();
        let sure = places.filter(|place| place.standing == Standing::Sure);
        let names = Arc::new(Names::merged(
            sure.map(|place| std::mem::take(&mut place.names)).collect(),
        ));
        let places = self.places.all.into_iter();
        let sure =
            places.filter(|place| place.standing == Standing::Sure && !place.entries.is_empty());
        let Gathered { v4, v6 } = match sure.map(|place| place.entries).exactly_one() {
            Ok(entries) => entries,
            Err(several) => several
                .collect_vec()
                .iter()
                .map(Gathered::iter)
                .kmerge()
                .collect(),
        };
        self.notes.shrink_to_fit();
        self.lines.shrink_to_fit();
        let list = List {
            name: self.request.name.into(),
            action: self.request.action,
            format: self.format,
            v4: Entries::new(v4),
            v6: Entries::new(v6),
            all_names: Arc::clone(&names),
            names,
            lines: self.lines.into(),
            notes: self.notes.into(),
            timed: [].into(),
            as_of_second: 0,
            doubts,
            rejections: self.rejections,
            rejected: self.rejected,
            is_missing: false,
            is_live: false,
            is_blank: place_names.is_empty(),
            shape: (!place_names.is_empty()).then(|| Shape::new(self.format, place_names)),
            sha256: None,
        };
        list.with_lifetimes(&self.lifetimes, self.request.now)
    }
}

/// True if these are a place of IPv4 addresses and a place of IPv6 addresses, and nothing but the
/// family tells them apart.
fn are_twins(places: &[&Place]) -> bool {
    let [first, second] = places else {
        return false;
    };
    let stem = |place: &Place| {
        let letters = place
            .name
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "");
        let families = ["ipv4", "ipv6", "v4", "v6", "4", "6", "ip"];
        families
            .iter()
            .fold(letters, |name, family| name.replace(family, ""))
    };
    let families = |place: &Place| [place.entries.v4.len() > 0, place.entries.v6.len() > 0];
    let ([first_v4, first_v6], [second_v4, second_v6]) = (families(first), families(second));
    first_v4 != second_v4 && first_v6 != second_v6 && stem(first) == stem(second)
}
