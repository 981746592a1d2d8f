//! Gathers a file's rules into chains, and its addresses into sets.
//!
//! Neighbouring rules that differ only in their addresses make one step, with one place, so a
//! million bans take no more memory than their entries.
//!
//! A statement that removes or moves what the file has added is not followed. The file is refused
//! instead.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::rule::{ChainId, Member, Order, Rule, Target, Terms};
use crate::Error;
use crate::list::doubt::Omission;
use crate::list::gather::found::Found;
use crate::list::gather::places::{Exception, PlaceId, Rank, Standing};
use crate::list::gather::refusal::refusal;
use crate::list::spec::Format;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Step {
    pub(super) terms: Terms,
    pub(super) side: Side,
    /// The set that the step names, unless the step has addresses of its own.
    pub(super) set: Option<PlaceId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Anyone,
    Sources,
    Destinations,
}

/// Which packets enter a chain without a jump.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::list) enum Hook {
    /// The file doesn't say, so all packets enter unless a rule calls the chain.
    #[default]
    Unknown,
    /// No packets enter, since the file has made the chain for its own rules to call.
    None,
    Incoming,
    /// Only some packets enter, such as those that this host sends.
    Part,
}

#[derive(Default)]
pub(in crate::list) struct Chain {
    pub hook: Hook,
    pub has_interface: bool,
    pub(super) key: String,
    pub(super) steps: VecDeque<(Step, PlaceId)>,
    pub(super) last_matches: Vec<(Step, PlaceId)>,
    pub(super) is_called: bool,
    pub(super) is_walked: bool,
}

/// The state of one file's firewall. Chains and sets are known by keys. A key is a name, which
/// [`key`] may put within a table.
pub(in crate::list) struct Firewall<'f, 'r> {
    pub found: &'f mut Found<'r>,
    /// The line that is being read.
    pub line: u32,
    /// The last line that changed what earlier ones mean. A line like it must be read in full.
    pub last_edit: u32,
    pub error: Option<Error>,
    pub chains: Vec<Chain>,
    chain_ids: HashMap<String, ChainId>,
    set_ids: HashMap<String, PlaceId>,
    /// Each set, with the sets within it.
    pub(super) sets: HashMap<PlaceId, Vec<PlaceId>>,
    set_names: HashSet<String>,
    /// The sets that hold every address.
    sets_of_anyone: HashSet<PlaceId>,
    /// The keys and the tables that something has been added to. The empty key is the whole file.
    filled: HashSet<String>,
    /// The steps that further rules may join, since no rule with another target has come after them.
    open_steps: HashMap<Step, PlaceId>,
    last_target: Target,
    /// The rank of the last step that was walked.
    pub(super) rank: Rank,
    pub(super) work: usize,
    /// The places that are dropped on some interfaces only.
    pub(super) on_interface: HashSet<PlaceId>,
}

pub(in crate::list) fn key(table: &str, name: &str) -> String {
    format!("{table}\n{name}")
}

pub(super) fn name_in(key: &str) -> &str {
    key.rsplit('\n').next().unwrap_or(key)
}

/// Whether fail2ban made a chain or a set. Its members are banned, though its rule names the jail's ports.
pub(super) fn is_of_fail2ban(key: &str) -> bool {
    let starts = ["f2b-", "fail2ban-", "addr-set-", "addr6-set-"];
    starts.iter().any(|start| name_in(key).starts_with(start))
}

impl<'f, 'r> Firewall<'f, 'r> {
    /// Rules are in the chain with the empty key unless they say otherwise.
    pub fn new(found: &'f mut Found<'r>) -> Self {
        Self {
            found,
            line: 0,
            last_edit: 0,
            error: None,
            chains: vec![Chain::default()],
            chain_ids: HashMap::from_iter([(String::new(), 0)]),
            set_ids: HashMap::default(),
            sets: HashMap::default(),
            set_names: HashSet::default(),
            sets_of_anyone: HashSet::default(),
            filled: HashSet::default(),
            open_steps: HashMap::default(),
            last_target: Target::None,
            rank: Rank::default(),
            work: 0,
            on_interface: HashSet::default(),
        }
    }

    /// Refuses the file. `deed` says what the current line does that can't be followed.
    pub fn refuse(&mut self, deed: &str) {
        let source = match self.found.format {
            Format::Iptables | Format::Ipset => "the output of `ipset save` and `iptables-save`",
            Format::Nft => "the output of `nft list ruleset`",
            Format::Mikrotik => "the output of `/ip firewall export`",
            Format::Cisco => "the output of `show running-config`",
            Format::Netsh => "the output of `netsh advfirewall firewall show rule name=all`",
            _ => "a file with just the rules that are in force, in their order,",
        };
        let (request, line) = (self.found.request, self.line);
        let cause = format!("line {line} {deed}, which is not followed. Give {source} instead");
        self.error = Some(refusal(request, &cause, &[]));
    }

    /// Notes that something has been added under this key, for [`Self::edit`].
    pub fn fill(&mut self, key: &str) {
        let table = key.split('\n').next().unwrap_or(key);
        self.filled.extend([key, table, ""].map(String::from));
    }

    /// Takes a statement that removes or moves the contents of a chain, a set or a table. That does
    /// no harm while there are no contents, as at the start of a script.
    pub fn edit(&mut self, key: &str) {
        self.last_edit = self.line;
        let set = self.set_ids.get(key);
        if set.map_or(self.filled.contains(key), |set| self.has_members(set)) {
            self.refuse("removes or moves what earlier lines have added");
        }
    }

    fn has_members(&self, set: &PlaceId) -> bool {
        !self.found.places[*set].entries.is_empty() || !self.sets[set].is_empty()
    }

    pub fn chain(&mut self, key: &str) -> ChainId {
        if let Some(&chain) = self.chain_ids.get(key) {
            return chain;
        }
        // The limit on places holds for chains too.
        self.found.places.add("", Standing::Ignored);
        let mut chain = Chain::default();
        chain.key.push_str(key);
        chain.hook = match name_in(key).to_ascii_lowercase().as_str() {
            "input" | "forward" | "prerouting" => Hook::Incoming,
            "output" | "postrouting" => Hook::Part,
            _ => Hook::Unknown,
        };
        self.chains.push(chain);
        self.chain_ids.insert(key.into(), self.chains.len() - 1);
        self.chains.len() - 1
    }

    /// Does the same as [`Self::chain`], for a statement that creates the chain.
    pub fn declare(&mut self, key: &str) -> ChainId {
        let chain = self.chain(key);
        if self.chains[chain].hook == Hook::Unknown {
            self.chains[chain].hook = Hook::None;
        }
        chain
    }

    pub fn set(&mut self, key: &str) -> PlaceId {
        let known = self.set_ids.get(key).copied();
        known.unwrap_or_else(|| self.new_set(key))
    }

    /// Makes the set that `key` means from now on. The line's number is added to its name if
    /// another set has that name.
    fn new_set(&mut self, key: &str) -> PlaceId {
        let mut name = name_in(key).to_string();
        if !self.set_names.insert(name.clone()) {
            name = format!("{name}-line-{}", self.line);
        }
        let set = self.found.places.add(&name, Standing::Open);
        self.set_ids.insert(key.into(), set);
        self.sets.insert(set, Vec::new());
        set
    }

    /// Gives a variable a new value, which may include its old value. Earlier rules keep the old
    /// value.
    pub fn assign(&mut self, name: &str) -> PlaceId {
        self.last_edit = self.line;
        let old = self.set_ids.get(name).copied();
        self.set_ids.extend(old.map(|old| (key("old", name), old)));
        self.new_set(name)
    }

    /// Reads `$name` or `${name}`.
    pub fn variable(&mut self, word: &str) -> Member {
        let text = word.trim_matches(['$', '{', '}']);
        let name = text.split(['/', '.', ':', '}']).next().unwrap_or(text);
        let set = self.set_ids.get(name).filter(|_| name != text);
        if set.is_some_and(|&set| !self.found.places[set].entries.is_empty()) {
            self.refuse("joins a variable to more text");
        }
        Member::Set(text.into())
    }

    fn is_anyone(&self, member: &Member) -> bool {
        let holds_all = |set| self.sets_of_anyone.contains(set);
        match member {
            Member::Entry(entry, _) => entry.prefix_len() == Some(0),
            Member::Set(key) => self.set_ids.get(key).is_some_and(holds_all),
            Member::Unknown => false,
        }
    }

    pub fn add_to_set(&mut self, set: PlaceId, member: Member) {
        match member {
            _ if self.is_anyone(&member) => _ = self.sets_of_anyone.insert(set),
            Member::Entry(entry, line) => self.found.push(set, entry, line),
            Member::Set(name) => {
                let is_itself = self.set(&name) == set;
                let inner = self.set(&if is_itself { key("old", &name) } else { name });
                self.sets.entry(set).or_default().push(inner);
            }
            Member::Unknown => {}
        }
    }

    /// Adds a member that counts for some ports only, as `192.0.2.1 . 22` does.
    pub fn add_with_port(&mut self, set: PlaceId, member: Member) {
        let name = format!("{}-ports", self.found.places[set].name);
        let standing = Standing::Aside(Omission::PartOfTraffic);
        let with_ports = self.found.places.named(&name, standing);
        self.add_to_set(with_ports, member);
    }

    /// Adds a member that a set's wider members don't cover after all.
    pub fn add_exception(&mut self, set: PlaceId, member: Member) {
        let wider = Exception::WiderEntries(Some(set));
        let exceptions = self.found.places.of_exceptions(Omission::Opposite, wider);
        self.add_to_set(exceptions, member);
    }

    /// Counts the addresses of a rule or a member that is not in force.
    pub fn switch_off(&mut self, members: Vec<Member>) {
        for member in members {
            if let Member::Entry(entry, line) = member {
                self.found.leave_out(Omission::SwitchedOff, entry, line);
            }
        }
    }

    pub fn add(&mut self, mut rule: Rule) {
        let terms = &mut rule.terms;
        if terms.target != Target::None && terms.target != self.last_target {
            self.last_target = terms.target;
            self.open_steps = HashMap::default();
        }
        if let Target::Jump(chain) = terms.target {
            self.chains[chain].is_called = true;
        }
        let is_jail = |member: &Member| matches!(member, Member::Set(key) if is_of_fail2ban(key));
        terms.is_partial &= !rule.sources.iter().any(is_jail);
        rule.sources.retain(|member| !self.is_anyone(member));
        rule.destinations.retain(|member| !self.is_anyone(member));
        terms.is_partial |= !rule.destinations.is_empty();
        let (side, members) = match (rule.sources.is_empty(), rule.destinations.is_empty()) {
            (true, true) => (Side::Anyone, vec![Member::Unknown]),
            (true, false) => (Side::Destinations, rule.destinations),
            (false, _) => (Side::Sources, rule.sources),
        };
        for member in members {
            let set = match &member {
                Member::Set(key) => Some(self.set(key)),
                _ => None,
            };
            let terms = rule.terms;
            let place = self.place_of(Step { terms, side, set });
            if let Member::Entry(entry, line) = member {
                self.found.push(place, entry, line);
            }
        }
    }

    fn place_of(&mut self, step: Step) -> PlaceId {
        if let Some(&place) = self.open_steps.get(&step) {
            return place;
        }
        let place = self.found.places.add("", Standing::Ignored);
        self.open_steps.insert(step, place);
        self.fill(&self.chains[step.terms.chain].key.clone());
        let chain = &mut self.chains[step.terms.chain];
        match step.terms.order {
            Order::First => chain.steps.push_front((step, place)),
            Order::Last | Order::ByLength => chain.steps.push_back((step, place)),
            Order::LastMatch => chain.last_matches.push((step, place)),
        }
        place
    }
}
