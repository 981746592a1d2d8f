//! Whole processes side by side, on captures from `bloomgate generate`: `cargo bench --bench peers`.
//!
//! Needs tcpdump, grepcidr, nfpcapd and GNU time, and 6 GB in the temporary directory. Commands
//! take turns, and each figure is the median of its rounds.

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::time::Instant;

use itertools::Itertools;
use support::{Dir, median};

const ROUNDS: usize = 9;
const REPLAY: &str = "bloomgate replay --json -b list.txt";

/// Wall seconds, CPU seconds and peak MiB.
fn measure(dir: &Dir, line: &str) -> [f64; 3] {
    let started = Instant::now();
    let ran = dir.run(&format!("time -q -o used -f %U,%S,%M {line}"));
    let wall = started.elapsed().as_secs_f64();
    assert!(
        ran.code == 0 || ran.code == 1 && ran.err.is_empty(),
        "{line}: {ran:?}"
    );
    let used: Vec<f64> = dir
        .text("used")
        .trim()
        .split(',')
        .map(|field| field.parse().unwrap())
        .collect();
    [wall, used[0] + used[1], used[2] / 1024.0]
}

/// The entries of list.txt, each with a score and a description.
fn write_list_as_csv_and_json(dir: &Dir) {
    let mut rng = fastrand::Rng::with_seed(1);
    let list = dir.text("list.txt");
    let entries = list.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<_> = entries
        .map(|entry| {
            (
                entry,
                rng.u8(..100),
                ["scanner", "Cobalt Strike"][rng.usize(..2)],
            )
        })
        .collect();
    let mut csv = rows
        .iter()
        .map(|(ip, score, why)| format!("{why},{ip},{score}\n"));
    dir.write("list.csv", format!("why,ip,score\n{}", csv.join("")));
    let mut json = rows
        .iter()
        .map(|(ip, score, why)| format!(r#"{{"why":"{why}","ip":"{ip}","score":{score}}}"#));
    dir.write("list.json", format!("[{}]", json.join(",\n")));
}

fn main() {
    let dir = Dir::new();
    let captures = [
        ("mixed.pcap", "--list list.txt"),
        ("mixed.pcapng", ""),
        ("listed.pcap", "--listed-share 1"),
        ("spoofed.pcap", "--pps 3k --flood spoofed --flood-pps 1M"),
        ("few-flows.pcap", "--flows 10k"),
        (
            "all-spoofed.pcap",
            "--pps 1 --flood spoofed --flood-pps 10M --ipv6-share 0",
        ),
    ];
    for (name, options) in captures {
        let said = dir
            .run(&format!(
                "bloomgate generate -o {name} --packets 10M {options}"
            ))
            .ok()
            .err
            .replace(',', "");
        let summary = dir.run(&format!("{REPLAY} {name}")).ok().json();
        assert!(said.contains(&format!(
            "10000000 packets {} from listed",
            summary["verdicts"]["blocked"]
        )));
        println!(
            "{name}: {} blocked, {} flows",
            summary["verdicts"]["blocked"], summary["flows"]["records"]
        );
    }
    dir.run(
        "bloomgate generate -o short.pcap --packets 1M --flows 10k --list long.txt --entries 10M",
    )
    .ok();
    write_list_as_csv_and_json(&dir);
    dir.run("sync").ok();

    let commands = [
        (
            "tcpdump, one address",
            "tcpdump -n -r mixed.pcap -w /dev/null ip src 192.0.2.99".into(),
        ),
        ("verdicts", format!("{REPLAY} mixed.pcap --no-flows")),
        (
            "verdicts, pcapng",
            format!("{REPLAY} mixed.pcapng --no-flows"),
        ),
        (
            "verdicts, all listed",
            format!("{REPLAY} listed.pcap --no-flows"),
        ),
        (
            "verdicts, one core",
            format!("taskset -c 0 {REPLAY} mixed.pcap --no-flows"),
        ),
        ("with flows", format!("{REPLAY} mixed.pcap")),
        (
            "with flows, one core",
            format!("taskset -c 0 {REPLAY} mixed.pcap"),
        ),
        ("with flows, spoofed", format!("{REPLAY} spoofed.pcap")),
        (
            "with flood rules",
            format!(
                "{REPLAY} mixed.pcap --flood-source-pps 5k --flood-target-pps 50k --flood-syn-pps 20k"
            ),
        ),
        (
            "with flow rows",
            format!("{REPLAY} mixed.pcap --flows /dev/null"),
        ),
        (
            "with flows, all spoofed",
            format!("{REPLAY} all-spoofed.pcap"),
        ),
        (
            "triage, all spoofed",
            "bloomgate triage all-spoofed.pcap".into(),
        ),
        ("1M packets, 10k flows", format!("{REPLAY} short.pcap")),
        ("10M packets, 10k flows", format!("{REPLAY} few-flows.pcap")),
        (
            "grepcidr, 1M entries",
            "grepcidr -f list.txt /dev/null".into(),
        ),
        (
            "loading 1M entries",
            "bloomgate check -b list.txt 192.0.2.1".into(),
        ),
        (
            "loading them as CSV",
            "bloomgate check -b list.csv 192.0.2.1".into(),
        ),
        (
            "loading them as JSON",
            "bloomgate check -b list.json 192.0.2.1".into(),
        ),
        (
            "loading 10M entries",
            "bloomgate check -b long.txt 192.0.2.1".into(),
        ),
    ];
    let mut rounds = BTreeMap::<&str, Vec<[f64; 3]>>::new();
    for (name, line) in std::iter::repeat_n(&commands, ROUNDS).flatten() {
        rounds.entry(name).or_default().push(measure(&dir, line));
    }
    std::fs::create_dir(dir.path("nf")).unwrap();
    rounds.insert(
        "nfpcapd, one run",
        vec![measure(&dir, "nfpcapd -r mixed.pcap -w nf")],
    );

    let figure = |name: &str, at: usize| median(rounds[name].iter().map(|round| round[at]));
    println!("\n| Command | Seconds | CPU seconds | Peak MiB |\n|---|--:|--:|--:|");
    for name in commands
        .iter()
        .map(|command| command.0)
        .chain(["nfpcapd, one run"])
    {
        println!(
            "| {name} | {:.2} | {:.2} | {:.0} |",
            figure(name, 0),
            figure(name, 1),
            figure(name, 2)
        );
    }
    let plotted = [
        "verdicts",
        "verdicts, all listed",
        "with flows",
        "with flows, spoofed",
        "tcpdump, one address",
    ];
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    std::fs::write(path, plot(&plotted.map(|name| (name, figure(name, 0))))).unwrap();
    println!("\nThe plot is in {path}");
}

fn plot(bars: &[(&str, f64)]) -> String {
    let longest = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
    let rows = bars.iter().zip((44..).step_by(28)).map(|(&(name, seconds), y)| {
        let (width, colour) = (400.0 * seconds / longest, if name.starts_with("tcpdump") { "#999" } else { "#3b7dc4" });
        let (text_y, end) = (y + 15, 186.0 + width);
        format!(r#"<text x="172" y="{text_y}" text-anchor="end">{name}</text><rect x="180" y="{y}" width="{width:.0}" height="20" fill="{colour}"/><text x="{end:.0}" y="{text_y}">{seconds:.2} s</text>"#)
    });
    let frame = format!(
        r#"xmlns="http://www.w3.org/2000/svg" width="650" height="{}" font-family="sans-serif" font-size="13""#,
        54 + 28 * bars.len()
    );
    let title = r#"<text x="12" y="24" font-weight="bold">10 million packets; bloomgate has a list of 1 million entries. Shorter is better.</text>"#;
    format!(
        "<svg {frame}>\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>{title}\n{}\n</svg>\n",
        rows.format("\n")
    )
}
