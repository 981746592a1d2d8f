//! Lets threads that work on numbered pieces take one short step in the order of the numbers.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::base::sync::lock;

/// About 30 µs. A longer wait means that the other thread isn't running.
const MAX_SPINS: usize = 1000;

#[derive(Default)]
pub(super) struct Turns {
    /// Raised with `Release` and read with `Acquire`, so that each step sees all that the last did.
    current: AtomicU64,
    sleepers: Mutex<usize>,
    passed: Condvar,
}

/// Passes to the next number when it is dropped, in a panic too.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    number: u64,
}

impl Turns {
    /// Every number from zero on must be taken.
    pub fn take(&self, number: u64) -> Turn<'_> {
        Turn {
            turns: self,
            number,
        }
    }
}

impl Turn<'_> {
    pub fn wait(&self) {
        let has_come = || self.turns.current.load(Ordering::Acquire) == self.number;
        for _ in 0..MAX_SPINS {
            if has_come() {
                return;
            }
            std::hint::spin_loop();
        }
        let mut sleepers = lock(&self.turns.sleepers);
        *sleepers += 1;
        sleepers = self
            .turns
            .passed
            .wait_while(sleepers, |_| !has_come())
            .unwrap_or_else(PoisonError::into_inner);
        *sleepers -= 1;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.wait();
        self.turns.current.store(self.number + 1, Ordering::Release);
        // Waking is a system call, even with nobody to wake.
        if *lock(&self.turns.sleepers) > 0 {
            self.turns.passed.notify_all();
        }
    }
}
