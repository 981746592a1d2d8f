//! The three stages that `bench` times. Each checks its count of blocked packets.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::results::{Measured, Results};
use super::workload::{Player, Workload};
use crate::Result;
use crate::base::error::bail;
use crate::capture::Source;
use crate::packet;
use crate::packet::BATCH;
use crate::pipeline::{Builder, Options, latency_histogram};
use crate::policy::{Family, Lookup, Policy, ProbeCounts};

pub(crate) struct Settings {
    pub duration: Duration,
    /// Packets a second, over all threads.
    pub rate: Option<u64>,
    pub threads: usize,
}

pub(crate) fn measure(
    workload: &Workload,
    policy: &Policy,
    options: &Options,
    settings: &Settings,
) -> Result<Results> {
    let mut results = Results::new(workload, policy, options, settings);
    results.add("lookups", lookups(workload, policy, options, settings)?);
    results.add(
        "verdicts",
        pipeline(
            workload,
            policy,
            Options {
                flows: false,
                ..options.clone()
            },
            settings,
        )?,
    );
    results.add(
        "pipeline",
        pipeline(workload, policy, options.clone(), settings)?,
    );
    Ok(results)
}

fn check(what: &str, counted: u64, expected: u64) -> Result<()> {
    if counted != expected {
        bail!(
            "the benchmark counted {counted} {what}, where {expected} is right; this is a bug in bloomgate, so please report it"
        );
    }
    Ok(())
}

/// The filter and the exact table alone, over addresses that were parsed before.
fn lookups(
    workload: &Workload,
    policy: &Policy,
    options: &Options,
    settings: &Settings,
) -> Result<Measured> {
    let (mut v4, mut v6, mut expected) = (Vec::<u32>::new(), Vec::<u128>::new(), 0);
    for (frame, blocked) in workload.packets() {
        let Ok(ip) = packet::decode(frame.link, frame.data, options.decap) else {
            continue;
        };
        for &address in &ip.addresses()[options.judged.sides()] {
            expected += u64::from(
                blocked == Some(true)
                    && (options.judged.sides().len() == 1 || policy.blocks(address)),
            );
            match address {
                IpAddr::V4(address) => v4.push(address.into()),
                IpAddr::V6(address) => v6.push(address.into()),
            }
        }
    }
    if v4.is_empty() && v6.is_empty() {
        bail!("the captures hold no IP packet to measure with");
    }
    let nothing = || Measured {
        packets: 0,
        blocked: 0,
        seconds: 0.0,
        latency: latency_histogram(),
    };
    let started = Instant::now();
    let run = |number: usize| {
        let (mut measured, mut passes) = (nothing(), 0);
        while passes == 0 || started.elapsed() < settings.duration {
            look_up(
                policy,
                &v4,
                v4.len() * number / settings.threads,
                &mut measured,
            );
            look_up(
                policy,
                &v6,
                v6.len() * number / settings.threads,
                &mut measured,
            );
            passes += 1;
        }
        (measured, passes)
    };
    let (mut all, mut passes) = (nothing(), 0);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..settings.threads)
            .map(|number| scope.spawn(move || run(number)))
            .collect();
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
    check("blocked addresses", all.blocked, passes * expected)?;
    all.packets = passes * (v4.len() + v6.len()) as u64 / options.judged.sides().len() as u64;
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
        measured.blocked += lookup.run(policy, batch, &mut ProbeCounts::default()).len() as u64;
        let after = Instant::now();
        measured
            .latency
            .saturating_record_n((after - before).as_nanos() as u64, batch.len() as u64);
        before = after;
    }
}

fn pipeline(
    workload: &Workload,
    policy: &Policy,
    options: Options,
    settings: &Settings,
) -> Result<Measured> {
    let threads = settings.threads as f64;
    let player = |number| {
        Player::new(
            workload,
            number as f64 / threads,
            settings.duration,
            settings.rate.map(|rate| rate as f64 / threads),
        )
    };
    let mut players: Vec<_> = (0..settings.threads).map(player).collect();
    let flows = options.flows;
    let summary = std::thread::scope(|scope| {
        let sources = players
            .iter_mut()
            .map(|player| Box::new(player) as Box<dyn Source>)
            .collect();
        Builder::from_sources(policy.clone(), sources)
            .options(options)
            .start_in(scope)?
            .wait()
            .into_result()
    })?;
    check(
        "packets",
        summary.packets,
        players.iter().map(|player| player.played).sum(),
    )?;
    check(
        "blocked packets",
        summary.verdicts.blocked,
        players.iter().map(|player| player.blocked).sum(),
    )?;
    if flows {
        check(
            "packets in flows",
            summary.flows.lookups + summary.flows.lookups_skipped,
            summary.verdicts.passed + summary.verdicts.blocked,
        )?;
    }
    Ok(Measured {
        packets: summary.packets,
        blocked: summary.verdicts.blocked,
        seconds: summary.seconds,
        latency: summary.latency,
    })
}
