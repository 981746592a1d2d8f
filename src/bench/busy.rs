//! How much of the cores other programs took during a measurement.
//!
//! A search counts every stall as loss, so it finds too low a rate on a busy machine. Linux tells
//! in `/proc` how long each core has worked, and how long this process has. The rest is others' work.

use std::fs::read_to_string;
use std::ops::RangeInclusive;

/// A machine is busy when a measurement lacked this much of a core, on average.
const BUSY_CORES: f64 = 0.2;

/// Running totals in clock ticks, over the cores that this process may use.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct CpuTimes {
    cores: usize,
    /// It includes the time that a hypervisor gave to other machines.
    working_ticks: u64,
    idle_ticks: u64,
    own_ticks: u64,
}

/// What other programs did between two [`CpuTimes`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct OtherLoad {
    /// The cores that they took, on average.
    pub cores: f64,
    /// True if they left fewer cores than the measurement had threads for.
    pub is_busy: bool,
}

impl CpuTimes {
    /// `None` on a system that doesn't tell.
    pub fn now() -> Option<Self> {
        Self::parse(
            &read_to_string("/proc/stat").ok()?,
            &read_to_string("/proc/self/stat").ok()?,
            &read_to_string("/proc/self/status").ok()?,
        )
    }

    fn parse(system_stat: &str, own_stat: &str, own_status: &str) -> Option<Self> {
        let allowed = allowed_cores(own_status)?;
        let mut times = Self {
            cores: 0,
            working_ticks: 0,
            idle_ticks: 0,
            own_ticks: own_ticks(own_stat)?,
        };
        for (core, ticks) in system_stat.lines().filter_map(core_ticks) {
            if allowed.iter().any(|range| range.contains(&core)) {
                let [user, nice, system, idle, iowait, irq, softirq, steal] = ticks;
                times.cores += 1;
                times.working_ticks += user + nice + system + irq + softirq + steal;
                times.idle_ticks += idle + iowait;
            }
        }
        Some(times)
    }

    /// The load from `earlier` until these times, beside a measurement with this many `threads`.
    /// `None` if no tick has passed, or the cores have changed.
    pub fn other_load_since(self, earlier: Self, threads: usize) -> Option<OtherLoad> {
        let working = self.working_ticks.checked_sub(earlier.working_ticks)?;
        let idle = self.idle_ticks.checked_sub(earlier.idle_ticks)?;
        let own = self.own_ticks.checked_sub(earlier.own_ticks)?;
        if working + idle == 0 || self.cores != earlier.cores {
            return None;
        }
        // The totals are whole ticks, so those of each core and of this process may be two off.
        let rounding = 2 * (self.cores as u64 + 1);
        let others = working.saturating_sub(own + rounding);
        let cores = self.cores as f64 * others as f64 / (working + idle) as f64;
        let spare_cores = self.cores.saturating_sub(threads) as f64;
        Some(OtherLoad {
            cores,
            is_busy: cores - spare_cores >= BUSY_CORES,
        })
    }
}

/// Reads a line such as `Cpus_allowed_list: 0-3,8`.
fn allowed_cores(own_status: &str) -> Option<Vec<RangeInclusive<usize>>> {
    let mut lines = own_status.lines();
    let list = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').map(range).collect()
}

/// The number of the core and its first eight totals, if the line starts with a word like `cpu3`.
fn core_ticks(line: &str) -> Option<(usize, [u64; 8])> {
    let mut words = line.split_whitespace();
    let core = words.next()?.strip_prefix("cpu")?.parse().ok()?;
    let mut ticks = [0; 8];
    for total in &mut ticks {
        *total = words.next()?.parse().ok()?;
    }
    Some((core, ticks))
}

/// The time of all this process's threads, in user space and in the kernel.
fn own_ticks(own_stat: &str) -> Option<u64> {
    // The program's name may hold spaces. These are the 12th and the 13th field after it.
    let (_, after_name) = own_stat.rsplit_once(')')?;
    let fields = after_name.split_whitespace().skip(11).take(2);
    fields.map(|field| field.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_allowed_cores_count_and_stolen_time_is_work() {
        let system_stat = "cpu  999 9 9 9 9 9 9 9 0 0
cpu0 100 1 2 500 3 4 5 6 70 0
cpu1 900 0 0 100 0 0 0 0 0 0
cpu2 10 0 0 20 0 0 0 30 0 0
cpu3 1 0 0 1 0 0 0 0 0 0
intr 1 2 3 4 5 6 7 8 9";
        let own_stat = "7 (a (b) c) R 1 7 7 0 -1 4194304 90 0 0 0 40 2 800 900 20 0 1";
        let own_status = "Cpus_allowed:\td\nCpus_allowed_list:\t0,2-3\n";
        let expected = CpuTimes {
            cores: 3,
            working_ticks: 159,
            idle_ticks: 524,
            own_ticks: 42,
        };
        assert_eq!(
            CpuTimes::parse(system_stat, own_stat, own_status),
            Some(expected)
        );
        assert_eq!(CpuTimes::parse("", "", ""), None);
        assert_eq!(CpuTimes::now().is_some(), cfg!(target_os = "linux"));
    }

    #[test]
    fn a_machine_is_busy_when_others_leave_too_few_cores_for_the_threads() {
        // Each case has the cores, and the ticks that passed, that were ours and that were others'.
        for (cores, ticks, own_ticks, others, is_busy) in [
            (2, 1000, 1990, 10, false),
            (2, 1000, 1200, 100, false),
            (2, 1000, 1200, 300, true),
            (1, 1000, 500, 500, true),
            (16, 1000, 2000, 10_000, false),
            (16, 1000, 1000, 15_000, true),
            (2, 3, 2, 3, false),
        ] {
            let earlier = CpuTimes {
                cores,
                working_ticks: 0,
                idle_ticks: 0,
                own_ticks: 0,
            };
            let later = CpuTimes {
                cores,
                working_ticks: own_ticks + others,
                idle_ticks: cores as u64 * ticks - own_ticks - others,
                own_ticks,
            };
            let load = later.other_load_since(earlier, 2).unwrap();
            assert_eq!(load.is_busy, is_busy, "{later:?}");
            assert_eq!(later.other_load_since(later, 2), None);
            assert_eq!(earlier.other_load_since(later, 2), None);
        }
    }
}
