//! The two ends of a packet.

use std::ops::{Index, IndexMut};

/// One end of a packet. It indexes any pair that has the source's item first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Source,
    Destination,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Source, Self::Destination];

    /// The far end: the source of an incoming packet, and the destination of an outgoing one.
    #[inline(always)]
    pub fn of_peer(is_outgoing: bool) -> Self {
        match is_outgoing {
            true => Self::Destination,
            false => Self::Source,
        }
    }

    #[inline(always)]
    pub fn other(self) -> Self {
        match self {
            Self::Source => Self::Destination,
            Self::Destination => Self::Source,
        }
    }
}

impl<T> Index<Side> for [T; 2] {
    type Output = T;

    #[inline(always)]
    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<Side> for [T; 2] {
    #[inline(always)]
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}
