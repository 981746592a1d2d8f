//! Judges frames of its own, while another thread swaps the list.
//!
//! Run it with `cargo run --example judge_frames`.

use std::thread;

use bloomgate::Timestamp;
use bloomgate::capture::Frame;
use bloomgate::list::{Action, List};
use bloomgate::packet::LinkType;
use bloomgate::pipeline::{Judge, Options};
use bloomgate::policy::{Policy, PolicyHandle};

const SOURCES: [[u8; 4]; 2] = [[192, 0, 2, 7], [198, 51, 100, 9]];

fn main() -> bloomgate::Result<()> {
    let packets = SOURCES.map(ipv4_header);
    let frames = packets
        .each_ref()
        .map(|packet| Frame::new(LinkType::RAW, Timestamp::new(0, 0), packet));

    let handle = PolicyHandle::new(policy("monday", "192.0.2.0/24")?);
    let mut judge = Judge::new(&handle, &Options::default());
    print_decisions(&mut judge, &frames);

    // The judge needs no pause for this. Each batch is judged whole by one list or the other.
    let next = policy("tuesday", "198.51.100.9")?;
    thread::scope(|scope| {
        scope.spawn(|| handle.set(next));
        judge.judge(&frames, &mut Vec::new());
    });
    print_decisions(&mut judge, &frames);
    Ok(())
}

fn policy(name: &str, text: &str) -> bloomgate::Result<Policy> {
    Policy::new([List::read(name, Action::Block, text.as_bytes())?])
}

fn print_decisions(judge: &mut Judge, frames: &[Frame<'_>]) {
    let mut decisions = Vec::new();
    judge.judge(frames, &mut decisions);
    for (source, decision) in SOURCES.iter().zip(decisions) {
        let lists = judge.policy().lists_of(decision.cause);
        println!("{source:?} {:?} {lists:?}", decision.verdict);
    }
}

fn ipv4_header(source: [u8; 4]) -> Vec<u8> {
    let start = [0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0];
    [&start[..], &source, &[203, 0, 113, 1]].concat()
}
