//! Which interfaces the names of `-i` and `--inside` stand for, so that each packet is judged once.
//!
//! A packet that comes in passes from a card to its VLAN, and from a port to its bridge or bond. Where
//! several of those are matched, only the one that sees all their packets is selected. A bridge doesn't
//! see the frames that it forwards, so it stands for its ports only on the inside.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::links::{self, Framing, Link};
use super::names::{InterfaceNames, matches};

/// Linux stacks at most this many devices on each other.
const MAX_DEPTH: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Selection {
    /// The interfaces that the plain names of `-i` stand for.
    pub named: Vec<Link>,
    /// The further interfaces that the patterns of `-i` stand for.
    pub matched: Vec<Link>,
    pub inside: Vec<Link>,
    /// The indexes of the inside interfaces, and of those whose packets they see.
    pub facing_inside: BTreeSet<u32>,
    /// The indexes of the interfaces that share packets with an inside one, and so can't be outer ones.
    pub with_inside: BTreeSet<u32>,
    /// The same for those that share packets with an outer interface.
    pub with_outer: BTreeSet<u32>,
    /// The names of an outer and an inside interface that see the same packets, if there are such.
    pub conflict: Option<[String; 2]>,
}

/// All interfaces by their indexes.
struct Stack<'a>(BTreeMap<u32, &'a Link>);

impl<'a> Stack<'a> {
    fn master_of(&self, link: &Link) -> Option<&'a Link> {
        let index = link.master.filter(|_| link.is_port())?;
        self.0.get(&index).copied()
    }

    fn parent_of(&self, link: &Link) -> Option<&'a Link> {
        self.0.get(&link.vlan_parent()?).copied()
    }

    /// The indexes of `link` and of the interfaces that see all its packets too: its masters and its parents.
    fn seeing(&self, link: &'a Link) -> BTreeSet<u32> {
        let masters = std::iter::successors(Some(link), |link| self.master_of(link));
        let parents = std::iter::successors(Some(link), |link| self.parent_of(link));
        let both = masters.take(MAX_DEPTH).chain(parents.take(MAX_DEPTH));
        both.map(|link| link.index).collect()
    }

    /// The indexes of `link` and of the interfaces that its packets may have come in through.
    fn beneath(&self, link: &'a Link) -> BTreeSet<u32> {
        let mut found = BTreeSet::from([link.index]);
        let mut waiting = vec![link];
        while let Some(upper) = waiting.pop() {
            let is_port = |it: &&Link| it.is_port() && it.master == Some(upper.index);
            let ports = self.0.values().copied().filter(is_port);
            let lower = ports.chain(self.parent_of(upper));
            waiting.extend(lower.filter(|link| found.insert(link.index)));
        }
        found
    }

    /// Whether `link` has ports, and `is_so` holds for them all.
    fn has_only_ports(&self, link: &Link, is_so: impl Fn(&Link) -> bool) -> bool {
        let is_port = |it: &&&Link| it.is_port() && it.master == Some(link.index);
        let mut ports = self.0.values().filter(is_port).peekable();
        ports.peek().is_some() && ports.all(|port| is_so(port))
    }

    /// Whether others of the `chosen` outer interfaces see every packet that arrives on `link`.
    fn is_covered_outside(&self, link: &'a Link, chosen: &BTreeSet<u32>) -> bool {
        let bond = self.master_of(link).filter(|it| it.kind != "bridge");
        let lower = |link: &&'a Link| self.0.get(&link.lower_index()?).copied();
        let parents = std::iter::successors(lower(&link), lower).take(MAX_DEPTH);
        let is_chosen = |link: &Link| chosen.contains(&link.index);
        parents.chain(bond).any(is_chosen)
            || link.kind == "bridge" && self.has_only_ports(link, is_chosen)
    }

    /// Whether another of the `chosen` inside interfaces sees all that `link` sends to this host or through it.
    fn is_covered(&self, link: &'a Link, chosen: &BTreeSet<u32>) -> bool {
        let mut others = self.seeing(link).into_iter().filter(|&it| it != link.index);
        others.any(|index| chosen.contains(&index))
    }
}

/// A pattern stands for no loopback, and for no link whose packets the kernel program can't read.
fn fits(link: &Link, pattern: &str) -> bool {
    let is_usable = link.hardware != libc::ARPHRD_LOOPBACK && link.framing() != Framing::Other;
    is_usable && matches(pattern, &link.name)
}

fn indexes<'a>(links: impl IntoIterator<Item = &'a &'a Link>) -> BTreeSet<u32> {
    links.into_iter().map(|link| link.index).collect()
}

impl Selection {
    pub fn read(names: &InterfaceNames) -> io::Result<Self> {
        Ok(Self::among(names, &links::all()?))
    }

    /// Selects among `links`. If several names fit an interface, a plain name wins over a pattern,
    /// and then `--inside` wins over `-i`.
    fn among(names: &InterfaceNames, links: &[Link]) -> Self {
        let stack = Stack(links.iter().map(|link| (link.index, link)).collect());
        let those = |is_wanted: &dyn Fn(&Link) -> bool| {
            Vec::from_iter(links.iter().filter(|link| is_wanted(link)))
        };
        let named = those(&|link| names.plain_outer().any(|name| link.has_name(name)));
        let named_indexes = indexes(&named);
        let mut inside = those(&|link| {
            let is_matched = names.inside.iter().any(|pattern| fits(link, pattern));
            names.plain_inside().any(|name| link.has_name(name))
                || is_matched && !named_indexes.contains(&link.index)
        });
        let inside_indexes = indexes(&inside);
        let is_facing_inside = |link| !stack.seeing(link).is_disjoint(&inside_indexes);
        let has_inside_ports =
            |link| stack.has_only_ports(link, |it| inside_indexes.contains(&it.index));
        let facing = links
            .iter()
            .filter(|link| is_facing_inside(link) || has_inside_ports(link));
        let facing_inside = BTreeSet::from_iter(facing.map(|link| link.index));
        inside.retain(|link| !stack.is_covered(link, &inside_indexes));

        // These are the interfaces that would take an inside host's packets for incoming ones.
        let beneath_inside = BTreeSet::from_iter(inside.iter().flat_map(|it| stack.beneath(it)));
        let mut matched = those(&|link| {
            names.outer_patterns().any(|pattern| fits(link, pattern))
                && !named_indexes.contains(&link.index)
                && !beneath_inside.contains(&link.index)
        });
        matched.retain(|link| stack.beneath(link).is_disjoint(&inside_indexes));
        let outer_indexes = indexes(named.iter().chain(&matched));
        matched.retain(|link| !stack.is_covered_outside(link, &outer_indexes));

        let conflict = itertools::iproduct!(&named, &inside).find(|(outer, inner)| {
            stack.beneath(outer).contains(&inner.index)
                || stack.beneath(inner).contains(&outer.index)
        });
        let conflict = conflict.map(|(outer, inner)| [outer.name.clone(), inner.name.clone()]);
        let sharing_with = |chosen: &BTreeSet<u32>| {
            let (own, others): (Vec<_>, Vec<_>) =
                links.iter().partition(|it| chosen.contains(&it.index));
            let above = others
                .into_iter()
                .filter(|it| !stack.beneath(it).is_disjoint(chosen));
            let beneath = own.into_iter().flat_map(|it| stack.beneath(it));
            BTreeSet::from_iter(beneath.chain(above.map(|it| it.index)))
        };
        let owned = |links: Vec<&Link>| links.into_iter().cloned().collect();
        Self {
            named: owned(named),
            matched: owned(matched),
            inside: owned(inside),
            facing_inside,
            with_inside: sharing_with(&inside_indexes),
            with_outer: sharing_with(&outer_indexes),
            conflict,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each interface has a name, the position of its VLAN's parent, and that of its bridge.
    fn host() -> Vec<Link> {
        let described = [
            ("lo", None, None),
            ("eth0", None, None),
            ("eth0.2", Some(1), None),
            ("eth1", None, None),
            ("eth1.10", Some(3), None),
            ("eth1.20", Some(3), Some(6)),
            ("br-guest", None, None),
            ("docker0", None, None),
            ("veth7", None, Some(7)),
            ("eth0m", Some(1), None),
            ("tap0", None, Some(7)),
        ];
        let link =
            |(index, (name, parent, master)): (u32, (&str, Option<u32>, Option<u32>))| Link {
                index,
                name: name.into(),
                hardware: match name {
                    "lo" => libc::ARPHRD_LOOPBACK,
                    _ => libc::ARPHRD_ETHER,
                },
                kind: match name {
                    "eth0m" => "macvlan",
                    "br-guest" | "docker0" => "bridge",
                    _ => parent.map_or("", |_| "vlan"),
                }
                .into(),
                parent,
                master,
                master_kind: master.map_or("", |_| "bridge").into(),
                ..Link::default()
            };
        (0..).zip(described).map(link).collect()
    }

    fn select(outer: &str, inside: &str) -> Selection {
        let [outer, inside] =
            [outer, inside].map(|names| names.split_whitespace().map(String::from).collect());
        Selection::among(&InterfaceNames { outer, inside }, &host())
    }

    #[test]
    fn an_interface_is_left_out_if_others_see_all_its_packets() {
        for (outer, inside, matched, selected_inside) in [
            ("eth*", "", "eth0 eth1", ""),
            ("eth0 eth0*", "", "", ""),
            ("docker* veth* tap*", "", "veth7 tap0", ""),
            ("docker* veth*", "", "docker0 veth7", ""),
            ("*", "br-* docker0", "eth0 eth1.10", "br-guest docker0"),
            ("eth*", "eth1.*", "eth0", "eth1.10 eth1.20"),
            ("eth*", "eth1*", "eth0", "eth1"),
            ("eth0", "docker0 veth*", "", "docker0"),
            ("eth1.10", "eth1.*", "", "eth1.20"),
        ] {
            let selection = select(outer, inside);
            let found = [&selection.matched, &selection.inside]
                .map(|links| Vec::from_iter(links.iter().map(|link| &*link.name)).join(" "));
            assert_eq!(found, [matched, selected_inside], "{outer}; {inside}");
            assert_eq!(selection.conflict, None, "{outer}; {inside}");
        }
        assert_eq!(select("eth0", "eth1").facing_inside, [3, 4, 5].into());
        let selection = select("eth0", "eth1.20");
        assert_eq!(selection.with_inside, [3, 5, 6].into());
        assert_eq!(selection.with_outer, [1, 2].into());
        assert_eq!(
            select("eth0", "veth7 tap0").facing_inside,
            [7, 8, 10].into()
        );
    }

    #[test]
    fn an_outer_interface_that_shares_packets_with_an_inside_one_is_a_conflict() {
        for pair in [
            ["eth1", "eth1"],
            ["eth1", "eth1.10"],
            ["eth1.10", "eth1"],
            ["eth1", "br-guest"],
        ] {
            let conflict = select(pair[0], pair[1]).conflict;
            assert_eq!(conflict, Some(pair.map(String::from)));
        }
    }
}
