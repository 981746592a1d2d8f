//! What keeps a long run going: lists and feeds, bans, the control socket, metrics and the fleet.

mod feed;
pub(crate) mod signals;
mod source;
mod sources;

pub(crate) use sources::ListSources;
