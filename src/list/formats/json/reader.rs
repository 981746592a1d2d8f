//! What the reader of JSON remembers, and what it decides when an object or the document ends.

use super::conditions::{Conditions, Findings};
use super::finds::{Fate, Finds, Kind};
use super::lexer::Lexer;
use super::object::{Member, Object};
use super::paths::{PathId, Paths};
use super::repeat::Repeat;
use super::{crowdsec, misp, sets, stix};
use crate::Result;
use crate::base::error::bail;
use crate::list::doubt::Omission;
use crate::list::gather::found::{Found, LONE_ADDRESS};
use crate::list::spec::Format;

/// The positions at which an open object's members, text and finds start.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub member: usize,
    pub text: usize,
    pub find: usize,
    /// The number of addresses among the earlier finds.
    pub addresses: usize,
}

impl Start {
    /// Returns the number of addresses and of names that have been found since this start.
    #[inline(always)]
    pub fn found_since(self, finds: &Finds) -> [usize; 2] {
        let addresses = finds.addresses - self.addresses;
        [addresses, finds.all.len() - self.find - addresses]
    }
}

pub(super) struct Reader<'a, 'r, 'i> {
    pub lexer: Lexer<'a, 'i>,
    pub found: &'a mut Found<'r>,
    pub paths: Paths<'r>,
    pub finds: Finds,
    /// The members of all open objects, starting with the outermost.
    pub members: Vec<Member>,
    pub text: Vec<u8>,
    pub indicators: stix::Indicators,
    pub shape: Shape,
    pub repeat: Option<Repeat>,
    /// The number of objects with one address that have been read since `repeat` last took an
    /// object.
    pub misses: u64,
    /// The number of open members whose name is an address. Everything within such a member is
    /// about that address.
    pub open_addresses: usize,
}

/// The facts that tell an empty feed from an error message, and a whole feed from one page of it.
#[derive(Default)]
pub(super) struct Shape {
    pub has_empty_array: bool,
    pub has_full_array: bool,
    pub has_error: bool,
    /// The member of the last document that points at a further page.
    pub next_page: Option<PathId>,
    /// True if the last document says that no more follows. That overrules any pointer to a further
    /// page.
    pub is_last_page: bool,
}

impl Reader<'_, '_, '_> {
    /// Reads the object whose members start at `start`, and then forgets those members.
    #[inline]
    pub fn close(&mut self, path: PathId, start: Start, conditions: Conditions) -> Conditions {
        let members = &self.members[start.member..];
        let has_telling = members
            .iter()
            .any(|member| self.paths[member.path].is_telling);
        let mut object = Object {
            path,
            members,
            text: &self.text,
            first_find: start.find,
            paths: &mut self.paths,
            finds: &mut self.finds,
            found: self.found,
        };
        let told = object.found.request.spec.format;
        let may_be = |format| told.is_none_or(|told| told == format);
        let is_of_format = has_telling
            && (may_be(Format::Misp) && misp::read(&mut object)
                || may_be(Format::Stix) && self.indicators.read(&mut object)
                || may_be(Format::Crowdsec) && crowdsec::read(&mut object)
                || (may_be(Format::Nft) || may_be(Format::Ipset)) && sets::read(&mut object));
        if !is_of_format {
            let address = object.add_addresses(has_telling);
            object.add_names(if self.open_addresses > 0 {
                Some(Kind::Plain)
            } else {
                address
            });
        }
        let [addresses, names] = start.found_since(object.finds);
        if !is_of_format && addresses > 0 && (has_telling || conditions.addresses.is_opposed) {
            object.apply_verdicts(addresses);
            if conditions.addresses.is_opposed
                && members.iter().any(|member| member.may_hold_address)
            {
                object.decide(Fate::LeftOut(Omission::Marked));
            }
        }
        if !is_of_format && names > 0 && (has_telling || conditions.names.is_opposed) {
            object.apply_verdicts_to_names(conditions.names.is_opposed);
        }
        self.members.truncate(start.member);
        self.text.truncate(start.text);
        self.finds.conditions_seen |= conditions.addresses.seen;
        // The nearest object with a condition's field decides.
        if conditions.addresses.seen != 0 {
            for find in &mut self.finds.all[start.find..] {
                let Findings { seen, met, .. } = if find.is_name {
                    conditions.names
                } else {
                    conditions.addresses
                };
                if seen & !met & !find.conditions_met != 0 {
                    find.fate = Fate::Dropped;
                }
                find.conditions_met |= met;
            }
        }
        conditions.outside([addresses, names])
    }

    pub fn finish(mut self) -> Result<()> {
        let origin = self.found.request.origin;
        if let Some(next) = self.shape.next_page.filter(|_| !self.shape.is_last_page) {
            bail!(
                Limit,
                "{origin}: this is one page of a longer list, as its `{}` says; ask for all of it at once, or join the pages in a file",
                self.paths[next].text
            );
        }
        let first_address = self.finds.all.iter().find(|find| !find.is_name);
        if let Some(find) = first_address.filter(|_| self.finds.addresses == 1) {
            let path = &self.paths[find.path];
            let is_listed =
                path.text.contains(['[', '*']) || path.names > 0 || find.fate != Fate::Open;
            let is_lone = find.kind != Kind::OfFormat && (self.shape.has_error || !is_listed);
            let is_doubted =
                is_lone && (self.shape.has_error || !self.found.request.trusts_lone_address);
            self.found.suspicion = is_doubted.then_some(LONE_ADDRESS);
        }
        if self.shape.has_error
            && self.finds.addresses == 0
            && matches!(self.found.format, Format::Json | Format::Yaml)
        {
            self.found.suspicion =
                Some("it says that there was an error, and its names may be those of a message");
        }
        let has_format_marks = self
            .paths
            .all
            .iter()
            .any(|path| ["Event", "nftables"].contains(&path.name.as_str()));
        let is_empty_feed = self.shape.has_empty_array && !self.shape.has_full_array;
        let was_filtered =
            self.finds.has_candidates(&self.paths) && self.found.request.spec.picks();
        self.found.may_be_empty = !self.shape.has_error
            && (!matches!(self.found.format, Format::Json | Format::Yaml)
                || has_format_marks
                || is_empty_feed
                || was_filtered);
        self.found.complaint_if_empty =
            Some("no address, prefix, range or host name is a value in this file".into());
        self.finds.settle(self.found, &mut self.paths)?;
        sets::refuse_rules(self.found, &self.paths)
    }
}
