//! Synthetic traffic, and the measurements of `bloomgate bench`.

mod traffic;

pub(crate) use traffic::{FloodKind, FrameSize, Generator, Recipe};
