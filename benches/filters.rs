//! The blocked filter beside its peers, on 32-bit keys: `cargo bench --bench filters -- 1000000/`.
//!
//! Each Bloom filter is sized for 1% false positives, and every rate is printed as measured. Ours
//! hashes inside its batch loop, so the peers get the cheapest hash that serves them: SplitMix64.

use std::hint::black_box;
use std::time::Duration;

use bloomgate::bloom::BlockedFilter;
use bloomgate::bloom::sizing::Plan;
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};
use xorf::Filter;

const RATE: f64 = 0.01;
/// Enough that the words they touch don't stay in the cache by being few.
const PROBES: usize = 1 << 22;

fn mix(key: u32) -> u64 {
    let mut mixed = u64::from(key).wrapping_add(0x9e37_79b9_7f4a_7c15);
    mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

/// Distinct keys, spread over all 32 bits.
fn key(number: u32) -> u32 {
    let spread = number.wrapping_mul(0x9e37_79b1);
    (spread ^ spread >> 16).wrapping_mul(0x85eb_ca6b)
}

struct Contest<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    /// For each share of hits, in percent.
    probes: [(u32, Vec<u32>); 3],
}

impl Contest<'_> {
    /// `build` is only called if one of its benchmarks is selected.
    fn batched<F: Fn(&[u32], &mut [bool])>(&mut self, name: &str, build: impl FnOnce() -> F) {
        let count = |probe: &F, keys: &[u32]| {
            let mut answers = [false; 256];
            keys.chunks(256)
                .map(|keys| {
                    (
                        probe(keys, &mut answers),
                        answers.iter().map(|&answer| u32::from(answer)).sum::<u32>(),
                    )
                        .1
                })
                .sum::<u32>()
        };
        let probe = std::cell::LazyCell::new(|| {
            let probe = build();
            eprintln!(
                "\n{name} says yes to {:.2}% of absent keys",
                100.0 * f64::from(count(&probe, &self.probes[0].1)) / PROBES as f64
            );
            probe
        });
        for (hits, keys) in &self.probes {
            self.group
                .bench_function(format!("{hits}% hits/{name}"), |timer| {
                    let probe = &*probe;
                    timer.iter(|| count(probe, black_box(keys)));
                });
        }
    }

    fn single<F: Fn(u32) -> bool>(&mut self, name: &str, build: impl FnOnce() -> F) {
        self.batched(name, || {
            let probe = build();
            move |keys: &[u32], answers: &mut [bool]| {
                answers
                    .iter_mut()
                    .zip(keys)
                    .for_each(|(answer, &key)| *answer = probe(key))
            }
        });
    }
}

fn contest(criterion: &mut Criterion, items: u32) {
    let mut rng = fastrand::Rng::with_seed(1);
    let probes = [0, 2, 100].map(|hits| {
        (
            hits,
            (0..PROBES)
                .map(|_| {
                    key(if rng.u32(..100) < hits {
                        rng.u32(..items)
                    } else {
                        rng.u32(items..)
                    })
                })
                .collect(),
        )
    });
    let mut contest = Contest {
        group: criterion.benchmark_group(items.to_string()),
        probes,
    };
    contest
        .group
        .throughput(Throughput::Elements(PROBES as u64))
        .sampling_mode(SamplingMode::Flat);
    let (keys, len, plan) = (
        || (0..items).map(key),
        items as usize,
        Plan::blocked_for_rate(items.into(), RATE).unwrap(),
    );
    let ours = || {
        let filter = BlockedFilter::with_seed(len, plan.bits as f64 / f64::from(items), 1);
        keys().for_each(|key| filter.insert(key));
        filter
    };

    contest.batched("bloomgate batch", || {
        let filter = ours();
        move |keys: &[u32], answers: &mut [bool]| filter.may_contain_batch(keys, answers)
    });
    // The keys are random already, so this has no hash at all.
    contest.single("bare load", || {
        let words = vec![1u64; plan.bits as usize / 64];
        move |key| words[((u64::from(key) * words.len() as u64) >> 32) as usize] == 0
    });
    contest.single("sbbf-rs", || {
        let mut filter = sbbf_rs_safe::Filter::new(11, len);
        keys().for_each(|key| _ = filter.insert_hash(mix(key)));
        move |key| filter.contains_hash(mix(key))
    });
    contest.single("fastbloom atomic", || {
        let filter = fastbloom::AtomicBloomFilter::with_false_pos(RATE).expected_items(len);
        keys().for_each(|key| _ = filter.insert_hash(mix(key)));
        move |key| filter.contains_hash(mix(key))
    });
    contest.single("bloomgate single", || {
        let filter = ours();
        move |key| filter.may_contain(key)
    });
    contest.single("xorf BinaryFuse8", || {
        let filter = xorf::BinaryFuse8::try_from_iterator(keys().map(u64::from)).unwrap();
        move |key| filter.contains(&key.into())
    });
    contest.single("hashbrown", || {
        let set: hashbrown::HashSet<u32> = keys().collect();
        move |key| set.contains(&key)
    });
    contest.single("flat bitmap", || {
        // Filled with ones first, so that no page is left as the shared page of zeros.
        let mut absent = vec![u64::MAX; 1 << 26];
        keys().for_each(|key| absent[key as usize / 64] &= !(1 << (key % 64)));
        move |key| absent[key as usize / 64] >> (key % 64) & 1 == 0
    });
}

fn main() {
    let quick = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800));
    let mut criterion = quick.configure_from_args();
    [10_000, 1_000_000, 10_000_000, 100_000_000]
        .into_iter()
        .for_each(|items| contest(&mut criterion, items));
    criterion.final_summary();
}
