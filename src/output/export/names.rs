//! The listed host names, for a resolver to block.
//!
//! A resolver goes by the longest name that has a rule. So a name gets a rule only where it, or what
//! is below it, fares otherwise than what is below its parent.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::Arc;

use crate::Timestamp;
use crate::base::host_name::{is_public_suffix, last_label, suffixes};
use crate::base::keys::random_seed;
use crate::base::log::warn;
use crate::base::text::counted;
use crate::list::{Action, List};
use crate::policy::NameTable;

/// A zone's own name is added to each of its names, and DNS carries 253 characters in all. This leaves it 50.
const MAX_LEN_IN_ZONE: usize = 200;

/// Which names the resolver blocks.
#[derive(Clone, Copy)]
struct Fate {
    itself: bool,
    below: bool,
    /// What would become of both without a rule.
    inherited: bool,
}

struct Tree(NameTable);

impl Tree {
    fn new(lists: &[Arc<List>]) -> io::Result<Self> {
        NameTable::new(lists, random_seed()).map(Self)
    }

    fn blocks(&self, name: &[u8]) -> bool {
        self.0
            .find(name)
            .is_some_and(|listing| !listing.rests_on_url_path)
    }

    /// No entry has a star as a label, so that stands for all that have no entry of their own.
    fn blocks_below(&self, name: &[u8]) -> bool {
        self.blocks(&[b"*.", name].concat())
    }

    fn fate(&self, name: &[u8]) -> Fate {
        Fate {
            itself: self.blocks(name),
            below: self.blocks_below(name),
            inherited: suffixes(name)
                .nth(1)
                .is_some_and(|parent| self.blocks_below(parent)),
        }
    }

    /// The names that need a rule, in order.
    fn turning_points<'a>(&self, lists: &'a [Arc<List>]) -> Vec<(&'a [u8], Fate)> {
        let deciding = lists.iter().filter(|list| list.action() != Action::Label);
        let mut names = Vec::from_iter(
            deciding
                .flat_map(|list| list.names.iter())
                .map(|entry| entry.name),
        );
        names.sort_unstable();
        names.dedup();
        let rests_on_path = |name: &[u8]| self.0.find(name).is_some_and(|it| it.rests_on_url_path);
        if let count @ 1.. = names.iter().filter(|name| rests_on_path(name)).count() {
            warn(format_args!(
                "left out {} known only from a URL with a path or from running text, since such a host may serve harmless pages too",
                counted(count as u64, "host name that is", "host names that are")
            ));
        }
        let fates = names.into_iter().map(|name| (name, self.fate(name)));
        fates
            .filter(|(_, fate)| fate.itself != fate.inherited || fate.below != fate.inherited)
            .collect()
    }
}

/// The zone's names are relative, so the resolver's configuration may give it any name.
pub(super) fn write_rpz(lists: &[Arc<List>], out: &mut impl Write) -> io::Result<()> {
    let tree = Tree::new(lists)?;
    let mut rules = tree.turning_points(lists);
    // Below a label such as `rpz-client-ip` a name would be a rule for addresses or clients.
    let count = rules.len();
    rules.retain(|(name, _)| {
        name.len() <= MAX_LEN_IN_ZONE && !last_label(name).starts_with(b"rpz-")
    });
    if rules.len() < count {
        let names = counted((count - rules.len()) as u64, "host name", "host names");
        warn(format_args!(
            "left out {names} that a zone can't hold: those of over {MAX_LEN_IN_ZONE} characters, and those that end in a label like rpz-ip"
        ));
    }
    // A wildcard of DNS does not reach past a name that has others below it. So such names need rules too.
    let within_wildcards = rules.iter().filter(|(_, fate)| fate.inherited);
    let between: BTreeSet<_> = within_wildcards
        .flat_map(|(name, _)| {
            suffixes(name)
                .skip(1)
                .take_while(|parent| tree.fate(parent).inherited)
        })
        .filter(|parent| {
            rules
                .binary_search_by_key(parent, |&(name, _)| name)
                .is_err()
        })
        .collect();
    rules.extend(between.into_iter().map(|name| (name, tree.fate(name))));

    let serial = Timestamp::now().seconds() as u32;
    writeln!(
        out,
        "$TTL 300\n@ IN SOA localhost. hostmaster.localhost. {serial} 3600 600 604800 300\n@ IN NS localhost."
    )?;
    for (name, fate) in rules {
        for (star, is_blocked) in [("", fate.itself), ("*.", fate.below)] {
            if is_blocked || fate.inherited {
                let target = if is_blocked { "." } else { "rpz-passthru." };
                writeln!(out, "{star}{} CNAME {target}", name.escape_ascii())?;
            }
        }
    }
    Ok(())
}

/// A line of dnsmasq is for a name and all below it, or with a star for what is below alone.
pub(super) fn write_dnsmasq(lists: &[Arc<List>], out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "# For dnsmasq 2.86 or later. Earlier versions would block more than is listed."
    )?;
    for (name, fate) in Tree::new(lists)?.turning_points(lists) {
        let mut write = |star: &str, is_blocked: bool| match is_blocked {
            true => writeln!(out, "local=/{star}{}/", name.escape_ascii()),
            false => writeln!(out, "server=/{star}{}/#", name.escape_ascii()),
        };
        if fate.itself != fate.inherited {
            write("", fate.itself)?;
        }
        // Read as a list again, a public suffix without a star would cover only itself.
        if fate.below != fate.itself || fate.below && is_public_suffix(name) {
            write("*.", fate.below)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::list::Reach;

    fn read(action: Action, text: impl AsRef<[u8]>) -> Arc<List> {
        Arc::new(List::read("x", action, text.as_ref()).unwrap())
    }

    fn exports(lists: &[Arc<List>]) -> [String; 2] {
        let (mut rpz, mut dnsmasq) = (Vec::new(), Vec::new());
        write_rpz(lists, &mut rpz).unwrap();
        write_dnsmasq(lists, &mut dnsmasq).unwrap();
        [rpz, dnsmasq].map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn only_the_names_at_which_something_changes_get_rules() {
        let blocked = "bad.example\nwww.bad.example\nhttp://alone.example/\nhttp://files.example/a\n192.0.2.1\n";
        let [rpz, dnsmasq] = exports(&[
            read(Action::Block, blocked),
            read(Action::Allow, "ok.a.bad.example\n"),
        ]);
        assert_eq!(
            rpz.lines().skip(3).collect_vec(),
            [
                "alone.example CNAME .",
                "bad.example CNAME .",
                "*.bad.example CNAME .",
                "ok.a.bad.example CNAME rpz-passthru.",
                "*.ok.a.bad.example CNAME rpz-passthru.",
                "a.bad.example CNAME .",
                "*.a.bad.example CNAME .",
            ]
        );
        assert_eq!(
            dnsmasq.lines().skip(1).collect_vec(),
            [
                "local=/alone.example/",
                "server=/*.alone.example/#",
                "local=/bad.example/",
                "server=/ok.a.bad.example/#"
            ]
        );
    }

    #[test]
    fn no_name_becomes_a_rule_for_clients_or_is_too_long_for_its_zone() {
        let long = ["a".repeat(60).as_str(); 4].join(".");
        let [rpz, _] = exports(&[read(
            Action::Block,
            format!("||1.0.0.0.0.rpz-client-ip^\n||{long}^\n"),
        )]);
        assert_eq!(rpz.lines().count(), 3, "{rpz}");
    }

    #[test]
    fn an_export_that_is_read_again_blocks_the_same_names() {
        let mut rng = fastrand::Rng::with_seed(29);
        let random_name = |rng: &mut fastrand::Rng| {
            let labels = (0..rng.usize(1..5)).map(|_| ["a", "co", "uk"][rng.usize(..3)]);
            labels.collect_vec().join(".")
        };
        let mut blocked = 0;
        for _ in 0..50 {
            let lists = [(Action::Block, 20), (Action::Block, 20), (Action::Allow, 3)].map(
                |(action, count)| {
                    let entries =
                        (0..count).map(|_| (random_name(&mut rng), Reach::ALL[rng.usize(..8)]));
                    Arc::new(List::of_names(action, &entries.collect_vec()))
                },
            );
            let tree = Tree::new(&lists).unwrap();
            for export in exports(&lists) {
                let again = Tree::new(&[read(Action::Block, &export)]).unwrap();
                for name in (0..40).map(|_| random_name(&mut rng)) {
                    assert_eq!(
                        again.blocks(name.as_bytes()),
                        tree.blocks(name.as_bytes()),
                        "{name} in {export}"
                    );
                    blocked += usize::from(tree.blocks(name.as_bytes()));
                }
            }
        }
        assert!((800..3200).contains(&blocked), "{blocked}");
    }
}
