//! The stages that `bench` times in user space. Each checks its count of blocked packets.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::backlog::Trial;
use super::expected::Expected;
use super::rig::Setup;
use crate::Result;
use crate::base::error::bail;
use crate::packet::{self, BATCH};
use crate::pipeline::latency_histogram;
use crate::policy::{Family, ListSet, Lookup, Policy};

/// One run of one stage.
pub(super) struct Measured {
    pub packets: u64,
    pub blocked: u64,
    pub seconds: f64,
    pub latency: Histogram<u64>,
    /// Where a rate was offered.
    pub lost: Option<Trial>,
    /// For the kernel: what each test call costs besides.
    pub call_nanos: Option<f64>,
}

impl Measured {
    fn nothing() -> Self {
        Self {
            packets: 0,
            blocked: 0,
            seconds: 0.0,
            latency: latency_histogram(),
            lost: None,
            call_nanos: None,
        }
    }

    pub fn mpps(&self) -> f64 {
        self.packets as f64 / self.seconds / 1e6
    }
}

/// The judged addresses of a workload, and how many of them a lookup must find.
pub(super) struct Addresses {
    v4: Vec<u32>,
    v6: Vec<u128>,
    listed: u64,
}

impl Addresses {
    pub fn of(setup: &Setup<'_>) -> Result<Self> {
        let Setup {
            policy, options, ..
        } = setup;
        let mut all = Self {
            v4: Vec::new(),
            v6: Vec::new(),
            listed: 0,
        };
        for (frame, is_blocked) in setup.workload.packets() {
            let Ok(ip) = packet::decode(frame.link, frame.data, options.decap) else {
                continue;
            };
            for &side in options.judged.sides() {
                let address = ip.addresses()[side];
                all.listed += u64::from(match policy.rules() {
                    // Rules must know of an address on any list.
                    Some(_) => policy.set_of(address) != ListSet::NONE,
                    None => {
                        is_blocked == Some(true)
                            && (options.judged.sides().len() == 1 || policy.blocks(address))
                    }
                });
                match address {
                    IpAddr::V4(address) => all.v4.push(address.into()),
                    IpAddr::V6(address) => all.v6.push(address.into()),
                }
            }
        }
        if all.v4.is_empty() && all.v6.is_empty() {
            bail!("the captures hold no IP packet to measure with");
        }
        Ok(all)
    }
}

/// The filter and the exact table alone, over addresses that were parsed before.
pub(super) fn lookups(
    setup: &Setup<'_>,
    addresses: &Addresses,
    duration: Duration,
) -> Result<Measured> {
    let Addresses { v4, v6, listed } = addresses;
    let started = Instant::now();
    let run = |number: usize| {
        let mut measured = Measured::nothing();
        let mut passes = 0;
        while passes == 0 || started.elapsed() < duration {
            look_up(
                setup.policy,
                v4,
                v4.len() * number / setup.threads,
                &mut measured,
            );
            look_up(
                setup.policy,
                v6,
                v6.len() * number / setup.threads,
                &mut measured,
            );
            passes += 1;
        }
        (measured, passes)
    };
    let mut all = Measured::nothing();
    let mut passes = 0;
    std::thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..setup.threads).map(|number| scope.spawn(move || run(number))));
        for thread in threads {
            let (measured, its_passes) = thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            all.blocked += measured.blocked;
            all.latency += measured.latency;
            passes += its_passes;
        }
    });
    all.seconds = started.elapsed().as_secs_f64();
    Expected::exactly(passes * listed).check("listed addresses", all.blocked)?;
    all.packets = passes * (v4.len() + v6.len()) as u64 / setup.options.judged.sides().len() as u64;
    Ok(all)
}

/// One pass over all the addresses. Threads begin at different places, so that none warms another's cache.
fn look_up<A: Family>(policy: &Policy, addresses: &[A], start: usize, measured: &mut Measured) {
    let mut lookup = Lookup::new();
    let mut before = Instant::now();
    for batch in addresses[start..]
        .chunks(BATCH)
        .chain(addresses[..start].chunks(BATCH))
    {
        measured.blocked += lookup.find(policy, batch).len() as u64;
        let after = Instant::now();
        measured
            .latency
            .saturating_record_n((after - before).as_nanos() as u64, batch.len() as u64);
        before = after;
    }
}

/// From a cold start, at `rate` packets a second or flat out.
pub(super) fn pipeline(
    setup: &Setup<'_>,
    rate: Option<u64>,
    duration: Duration,
) -> Result<Measured> {
    let (trial, summary) = setup.run(|rig| rig.offer(rate, duration))?;
    Ok(Measured {
        packets: summary.packets,
        blocked: summary.verdicts.blocked,
        seconds: summary.seconds,
        latency: summary.latency,
        lost: rate.map(|_| trial),
        call_nanos: None,
    })
}
