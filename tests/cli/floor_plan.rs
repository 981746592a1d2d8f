//! A folder in `src/` imports only from the rows below its own.

use std::path::{Path, PathBuf};

/// From the top, as in docs/architecture.md.
const ROWS: [&[&str]; 8] = [
    &["cli"],
    &["daemon", "hunt", "triage", "bench"],
    &["control", "output", "xdp"],
    &["pipeline", "feed"],
    &["judge", "attack"],
    &["policy", "flow", "capture"],
    &["bloom", "packet", "list", "host"],
    &["base"],
];

fn row_of(folder: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&folder))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    directory
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn sources_in(path: PathBuf) -> Vec<PathBuf> {
    match path.is_dir() {
        true => entries(&path).flat_map(sources_in).collect(),
        false => Vec::from_iter(
            path.extension()
                .is_some_and(|it| it == "rs")
                .then_some(path),
        ),
    }
}

/// The folders that code names after `crate::`, also within braces.
fn imports(code: &str) -> Vec<String> {
    let code = Vec::from_iter(
        code.lines()
            .filter(|line| !line.trim_start().starts_with("//")),
    )
    .join(" ");
    let paths = code
        .split("crate::")
        .skip(1)
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(group) => group.split(';').next().unwrap().split(',').collect(),
            None => vec![rest],
        });
    let first_words = paths.filter_map(|path| {
        path.trim_start()
            .split(|c: char| !c.is_alphanumeric())
            .next()
    });
    first_words
        .filter(|word| row_of(word).is_some())
        .map(String::from)
        .collect()
}

#[test]
fn imports_point_downward() {
    assert_eq!(
        imports("use crate::{Result, cli::main};\n// crate::hunt\ncrate::xdp::x()"),
        ["cli", "xdp"]
    );
    let mut faults = Vec::new();
    for path in
        entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).filter(|path| path.is_dir())
    {
        let folder = path.file_name().unwrap().to_str().unwrap().to_string();
        let row = row_of(&folder).unwrap_or_else(|| panic!("{folder} has no row"));
        for file in sources_in(path) {
            let used = imports(&std::fs::read_to_string(&file).unwrap());
            let upward = used
                .into_iter()
                .filter(|used| *used != folder && row_of(used) <= Some(row));
            faults.extend(upward.map(|used| format!("{} uses {used}", file.display())));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
