//! The commands that the manual shows work, and print what it says. Those with `sudo` are in `tests/live`.

use std::path::Path;

use crate::support::Dir;
use crate::support::manual::{blocks_of, prelude};

#[test]
#[cfg(unix)]
fn the_commands_run_and_print_what_the_pages_show() {
    for page in [
        "README.md",
        "docs/hunting.md",
        "docs/attacks.md",
        "docs/measuring.md",
    ] {
        let blocks = blocks_of(page);
        let commands = blocks
            .iter()
            .filter(|block| block.kind == "sh" && !block.text.contains("sudo"));
        let dir = Dir::new();
        dir.write(
            "script",
            prelude() + &String::from_iter(commands.map(|block| block.text.as_str())),
        );
        let ran = dir.run("bash script").ok();
        assert!(!ran.out.is_empty());
        for line in blocks
            .iter()
            .filter(|block| block.kind == "text")
            .flat_map(|block| block.text.lines())
        {
            assert!(
                line == "..." || ran.out.contains(line) || ran.err.contains(line),
                "{page} shows `{line}`, and got {ran:?}"
            );
        }
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [root.into(), root.join("docs")]
        .into_iter()
        .flat_map(|folder| folder.read_dir().unwrap());
    for page in files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
    {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let content =
                std::fs::read(&target).unwrap_or_else(|_| panic!("{}: {link}", page.display()));
            let as_anchor = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace('.', "")
                    .replace(' ', "-")
            };
            let has_anchor = String::from_utf8_lossy(&content)
                .lines()
                .any(|line| line.starts_with('#') && as_anchor(line) == anchor);
            assert!(
                anchor.is_empty() || has_anchor,
                "{}: {link}",
                page.display()
            );
        }
    }
}
