//! The lists of a run: their names, and their first loading.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::feed::Feed;
use super::source::{ListSource, Place};
use crate::Result;
use crate::base::error::bail;
use crate::list::{Action, LONGEST_NAME, List, is_name, is_name_char};

pub(crate) struct ListSources {
    pub(super) all: Vec<ListSource>,
    /// Rejected lines shown for each list.
    pub most_warnings: usize,
}

impl ListSources {
    /// Takes each list as `[NAME=]SOURCE`. Nothing is read yet.
    pub fn new(specs: &[(&Path, Action)], strict: bool, cache_dir: Option<&Path>) -> Result<Self> {
        let split: Vec<_> = specs.iter().map(|(spec, _)| split(spec)).collect::<Result<_>>()?;
        let mut taken: Vec<String> = split.iter().filter_map(|(name, _)| name.map(String::from)).collect();
        if let Some(name) = itertools::Itertools::duplicates(taken.iter()).next() {
            bail!("two lists are named `{name}`; give each its own name");
        }
        let mut all = Vec::new();
        for ((given, source), &(_, action)) in split.into_iter().zip(specs) {
            let (place, file_name) = match source.to_str().filter(|text| is_url(text)) {
                Some(url) => Feed::new(url, given, cache_dir)
                    .map(|(feed, file_name)| (Place::Feed(Box::new(feed)), file_name))?,
                None if source == Path::new("-") => (Place::File(source), "stdin".into()),
                None => {
                    (Place::File(source.clone()), source.file_name().unwrap_or_default().to_string_lossy().into_owned())
                }
            };
            let name = given.map_or_else(|| unused(&stem(&file_name), &taken), String::from);
            taken.push(name.clone());
            all.push(ListSource::new(name, action, strict, place));
        }
        if all.iter().filter(|source| source.path() == Some(Path::new("-"))).count() > 1 {
            bail!("standard input (`-`) can be read only once");
        }
        Ok(Self { all, most_warnings: 10 })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.all.iter().filter_map(ListSource::path)
    }

    /// Reads every list, several at a time, and warns of what they hold.
    pub fn load(&mut self) -> Result<Vec<Arc<List>>> {
        const MOST_THREADS: usize = 8;
        let share = self.all.len().div_ceil(MOST_THREADS).max(1);
        let loaded: Vec<_> = std::thread::scope(|scope| {
            let load = |sources: &mut [ListSource]| sources.iter_mut().map(ListSource::load).collect::<Vec<_>>();
            let mut shares = self.all.chunks_mut(share);
            let first = shares.next().unwrap_or_default();
            let others: Vec<_> = shares.map(|sources| scope.spawn(move || load(sources))).collect();
            load(first)
                .into_iter()
                .chain(
                    others
                        .into_iter()
                        .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
                )
                .collect()
        });
        self.all
            .iter()
            .zip(loaded)
            .map(|(source, list)| list.inspect(|list| source.warn_of(list, self.most_warnings)))
            .collect()
    }
}

fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// A file whose own name holds a `=` is taken whole.
fn split(spec: &Path) -> Result<(Option<&str>, PathBuf)> {
    match spec.to_str().filter(|text| !is_url(text) && !spec.exists()).and_then(|text| text.split_once('=')) {
        Some((name, source)) if is_name(name) && !source.is_empty() => Ok((Some(name), source.into())),
        Some((name, source)) if is_url(source) || Path::new(source).exists() => {
            bail!("`{name}` is no list name: use up to {LONGEST_NAME} letters, digits, `.`, `_` and `-`")
        }
        _ => Ok((None, spec.into())),
    }
}

/// A file's name without its extension and that of its compression, made fit to name a list.
fn stem(file_name: &str) -> String {
    let unpacked = [".gz", ".zst"].iter().find_map(|suffix| file_name.strip_suffix(suffix)).unwrap_or(file_name);
    let stem = Path::new(unpacked).file_stem().and_then(|stem| stem.to_str()).unwrap_or("list");
    stem.chars().take(LONGEST_NAME - 10).map(|c| if is_name_char(c) { c } else { '_' }).collect()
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
        let sources = ListSources::new(&specs.map(|spec| (Path::new(spec), Action::Block)), false, None).unwrap();
        let names: Vec<_> = sources.all.iter().map(|source| source.name.as_str()).collect();
        assert_eq!(names, ["drop", "drop-3", "drop-2", "my_list__1_", "feed", "f", "example.org"]);
        assert!(ListSources::new(&["x=a", "x=b"].map(|spec| (Path::new(spec), Action::Block)), false, None).is_err());
    }
}
