//! What `triage` has found, for people and for programs.

mod bird;
mod nft;
