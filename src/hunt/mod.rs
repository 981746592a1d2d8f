//! Which of our hosts talked to a listed address: in an archive of captures, or with [`grep`] in logs.

mod archive;
mod evidence;
pub(crate) mod grep;
mod hit;
mod index;
mod sighting;
mod table;
pub(crate) use archive::Archive;
pub(crate) use evidence::Spool;
pub(crate) use table::MAX_HITS;
