//! The settings of a long run.

use std::path::PathBuf;
use std::sync::Arc;

use super::fleet::Fleet;
use super::last_settings::LastSettings;
use crate::Result;
use crate::control::Tuning;
use crate::feed::{ListSources, ListSpec};
use crate::host::names::InterfaceNames;
use crate::pipeline::Options;
use crate::policy::rules::Rules;

/// A server that this process connects to. Behind a proxy, it is the proxy.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Server {
    /// What the server is for, in words such as "the fleet".
    pub purpose: String,
    /// The server's address, as `HOST:PORT`.
    pub place: String,
}

/// The settings that are fixed for the life of the process.
pub(crate) struct Settings {
    /// The name of the run in the dashboard.
    pub title: String,
    pub interfaces: InterfaceNames,
    pub options: Options,
    pub state_dir: Option<PathBuf>,
    /// True if the run starts with the lists and interfaces that are available, and keeps trying
    /// the others.
    pub is_partial: bool,
    pub kernel: Option<KernelSettings>,
    pub fleet: Option<Fleet>,
    /// The servers of the fleet, the hook and the collector.
    pub servers: Vec<Server>,
    pub read_config: Option<ReadConfig>,
    /// How these settings differ from the configuration file's, and why.
    pub config_error: Option<String>,
    /// The lists of the last good settings, if there are such settings to fall back on.
    pub last_good_lists: Option<Vec<ListSpec>>,
    /// The state directory that the last process made for itself, if this one is given another.
    pub earlier_state_dir: Option<PathBuf>,
}

/// Reads the configuration file again. It also names the changed settings that need a restart.
pub(crate) type ReadConfig = Box<dyn Fn() -> Result<(Reloadable, Vec<String>)> + Send + Sync>;

/// The settings that a reload can change.
pub(crate) struct Reloadable {
    pub sources: ListSources,
    pub rules: Arc<Rules>,
    pub tuning: Tuning,
    /// These settings as text, to be stored once they are in force.
    pub to_keep: LastSettings,
}

pub(crate) struct KernelSettings {
    pub interfaces: InterfaceNames,
    pub mode: XdpMode,
    /// True if some output needs copies of the dropped frames.
    pub copies_frames: bool,
    /// Where the programs are pinned, if they are to outlast the process.
    pub pin_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum XdpMode {
    /// Native where the driver can, and else generic
    Auto,
    /// In the driver, which is fastest
    Native,
    /// In the network stack, on any interface
    Generic,
}
