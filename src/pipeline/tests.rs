use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::*;
use crate::Timestamp;
use crate::capture::{Batch, Frame, Progress};
use crate::flow::Flow;
use crate::list::{Action, List};
use crate::packet::LinkType;
use crate::policy::tests::{edges, random_lists};
use crate::policy::{Match, Verdict};

/// Raw IP packets, one a millisecond, in batches of changing size.
struct Packets<'a>(&'a [Vec<u8>], u64);

impl Source for Packets<'_> {
    fn read(&mut self, deliver: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
        let packets = self
            .0
            .split_off(..self.0.len().min(1 + self.0.len() % 700))
            .unwrap();
        let frames: Vec<_> = packets
            .iter()
            .zip(self.1..)
            .map(|(data, number)| {
                Frame::new(
                    LinkType::RAW,
                    Timestamp::new(1000, number * 1_000_000),
                    data,
                )
            })
            .collect();
        self.1 += frames.len() as u64;
        deliver(Batch::new(&frames, Instant::now()));
        Ok(if self.0.is_empty() {
            Progress::End
        } else {
            Progress::More
        })
    }
}

pub(crate) fn udp(source: std::net::IpAddr, destination: std::net::IpAddr, port: u16) -> Vec<u8> {
    use std::net::IpAddr::{V4, V6};
    let headers = match (source, destination) {
        (V4(source), V4(destination)) => {
            etherparse::PacketBuilder::ipv4(source.octets(), destination.octets(), 64)
        }
        (V6(source), V6(destination)) => {
            etherparse::PacketBuilder::ipv6(source.octets(), destination.octets(), 64)
        }
        _ => return vec![0x45, 0, 0],
    };
    let mut packet = Vec::new();
    headers.udp(port, 53).write(&mut packet, &[]).unwrap();
    packet
}

fn one_list() -> Policy {
    Policy::new([List::read("x", Action::Block, &b"198.18.0.0/28"[..]).unwrap()]).unwrap()
}

fn many_flows(count: u32) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count)
        .map(|_| {
            udp(
                [198, 18, rng.u8(..4), rng.u8(..)].into(),
                [192, 0, 2, 1].into(),
                rng.u16(..8),
            )
        })
        .collect()
}

#[derive(Clone, Default)]
struct Collector {
    verdicts: Arc<Mutex<Vec<Verdict>>>,
    flows: Arc<Mutex<Vec<Flow>>>,
    /// Each batch waits until this is closed.
    gate: Option<Receiver<()>>,
    panics: bool,
}

impl Sink for Collector {
    fn wants(&self) -> Wants {
        Wants {
            packets: true,
            flows: true,
            ..Wants::default()
        }
    }

    fn packets(&mut self, batch: &PacketBatch, _: &Policy) -> Result<()> {
        assert!(!self.panics, "out of ink");
        self.gate.iter().flatten().for_each(drop);
        self.verdicts
            .lock()
            .unwrap()
            .extend(batch.packets.iter().map(|packet| packet.verdict));
        Ok(())
    }

    fn flows(&mut self, flows: &[Flow], _: &Policy) -> Result<()> {
        self.flows.lock().unwrap().extend(flows);
        Ok(())
    }
}

fn start<'a>(
    policy: &Policy,
    options: Options,
    packets: &'a [Vec<u8>],
    collector: &Collector,
) -> Pipeline<'a> {
    Pipeline::new(
        policy.clone(),
        options,
        vec![Box::new(Packets(packets, 0))],
        vec![Box::new(collector.clone())],
    )
    .unwrap()
}

#[test]
fn batches_give_the_verdicts_of_single_frames() {
    let mut rng = fastrand::Rng::with_seed(2);
    for (seed, judged) in (0..30).zip(
        [Match::Source, Match::Destination, Match::Either]
            .into_iter()
            .cycle(),
    ) {
        let (ranges, lists) = random_lists(&mut rng);
        let policy = Policy::compile(lists, 0, seed).unwrap();
        let addresses: Vec<_> = ranges
            .into_iter()
            .flatten()
            .flat_map(edges)
            .chain([[192, 0, 2, 1].into()])
            .collect();
        let packets: Vec<_> = (0..2000)
            .map(|_| {
                udp(
                    *rng.choice(&addresses).unwrap(),
                    *rng.choice(&addresses).unwrap(),
                    1,
                )
            })
            .collect();
        let collector = Collector::default();
        let summary = start(
            &policy,
            Options {
                judged,
                flow_capacity: 10_000,
                ..Options::default()
            },
            &packets,
            &collector,
        )
        .run(|_| Ok(()))
        .summary;

        let want: Vec<_> = packets
            .iter()
            .map(|packet| policy.judge(LinkType::RAW, packet, judged))
            .collect();
        let count = |verdict| want.iter().filter(|&&it| it == verdict).count() as u64;
        assert_eq!(*collector.verdicts.lock().unwrap(), want);
        assert_eq!(
            [
                summary.verdicts.passed,
                summary.verdicts.blocked,
                summary.verdicts.undecoded
            ],
            [Verdict::Passed, Verdict::Blocked, Verdict::Undecoded].map(count)
        );
        for list in &summary.lists {
            let on_list = |address| {
                policy.blocks(address)
                    && policy
                        .explain(address)
                        .iter()
                        .any(|reason| reason.list == list.name)
            };
            let decoded = packets
                .iter()
                .filter_map(|packet| crate::packet::decode(LinkType::RAW, packet, false).ok());
            assert_eq!(
                list.blocked_packets,
                decoded
                    .filter(|ip| ip.addresses()[judged.sides()].iter().copied().any(on_list))
                    .count() as u64
            );
        }
    }
}

#[test]
fn one_seed_gives_the_same_flows_with_any_number_of_workers() {
    let packets = many_flows(40_000);
    let flows = |workers| {
        let collector = Collector::default();
        start(
            &one_list(),
            Options {
                workers,
                seed: 7,
                idle_timeout: Duration::from_secs(3),
                ..Options::default()
            },
            &packets,
            &collector,
        )
        .run(|_| Ok(()));
        let mut flows = collector.flows.lock().unwrap().clone();
        flows.sort_by_key(|flow| flow.start);
        flows
    };
    let with_one = flows(1);
    assert_eq!(
        with_one.iter().map(|flow| flow.packets[0]).sum::<u32>(),
        40_000
    );
    assert!(with_one.len() > 20_000 && with_one == flows(3) && with_one == flows(100));
}

#[test]
fn a_panic_ends_the_run_with_its_message() {
    let (packets, collector) = (
        many_flows(300_000),
        Collector {
            panics: true,
            ..Collector::default()
        },
    );
    let errors = start(&one_list(), Options::default(), &packets, &collector)
        .run(|_| Ok(()))
        .errors;
    assert_eq!(
        errors[0].to_string(),
        "the output thread failed: out of ink"
    );

    struct Broken;
    impl Source for Broken {
        fn read(&mut self, _: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
            panic!("no cable")
        }
    }
    assert_eq!(
        run(&one_list(), Broken, &Options::default())
            .unwrap_err()
            .to_string(),
        "the capture thread failed: no cable"
    );
}

#[test]
fn a_stuck_output_costs_a_live_run_rows_and_never_verdicts() {
    let (packets, (open, gate)) = (many_flows(400_000), bounded(0));
    let collector = Collector {
        gate: Some(gate),
        ..Collector::default()
    };
    let Outcome { summary, .. } = start(
        &one_list(),
        Options {
            live: true,
            ..Options::default()
        },
        &packets,
        &collector,
    )
    .run(move |state| {
        assert!(state.has_ended_within(Duration::from_secs(60)));
        drop(open);
        Ok(())
    });
    assert!(summary.packets == 400_000 && summary.lost.output > 0);
    assert_eq!(
        collector.verdicts.lock().unwrap().len() as u64 + summary.lost.output,
        400_000
    );
    assert_eq!(
        collector
            .flows
            .lock()
            .unwrap()
            .iter()
            .map(|flow| u64::from(flow.packets[0]))
            .sum::<u64>()
            + summary.lost.analysis,
        400_000
    );
}
