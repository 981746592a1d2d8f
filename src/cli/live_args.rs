//! The options of `monitor` and `enforce`.

use std::path::PathBuf;
use std::time::Duration;

use super::analysis_args::AnalysisArgs;
use super::list_args::ListArgs;
use super::output_args::OutputArgs;
use super::values::{count, duration, host_and_port};
use crate::capture::live::{Backend, LiveCapture, MAX_CAPTURE_THREADS};

const DEFAULT_BACKEND: &str = if cfg!(target_os = "linux") {
    "ring"
} else {
    "pnet"
};

#[derive(clap::Args)]
pub(super) struct LiveArgs {
    /// An interface to capture on. Repeatable; `any` is all of them
    #[arg(short, long, value_name = "IFACE", num_args = 1..)]
    interface: Vec<String>,
    /// Read settings from a TOML file whose keys are these options' names. Options override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the settings and load the lists, then exit without capturing
    #[arg(long)]
    pub validate: bool,
    /// Stop after this long
    #[arg(long, value_name = "D", value_parser = duration)]
    pub duration: Option<Duration>,
    /// Stop after this many packets. The kernel's drops may carry enforce past it
    #[arg(long, value_name = "N", value_parser = count(1..=u64::MAX))]
    pub count: Option<u64>,
    /// How packets are captured
    #[arg(long, default_value = DEFAULT_BACKEND)]
    backend: Backend,
    /// Capture threads for each interface
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1..=MAX_CAPTURE_THREADS as u64))]
    capture_threads: u64,
    /// Also capture packets that are meant for other hosts
    #[arg(long)]
    promiscuous: bool,
    /// Show a full-screen view
    #[arg(long)]
    pub dashboard: bool,
    /// Serve Prometheus metrics at /metrics, to anyone who can connect
    #[arg(long, value_name = "ADDR:PORT", value_parser = host_and_port)]
    pub metrics: Option<String>,
    /// Listen for `bloomgate ctl` on this Unix socket
    #[arg(long, value_name = "SOCKET")]
    pub control: Option<PathBuf>,
    /// Ban sources that reach --flood-source-pps for this long. Sources can be spoofed
    #[arg(long, value_name = "D", value_parser = duration)]
    pub auto_ban: Option<Duration>,
    /// How often to ask whether a list at a URL has changed
    #[arg(long, value_name = "D", default_value = "1h", value_parser = refresh)]
    pub refresh: Duration,
    /// Keep bans here, so that they outlast a restart
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Share bans through a Redis or Valkey server (redis:// or rediss://)
    #[arg(long, value_name = "URL")]
    pub fleet: Option<String>,
    /// Add to output files that exist, instead of emptying them
    #[arg(long)]
    pub append: bool,
    #[command(flatten)]
    pub lists: ListArgs,
    #[command(flatten)]
    pub analysis: AnalysisArgs,
    #[command(flatten)]
    pub outputs: OutputArgs,
}

impl LiveArgs {
    pub fn capture(&self) -> LiveCapture {
        LiveCapture {
            interfaces: self.interface.clone(),
            backend: self.backend,
            threads: self.capture_threads as usize,
            promiscuous: self.promiscuous,
            whole_packets: self.outputs.shows_packets(),
        }
    }
}

fn refresh(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|period| {
        if period.as_secs() > 0 {
            Ok(period)
        } else {
            Err("it must be 1s or more".into())
        }
    })
}
