//! `bench`. No test asks how fast this machine is, beyond speeds that none or all can reach.

use serde_json::json;

use crate::support::{Dir, utf16};

/// Large frames, since few of those fill the working set.
const QUICK: &str =
    "bloomgate bench --entries 1000 --packets 999 --frame-size 9216 --duration 10ms";
const RULES: &str = "rule = ['pass replies', 'drop udp dport 53', 'limit 100/s tcp dport 80', 'drop from @blocklist']
list = 'blocklist.txt'
home = '192.0.2.0/24'";

#[test]
fn bench_reports_each_stage_on_its_own_traffic_or_the_users() {
    let dir = Dir::new();
    for options in [
        "--entries 1000 --packets 5000 --frame-size 1518 --rate 100k",
        "scanners.pcap -b blocklist.txt --match either --capture-threads 2",
    ] {
        let results = dir
            .run(&format!(
                "bloomgate bench --duration 50ms --json --histogram-log h.log {options}"
            ))
            .ok()
            .json();
        let frame_bits = 8.0 * (results["mean_frame_bytes"].as_f64().unwrap() + 20.0);
        for name in ["lookups", "verdicts", "pipeline"] {
            let stage = results["stages"]
                .as_array()
                .unwrap()
                .iter()
                .find(|stage| stage["name"] == name)
                .unwrap();
            let share = stage["mpps"].as_f64().unwrap() * 1e6 * frame_bits / 10e9;
            assert!(
                stage["packets"] != 0
                    && (stage["line_rate_share"]["10GbE"].as_f64().unwrap() / share - 1.0).abs()
                        < 1e-9
            );
            assert!(dir.text("h.log").contains(&format!("Tag={name},")));
        }
    }
}

#[test]
fn a_link_that_no_machine_holds_is_not_held_and_gives_status_1() {
    let dir = Dir::new();
    let line =
        "bloomgate bench --entries 1000 --packets 999 --duration 5ms --repeat 2 --link 10tbit";
    let ran = dir.run(&format!(
        "{line} --frame-size 4000,9216 --json --report r.html"
    ));
    let results = ran.json();
    assert_eq!((ran.code, &results["holds"]), (1, &json!(false)));
    let size = &results["sizes"][1];
    assert_eq!(size["link_pps"], 1e13 / (8.0 * 9236.0));
    assert!(size["no_loss_pps"].as_f64() <= size["partial_loss_pps"].as_f64());
    assert!(size["alternatives"].to_string().contains("--no-flows"));
    assert_eq!(results["stages"], results["sizes"][0]["stages"]);
    // The other tests may keep the machine busy, and then the answer is not firm.
    let answer = results["answer"].as_str().unwrap();
    let expected = match results["busy"].as_bool().unwrap() {
        true => "Not sure: this machine was too busy to tell if it holds 10.0 Tbit/s",
        false => "No: this machine does not hold 10.0 Tbit/s",
    };
    assert_eq!(answer, expected);
    let page = dir.text("r.html");
    assert!(
        [answer, "no NIC", "<circle"]
            .iter()
            .all(|part| page.contains(part))
    );
}

#[test]
fn a_stage_that_falls_behind_says_so_and_a_rate_like_bits_gets_a_hint() {
    let dir = Dir::new();
    let ran = dir.run(&format!("{QUICK} --rate 10G")).ok();
    assert!(
        ran.out.contains("whole pipeline fell behind and lost") && ran.err.contains("--link"),
        "{ran:?}"
    );
    let slow = dir.run(&format!("{QUICK} --rate 100 --json")).ok().json();
    assert_eq!(slow["stages"][2]["lost"], 0);
    dir.run(&format!("{QUICK} --rate 10Gbit"))
        .fails(&["--link 10Gbit"]);
}

#[test]
fn what_makes_no_sense_is_refused_with_its_cause() {
    let dir = Dir::new();
    dir.write("other.json", r#"{"packets": 1}"#);
    for (options, cause) in [
        ("--link 10", "with its unit"),
        ("--link 10GB", "bytes"),
        ("--frame-size 64,9217", "9,216"),
        ("--compare other.json", "bench --json"),
        ("--compare absent.json", "absent.json"),
    ] {
        dir.run(&format!("bloomgate bench {options}"))
            .fails(&[cause]);
    }
    dir.run("bloomgate generate -o a.pcap --frame-size rfc2544")
        .fails(&["one --frame-size"]);
}

#[test]
fn it_compares_with_its_own_json_and_with_that_of_the_first_release() {
    let dir = Dir::new();
    let mut earlier = dir.run(&format!("{QUICK} --repeat 2 --json")).ok().json();
    earlier["machine"]["cpu"] = "Z80".into();
    for (field, mpps) in [("mpps_low", 1e6), ("mpps", 2e6), ("mpps_high", 3e6)] {
        earlier["sizes"][0]["stages"][1][field] = mpps.into();
    }
    dir.write("earlier.json", utf16(&earlier.to_string()));
    let text = dir
        .run(&format!("{QUICK} --repeat 2 --compare earlier.json"))
        .ok()
        .out;
    assert!(
        [
            "slower, beyond both ranges",
            "CPU from Z80",
            "settings are the same"
        ]
        .iter()
        .all(|part| text.contains(part)),
        "{text}"
    );

    dir.write(
        "first.json",
        include_str!("../fixtures/released/bench.json"),
    );
    let text = dir.run(&format!("{QUICK} --compare first.json")).ok().out;
    assert!(
        [
            "frame size from 65 to 9216",
            "doesn't say what machine",
            "no range"
        ]
        .iter()
        .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn rules_are_measured_and_their_verdicts_checked() {
    let dir = Dir::new();
    dir.write("c.toml", RULES);
    let results = dir
        .run(&format!("{QUICK} --config c.toml --listed-share 0 --json"))
        .ok()
        .json();
    assert!(results["rules"] == 4 && results["stages"][1]["blocked"] != 0);
}

#[test]
#[ignore = "needs root, to load a BPF program"]
fn the_kernel_stage_checks_its_verdicts_and_gives_the_test_call_apart() {
    let dir = Dir::new();
    dir.write("c.toml", RULES);
    let captures =
        "bloomgate bench scanners.pcap ipv6.pcap -b blocklist.txt --match either --duration 10ms";
    for line in [
        &format!("{QUICK} --listed-share 50%"),
        &format!("{QUICK} --config c.toml"),
        captures,
    ] {
        let kernel = &dir.run(&format!("{line} --kernel --json")).ok().json()["stages"][3];
        assert!(
            kernel["name"] == "kernel"
                && kernel["blocked"] != 0
                && kernel["test_call_ns"].as_f64() > Some(0.0)
        );
    }
}
