//! `--index`: a file for each capture, with its exact addresses.

mod addresses;
mod entry;
pub(crate) use entry::{Contents, Stamp};
