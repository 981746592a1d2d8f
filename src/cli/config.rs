//! All the settings of `monitor` or `enforce`, and what the daemon is given of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ArgMatches;

use super::config_file::{ConfigFile, state_dir_in};
use super::enforce::KernelArgs;
use super::live_args::LiveArgs;
use crate::attack::Rule;
use crate::base::error::bail;
use crate::base::log::warn;
use crate::capture::live::{ANY, Backend};
use crate::control::Tuning;
use crate::daemon::{
    KernelSettings, LastSettings, ReadConfig, Reloadable, Server, Settings, state,
};
use crate::feed::{CacheUse, ListSpec};
use crate::pipeline::{Clock, Options, WhenFull};
use crate::policy::Match;
use crate::{Error, Result};

/// What the command line alone says.
#[derive(Clone)]
pub(super) struct Arguments {
    pub live: LiveArgs,
    pub kernel: Option<KernelArgs>,
    pub is_dry_run: bool,
    /// It tells an option that was given from one that has its default.
    pub given: ArgMatches,
}

/// The arguments, with the configuration file where they say nothing.
#[derive(Clone)]
pub(super) struct Config {
    pub live: LiveArgs,
    /// Only `enforce` has these.
    pub kernel: Option<KernelArgs>,
    arguments: Arguments,
    file: ConfigFile,
    /// How these settings differ from the configuration file's, and why.
    error: Option<String>,
}

impl Arguments {
    /// Reads the configuration file as it is now.
    pub fn config(&self) -> Result<Config> {
        let file = self.live.lists.config.as_deref().map(ConfigFile::read);
        self.config_with(file.transpose()?.unwrap_or_default())
    }

    /// The last good settings, for a start that has failed with `error`, unless it had those.
    pub fn last_good(&self, error: &Error) -> Option<Config> {
        let path = self.live.lists.config.as_deref()?;
        let readable = Some(path).filter(|path| path.is_file());
        // The file may be too broken to name its state directory. systemd names the unit's.
        let directories = match &self.live.state_dir {
            Some(given) => [Some(given.clone()), None],
            None => [
                readable.and_then(state_dir_in),
                std::env::var_os("STATE_DIRECTORY").map(PathBuf::from),
            ],
        };
        let toml = directories
            .iter()
            .flatten()
            .find_map(|it| LastSettings::read(it))?;
        let failed = readable.and_then(|path| ConfigFile::read(path).ok());
        if failed.is_some_and(|file| file.to_toml() == toml) {
            return None;
        }
        let file = ConfigFile::parse("the last good settings", &toml);
        let mut config = file.and_then(|file| self.config_with(file)).ok()?;
        config.error = Some(format!("the last good settings are in force: {error}"));
        config.keeps_settings_in().is_some().then_some(config)
    }

    fn config_with(&self, file: ConfigFile) -> Result<Config> {
        let Self {
            mut live,
            mut kernel,
            ..
        } = self.clone();
        file.fill(&mut live, &self.given, !self.is_dry_run)?;
        // With --inside, the interfaces say which way each packet goes.
        if !live.inside.is_empty() {
            live.rules.home.clear();
        }
        if let Some(kernel) = &mut kernel {
            file.fill(kernel, &self.given, true)?;
        }
        Ok(Config {
            live,
            kernel,
            arguments: self.clone(),
            file,
            error: None,
        })
    }
}

impl Config {
    pub fn drops(&self) -> Option<&Path> {
        self.kernel.as_ref()?.drops.as_deref()
    }

    /// For a `--partial` start whose rules leave a list nothing to decide: the same settings with
    /// the rule that the error advises.
    pub fn with_lists_in_force(mut self) -> Option<Self> {
        let live = &mut self.live;
        let sources = live.lists.sources_with(CacheUse::ReadOnly).ok()?;
        let change = live
            .rules
            .put_lists_in_force(&sources)
            .filter(|_| live.partial)?;
        self.error = Some(
            self.error
                .iter()
                .fold(change, |change, error| format!("{error}; {change}")),
        );
        Some(self)
    }

    fn keeps_settings_in(&self) -> Option<&Path> {
        let live = &self.live;
        live.state_dir
            .as_deref()
            .filter(|_| live.partial && live.lists.config.is_some())
    }

    /// Nothing, for settings that no start would take.
    fn to_keep(&self) -> LastSettings {
        let live = &self.live;
        let can_start =
            self.check().is_ok() && live.analysis.options(&live.lists, &live.rules).is_ok();
        let directory = self.keeps_settings_in().filter(|_| can_start);
        directory
            .map(|it| LastSettings::new(it, self.file.to_toml()))
            .unwrap_or_default()
    }

    fn last_good_lists(&self) -> Option<Vec<ListSpec>> {
        let toml = LastSettings::read(self.keeps_settings_in()?)?;
        let file = ConfigFile::parse("the last good settings", &toml).ok()?;
        let sources = self
            .arguments
            .config_with(file)
            .ok()?
            .live
            .lists
            .sources_with(CacheUse::ReadOnly)
            .ok()?;
        Some(sources.all.into_iter().map(|source| source.spec).collect())
    }

    /// The settings that are fixed for the life of the process.
    pub fn settings(&self) -> Result<Settings> {
        let live = &self.live;
        // A pipe would be empty the second time, which would take every list out of force.
        let file_to_reread = live.lists.config.clone().filter(|path| path.is_file());
        let mut options = live.analysis.options(&live.lists, &live.rules)?;
        let mut command = "monitor";
        if self.kernel.is_some() {
            command = "enforce";
            // The kernel goes by the interface's directions, and so floods must too.
            options.home.clear();
        }
        let fleet = live.fleet()?;
        let mut servers = live.outputs.servers(live.lists.proxy.as_deref());
        servers.extend(fleet.as_ref().map(|fleet| Server {
            purpose: "the fleet".into(),
            place: fleet.server(),
        }));
        Ok(Settings {
            title: format!("bloomgate {command} {}", live.interface.join(", ")),
            interfaces: live.interfaces(),
            options: Options {
                when_workers_full: WhenFull::Shed,
                clock: Clock::System,
                has_inside: !live.inside.is_empty(),
                max_packets: live.count,
                floods_may_change: file_to_reread.is_some() && options.flows,
                ..options
            },
            state_dir: live.state_dir.clone(),
            is_partial: live.partial,
            kernel: self.kernel.as_ref().map(|kernel| KernelSettings {
                interfaces: live.interfaces(),
                mode: kernel.xdp_mode,
                copies_frames: live.outputs.write_blocked.is_some(),
                pin_dir: kernel.persist.then(|| kernel.pin_dir.clone()),
            }),
            fleet,
            servers,
            config_error: self.error.clone(),
            last_good_lists: self.last_good_lists(),
            earlier_state_dir: None,
            read_config: file_to_reread.map(|path| self.clone().into_reader(path)),
        })
    }

    fn into_reader(self, path: PathBuf) -> ReadConfig {
        Box::new(move || {
            if path.exists() && !path.is_file() {
                bail!("{}: this is no longer a regular file", path.display());
            }
            let now = self.arguments.config()?;
            // So a file that was emptied by accident takes no list out of force.
            if now.live.interface.is_empty() {
                bail!("the configuration names no interface");
            }
            let needs_restart = now.file.fixed_changes(&self.file, &self.arguments.given);
            let mut reloadable = now.reloadable()?;
            // The settings that need a restart have not been tried, so they are not yet good.
            let in_force = self
                .arguments
                .config_with(self.file.after_reload(&now.file));
            reloadable.to_keep = in_force.map(|it| it.to_keep()).unwrap_or_default();
            Ok((reloadable, needs_restart))
        })
    }

    /// The settings that a reload can change, once they are checked.
    pub fn reloadable(&self) -> Result<Reloadable> {
        let (live, enforces) = (&self.live, self.kernel.is_some());
        self.check()?;
        let cache_use = if live.validate {
            CacheUse::ReadOnly
        } else {
            CacheUse::Daemon
        };
        let sources = live.lists.sources_with(cache_use)?;
        let state_files = Vec::from_iter(live.state_dir.iter().flat_map(|it| state::files_in(it)));
        let others = state_files.iter().chain(live.other_inputs());
        let inputs = Vec::from_iter(sources.paths().chain(others.map(PathBuf::as_path)));
        live.outputs.refuse_overwrites_with(&inputs, self.drops())?;
        let mut rules = live.rules.rules(&sources)?;
        let needs = Arc::make_mut(&mut rules);
        needs.is_live = true;
        needs.expects_mitigations = enforces && live.analysis.mitigate.is_some();
        needs.spares_known_peers = live.analysis.mitigate.is_some() || live.auto_ban.is_some();
        if rules.needs_direction()
            && rules.home.is_empty()
            && live.backend == Backend::Pnet
            && !enforces
        {
            bail!(
                "pnet can't tell which packets go out, as `out`, `replies` and `known` need; use --backend ring, or --home PREFIX"
            );
        }
        let is_idle = live.lists.block.is_empty() && rules.is_empty();
        // Settings without an interface are refused, and never come into force.
        if enforces && is_idle && !live.interface.is_empty() {
            warn("there is no blocklist and no rule, so only bans block anything");
        }
        let tuning = Tuning {
            strict: live.lists.strict,
            refresh: live.refresh,
            guards_lists: self.kernel.as_ref().is_some_and(|kernel| !kernel.force),
            thresholds: live.analysis.thresholds(),
            auto_ban: live.auto_ban,
        };
        Ok(Reloadable {
            sources,
            rules,
            tuning,
            to_keep: self.to_keep(),
        })
    }

    /// Refuses settings that don't go together.
    fn check(&self) -> Result<()> {
        let live = &self.live;
        if self.kernel.is_some() && live.lists.decap {
            bail!(
                "enforce can't honour --decap, since the kernel program opens no tunnel; enforce on the tunnel's own interface, or use monitor"
            );
        }
        if self.kernel.is_some() && live.interface.iter().any(|name| name == ANY) {
            bail!("enforce attaches to each interface by name, so it can't take `any`");
        }
        let flags_sources = live.analysis.thresholds().of(Rule::Source).is_some();
        if live.auto_ban.is_some() && (!flags_sources || live.lists.judged() == Match::Destination)
        {
            bail!(
                "--auto-ban bans flooding sources, so it needs --flood-source-pps, and --match source or either"
            );
        }
        if live.control.is_some() && !cfg!(unix) {
            bail!("--control needs Unix sockets");
        }
        Ok(())
    }
}
