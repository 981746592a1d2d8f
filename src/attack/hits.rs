//! Picks out the first sighting of each blocked address, at a bounded rate.

use std::net::IpAddr;

use foldhash::HashSet;

use crate::base::time::NANOS_PER_SECOND;

/// In a second of packet time. Further new addresses are counted instead.
const MAX_PER_SECOND: u32 = 1000;
/// Once this many are known, all are forgotten, and so may be reported again.
const REMEMBERED: usize = 900_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sighting {
    Known,
    First,
    /// A first sighting beyond the rate limit.
    LeftOut,
}

#[derive(Default)]
pub(crate) struct Hits {
    /// Each address, with the number of the rule that saw it.
    known: HashSet<(IpAddr, Option<u16>)>,
    second: u64,
    in_second: u32,
    /// A replay can wait for its outputs, so it leaves none out.
    pub is_unlimited: bool,
}

impl Hits {
    pub fn see(&mut self, address: IpAddr, rule: Option<u16>, time: u64) -> Sighting {
        if !self.known.insert((address, rule)) {
            return Sighting::Known;
        }
        if self.known.len() > REMEMBERED {
            self.known.clear();
            self.known.insert((address, rule));
        }
        // Packets a little out of order must not renew the allowance over and over.
        let second = time / NANOS_PER_SECOND;
        if second != self.second && second + 1 != self.second {
            self.second = second;
            self.in_second = 0;
        }
        self.in_second = self.in_second.saturating_add(1);
        if self.is_unlimited || self.in_second <= MAX_PER_SECOND {
            Sighting::First
        } else {
            Sighting::LeftOut
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn only_a_live_run_leaves_sightings_out() {
        for (is_unlimited, expected) in [(false, 1000), (true, 3000)] {
            let mut hits = Hits {
                is_unlimited,
                ..Hits::default()
            };
            let twice_each = (0..6000).map(|number| Ipv4Addr::from_bits(number / 2).into());
            let sightings = twice_each.map(|address| hits.see(address, None, 0));
            assert_eq!(
                sightings.filter(|&it| it == Sighting::First).count(),
                expected
            );
        }
    }
}
