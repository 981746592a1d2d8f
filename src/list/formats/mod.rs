//! The reader of each format. A reader takes text from the input, and puts every address that it
//! meets into a place. [`gather`](super::gather) then decides which places are loaded.
//!
//! [`p2p`] is a short reader to start with. [`plain`] and [`pattern`] are fast paths that the other
//! readers share.

pub(super) mod json;
pub(super) mod markdown;
pub(super) mod names;
pub(super) mod no_list;
pub(super) mod p2p;
mod pattern;
mod plain;
pub(super) mod prose;
pub(super) mod registry;
pub(super) mod rules;
pub(super) mod table;
pub(super) mod text;
pub(super) mod verdict_comments;
pub(super) mod yaml;
