//! Small things that every other module may use.

pub(crate) mod address;
pub(crate) mod cpu;
pub(crate) mod decompress;
pub(crate) mod error;
pub(crate) mod keys;
pub(crate) mod pages;
pub(crate) mod ranking;
pub(crate) mod text;
pub(crate) mod time;
