//! Which of our hosts talked to a listed address: in an archive of captures, or with [`grep`] in logs.

pub(crate) mod grep;
