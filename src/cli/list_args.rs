//! The options that name lists.

use std::path::{Path, PathBuf};

use std::sync::Arc;

use clap::ValueEnum;

use crate::Result;
use crate::base::error::bail;
use crate::base::keys;
use crate::feed::{CacheUse, ListSources, Options};
use crate::list::Action;
use crate::policy::rules::Rules;
use crate::policy::{Match, Policy};

#[derive(Debug, Clone, Copy, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Side {
    Source,
    Destination,
    Either,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Lists")]
pub(super) struct ListArgs {
    /// A blocklist: a file, an http(s) URL, country:NL,BE, asn:64496 or crowdsec+http://HOST:PORT. Repeatable. NAME defaults to the file's stem
    #[arg(short, long, value_name = "[NAME=]SOURCE")]
    pub block: Vec<PathBuf>,
    /// An allowlist. Its entries pass in spite of every list, rule and ban
    #[arg(short, long, value_name = "[NAME=]SOURCE")]
    pub allow: Vec<PathBuf>,
    /// A list that blocks nothing by itself. Rules name it as @NAME, and check shows it as a label
    #[arg(long = "list", id = "list", value_name = "[NAME=]SOURCE")]
    pub labels: Vec<PathBuf>,
    /// Give one list a setting: format, field, where, member, header, refresh, cert, key or ca. Repeatable
    #[arg(long = "set", id = "set", value_name = "LIST.KEY=VALUE")]
    settings: Vec<String>,
    /// A MaxMind DB file, for lists named country: and asn:. Repeatable
    #[arg(long, value_name = "FILE")]
    geo: Vec<PathBuf>,
    /// Which address of a packet is judged
    #[arg(
        long = "match",
        id = "match",
        value_name = "SIDE",
        default_value = "source"
    )]
    pub side: Side,
    /// Judge the packet inside a tunnel or mirror session (GRE, ERSPAN, VXLAN, Geneve, GTP-U, IP in IP)
    #[arg(long)]
    pub decap: bool,
    /// Treat a rejected line as an error, not a warning
    #[arg(long)]
    pub strict: bool,
    /// Keep the last good copy of each URL here, and use it when the URL is down
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Reach feeds and the webhook through this HTTP or SOCKS proxy
    #[arg(long, value_name = "URL")]
    pub proxy: Option<String>,
    /// What `cache-dir` in a configuration file becomes, where that directory is a daemon's
    #[arg(long, hide = true)]
    borrowed_cache_dir: Option<PathBuf>,
    /// Read settings from a TOML file whose keys are the names of enforce's options. An option on the command line overrides its key
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl ListArgs {
    pub fn judged(&self) -> Match {
        match self.side {
            Side::Source => Match::Source,
            Side::Destination => Match::Destination,
            Side::Either => Match::Either,
        }
    }

    /// Every file that a command reads: its `own`, those of the lists, and the configuration file.
    pub fn inputs<'a>(&'a self, own: &'a [PathBuf], sources: &'a ListSources) -> Vec<&'a Path> {
        own.iter()
            .map(PathBuf::as_path)
            .chain(sources.paths())
            .chain(self.config.as_deref())
            .collect()
    }

    /// Loads the lists of a command that only looks for their addresses.
    pub fn searched_for(&self, sources: &mut ListSources) -> Result<Policy> {
        if self.block.is_empty() {
            bail!("name the indicators to search for with -b LIST");
        }
        sources.is_for_search = true;
        policy(sources, &Arc::default(), keys::random_seed())
    }

    /// The options that name the lists and say how to read them, without any password or key.
    pub fn shown_options(&self, sources: &ListSources) -> Vec<String> {
        let mut words = Vec::new();
        for source in &sources.all {
            let option = match source.spec.action {
                Action::Allow => "-a",
                Action::Label => "--list",
                _ => "-b",
            };
            let place = source.path().map(|path| path.display().to_string());
            let place = place.unwrap_or_else(|| source.origin());
            words.extend([option.into(), format!("{}={place}", source.spec.name)]);
        }
        for setting in &self.settings {
            let (key, _) = setting.split_once('=').unwrap_or_default();
            let key = key.rsplit('.').next().unwrap_or_default();
            if ["format", "field", "where", "member"].contains(&key) {
                words.extend(["--set".into(), setting.clone()]);
            }
        }
        for file in &self.geo {
            words.extend(["--geo".into(), file.display().to_string()]);
        }
        words
    }

    /// The lists of a command that runs once.
    pub fn sources(&self) -> Result<ListSources> {
        self.sources_with(CacheUse::Fallback)
    }

    pub fn sources_with(&self, cache_use: CacheUse) -> Result<ListSources> {
        let kinds = [
            (&self.block, Action::Block),
            (&self.allow, Action::Allow),
            (&self.labels, Action::Label),
        ];
        let specs: Vec<(&Path, Action)> = kinds
            .into_iter()
            .flat_map(|(specs, action)| specs.iter().map(move |spec| (spec.as_path(), action)))
            .collect();
        let options = Options {
            strict: self.strict,
            cache_dir: self
                .borrowed_cache_dir
                .as_deref()
                .or(self.cache_dir.as_deref()),
            cache_use: if self.borrowed_cache_dir.is_some() {
                CacheUse::ReadOnly
            } else {
                cache_use
            },
            settings: &self.settings,
            has_config_file: self.config.is_some(),
            geo_files: &self.geo,
            proxy: self.proxy.as_deref(),
        };
        ListSources::new(&specs, options)
    }
}

/// Words an option of [`ListArgs`] for `hunt` and `grep`, which have indicators and block nothing.
pub(super) fn for_search(option: clap::Arg) -> clap::Arg {
    match option.get_id().as_str() {
        // A search looks at both sides and at every layer, so these change nothing.
        "match" | "decap" => option.hide(true),
        "block" => option.help("A list of indicators to search for: a file, an http(s) URL, country:NL,BE or asn:64496. Repeatable. NAME defaults to the file's stem"),
        "allow" => option.help("A list of addresses and names that are never a hit"),
        "list" => option.help("A list that is not searched for. Its NAME labels what it has among the hits"),
        "proxy" => option.help("Fetch lists through this HTTP or SOCKS proxy"),
        _ => option,
    }
}

/// Loads the lists for a run that has no bans.
pub(super) fn policy(sources: &mut ListSources, rules: &Arc<Rules>, seed: u64) -> Result<Policy> {
    Policy::with_rules(sources.load()?, rules, 0, seed)
}
