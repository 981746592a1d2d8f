//! The model of loss: packets fall due at a steady rate, and wait in a ring until they are taken.
//!
//! It is told the time, and reads no clock.

/// The growth of the backlog is judged from this share of a trial on.
const SETTLING_SHARE: f64 = 0.75;
/// So many packets always wait, since they are taken in batches.
const USUAL_BACKLOG: u64 = 1024;

/// What became of the packets of one trial.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Trial {
    pub offered: u64,
    /// They found the ring full.
    pub lost: u64,
    /// The backlog that never cleared. In a longer trial it would have grown into loss.
    pub stuck: u64,
}

impl Trial {
    pub fn and(self, more: Self) -> Self {
        Self {
            offered: self.offered + more.offered,
            lost: self.lost + more.lost,
            stuck: self.stuck + more.stuck,
        }
    }

    /// The share that is lost if the rate goes on.
    pub fn loss(self) -> f64 {
        (self.lost + self.stuck) as f64 / self.offered.max(1) as f64
    }
}

pub(crate) struct Backlog {
    packets_per_second: f64,
    seconds: f64,
    capacity: u64,
    due: u64,
    taken: u64,
    lost: u64,
    /// The least that waited near the end. One stall raises it only if it lasts through all that time.
    least_waiting: Option<u64>,
}

impl Backlog {
    pub fn new(packets_per_second: f64, seconds: f64, capacity: f64) -> Self {
        Self {
            packets_per_second,
            seconds,
            capacity: capacity as u64,
            due: 0,
            taken: 0,
            lost: 0,
            least_waiting: None,
        }
    }

    /// Takes up to `max` of the packets that wait at `now`. Returns how many, and when the first was due.
    #[inline]
    pub fn take(&mut self, now: f64, max: usize) -> (usize, f64) {
        self.due = (now.min(self.seconds) * self.packets_per_second) as u64 + 1;
        self.lost += (self.due - self.taken - self.lost).saturating_sub(self.capacity);
        let gone = self.taken + self.lost;
        let waiting = self.due - gone;
        if now >= SETTLING_SHARE * self.seconds {
            self.least_waiting = Some(
                self.least_waiting
                    .map_or(waiting, |least| least.min(waiting)),
            );
        }
        let count = waiting.min(max as u64);
        self.taken += count;
        (count as usize, gone as f64 / self.packets_per_second)
    }

    pub fn finish(mut self) -> Trial {
        self.take(self.seconds, 0);
        let waiting = self.due - self.taken - self.lost;
        let least = self.least_waiting.unwrap_or(0);
        let stuck = if least > USUAL_BACKLOG {
            waiting.min((least as f64 / SETTLING_SHARE) as u64)
        } else {
            0
        };
        Trial {
            offered: self.due,
            lost: self.lost,
            stuck,
        }
    }
}
