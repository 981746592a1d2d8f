//! The blocked addresses, for other programs to load.

use std::io::{self, Write};
use std::sync::Arc;

use itertools::Itertools;

use crate::base::address::IpRange;
use crate::list::List;
use crate::policy::{Family, blocked_spans};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// One prefix a line
    Cidr,
    /// A script for `nft -f`: the sets blocked_v4 and blocked_v6 in table inet bloomgate
    Nft,
    /// A script for `ipset restore`: the sets bloomgate_v4 and bloomgate_v6
    Ipset,
}

/// Only addresses are written, never a name or anything else from a list.
pub(crate) fn export(lists: &[Arc<List>], format: Format, out: &mut impl Write) -> io::Result<()> {
    export_family::<u32>(lists, format, out)?;
    export_family::<u128>(lists, format, out)
}

fn export_family<A: Family>(
    lists: &[Arc<List>],
    format: Format,
    out: &mut impl Write,
) -> io::Result<()> {
    let v6 = A::BITS == 128;
    let family = if v6 { "v6" } else { "v4" };
    let ranges = blocked_spans::<A>(lists)
        .into_iter()
        .map(|span| span.first.through(span.last));
    match format {
        Format::Cidr => ranges
            .flat_map(IpRange::prefixes)
            .try_for_each(|prefix| writeln!(out, "{prefix}"))?,
        Format::Nft => {
            let set = format!("inet bloomgate blocked_{family}");
            writeln!(
                out,
                "add table inet bloomgate\nadd set {set} {{ type ip{family}_addr; flags interval; }}\nflush set {set}"
            )?;
            let mut ranges = ranges.peekable();
            if ranges.peek().is_some() {
                writeln!(out, "add element {set} {{\n{}\n}}", ranges.format(",\n"))?;
            }
        }
        Format::Ipset => {
            // The size is fixed, because `-exist` only accepts a set that was made alike.
            let (set, kind) = (
                format!("bloomgate_{family}"),
                format!(
                    "hash:net family inet{} maxelem 1073741824 -exist",
                    if v6 { "6" } else { "" }
                ),
            );
            writeln!(
                out,
                "create {set} {kind}\ncreate {set}_new {kind}\nflush {set}_new"
            )?;
            // hash:net can't hold a /0, so that goes in as two halves.
            let prefixes = ranges
                .flat_map(IpRange::prefixes)
                .flat_map(|prefix| prefix.subnets(prefix.prefix_len().max(1)))
                .flatten();
            prefixes
                .into_iter()
                .try_for_each(|prefix| writeln!(out, "add {set}_new {prefix}"))?;
            writeln!(out, "swap {set}_new {set}\ndestroy {set}_new")?;
        }
    }
    Ok(())
}
