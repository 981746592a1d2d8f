//! Advised rules as a script for nftables.

use itertools::Itertools;

use crate::attack::{Remedy, Vector, flag_names};
use crate::packet::Side;
use crate::policy::rules::{Limit, Numbers};

const TABLE: &str = "inet bloomgate_triage";

/// It replaces its own table. The chain runs before fragments are joined, which is at priority -400.
pub(super) fn script<'a>(vectors: impl Iterator<Item = &'a Vector>) -> String {
    let rules = vectors
        .zip(1..)
        .map(|(vector, number)| format!("add rule {TABLE} floods {}\n", rule(vector, number)));
    format!(
        "add table {TABLE}\ndelete table {TABLE}\nadd table {TABLE}\n\
         add chain {TABLE} floods {{ type filter hook prerouting priority -450; }}\n{}",
        rules.format("")
    )
}

fn set(numbers: &Numbers) -> String {
    numbers.single().map_or_else(
        || format!("{{ {} }}", numbers.written("-", ", ")),
        |number| number.to_string(),
    )
}

fn rule(vector: &Vector, number: usize) -> String {
    let pattern = &vector.pattern;
    let is_v4 = pattern.target.first().is_ipv4();
    let ip = if is_v4 { "ip" } else { "ip6" };
    let mut words = vec![format!("{ip} daddr {}", pattern.target)];
    if !pattern.sources.is_empty() {
        words.push(format!(
            "{ip} saddr {{ {} }}",
            pattern.sources.iter().format(", ")
        ));
    }
    words.push(format!("meta l4proto {}", set(&pattern.protocols)));
    for (field, numbers) in [
        ("th sport", &pattern.ports[Side::Source]),
        ("th dport", &pattern.ports[Side::Destination]),
        ("meta length", &pattern.lengths),
    ] {
        words.extend(
            numbers
                .as_ref()
                .map(|numbers| format!("{field} {}", set(numbers))),
        );
    }
    if let Some(all) = &pattern.flags {
        let setting = |flags| {
            if flags == 0 {
                "0".into()
            } else {
                flag_names(flags as u8).join(" | ")
            }
        };
        words.push(format!(
            "tcp flags & (syn | ack | fin | rst) == {{ {} }}",
            all.values().map(setting).format(", ")
        ));
    }
    if pattern.wants_fragment {
        words.push(
            if is_v4 {
                "ip frag-off & 0x3fff != 0"
            } else {
                "exthdr frag exists"
            }
            .into(),
        );
    }
    if let Remedy::Limit(Limit {
        rate,
        is_per_source,
    }) = vector.remedy
    {
        let limit = format!("limit rate over {rate}/second burst {rate} packets");
        let source = if is_v4 {
            "ip saddr"
        } else {
            "ip6 saddr & ffff:ffff:ffff:ffff::"
        };
        words.push(if is_per_source {
            format!("meter sources{number} size 65535 {{ {source} timeout 10s {limit} }}")
        } else {
            limit
        });
    }
    format!(
        "{} counter drop comment \"{}\"",
        words.join(" "),
        vector.name
    )
}
