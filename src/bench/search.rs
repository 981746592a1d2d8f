//! The search for the highest rate that a machine holds, as in RFC 2544. It reads no clock.

use std::collections::BTreeMap;

use super::backlog::Trial;
use crate::Result;

const PARTIAL_LOSS: f64 = 0.005;
/// The search ends when a rate that holds is this close to one that doesn't.
const RESOLUTION: f64 = 1.015;
/// Each next rate as a share of the last, until one holds, and as a multiple, until one doesn't.
const STEPS_DOWN: [f64; 7] = [0.93, 0.87, 0.75, 0.5, 0.25, 0.1, 0.1];
const STEPS_UP: [f64; 7] = [1.06, 1.12, 1.25, 1.5, 2.0, 4.0, 4.0];

/// Packets a second. Zero if no rate was held.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Rates {
    pub no_loss: u64,
    pub partial_loss: u64,
}

pub(super) struct Search<F> {
    offer: F,
    /// The loss in each trial so far, by rate.
    losses: BTreeMap<u64, Vec<f64>>,
}

impl<F: FnMut(u64) -> Result<Trial>> Search<F> {
    /// `offer` runs one trial at a rate.
    pub fn new(offer: F) -> Self {
        Self {
            offer,
            losses: BTreeMap::new(),
        }
    }

    /// It starts at a `guess`, such as the rate that the machine reaches flat out.
    pub fn rates(&mut self, guess: u64) -> Result<Rates> {
        let partial_loss = self.highest(guess.max(1), PARTIAL_LOSS)?;
        let no_loss = match partial_loss {
            0 => 0,
            rate if self.holds(rate, 0.0)? => rate,
            rate => self.below(rate, 0.0)?,
        };
        Ok(Rates {
            no_loss,
            partial_loss,
        })
    }

    /// One bad trial doesn't decide: it takes two. But it then takes two good ones to overrule it.
    pub fn holds(&mut self, rate: u64, max_loss: f64) -> Result<bool> {
        let losses = self.losses.entry(rate).or_default();
        loop {
            let bad = losses.iter().filter(|&&loss| loss > max_loss).count();
            let good = losses.len() - bad;
            if good > bad || bad >= 2 {
                return Ok(good > bad);
            }
            losses.push((self.offer)(rate)?.loss());
        }
    }

    fn highest(&mut self, guess: u64, max_loss: f64) -> Result<u64> {
        if !self.holds(guess, max_loss)? {
            return self.below(guess, max_loss);
        }
        let mut held = guess;
        for step in STEPS_UP {
            let rate = (held as f64 * step).ceil() as u64;
            if !self.holds(rate, max_loss)? {
                return self.between(held, rate, max_loss);
            }
            held = rate;
        }
        Ok(held)
    }

    fn below(&mut self, mut too_high: u64, max_loss: f64) -> Result<u64> {
        for step in STEPS_DOWN {
            let rate = (too_high as f64 * step) as u64;
            if rate > 0 && self.holds(rate, max_loss)? {
                return self.between(rate, too_high, max_loss);
            }
            too_high = rate;
        }
        Ok(0)
    }

    fn between(&mut self, mut held: u64, mut too_high: u64, max_loss: f64) -> Result<u64> {
        while too_high as f64 > held as f64 * RESOLUTION && too_high > held + 1 {
            let rate = ((held as f64 * too_high as f64).sqrt() as u64).max(held + 1);
            match self.holds(rate, max_loss)? {
                true => held = rate,
                false => too_high = rate,
            }
        }
        Ok(held)
    }
}

#[cfg(test)]
mod tests {
    use super::super::backlog::Backlog;
    use super::*;

    const RING: f64 = 400_000.0;

    /// A machine that judges `speed` packets a second, and stands still for `stall` seconds once.
    fn trial(speed: f64, stall: f64, rate: u64, seconds: f64) -> Result<Trial> {
        let mut backlog = Backlog::new(rate as f64, seconds, RING);
        let mut now = 0.0;
        let mut stall = Some(stall);
        while now < seconds {
            backlog.take(now, 256);
            now += 256.0 / speed + stall.take_if(|_| now > seconds / 10.0).unwrap_or(0.0);
        }
        Ok(backlog.finish())
    }

    #[track_caller]
    fn assert_near(found: u64, right: f64) {
        assert!(
            (found as f64 / right - 1.0).abs() <= 0.02,
            "{found} for {right}"
        );
    }

    #[test]
    fn a_steady_machines_rate_is_found_from_any_guess_though_the_ring_never_fills() {
        for (speed, guess) in [(18e6, 18e6), (18e6, 30e6), (18e6, 1e6), (2e6, 90e6)] {
            let rates = Search::new(|rate| trial(speed, 0.0, rate, 0.1))
                .rates(guess as u64)
                .unwrap();
            assert_near(rates.no_loss, speed);
            assert_near(rates.partial_loss, speed);
        }
    }

    #[test]
    fn one_bad_trial_decides_nothing_wherever_it_comes() {
        for bad in 0..12 {
            let mut trials = 0..;
            let machine = |rate| {
                trial(
                    18e6,
                    if trials.next().unwrap() % 12 == bad {
                        0.08
                    } else {
                        0.0
                    },
                    rate,
                    0.2,
                )
            };
            assert_near(
                Search::new(machine).rates(19_000_000).unwrap().no_loss,
                18e6,
            );
        }
    }

    #[test]
    fn a_machine_that_stalls_in_every_trial_holds_what_its_ring_does() {
        let rates = Search::new(|rate| trial(18e6, 0.05, rate, 1.0))
            .rates(17_000_000)
            .unwrap();
        assert_near(rates.no_loss, RING / 0.05);
        assert_near(rates.partial_loss, RING / (0.05 - PARTIAL_LOSS));
    }

    #[test]
    fn a_machine_that_holds_nothing_gets_zero_after_few_trials() {
        let mut trials = 0;
        let machine = |offered| {
            trials += 1;
            Ok(Trial {
                offered,
                lost: offered / 2,
                stuck: 0,
            })
        };
        assert_eq!(
            Search::new(machine).rates(18_000_000).unwrap(),
            Rates {
                no_loss: 0,
                partial_loss: 0
            }
        );
        assert!(trials <= 16);
    }
}
