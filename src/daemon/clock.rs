//! The clock that bans go by: this host's, or once it has joined a fleet, the server's.

use std::time::Instant;

use crate::Timestamp;
use crate::control::Now;

/// A smaller difference from the server's clock is left alone.
const TOLERANCE_MICROS: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct Clock {
    /// What the server's clock read at some instant. From there, a step of this host's clock has no effect.
    anchor: Option<(Now, Instant)>,
}

impl Clock {
    pub fn now(&self) -> Now {
        match self.anchor {
            Some((then, instant)) => Now(then.0 + instant.elapsed().as_micros() as u64),
            None => Now(Timestamp::now().nanos().unwrap_or(0) / 1000),
        }
    }

    /// Takes what the server's clock read at `instant`. The first time, and whenever this clock has
    /// strayed, it is set, and returns by how much it was off beyond the tolerance.
    pub fn follow(&mut self, server: Now, instant: Instant) -> Option<i64> {
        let reading = self
            .now()
            .0
            .saturating_sub(instant.elapsed().as_micros() as u64);
        let has_strayed = server.0.abs_diff(reading) > TOLERANCE_MICROS;
        if self.anchor.is_some() && !has_strayed {
            return None;
        }
        self.anchor = Some((server, instant));
        Some(if has_strayed {
            server.0 as i64 - reading as i64
        } else {
            0
        })
    }
}
