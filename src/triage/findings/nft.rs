//! Advised rules as a script for nftables.

use itertools::Itertools;

use super::export::{cost_comment, icmp_types_and_codes};
use crate::attack::Vector;
use crate::base::address::IpRange;
use crate::packet::Side;
use crate::policy::rules::{Limit, Numbers, RuleAction, flag_names};
use crate::triage::count::Attack;

const TABLE: &str = "inet bloomgate_triage";

/// Writes a script that replaces its own table. The chain runs before fragments are joined, which
/// is at priority -400.
pub(super) fn script(vectors: &[(&Attack, &Vector)]) -> String {
    let rules = vectors.iter().zip(1..).map(|((attack, vector), number)| {
        format!(
            "{}{}add rule {TABLE} floods {}\n",
            tracking(attack.target, vector, number),
            cost_comment(vector, ""),
            statement(attack.target, vector, number)
        )
    });
    format!(
        "add table {TABLE}\ndelete table {TABLE}\nadd table {TABLE}\n\
         add chain {TABLE} floods {{ type filter hook prerouting priority -450; }}\n\
         add chain {TABLE} requests {{ type filter hook postrouting priority 450; }}\n{}",
        rules.format("")
    )
}

/// The source ports of a rule against reflection. The answers to the target's own requests come
/// from those ports too.
fn reflecting_ports(vector: &Vector) -> Option<&Numbers> {
    let ports = vector.rule.ports[Side::Source].as_ref();
    ports.filter(|_| vector.is_reflected())
}

/// Writes the lines that remember the target's own requests, so that the rule can spare their
/// answers. Connection tracking would do that too, but a flood can fill its table.
fn tracking(target: IpRange, vector: &Vector, number: usize) -> String {
    let Some(ports) = reflecting_ports(vector) else {
        return String::new();
    };
    let (ip, kind) = match target.first().is_ipv4() {
        true => ("ip", "ipv4_addr"),
        false => ("ip6", "ipv6_addr"),
    };
    format!(
        "add set {TABLE} asked{number} {{ type {kind} . inet_service . inet_service; flags dynamic, timeout; timeout 2m; size 1000000; }}\n\
         add rule {TABLE} requests {ip} saddr {target} meta l4proto {{ tcp, udp }} th dport {} update @asked{number} {{ {ip} daddr . th dport . th sport }}\n",
        set(ports)
    )
}

fn set(numbers: &Numbers) -> String {
    numbers.single().map_or_else(
        || format!("{{ {} }}", numbers.written("-", ", ")),
        |number| number.to_string(),
    )
}

fn statement(target: IpRange, vector: &Vector, number: usize) -> String {
    let rule = &vector.rule;
    let is_v4 = target.first().is_ipv4();
    let ip = if is_v4 { "ip" } else { "ip6" };
    let mut words = vec![format!("{ip} daddr {target}")];
    if !rule.ranges(Side::Source).is_empty() {
        words.push(format!(
            "{ip} saddr {{ {} }}",
            rule.ranges(Side::Source).iter().format(", ")
        ));
    }
    // An ICMP type implies its protocol, and nftables refuses it beside that of the other version.
    let protocols = rule
        .protocols
        .clone()
        .filter(|_| rule.icmp_classes.is_none());
    for (field, numbers) in [
        ("meta l4proto", &protocols),
        ("th sport", &rule.ports[Side::Source]),
        ("th dport", &rule.ports[Side::Destination]),
        ("meta length", &rule.length),
    ] {
        words.extend(
            numbers
                .as_ref()
                .map(|numbers| format!("{field} {}", set(numbers))),
        );
    }
    if let Some((types, codes)) = icmp_types_and_codes(rule, !is_v4) {
        let icmp = if is_v4 { "icmp" } else { "icmpv6" };
        words.push(format!("{icmp} type {}", set(&types)));
        words.extend(codes.map(|codes| format!("{icmp} code {}", set(&codes))));
    }
    if let Some(all) = &rule.flags {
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
    if rule.wants_fragment {
        words.push(
            if is_v4 {
                "ip frag-off & 0x3fff != 0"
            } else {
                "exthdr frag exists"
            }
            .into(),
        );
    }
    if reflecting_ports(vector).is_some() {
        words.push(format!(
            "{ip} saddr . th sport . th dport != @asked{number}"
        ));
    }
    if let RuleAction::Limit(Limit {
        rate,
        is_per_source,
        ..
    }) = vector.rule.action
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
