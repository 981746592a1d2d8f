//! `grep`: the lines of a log that hold a listed address.

mod scan;
mod token;
