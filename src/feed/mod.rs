//! Fetches lists from wherever they are: files, pipes, URLs and MaxMind DBs.
//!
//! Start at [`ListSources::new`], which turns the user's arguments and [`settings`] into a
//! [`ListSource`] for each list. A source gets its bytes from a [`file`](mod@file), the [`web`] or
//! a [`geo`] database, and has [`list`](crate::list) read them. A version that passes the
//! [`Checks`] is a [`Candidate`], until the caller accepts it.

mod digest;
mod file;
mod geo;
mod options;
mod reading;
mod settings;
mod source;
#[cfg_attr(not(feature = "feeds"), path = "without_web.rs")]
mod web;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use file::ListFile;
pub(crate) use file::Stamp;
pub(crate) use geo::Atlas;
use geo::Geo;
use itertools::Itertools;
use options::is_url;
pub(crate) use options::{CacheUse, Options, Undelivered};
use reading::ReadList;
pub(crate) use reading::{Checks, ListSpec};
pub(crate) use source::{Candidate, ListSource, Place};
use web::Feed;
pub(crate) use web::Webhook;

use crate::Result;
use crate::base::error::bail;
use crate::base::log::warn;
use crate::list::{Action, List, MAX_NAME_LEN, is_name, is_name_char};

/// At most this many rejected lines are shown for each list.
pub(crate) const MAX_WARNINGS: usize = 10;

/// The lists of a run, each with a name of its own.
pub(crate) struct ListSources {
    pub all: Vec<ListSource>,
    pub strict: bool,
    /// True if the blocklists are only searched for, as by `hunt`.
    pub is_for_search: bool,
    /// True if each list gets the SHA-256 of its bytes.
    pub wants_digests: bool,
    pub max_warnings: usize,
}

impl ListSources {
    /// Takes each list as `[NAME=]SOURCE`. Nothing is read yet.
    pub fn new(specs: &[(&Path, Action)], options: Options<'_>) -> Result<Self> {
        let split: Vec<_> = specs
            .iter()
            .map(|(spec, _)| split(spec))
            .collect::<Result<_>>()?;
        let mut taken: Vec<String> = split
            .iter()
            .filter_map(|(name, _)| name.map(String::from))
            .collect();
        if let Some(name) = taken.iter().duplicates().next() {
            bail!("two lists are named `{name}`; give each its own name");
        }
        let mut all = Vec::new();
        for ((given, source), &(_, action)) in split.into_iter().zip(specs) {
            let (place, file_name) = match source.to_str().filter(|text| is_url(text)) {
                Some(url) => Feed::new(url, given, options)
                    .map(|(feed, file_name)| (Place::Feed(Box::new(feed)), file_name))?,
                None if let Some(geo) = Geo::new(&source, options.geo_files)? => {
                    let name = geo.default_name();
                    (Place::Geo(geo), name)
                }
                // The argument may hold a password, so the message doesn't quote it.
                None if !source.exists() && is_like_url(&source.to_string_lossy()) => {
                    bail!(
                        "list {} is no file, and seems to be a mistyped URL; write it like NAME=https://HOST/PATH, with no spaces",
                        all.len() + 1
                    )
                }
                None if source == Path::new("-") => {
                    (Place::File(ListFile::new(source.clone())), "stdin".into())
                }
                None => (
                    Place::File(
                        ListFile::new(source.clone())
                            .followed(options.cache_use == CacheUse::Daemon),
                    ),
                    source
                        .file_name()
                        .unwrap_or_default()
                        .to_string_lossy()
                        .into_owned(),
                ),
            };
            let name = given.map_or_else(|| unused(&stem(&file_name), &taken), String::from);
            taken.push(name.clone());
            all.push(ListSource::new(
                ListSpec {
                    name,
                    action,
                    location: source,
                    settings: Default::default(),
                    geo_files: if matches!(place, Place::Geo(_)) {
                        options.geo_files.into()
                    } else {
                        Vec::new()
                    },
                },
                place,
            ));
        }
        if all
            .iter()
            .filter(|source| source.path() == Some(Path::new("-")))
            .count()
            > 1
        {
            bail!("standard input (`-`) can be read only once");
        }
        let names: Vec<_> = all.iter().map(|source| source.spec.name.as_str()).collect();
        let settings = settings::for_lists(&names, options.settings)?;
        for (source, settings) in all.iter_mut().zip(settings) {
            let uses_tls = source.feed().is_some_and(Feed::uses_tls);
            settings.tls.check(&source.spec.name, uses_tls)?;
            source.take_settings(settings)?;
            source.spec.settings.reading.is_in_config_file = options.has_config_file;
        }
        Ok(Self {
            all,
            strict: options.strict,
            is_for_search: false,
            wants_digests: false,
            max_warnings: MAX_WARNINGS,
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.all
            .iter()
            .flat_map(ListSource::files)
            .map(PathBuf::as_path)
    }

    /// Reads every list, several at a time, and warns of what they hold.
    pub fn load(&mut self) -> Result<Vec<Arc<List>>> {
        let checks = Checks {
            strict: self.strict,
            is_for_search: self.is_for_search,
            wants_digest: self.wants_digests,
            ..Checks::default()
        };
        let loaded = for_each(&mut self.all, |source| source.load(checks));
        let (lists, errors): (Vec<_>, Vec<_>) = loaded.into_iter().partition_result();
        if let Some((first, others)) = errors.split_first() {
            others.iter().take(MAX_WARNINGS).for_each(warn);
            return Err(first.clone());
        }
        for (source, list) in self.all.iter().zip(&lists) {
            source.warn_of(list, self.max_warnings);
        }
        Ok(lists)
    }
}

/// Does some work for each source, several at a time, and gives the results in order.
pub(crate) fn for_each<S: Send, T: Send>(
    sources: &mut [S],
    work: impl Fn(&mut S) -> T + Sync,
) -> Vec<T> {
    const MAX_THREADS: usize = 8;
    let share = sources.len().div_ceil(MAX_THREADS).max(1);
    let work_through = |sources: &mut [S]| Vec::from_iter(sources.iter_mut().map(&work));
    std::thread::scope(|scope| {
        let mut shares = sources.chunks_mut(share);
        let first = shares.next().unwrap_or_default();
        let others: Vec<_> = shares
            .map(|sources| scope.spawn(move || work_through(sources)))
            .collect();
        let mut results = work_through(first);
        for thread in others {
            results.extend(
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        results
    })
}

fn is_like_url(text: &str) -> bool {
    text.contains(":/")
        || text.contains('?')
        || text
            .split_once('@')
            .is_some_and(|(login, _)| login.contains(':'))
}

/// Splits `[NAME=]SOURCE`. An existing file whose own name holds a `=` is taken whole.
fn split(spec: &Path) -> Result<(Option<&str>, PathBuf)> {
    match spec
        .to_str()
        .filter(|text| !is_url(text) && !spec.exists())
        .and_then(|text| text.split_once('='))
    {
        Some((name, source)) if is_name(name) && !source.is_empty() => {
            Ok((Some(name), source.into()))
        }
        Some((name, source))
            if !is_like_url(name) && (is_url(source) || Path::new(source).exists()) =>
        {
            bail!(
                "`{name}` is no list name: use up to {MAX_NAME_LEN} letters, digits, `.`, `_` and `-`"
            )
        }
        _ => Ok((None, spec.into())),
    }
}

/// A file's name without its extension and that of its compression, made fit to name a list.
fn stem(file_name: &str) -> String {
    let unpacked = [".gz", ".zst"]
        .iter()
        .find_map(|suffix| file_name.strip_suffix(suffix))
        .unwrap_or(file_name);
    let stem = Path::new(unpacked)
        .file_stem()
        .and_then(|stem| stem.to_str())
        .unwrap_or("list");
    stem.chars()
        .take(MAX_NAME_LEN - 10)
        .map(|c| if is_name_char(c) { c } else { '_' })
        .collect()
}

fn unused(name: &str, taken: &[String]) -> String {
    std::iter::once(name.to_string())
        .chain((2..).map(|number| format!("{name}-{number}")))
        .find(|name| !taken.contains(name))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: Options<'_> = Options {
        has_config_file: false,
        strict: false,
        cache_dir: None,
        cache_use: CacheUse::Fallback,
        settings: &[],
        geo_files: &[],
        proxy: None,
    };

    #[test]
    fn names_default_to_stems_and_never_clash_or_hold_a_secret() {
        let specs = [
            "a/drop.txt",
            "b/drop.txt.gz",
            "drop-2=c",
            "my list (1).csv",
            "https://me:secret@example.org/x/feed.txt?key=secret",
            "f=http://example.org/?a=b",
            "http://example.org",
        ];
        let sources =
            ListSources::new(&specs.map(|spec| (Path::new(spec), Action::Block)), OPTIONS).unwrap();
        let names: Vec<_> = sources
            .all
            .iter()
            .map(|source| source.spec.name.as_str())
            .collect();
        assert_eq!(
            names,
            [
                "drop",
                "drop-3",
                "drop-2",
                "my_list__1_",
                "feed",
                "f",
                "example.org"
            ]
        );
        for spec in [
            "x = https://me:secret@a/b",
            " https://a/b?key=secret",
            "http:/me:secret@a",
            "x=a/b?key=secret",
            "me:secret@a",
        ] {
            let message = ListSources::new(&[(Path::new(spec), Action::Block)], OPTIONS)
                .err()
                .unwrap()
                .to_string();
            assert!(
                message.contains("mistyped URL") && !message.contains("secret"),
                "{message}"
            );
        }
        assert!(
            ListSources::new(
                &["x=a", "x=b"].map(|spec| (Path::new(spec), Action::Block)),
                OPTIONS
            )
            .is_err()
        );
    }
}
