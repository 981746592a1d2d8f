//! The sets in the JSON of `nft -j list` and of `ipset list -output json`.
//!
//! Their elements need no reader of their own. But each set is a place, and nothing outside one counts.

use super::finds::Kind;
use super::object::Object;
use super::paths::{Key, Path, Paths};
use crate::Result;
use crate::list::gather::found::Found;
use crate::list::gather::places::Standing;
use crate::list::gather::refusal::refusal;
use crate::list::spec::Format;

/// Reads the object if it is a set, and returns whether it is one.
pub(super) fn read(object: &mut Object<'_, '_>) -> bool {
    let Some(name) = object.member(Key::Name) else {
        return false;
    };
    let kind = object.get("type");
    let (format, elements) = if object.paths[object.path].text == "nftables[].set" {
        (Format::Nft, "elem")
    } else if kind.starts_with(b"hash:") || kind.starts_with(b"bitmap:") {
        (Format::Ipset, "members")
    } else {
        return false;
    };
    object.found.format = format;
    let elements = object.paths.child(object.path, elements.as_bytes());
    let name = object.text_of(name);
    let place = object.paths.child(elements, &name[..name.len().min(100)]);
    for find in &mut object.finds.all[object.first_find..] {
        let path = &object.paths[find.path].text;
        // An address that is joined to a port or the like counts for some packets only.
        let is_element =
            path.starts_with(&object.paths[elements].text) && !path.contains(".concat");
        if is_element && find.kind == Kind::Plain {
            find.kind = Kind::OfFormat;
            find.path = place;
        }
    }
    true
}

/// Refuses nft's JSON if it has rules or maps, unless the user has chosen the entries. They are not
/// read, and may accept any address of the file.
pub(super) fn refuse_rules(found: &Found<'_>, paths: &Paths<'_>) -> Result<()> {
    let has_verdicts = |path: &Path| {
        path.text.starts_with("nftables[]") && matches!(path.name.as_str(), "rule" | "map")
    };
    let is_settled = found.request.spec.picks() || found.request.is_for_search;
    let has_address = found.filled(|_| true).next().is_some();
    if is_settled || !has_address || !paths.all.iter().any(has_verdicts) {
        return Ok(());
    }
    let sets = found
        .standing_as(Standing::Open)
        .filter(|_| found.format == Format::Nft);
    let cause = "the rules in nft's JSON are not read, and may accept its addresses. Give the output of `nft list ruleset` instead, without -j";
    Err(refusal(found.request, cause, &found.readings(sets)))
}
