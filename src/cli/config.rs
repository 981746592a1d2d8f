//! `--config`: a TOML file, turned into the options that it stands for.

use std::error::Error as _;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use toml::de::{DeTable, DeValue};

use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::text::decoded;

const MAX_FILE_LEN: u64 = 1 << 20;
const NOT_SETTINGS: [&str; 3] = ["config", "validate", "help"];

/// The file's settings as arguments for `command`, less those that were `given` already.
/// Messages never quote a value, which may hold a password.
pub(super) fn arguments(path: &Path, command: &Command, given: &ArgMatches) -> Result<Vec<String>> {
    let (name, mut text) = (path.display(), String::new());
    File::open(path)
        .and_then(decoded)
        .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_string(&mut text))
        .at(&name)?;
    if text.len() as u64 > MAX_FILE_LEN {
        bail!("{name}: a configuration file is at most 1 MiB");
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let place = |offset: usize| {
        format!(
            "{name}:{}",
            1 + text
                .bytes()
                .take(offset)
                .filter(|&byte| byte == b'\n')
                .count()
        )
    };
    let table = match DeTable::parse(&text) {
        Ok(table) => table.into_inner(),
        Err(error) => {
            bail!(
                "{}: not valid TOML: {}",
                place(error.span().map_or(0, |span| span.start)),
                error.message()
            )
        }
    };
    let settings: Vec<(&str, &Arg)> = command
        .get_arguments()
        .filter_map(|option| Some((option.get_long()?, option)))
        .filter(|(long, _)| !NOT_SETTINGS.contains(long))
        .collect();
    let (mut arguments, mut seen) = (Vec::new(), Vec::new());
    for (key, value) in &table {
        let (place, wanted) = (
            place(key.span().start),
            key.get_ref().replace('_', "-").to_lowercase(),
        );
        let Some(&(long, option)) = settings.iter().find(|(long, _)| *long == wanted) else {
            let likeness = |long: &str| strsim::jaro_winkler(long, &wanted);
            let nearest = settings
                .iter()
                .map(|(long, _)| *long)
                .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
                .unwrap_or_default();
            let sections = if matches!(value.get_ref(), DeValue::Table(_)) {
                " (the file has no sections)"
            } else {
                ""
            };
            bail!(
                "{place}: {} has no setting `{}`{sections}; the nearest is `{nearest}`",
                command.get_name(),
                key.get_ref()
            );
        };
        if seen.contains(&long) {
            bail!("{place}: `{long}` is set twice");
        }
        seen.push(long);
        let words = match words(long, option, value.get_ref()) {
            Ok(words) => words,
            Err(kind) => bail!("{place}: `{long}` takes {kind}"),
        };
        if let Err(error) = command
            .clone()
            .no_binary_name(true)
            .try_get_matches_from(&words)
        {
            let choices: Vec<_> = option
                .get_possible_values()
                .iter()
                .map(|choice| choice.get_name().to_string())
                .collect();
            let cause = if choices.is_empty() {
                error.kind().to_string()
            } else {
                format!("it must be one of {}", choices.join(", "))
            };
            bail!(
                "{place}: `{long}`: {}",
                error.source().map_or(cause, ToString::to_string)
            );
        }
        if given.value_source(option.get_id().as_str()) != Some(ValueSource::CommandLine) {
            arguments.extend(words);
        }
    }
    Ok(arguments)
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
