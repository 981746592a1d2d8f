//! What all firewalls have in common: rules in chains, and named sets.
//!
//! Start at [`chains`], which gathers each [`rule`] of a file. At the end of the file, [`walk`]
//! works out which sources are dropped.

mod chains;
mod rule;
mod walk;

pub(super) use chains::{Firewall, Hook, key};
pub(super) use rule::{ChainId, DROP, Member, Order, PASS, Rule, Target};
