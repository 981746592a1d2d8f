//! The lists of a run: their names, and their first loading.

#[cfg_attr(not(feature = "feeds"), path = "without/http.rs")]
mod http;
mod source;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use http::Feed;
pub(crate) use source::{Candidate, ListSource, Place, Stamp};

use crate::base::error::bail;
use crate::list::{Action, List, MAX_NAME_LEN, is_name, is_name_char};
use crate::{Error, Result};

pub(crate) struct ListSources {
    pub(crate) all: Vec<ListSource>,
    /// Rejected lines shown for each list.
    pub most_warnings: usize,
}

impl ListSources {
    /// Takes each list as `[NAME=]SOURCE`. Nothing is read yet.
    pub fn new(specs: &[(&Path, Action)], strict: bool, cache_dir: Option<&Path>) -> Result<Self> {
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
                Some(url) => Feed::new(url, given, cache_dir)
                    .map(|(feed, file_name)| (Place::Feed(Box::new(feed)), file_name))?,
                // It may hold a password, so the message doesn't quote it.
                None if !source.exists() && is_like_url(&source.to_string_lossy()) => {
                    bail!(
                        "list {} is no file, and seems to be a mistyped URL; write it like NAME=https://HOST/PATH, with no spaces",
                        all.len() + 1
                    )
                }
                None if source == Path::new("-") => (Place::File(source), "stdin".into()),
                None => (
                    Place::File(source.clone()),
                    source
                        .file_name()
                        .unwrap_or_default()
                        .to_string_lossy()
                        .into_owned(),
                ),
            };
            let name = given.map_or_else(|| unused(&stem(&file_name), &taken), String::from);
            taken.push(name.clone());
            all.push(ListSource::new(name, action, strict, place));
        }
        if all
            .iter()
            .filter(|source| source.path() == Some(Path::new("-")))
            .count()
            > 1
        {
            bail!("standard input (`-`) can be read only once");
        }
        Ok(Self {
            all,
            most_warnings: 10,
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.all.iter().filter_map(ListSource::path)
    }

    /// Reads every list, several at a time, and warns of what they hold.
    pub fn load(&mut self) -> Result<Vec<Arc<List>>> {
        self.load_guarded(|_| Ok(()))
    }

    /// As [`Self::load`]. Downloads that `guard` refuses give way to their cached copies, and never replace them.
    pub fn load_guarded(
        &mut self,
        guard: impl Fn(&[Arc<List>]) -> Result<()>,
    ) -> Result<Vec<Arc<List>>> {
        let mut fetched = self.fetch_all();
        let lists = |fetched: &[Result<Option<Candidate>>]| {
            let newest =
                |(source, fetched): (&ListSource, &Result<Option<Candidate>>)| match fetched {
                    Ok(Some(candidate)) => Ok(Some(Arc::clone(&candidate.list))),
                    Err(error) if source.current.is_none() => Err(error.clone()),
                    _ => Ok(source.current.clone()),
                };
            self.all
                .iter()
                .zip(fetched)
                .map(newest)
                .flatten_ok()
                .collect::<Result<Vec<_>>>()
        };
        if let Err(refusal) = guard(&lists(&fetched)?) {
            let with_copies = self
                .all
                .iter()
                .zip(&mut fetched)
                .filter(|(source, _)| source.current.is_some());
            for (source, fetched) in
                with_copies.filter(|(_, fetched)| matches!(fetched, Ok(Some(_))))
            {
                *fetched = Err(Error::new(format!("{}: {refusal}", source.origin())));
            }
            guard(&lists(&fetched)?)?;
        }
        let most_warnings = self.most_warnings;
        let start = |(source, fetched): (&mut ListSource, _)| {
            source
                .start_with(fetched)
                .inspect(|list| source.warn_of(list, most_warnings))
        };
        self.all.iter_mut().zip(fetched).map(start).collect()
    }

    fn fetch_all(&mut self) -> Vec<Result<Option<Candidate>>> {
        const MAX_THREADS: usize = 8;
        let share = self.all.len().div_ceil(MAX_THREADS).max(1);
        std::thread::scope(|scope| {
            let load = |sources: &mut [ListSource]| {
                sources
                    .iter_mut()
                    .map(ListSource::fetch_first)
                    .collect::<Vec<_>>()
            };
            let mut shares = self.all.chunks_mut(share);
            let first = shares.next().unwrap_or_default();
            let others: Vec<_> = shares
                .map(|sources| scope.spawn(move || load(sources)))
                .collect();
            load(first)
                .into_iter()
                .chain(others.into_iter().flat_map(|thread| {
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                }))
                .collect()
        })
    }
}

fn is_url(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

fn is_like_url(text: &str) -> bool {
    text.contains(":/")
        || text.contains('?')
        || text
            .split_once('@')
            .is_some_and(|(login, _)| login.contains(':'))
}

/// A file whose own name holds a `=` is taken whole.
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
        let sources = ListSources::new(
            &specs.map(|spec| (Path::new(spec), Action::Block)),
            false,
            None,
        )
        .unwrap();
        let names: Vec<_> = sources
            .all
            .iter()
            .map(|source| source.name.as_str())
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
            let message = ListSources::new(&[(Path::new(spec), Action::Block)], false, None)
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
                false,
                None
            )
            .is_err()
        );
    }
}
