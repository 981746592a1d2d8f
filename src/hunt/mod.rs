//! Which of our hosts talked to a listed address: in an archive of captures, or with [`grep`] in logs.

mod archive;
pub(crate) mod grep;
pub(crate) use archive::Archive;
