//! The parts of the packet path, each by itself: `cargo bench --features bench-internals --bench dataplane`.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Duration;

use bloomgate::internals::{self, Records};
use bloomgate::list::{Action, List};
use bloomgate::policy::Policy;
use criterion::{Criterion, SamplingMode, Throughput};

fn policy(criterion: &mut Criterion) {
    const PROBES: u64 = 4_000_000;
    let mut rng = fastrand::Rng::with_seed(1);
    for entries in [10_000, 1_000_000, 10_000_000] {
        let listed: Vec<u32> = (0..entries).map(|_| rng.u32(..) | 1).collect();
        let text: String = listed
            .iter()
            .map(|&address| format!("{}\n", Ipv4Addr::from_bits(address)))
            .collect();
        let policy =
            Policy::new([List::read("x", Action::Block, text.as_bytes()).unwrap()]).unwrap();
        let mut group = criterion.benchmark_group(format!("policy/{entries}"));
        group
            .throughput(Throughput::Elements(PROBES))
            .sampling_mode(SamplingMode::Flat);
        for hits in [0, 2, 100] {
            let probes: Vec<u32> = (0..PROBES)
                .map(|_| {
                    if rng.u32(..100) < hits {
                        listed[rng.usize(..entries)]
                    } else {
                        rng.u32(..) & !1
                    }
                })
                .collect();
            for (name, bloom) in [("Bloom on", true), ("Bloom off", false)] {
                assert_eq!(
                    internals::count_blocked(&policy, &probes, bloom),
                    probes.iter().filter(|&address| address & 1 == 1).count()
                );
                group.bench_function(format!("{hits}% hits/{name}"), |timer| {
                    timer.iter(|| internals::count_blocked(&policy, &probes, bloom))
                });
            }
        }
    }
}

fn parser(criterion: &mut Criterion) {
    let frames = internals::frames(100_000, false);
    let mut group = criterion.benchmark_group("parser");
    group.throughput(Throughput::Elements(frames.len() as u64));
    let batch = internals::as_frames(&frames);
    for (name, for_flows) in [("addresses", false), ("headers too", true)] {
        group.bench_function(name, |timer| {
            timer.iter(|| internals::parse_in_batches(&batch, for_flows))
        });
    }
    group.bench_function("etherparse lax", |timer| {
        timer.iter(|| {
            frames
                .iter()
                .for_each(|frame| _ = black_box(etherparse::LaxSlicedPacket::from_ethernet(frame)))
        })
    });
}

/// At the size of a default cache, so that it misses the CPU's caches as that does.
fn flow_cache(criterion: &mut Criterion) {
    const PACKETS: u64 = 10_000_000;
    let mut group = criterion.benchmark_group("flow cache");
    group
        .throughput(Throughput::Elements(PACKETS))
        .sampling_mode(SamplingMode::Flat);
    for (traffic, spoofed) in [("mixed", false), ("spoofed", true)] {
        let records =
            std::cell::LazyCell::new(|| Records::new(&internals::frames(PACKETS, spoofed)));
        group.bench_function(traffic, |timer| {
            let records = &*records;
            timer.iter(|| records.count_flows(2_000_000));
        });
    }
}

fn main() {
    let quick = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800));
    let mut criterion = quick.configure_from_args();
    policy(&mut criterion);
    parser(&mut criterion);
    flow_cache(&mut criterion);
    criterion.final_summary();
}
