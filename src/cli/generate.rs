//! `bloomgate generate`.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::Status;
use super::traffic_args::TrafficArgs;
use super::values::count;
use crate::Result;
use crate::base::error::Context;
use crate::base::log::note;
use crate::base::text::{counted, grouped};
use crate::bench::Generator;
use crate::capture::CaptureWriter;
use crate::output::{Destination, refuse_overwrites};
use crate::packet::LinkType;

/// Write a synthetic capture and a list to go with it
#[derive(clap::Args)]
pub(super) struct Args {
    /// The capture to write: pcapng when the name ends in .pcapng, else pcap (- is standard output)
    #[arg(short, long, value_name = "FILE", required_unless_present = "list")]
    output: Option<PathBuf>,
    /// The list to write. It depends only on --seed, --entries and --test-addresses
    #[arg(long, value_name = "FILE")]
    list: Option<PathBuf>,
    /// Packets in the capture
    #[arg(long, value_name = "N", default_value = "1M", value_parser = count(0..=1_000_000_000_000))]
    packets: u64,
    #[command(flatten)]
    traffic: TrafficArgs,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let recipe = args.traffic.recipe(args.packets);
    refuse_overwrites(
        &[],
        &[&args.output, &args.list]
            .into_iter()
            .filter_map(Option::as_deref)
            .collect::<Vec<&Path>>(),
    )?;
    let to = |path: &Option<PathBuf>| {
        path.clone().map(|path| Destination {
            path,
            append: false,
        })
    };
    if let Some(list) = to(&args.list) {
        let mut out = list.open()?.0;
        recipe
            .write_list(&mut out)
            .and_then(|()| out.flush())
            .at(&list)?;
        note(format_args!("{list}: {} entries", grouped(recipe.entries)));
    }
    if let Some(capture) = to(&args.output) {
        let link = (!capture.has_extension("pcapng")).then_some(LinkType::ETHERNET);
        let mut writer = CaptureWriter::new(capture.open()?.0, link).at(&capture)?;
        let (mut generator, mut listed) = (Generator::new(&recipe), 0u64);
        while let Some((frame, is_listed)) = generator.next() {
            writer.write(&frame).at(&capture)?;
            listed += u64::from(is_listed);
        }
        writer.finish().at(&capture)?;
        note(format_args!(
            "{capture}: {}, {} from listed sources",
            counted(recipe.packets, "packet", "packets"),
            grouped(listed)
        ));
    }
    Ok(Status::Done)
}
