use super::*;
use crate::base::address::Address;

/// Ranges of every width, crowded round a few points so that they overlap and touch the ends.
pub(crate) fn random_range(rng: &mut fastrand::Rng) -> IpRange {
    let mut ends = |bits: u32| {
        let max = u128::MAX >> (128 - bits);
        let near = [0, max / 3, max / 2, max][rng.usize(..4)];
        let mut offset = |one_in: u32| {
            rng.u128(..=max)
                >> if rng.u32(..one_in) == 0 {
                    rng.u32(1..bits)
                } else {
                    bits - 4
                }
        };
        let first = near ^ offset(2);
        (
            first,
            first.saturating_add(offset(6).saturating_sub(6)).min(max),
        )
    };
    let (v4, v6) = (ends(32), ends(128));
    if rng.bool() {
        IpRange::V4(v4.0 as u32, v4.1 as u32)
    } else {
        IpRange::V6(v6.0, v6.1).unmapped()
    }
}

/// The ends of a range, and their neighbours outside it.
pub(crate) fn edges(range: IpRange) -> [IpAddr; 4] {
    match range {
        IpRange::V4(first, last) => [first.previous(), first, last, last.next()].map(Address::ip),
        IpRange::V6(first, last) => [first.previous(), first, last, last.next()].map(Address::ip),
    }
}

/// Lists named `0`, `1` and so on, of which the last of several allows.
pub(crate) fn random_lists(rng: &mut fastrand::Rng) -> (Vec<Vec<IpRange>>, Vec<Arc<List>>) {
    let count = rng.usize(1..5);
    let allows = |position| position > 0 && position == count - 1;
    let ranges: Vec<Vec<_>> = (0..count)
        .map(|position| {
            (0..rng.usize(..if allows(position) { 8 } else { 60 }))
                .map(|_| random_range(rng))
                .collect()
        })
        .collect();
    let list = |(position, ranges): (usize, &Vec<IpRange>)| {
        let text: String = ranges.iter().map(|range| format!("{range}\n")).collect();
        Arc::new(
            List::read(
                &position.to_string(),
                if allows(position) {
                    Action::Allow
                } else {
                    Action::Block
                },
                text.as_bytes(),
            )
            .unwrap(),
        )
    };
    let lists = ranges.iter().enumerate().map(list).collect();
    (ranges, lists)
}

fn covers(range: &IpRange, address: IpAddr) -> bool {
    range.first() <= address && address <= range.last()
}

fn batch_names<A: Family>(policy: &Policy, addresses: &[IpAddr]) -> Vec<(IpAddr, Vec<String>)> {
    let numbers: Vec<A> = addresses
        .iter()
        .filter_map(|&address| A::ends(address.into()))
        .map(|ends| ends.0)
        .collect();
    let mut found: Vec<_> = numbers
        .iter()
        .map(|number| (number.ip(), Vec::new()))
        .collect();
    for (numbers, found) in numbers.chunks(BATCH).zip(found.chunks_mut(BATCH)) {
        policy.lookup_batch(numbers, |position, set| {
            policy.names([set, ListSet::NONE], |name| {
                found[position].1.push(name.to_string())
            })
        });
    }
    found
}

#[test]
fn agrees_with_a_linear_scan() {
    let mut rng = fastrand::Rng::with_seed(10);
    let mut verdicts = [0; 2];
    for seed in 0..300 {
        let (ranges, lists) = random_lists(&mut rng);
        let bans: Vec<_> = (0..rng.usize(..6))
            .map(|_| (random_range(&mut rng), rng.u32(..)))
            .collect();
        let policy = Policy::compile(lists.clone(), 0, seed)
            .unwrap()
            .with_bans(&bans);
        let others: Vec<_> = (0..40).map(|_| random_range(&mut rng)).collect();
        let probes: Vec<_> = ranges
            .iter()
            .flatten()
            .chain(bans.iter().map(|ban| &ban.0))
            .chain(&others)
            .copied()
            .flat_map(edges)
            .collect();
        for (address, names) in [
            batch_names::<u32>(&policy, &probes),
            batch_names::<u128>(&policy, &probes),
        ]
        .concat()
        {
            let mut reasons = Vec::new();
            for (list, ranges) in lists.iter().zip(&ranges) {
                let covering = ranges
                    .iter()
                    .zip(1..)
                    .filter(|(range, _)| covers(range, address));
                reasons.extend(covering.map(|(range, line)| Reason {
                    list: list.name(),
                    action: list.action(),
                    line,
                    entry: range.to_string(),
                }));
            }
            let mut want: Vec<_> = reasons.iter().map(|reason| reason.list).collect();
            want.dedup();
            want.extend(
                bans.iter()
                    .any(|ban| covers(&ban.0, address))
                    .then_some(BAN),
            );
            if reasons.iter().any(|reason| reason.action == Action::Allow) {
                want.clear();
            }
            assert_eq!(names, want, "{address}");
            assert_eq!(policy.blocks(address), !want.is_empty(), "{address}");
            assert_eq!(policy.explain(address), reasons, "{address}");
            verdicts[usize::from(want.is_empty())] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 10_000), "{verdicts:?}");
}

#[test]
fn fine_and_coarse_screens_both_let_every_listed_address_through() {
    for (prefixes, wide_len) in [(100u32, 48), (3000, 32)] {
        let line = |number: u32| {
            format!(
                "{}/24\n2001:db8:{:x}::/48\n",
                (0xf000_0000 + (number << 9)).ip(),
                2 * number
            )
        };
        let text = (0..prefixes).map(line).collect::<String>()
            + if wide_len == 32 { "3fff::/32" } else { "" };
        let policy =
            Policy::new([List::read("x", Action::Block, text.as_bytes()).unwrap()]).unwrap();
        assert_eq!(
            (
                policy.compiled.screen.grain.wide_len,
                policy.compiled.screen.covers[0].bits > 6
            ),
            (wide_len, prefixes > 100)
        );
        let probes: Vec<_> = policy
            .compiled
            .blocked
            .ranges()
            .flat_map(|(range, _)| edges(range))
            .collect();
        for (address, names) in [
            batch_names::<u32>(&policy, &probes),
            batch_names::<u128>(&policy, &probes),
        ]
        .concat()
        {
            assert_eq!(names.is_empty(), !policy.blocks(address), "{address}");
        }
    }
}

#[test]
fn list_sets_keep_their_meaning_across_a_reload() {
    let lists = |texts: [&str; 3]| {
        ["a", "b", "c"]
            .iter()
            .zip(texts)
            .map(|(name, text)| Arc::new(List::read(name, Action::Block, text.as_bytes()).unwrap()))
            .collect()
    };
    let old = Policy::compile(lists(["192.0.2.1", "192.0.2.1", ""]), 0, 1).unwrap();
    let set = ListSet(old.compiled.blocked.get([192, 0, 2, 1].into()));
    let new = old
        .recompiled(lists(["", "192.0.2.1", "192.0.2.1"]), 0)
        .unwrap();
    let mut names = Vec::new();
    new.names([set, ListSet::NONE], |name| names.push(name));
    assert_eq!(names, ["a", "b"]);
}
