use crate::support::Dir;

#[test]
fn generated_traffic_is_seeded_and_gets_the_verdicts_it_was_made_for() {
    let dir = Dir::new();
    for options in [
        "--entries 2",
        "--entries 5000 --frame-size imix --skew 1 --ipv6-share 50%",
        "--entries 999 --flood source --listed-share 1 --frame-size 1518",
    ] {
        let generate = |name: &str| {
            dir.run(&format!(
                "bloomgate generate -o {name} --list l.txt --packets 4000 {options}"
            ))
            .ok()
            .err
        };
        let said = generate("a.pcapng").replace(',', "");
        generate("b.pcapng");
        let summary = dir
            .run("bloomgate replay a.pcapng -b l.txt --strict --json")
            .ok()
            .json();
        assert!(
            said.contains(&format!(
                "4000 packets {} from listed",
                summary["verdicts"]["blocked"]
            )),
            "{said} {summary}"
        );
        assert!(
            dir.bytes("a.pcapng") == dir.bytes("b.pcapng") && summary["verdicts"]["blocked"] != 0
        );
    }
}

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
