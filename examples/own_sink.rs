//! Replays a capture with a sink of its own, which finds the ports that blocked sources went for.
//!
//! Run it with `cargo run --example own_sink pcaps/scanners.pcap pcaps/blocklist.txt`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;

use bloomgate::capture::CaptureFiles;
use bloomgate::list::{Action, List};
use bloomgate::pipeline::{Builder, Flow, OnError, Sink, Summary, Wants, WhenFull};
use bloomgate::policy::Policy;

#[derive(Default)]
struct BlockedByPort(BTreeMap<u16, u64>);

impl Sink for BlockedByPort {
    fn wants(&self) -> Wants {
        Wants::FLOWS
    }

    fn flows(&mut self, flows: &[Flow]) -> bloomgate::Result<()> {
        for flow in flows.iter().filter(|flow| flow.blocked_packets > 0) {
            *self.0.entry(flow.destination_port).or_default() += flow.blocked_packets;
        }
        Ok(())
    }

    fn finish(&mut self, summary: &Summary, _: &Policy) -> bloomgate::Result<()> {
        for (port, packets) in &self.0 {
            println!("{packets} to port {port}");
        }
        println!("{} in all", summary.verdicts.blocked);
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [capture, list] = &arguments[..] else {
        return Err("give a capture and a list".into());
    };
    let policy = Policy::new([List::read("list", Action::Block, File::open(list)?)?])?;
    let mut files = CaptureFiles::new();
    files.add_file(capture)?;

    let sink = Box::new(BlockedByPort::default());
    let run = Builder::from_files(policy, files)
        .sink("ports", sink, WhenFull::Wait, OnError::EndRun)
        .start()?;
    run.wait().into_result()?;
    Ok(())
}
