//! `--config`: a TOML file whose keys fill the fields that the arguments left alone.
//!
//! One file serves every command, so its keys are those of `enforce`, which has them all. Each value
//! is read by its option's own parser. Messages never quote a value, which may hold a password.

use std::error::Error as _;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use itertools::Itertools;
use toml::de::{DeTable, DeValue};

use crate::base::error::{Context, bail};
use crate::base::text::decoded;
use crate::{Error, Result};

const MAX_FILE_LEN: u64 = 1 << 20;
const NOT_SETTINGS: [&str; 3] = ["config", "validate", "borrowed-cache-dir"];
/// The keys that shape a verdict, and that a running daemon can change.
const POLICY: [&str; 13] = [
    "set",
    "geo",
    "list",
    "rule",
    "home",
    "block",
    "allow",
    "strict",
    "flood-source-pps",
    "flood-target-pps",
    "flood-syn-pps",
    "flood-network-pps",
    "flood-target-bps",
];
/// The other keys that a running daemon can change.
const RELOADABLE: [&str; 3] = ["refresh", "force", "auto-ban"];
/// The other keys that a command takes when it must not touch a daemon's logs, socket or state.
const BORROWED: [&str; 6] = [
    "interface",
    "inside",
    "match",
    "decap",
    "proxy",
    "cache-dir",
];

#[derive(Clone, Default)]
pub(super) struct ConfigFile(Vec<Setting>);

/// A key of the file, with a value that its option has accepted.
#[derive(Clone)]
struct Setting {
    /// The option's long name.
    key: String,
    /// The value as the option takes it. A flag that is off has no word.
    words: Vec<String>,
    /// The file's name and the key's line.
    place: String,
    /// The key and its value, as the file has them.
    text: String,
}

impl Setting {
    /// The setting for a command that runs beside the daemon, if that takes it.
    fn borrowed(&self, given: &ArgMatches) -> Option<Self> {
        let is_off = self.key.starts_with("flood-") && is_given(given, "no-flows");
        let is_taken = POLICY.contains(&&*self.key) || BORROWED.contains(&&*self.key);
        let mut setting = (is_taken && !is_off).then(|| self.clone())?;
        if self.key == "cache-dir" {
            setting.key.insert_str(0, "borrowed-");
            setting.words[0].insert_str("--".len(), "borrowed-");
        }
        Some(setting)
    }
}

/// Fills the arguments of a command that runs once from its `--config` file, if it has one.
pub(super) fn filled<A: Args>(mut args: A, given: &ArgMatches) -> Result<A> {
    if let Some(path) = given.get_one::<PathBuf>("config") {
        ConfigFile::read(path)?.fill(&mut args, given, false)?;
    }
    Ok(args)
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&path.display().to_string(), &read_text(path)?)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let place = |offset: usize| {
            let line_ends = text.bytes().take(offset).filter(|&byte| byte == b'\n');
            format!("{name}:{}", 1 + line_ends.count())
        };
        let table = DeTable::parse(text).map_err(|error| {
            let place = place(error.span().map_or(0, |span| span.start));
            let advice = match error.message() {
                "duplicate key" => "; an earlier line has the same key, so join the two lines",
                _ => "",
            };
            Error::new(format!(
                "{place}: not valid TOML: {}{advice}",
                error.message()
            ))
        })?;
        let enforce = definition::<super::enforce::Args>();
        let mut settings = Vec::<Setting>::new();
        for (key, value) in table.get_ref() {
            let place = place(key.span().start);
            let span = key.span().start..value.span().end;
            let (key, words) = read_setting(&enforce, key.get_ref(), value.get_ref()).at(&place)?;
            if settings.iter().any(|earlier| earlier.key == key) {
                bail!("{place}: `{key}` is set twice");
            }
            let text = text[span].into();
            settings.push(Setting {
                key,
                words,
                place,
                text,
            });
        }
        Ok(Self(settings))
    }

    /// Sets each field of `args` that has a key here, unless its option was `given`.
    pub fn fill<A: Args>(&self, args: &mut A, given: &ArgMatches, is_daemon: bool) -> Result<()> {
        let command = definition::<A>();
        let wanted = self
            .0
            .iter()
            .filter(|setting| !setting.words.is_empty() && !is_given(given, &setting.key));
        let taken = Vec::from_iter(wanted.filter_map(|setting| match is_daemon {
            true => Some(setting.clone()),
            false => setting.borrowed(given),
        }));
        let is_set = |long: &&str| is_given(given, long) || taken.iter().any(|it| it.key == *long);
        for Setting {
            key, words, place, ..
        } in &taken
        {
            let Some(option) = command
                .get_arguments()
                .find(|it| it.get_long() == Some(key))
            else {
                continue;
            };
            let excludes = |one, other| command.get_arg_conflicts_with(one).contains(&other);
            let rivals = command
                .get_arguments()
                .filter(|other| excludes(option, other) || excludes(other, option));
            if let Some(rival) = rivals.filter_map(Arg::get_long).find(is_set) {
                bail!("{place}: `{key}` can't be used with `{rival}`");
            }
            let mut matches = command.clone().try_get_matches_from(words).at(place)?;
            // The other options are there with their defaults, which must replace nothing.
            for other in command.get_arguments().filter(|other| *other != option) {
                matches.try_clear_id(other.get_id().as_str()).at(place)?;
            }
            args.update_from_arg_matches_mut(&mut matches).at(place)?;
        }
        Ok(())
    }

    /// What is in force once a run that started with this file has reloaded `newer`.
    pub fn after_reload(&self, newer: &Self) -> Self {
        let fixed = self.0.iter().filter(|it| !is_reloadable(&it.key));
        let reloaded = newer.0.iter().filter(|it| is_reloadable(&it.key));
        Self(fixed.chain(reloaded).cloned().collect())
    }

    /// The settings alone, in an order that doesn't depend on the file's.
    pub fn to_toml(&self) -> String {
        self.0
            .iter()
            .map(|setting| &setting.text)
            .sorted()
            .join("\n")
    }

    /// The keys whose change since `earlier` needs a restart.
    pub fn fixed_changes(&self, earlier: &Self, given: &ArgMatches) -> Vec<String> {
        let value = |file: &Self, option: &Arg, key: &str| {
            let defaults = option
                .get_default_values()
                .iter()
                .map(|value| format!("--{key}={}", value.display()));
            let setting = file.0.iter().find(|setting| setting.key == key);
            setting.map_or_else(|| defaults.collect(), |setting| setting.words.clone())
        };
        let enforce = definition::<super::enforce::Args>();
        let changed = settings_of(&enforce).into_iter().filter(|&(key, option)| {
            !is_reloadable(key)
                && !is_given(given, key)
                && value(self, option, key) != value(earlier, option, key)
        });
        changed.map(|(key, _)| key.into()).collect()
    }
}

/// The state directory that a file names, whatever is wrong with its other lines.
pub(super) fn state_dir_in(path: &Path) -> Option<PathBuf> {
    read_text(path)
        .ok()?
        .lines()
        .filter(|line| line.to_lowercase().contains("state"))
        .find_map(|line| {
            let setting = ConfigFile::parse("", line).ok()?.0.pop()?;
            Some(setting.words.first()?.strip_prefix("--state-dir=")?.into())
        })
}

fn is_reloadable(key: &str) -> bool {
    POLICY.contains(&key) || RELOADABLE.contains(&key)
}

/// Whether the command line has the option for a key.
fn is_given(given: &ArgMatches, key: &str) -> bool {
    let id = key.replace('-', "_");
    let has_it = given.ids().any(|known| *known == id)
        && given.value_source(&id) == Some(ValueSource::CommandLine);
    has_it || key == "no-append" && is_given(given, "append")
}

/// The options of some arguments, none of which is required.
fn definition<A: Args>() -> Command {
    A::augment_args_for_update(Command::new("settings")).no_binary_name(true)
}

fn settings_of(command: &Command) -> Vec<(&str, &Arg)> {
    let options = command
        .get_arguments()
        .filter_map(|option| Some((option.get_long()?, option)));
    options
        .filter(|(long, _)| !NOT_SETTINGS.contains(long))
        .collect()
}

fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut text = String::new();
    let file = File::open(path).and_then(decoded).at(&name)?;
    file.take(MAX_FILE_LEN + 1)
        .read_to_string(&mut text)
        .at(&name)?;
    if text.len() as u64 > MAX_FILE_LEN {
        bail!("{name}: a configuration file is at most 1 MiB");
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The option's long name, and its words.
fn read_setting(
    command: &Command,
    key: &str,
    value: &DeValue<'_>,
) -> Result<(String, Vec<String>)> {
    let wanted = key.replace('_', "-").to_lowercase();
    if let ("append", DeValue::Boolean(appends)) = (wanted.as_str(), value) {
        return read_setting(command, "no-append", &DeValue::Boolean(!appends));
    }
    let known = settings_of(command);
    let Some(&(long, option)) = known.iter().find(|(long, _)| *long == wanted) else {
        let likeness = |long: &str| strsim::jaro_winkler(long, &wanted);
        let nearest = known
            .iter()
            .map(|(long, _)| *long)
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let sections = if matches!(value, DeValue::Table(_)) {
            " (the file has no sections)"
        } else {
            ""
        };
        bail!(
            "there is no setting `{key}`{sections}; the nearest is `{}`",
            nearest.unwrap_or_default()
        );
    };
    let words =
        words(long, option, value).map_err(|kind| Error::new(format!("`{long}` takes {kind}")))?;
    if let Err(error) = command.clone().try_get_matches_from(&words) {
        let choices: Vec<_> = option
            .get_possible_values()
            .iter()
            .map(|choice| choice.get_name().to_string())
            .collect();
        let cause = match error.source() {
            Some(cause) => cause.to_string(),
            None if choices.is_empty() => error.kind().to_string(),
            None => format!("it must be one of {}", choices.join(", ")),
        };
        bail!("`{long}`: {cause}");
    }
    Ok((long.into(), words))
}

/// The arguments for one setting, or the kind of value that it should have had.
fn words(long: &str, option: &Arg, value: &DeValue<'_>) -> Result<Vec<String>, &'static str> {
    let word = |value: &DeValue<'_>| match value {
        DeValue::String(text) => Some(format!("--{long}={text}")),
        DeValue::Integer(number) => Some(format!(
            "--{long}={}",
            i128::from_str_radix(number.as_str(), number.radix()).ok()?
        )),
        DeValue::Float(number) => Some(format!("--{long}={}", number.as_str())),
        _ => None,
    };
    match (option.get_action(), value) {
        (ArgAction::SetTrue, DeValue::Boolean(on)) => {
            Ok(on.then(|| format!("--{long}")).into_iter().collect())
        }
        (ArgAction::SetTrue, _) => Err("true or false"),
        (ArgAction::Append, DeValue::Array(items)) => items
            .iter()
            .map(|item| word(item.get_ref()))
            .collect::<Option<_>>()
            .ok_or("strings"),
        _ => word(value)
            .map(|word| vec![word])
            .ok_or("a string or a number"),
    }
}
