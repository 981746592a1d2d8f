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
