//! The options and the offline outputs that a release's manual names are all still there.

use std::net::Ipv4Addr;

use crate::support::released::Names;
use crate::support::{Dir, pcap, rows, udp_frame};

/// Adds a command's options with their short forms and choices, and then its subcommands'.
fn add_options(names: &mut Names, dir: &Dir, command: &str) {
    let help = dir.run(&format!("{command} --help")).ok().out;
    let mut section = "";
    let mut option = String::new();
    for line in help.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let indent = line.len() - line.trim_start().len();
        match words[..] {
            [] => {}
            _ if indent == 0 => section = line,
            [name, ..] if section == "Commands:" && indent == 2 && name != "help" => {
                add_options(names, dir, &format!("{command} {name}"));
            }
            [short, long, ..] if indent == 2 && short.starts_with('-') => {
                option = format!("{command} {long}");
                names.add(format!("{option} {}", short.trim_end_matches(',')));
            }
            [long, ..] if indent == 6 && long.starts_with("--") => {
                option = format!("{command} {long}")
            }
            _ => {}
        }
        if !option.is_empty() {
            names.add(option.clone());
        }
    }
    for choice in help
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- ")?.split(':').next())
    {
        names.add(format!("{command} choice {choice}"));
    }
    let unwrapped = help.split_whitespace().collect::<Vec<_>>().join(" ");
    for choices in unwrapped.split("[possible values: ").skip(1) {
        for choice in choices.split(']').next().unwrap().split(", ") {
            names.add(format!("{command} choice {choice}"));
        }
    }
}

#[test]
#[cfg(unix)]
fn every_released_option_is_there() {
    let mut names = Names::default();
    add_options(&mut names, &Dir::new(), "bloomgate");
    names.assert_includes(include_str!("../fixtures/released/options.txt"));
}

#[test]
fn every_released_field_and_column_is_there() {
    let dir = Dir::new();
    let mut names = Names::default();
    dir.write("wide.txt", "198.18.0.0/15\n");
    dir.write("ok.txt", "198.18.0.1\n");
    // Every other packet is from one source, which floods.
    let source = |number: u32| Ipv4Addr::from_bits(0xc612_0100 + number * (number % 2));
    let packets = (0..3000).map(|number| (number.into(), udp_frame(source(number).into(), 1, 18)));
    dir.write("hits.pcap", pcap(1, packets));

    let lists = "-b blocklist.txt -b wide.txt -a ok.txt";
    let floods = "--flood-source-pps 500 --flood-target-pps 500 --flood-syn-pps 500";
    let replay = format!("bloomgate replay hits.pcap flood.pcap {lists}");
    dir.run("bloomgate filter build wide.txt -o x.bloom").ok();
    let commands = [
        (
            "replay",
            format!("{replay} {floods} --json --events events"),
        ),
        ("packet", format!("{replay} --packets -")),
        ("flow", format!("{replay} --flows -")),
        (
            "check",
            format!("bloomgate check {lists} --json 198.18.0.2"),
        ),
        ("lists", format!("bloomgate lists {lists} --json")),
        (
            "bench",
            "bloomgate bench --json --duration 1ms --entries 9 --packets 999 --rate 1M".into(),
        ),
        ("filter info", "bloomgate filter info x.bloom --json".into()),
        (
            "filter plan",
            "bloomgate filter plan --items 1000 --fp-rate 1% --json".into(),
        ),
    ];
    for (name, command) in commands {
        for row in rows(&dir.run(&command).ok().out) {
            names.add_json(name, &row);
        }
    }
    names.add_events(&dir.rows("events"));

    dir.run(&format!("{replay} --packets packets.csv --flows flows.csv"))
        .ok();
    for file in ["packets.csv", "flows.csv"] {
        let text = dir.text(file);
        for (position, column) in text.lines().next().unwrap().split(',').enumerate() {
            names.add(format!("{file} column {:02} {column}", position + 1));
        }
    }
    names.assert_includes(include_str!("../fixtures/released/offline.txt"));
}
