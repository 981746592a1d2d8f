//! The options that shape synthetic traffic, for `generate` and `bench`.

use super::values::{count, number, share};
use crate::bench::{FloodKind, FrameSize, Recipe};

const RFC_2544_SIZES: &str = "64,128,256,512,1024,1280,1518";
const MAX_SIZES: usize = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "Synthetic traffic")]
pub(super) struct TrafficArgs {
    /// Entries in the list
    #[arg(long, value_name = "N", default_value = "1M", value_parser = count(2..=50_000_000))]
    entries: u64,
    /// Flows that the packets are drawn from [default: a tenth of the packets]
    #[arg(long, value_name = "N", value_parser = count(1..=1_000_000_000))]
    flows: Option<u64>,
    /// Frame size with the checksum: 64 to 9216, or imix. bench takes several with commas, or rfc2544 [default: 64; with --link 64,imix,1518]
    #[arg(long, value_name = "BYTES", value_parser = frame_sizes)]
    pub frame_size: Option<FrameSizes>,
    /// The Zipf exponent of packets over flows; 0 is even
    #[arg(long, value_name = "S", default_value = "0.7", value_parser = number(0.0..=4.0))]
    skew: f64,
    /// The share of packets that are IPv6
    #[arg(long, value_name = "SHARE", default_value = "10%", value_parser = share)]
    ipv6_share: f64,
    /// The share of packets from listed sources
    #[arg(long, value_name = "SHARE", default_value = "2%", value_parser = share)]
    listed_share: f64,
    /// Packets in a second of packet time
    #[arg(long, value_name = "N", default_value = "1M", value_parser = count(1..=1_000_000_000))]
    pps: u64,
    /// Add a flood to one target during the middle third
    #[arg(long, value_name = "KIND")]
    flood: Option<FloodKind>,
    /// The flood's packets a second [default: ten times --pps]
    #[arg(long, value_name = "N", requires = "flood", value_parser = count(1..=1_000_000_000))]
    flood_pps: Option<u64>,
    /// Take sources from 198.18.0.0/15 and 2001:db8::/32, and not from all over the internet
    #[arg(long)]
    test_addresses: bool,
    /// The same seed and options give the same bytes
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,
}

impl TrafficArgs {
    pub fn recipe(&self, packets: u64, size: FrameSize) -> Recipe {
        let Self {
            entries,
            skew,
            ipv6_share,
            listed_share,
            pps,
            test_addresses,
            seed,
            ..
        } = *self;
        let flows = self.flows.unwrap_or((packets / 10).min(1_000_000_000));
        let flood = self
            .flood
            .map(|kind| (kind, self.flood_pps.unwrap_or(10 * pps)));
        Recipe {
            seed,
            packets,
            entries,
            flows,
            size,
            skew,
            ipv6_share,
            listed_share,
            pps,
            flood,
            test_addresses,
        }
    }
}

#[derive(Clone)]
pub(super) struct FrameSizes(pub Vec<FrameSize>);

fn frame_sizes(text: &str) -> Result<FrameSizes, String> {
    // `1,518` is one size, and not a list of two.
    if let Ok(size) = frame_size(text) {
        return Ok(FrameSizes(vec![size]));
    }
    let list = text.to_lowercase().replace("rfc2544", RFC_2544_SIZES);
    let mut sizes = Vec::new();
    for size in list.split(',').map(|item| frame_size(item.trim())) {
        let size = size?;
        if !sizes.contains(&size) {
            sizes.push(size);
        }
    }
    if sizes.len() > MAX_SIZES {
        return Err(format!(
            "at most {MAX_SIZES} sizes can be measured in one run"
        ));
    }
    Ok(FrameSizes(sizes))
}

fn frame_size(text: &str) -> Result<FrameSize, String> {
    if text.eq_ignore_ascii_case("imix") {
        return Ok(FrameSize::Imix);
    }
    count(64..=FrameSize::MAX as u64)(text)
        .map(|size| FrameSize::Fixed(size as usize))
        .map_err(|error| error + ", or imix")
}
