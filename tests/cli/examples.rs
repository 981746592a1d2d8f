//! The programs in `examples/`.

use std::process::Command;

use crate::support::Dir;

fn run_example(name: &str, arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--offline", "--example", name, "--"])
        .args(arguments)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn frames_are_judged_by_the_list_that_was_swapped_in() {
    assert_eq!(
        run_example("judge_frames", &[]),
        "[192, 0, 2, 7] Blocked [\"monday\"]\n[198, 51, 100, 9] Passed []\n\
         [192, 0, 2, 7] Passed []\n[198, 51, 100, 9] Blocked [\"tuesday\"]\n"
    );
}

#[test]
fn a_sink_of_ones_own_gets_every_blocked_packet() {
    let printed = run_example("own_sink", &["pcaps/scanners.pcap", "pcaps/blocklist.txt"]);
    let counts: Vec<u64> = printed
        .lines()
        .map(|line| line.split(' ').next().unwrap().parse().unwrap())
        .collect();
    let (in_all, by_port) = counts.split_last().unwrap();
    let replayed = Dir::new().run("bloomgate replay scanners.pcap -b blocklist.txt --json");
    assert_eq!(replayed.ok().json()["verdicts"]["blocked"], *in_all);
    assert!(by_port.len() > 1 && by_port.iter().sum::<u64>() == *in_all);
}
