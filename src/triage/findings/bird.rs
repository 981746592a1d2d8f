//! Advised rules as BGP flowspec (RFC 8955 and 8956), in the configuration language of BIRD 2.

use itertools::Itertools;

use super::export::{cost_comment, icmp_types_and_codes};
use crate::attack::Vector;
use crate::base::address::IpRange;
use crate::packet::Side;
use crate::packet::headers::ACK;
use crate::policy::rules::{Limit, RuleAction};
use crate::triage::count::Attack;

/// The type of the extended community that gives bytes a second, where zero means to discard.
const TRAFFIC_RATE: u32 = 0x8006_0000;

pub(super) fn configuration(vectors: &[(&Attack, &Vector)]) -> String {
    let mut text = String::from(
        "# Export these tables in the flow4 and flow6 channels of the session with your upstream.\n",
    );
    for (version, is_v4) in [(4, true), (6, false)] {
        let own = vectors
            .iter()
            .filter(|(attack, _)| attack.target.first().is_ipv4() == is_v4);
        text += &format!(
            "flow{version} table bloomgate{version};\nprotocol static bloomgate_floods{version} {{\n\tflow{version} {{ table bloomgate{version}; }};\n{}}}\n",
            own.map(|(attack, vector)| routes(attack, vector, version))
                .format("")
        );
    }
    text
}

fn prefix(range: IpRange) -> String {
    format!(
        "{}/{}",
        range.first(),
        range.prefix_len().unwrap_or_default()
    )
}

/// Writes a vector's routes. Each source gets its own, since a route can name only one source.
/// The routes share a limit's rate equally.
fn routes(attack: &Attack, vector: &Vector, version: u8) -> String {
    let rule = &vector.rule;
    let mean_bytes = attack.bytes as f64 * vector.byte_share
        / (attack.packets as f64 * vector.packet_share).max(1.0);
    let bytes_per_second = match vector.rule.action {
        RuleAction::Limit(Limit {
            is_per_source: true,
            ..
        }) if rule.ranges(Side::Source).is_empty() => {
            return format!(
                "\t# {} is left out, since flowspec has no limit for each source.\n",
                vector.name
            );
        }
        RuleAction::Limit(limit) => {
            let sharing_routes = match limit.is_per_source {
                true => 1,
                false => rule.ranges(Side::Source).len().max(1),
            };
            (limit.rate as f64 * mean_bytes / sharing_routes as f64) as f32
        }
        _ => 0.0,
    };
    let protocol = if version == 4 { "proto" } else { "next header" };
    let mut parts = Vec::new();
    for (field, numbers) in [
        (protocol, &rule.protocols),
        ("dport", &rule.ports[Side::Destination]),
        ("sport", &rule.ports[Side::Source]),
    ] {
        parts.extend(
            numbers
                .as_ref()
                .map(|numbers| format!("{field} {}", numbers.written("..", ", "))),
        );
    }
    if let Some((types, codes)) = icmp_types_and_codes(rule, version == 6) {
        parts.push(format!("icmp type {}", types.written("..", ", ")));
        parts.extend(codes.map(|codes| format!("icmp code {}", codes.written("..", ", "))));
    }
    // In a TCP header, PSH lies between RST and ACK.
    let setting = |flags: u8| format!("{:#04x}/0x17", flags & !ACK | (flags & ACK) << 1);
    if let Some(all) = &rule.flags {
        parts.push(format!(
            "tcp flags {}",
            all.values()
                .map(|flags| setting(flags as u8))
                .format(" || ")
        ));
    }
    parts.extend(
        rule.length
            .as_ref()
            .map(|lengths| format!("length {}", lengths.written("..", ", "))),
    );
    if rule.wants_fragment {
        parts.push("fragment is_fragment || first_fragment".into());
    }
    let route = |source: String| {
        format!(
            "\troute flow{version} {{ dst {}; {source}{}; }} {{\n\t\tbgp_ext_community.add((generic, {TRAFFIC_RATE:#x}, {:#x}));\n\t}};\n",
            prefix(attack.target),
            parts.join("; "),
            bytes_per_second.to_bits()
        )
    };
    let sources = rule
        .ranges(Side::Source)
        .iter()
        .map(|&source| format!("src {}; ", prefix(source)));
    format!(
        "\t# {}\n{}{}",
        rule,
        cost_comment(vector, "\t"),
        sources
            .pad_using(1, |_| String::new())
            .map(route)
            .format("")
    )
}
