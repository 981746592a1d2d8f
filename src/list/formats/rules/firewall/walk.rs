//! Walks a firewall's chains as a packet would, and gives each place and each set its standing.
//!
//! A blocklist wants the sources that are dropped, and an allowlist those that are passed.

use foldhash::HashSet;

use super::chains::{Chain, Firewall, Hook, Side, Step, is_of_fail2ban, name_in};
use super::rule::{ChainId, DROP, Order, Target};
use crate::Result;
use crate::base::address::IpRange;
use crate::list::doubt::Omission;
use crate::list::gather::places::{Exception, Place, PlaceId, Standing, as_field};
use crate::list::gather::refusal::refusal;
use crate::list::spec::Action;
use crate::list::store::private::private_networks;
use crate::list::syntax::vocabulary::Stance;

/// A chain that is called through more chains than this is taken to be unknown.
const MAX_DEPTH: usize = 100;
/// A chain is walked once for each call. This bounds the steps walked and the exceptions copied.
const MAX_WORK: usize = 20_000_000;

/// What happens to every packet that meets a target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    None,
    Whole(Stance),
    Part(Stance),
    /// The file lacks this chain.
    Unknown(ChainId),
}

/// A place's standing, its name, and the entries from which its addresses are excepted.
type Judgement = (Standing, String, Option<Exception>);

/// The conditions that a packet has met on its way to a step.
#[derive(Clone, Copy, Default)]
struct Path {
    is_partial: bool,
    has_interface: bool,
    is_unreached: bool,
    depth: usize,
}

impl Firewall<'_, '_> {
    /// True if the rules decide what the sets are for. They don't if the user picks lines with
    /// `where`, or if the list only labels.
    fn judges_sets(&self) -> bool {
        self.found.request.spec.conditions.is_empty() && self.found.request.action != Action::Label
    }

    /// Gives each place and each set its standing.
    pub fn finish(mut self) -> Result<()> {
        for chain in &mut self.chains {
            chain.steps.extend(chain.last_matches.drain(..).rev());
        }
        if self.judges_sets() && self.chains.iter().any(|chain| !chain.steps.is_empty()) {
            for &set in self.sets.keys() {
                self.found.places[set].standing = Standing::Aside(Omission::OtherPlace);
            }
        }
        // A file without hooks is a part of a firewall, whose other parts may call its chains.
        let is_hooked = |chain: &Chain| matches!(chain.hook, Hook::Incoming | Hook::Part);
        let has_hooks = self.chains.iter().any(is_hooked);
        let mut ids = Vec::from_iter(0..self.chains.len());
        ids.sort_by_key(|&id| self.chains[id].is_called);
        for id in ids {
            let chain = &self.chains[id];
            let path = Path {
                is_partial: chain.hook == Hook::Part,
                has_interface: chain.has_interface,
                is_unreached: chain.is_called || chain.hook == Hook::None && has_hooks,
                depth: 0,
            };
            if !chain.is_walked {
                self.rank.first_chain = id;
                self.walk(id, path);
            }
        }
        if self.work > MAX_WORK {
            let cause = "its chains call each other too often to be followed";
            return Err(refusal(self.found.request, cause, &[]));
        }
        let (found, private) = (self.found, private_networks());
        for place in self.on_interface {
            let entries = std::mem::take(&mut found.places[place].entries);
            let own = found.places.add("", Standing::Aside(Omission::OwnNetwork));
            for (line, entry) in entries.iter() {
                let holds =
                    |net: &IpRange| net.contains(entry.first()) && net.contains(entry.last());
                let is_private = private.iter().any(holds);
                found.push(if is_private { own } else { place }, entry, line);
            }
        }
        // A dropped set may be empty today. But that is accepted only if no unread place may hold
        // its addresses.
        let is_dropped = |&set: &PlaceId| found.places[set].standing == Standing::Sure;
        let has_dropped_set = self.sets.keys().any(is_dropped);
        let unread = [Omission::OtherPlace, Omission::InText, Omission::Unreached];
        let mut filled = found.places.all.iter().filter(|it| !it.entries.is_empty());
        let is_unread = |place: &Place| unread.map(Standing::Aside).contains(&place.standing);
        found.may_be_empty |= has_dropped_set && !filled.any(is_unread);
        self.error.map_or(Ok(()), Err)
    }

    /// Judges the steps of a chain in their order, and returns what it does to every packet.
    fn walk(&mut self, id: ChainId, mut path: Path) -> Outcome {
        let (chain, action) = (&mut self.chains[id], self.found.request.action);
        if chain.steps.is_empty() || path.depth > MAX_DEPTH || self.work > MAX_WORK {
            return Outcome::Unknown(id);
        }
        chain.is_walked = true;
        path.is_partial &= !is_of_fail2ban(&chain.key);
        // The steps are taken out of the chain while it is walked, so a loop of jumps ends.
        let steps = std::mem::take(&mut chain.steps);
        self.work += 10 * steps.len();
        // A return spares a source from this chain. It counts as a pass for an allowlist only if
        // the other sources are dropped.
        let drops_rest =
            |(step, _): &(Step, _)| step.side == Side::Anyone && step.terms.target == DROP;
        let is_return_a_pass = action != Action::Allow || steps.iter().any(drops_rest);
        let (mut for_all, mut returned) = (None, Vec::new());
        // The verdicts that some packets have met before, whatever their source.
        let mut earlier = Vec::new();
        for &(step, place) in &steps {
            let (terms, mut here) = (step.terms, path);
            here.is_partial |= terms.is_partial;
            here.has_interface |= terms.has_interface;
            let outcome = match terms.target {
                Target::Verdict(stance) => Outcome::Whole(stance),
                Target::Return if is_return_a_pass => Outcome::Whole(Stance::Allows),
                Target::Return | Target::None => Outcome::None,
                Target::Jump(called) => {
                    let mut inner = here;
                    inner.is_partial |= step.side != Side::Anyone;
                    inner.depth += 1;
                    self.walk(called, inner)
                }
            };
            self.rank.position += 1;
            let is_for_all = !terms.is_partial && !terms.has_interface && !terms.is_negated;
            match outcome {
                _ if step.side != Side::Anyone => {
                    let spared = self.judge(step, step.set.unwrap_or(place), outcome, here);
                    returned.extend(spared.iter().filter(|_| terms.target == Target::Return));
                }
                _ if is_for_all && terms.target == Target::Return => {
                    for_all.get_or_insert(Outcome::None);
                    path.is_unreached = true;
                }
                Outcome::Whole(stance) if is_for_all => {
                    let part = earlier.contains(&stance.opposite()).then_some(stance);
                    for_all.get_or_insert(part.map_or(outcome, Outcome::Part));
                    let is_own = terms.target == Target::Verdict(stance);
                    path.is_unreached |= is_own && stance.is_against(action);
                }
                Outcome::Whole(stance) | Outcome::Part(stance) if !earlier.contains(&stance) => {
                    earlier.push(stance)
                }
                _ => {}
            }
        }
        self.chains[id].steps = steps;
        // A return spares a source from the rest of this chain, and from the jump, which has the next rank.
        for place in returned {
            if let Some(Exception::LaterRules(_, last)) = &mut self.found.places[place].exception {
                *last = self.rank.position + 1;
            }
        }
        let for_some = (earlier == [Stance::Denies]).then_some(Outcome::Part(Stance::Denies));
        let for_all = for_all.filter(|&outcome| outcome != Outcome::None);
        for_all.or(for_some).unwrap_or(Outcome::None)
    }

    /// Applies a step's outcome to its place, or to its set and the sets within that. Returns the
    /// places that have become exceptions.
    fn judge(&mut self, step: Step, place: PlaceId, outcome: Outcome, path: Path) -> Vec<PlaceId> {
        let (standing, name, exception) = self.standing_of(step, outcome, path);
        let is_dropped = matches!(outcome, Outcome::Whole(Stance::Denies));
        let is_judged = step.set.is_none() || self.judges_sets();
        let mut waiting = Vec::from_iter(is_judged.then_some(place));
        let (mut seen, mut spared) = (HashSet::default(), Vec::new());
        while let Some(mut id) = waiting.pop() {
            self.work += 1;
            if !seen.insert(id) || self.work > MAX_WORK {
                continue;
            }
            waiting.extend(self.sets.get(&id).into_iter().flatten());
            let place = &mut self.found.places[id];
            // A place gets the best standing that any rule gives it, unless an earlier rule has
            // made it an exception.
            if standing < place.standing && place.exception.is_none() {
                place.standing = standing;
                place.rank = Some(self.rank);
                if step.set.is_none() {
                    place.name = as_field(&name);
                }
                let counts = standing == Standing::Sure || exception.is_some();
                if counts && is_dropped && path.has_interface {
                    self.on_interface.insert(id);
                }
            } else if exception.is_some() {
                // A place can be only one exception, so each further exception gets a copy of its
                // addresses.
                self.work += 100 + place.entries.len();
                let entries = place.entries.iter().collect();
                id = self.found.places.add("", Standing::Ignored);
                self.found.places[id].entries = entries;
            }
            if exception.is_some() {
                self.found.places[id].exception = exception;
                spared.push(id);
            }
        }
        spared
    }

    fn standing_of(&self, step: Step, outcome: Outcome, path: Path) -> Judgement {
        let action = self.found.request.action;
        let aside = |why, name: &str| (Standing::Aside(why), name.to_string(), None);
        let name_of = |id: ChainId| name_in(&self.chains[id].key);
        let (stance, is_partial) = match outcome {
            Outcome::None => return aside(Omission::NoVerdict, "other-rules"),
            Outcome::Unknown(id) => return aside(Omission::OtherPlace, name_of(id)),
            Outcome::Whole(stance) => (stance, path.is_partial),
            Outcome::Part(stance) => (stance, true),
        };
        let is_against = stance.is_against(action);
        let verdict = match stance {
            Stance::Denies => "dropped",
            Stance::Allows => "passed",
        };
        let destinations = || format!("{verdict}-destinations");
        match step.side {
            // The sources that the opposite verdict leaves out may be the ones that the user wants.
            _ if step.terms.is_negated && is_against => aside(Omission::OtherPlace, "negated"),
            _ if step.terms.is_negated => aside(Omission::Opposite, "negated"),
            Side::Destinations if is_against => aside(Omission::Opposite, &destinations()),
            Side::Destinations => aside(Omission::Destination, &destinations()),
            _ if is_against => {
                let exception = match step.terms.order {
                    Order::ByLength => Exception::WiderEntries(None),
                    _ => Exception::LaterRules(self.rank, usize::MAX),
                };
                // Blocking a source that some port lets in would lock it out, while allowing it
                // does no harm.
                let spares = action == Action::Block || !is_partial;
                let standing = Standing::Aside(Omission::Opposite);
                (standing, verdict.into(), spares.then_some(exception))
            }
            _ if path.is_unreached => aside(Omission::Unreached, "unreached"),
            _ if is_partial => aside(Omission::PartOfTraffic, &format!("partly-{verdict}")),
            _ if action == Action::Label => (Standing::Open, verdict.into(), None),
            _ => (Standing::Sure, verdict.into(), None),
        }
    }
}
