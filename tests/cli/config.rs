use crate::support::http::{WebServer, response};
use crate::support::{Dir, pcap, udp_frame, utf16};

#[test]
fn options_override_the_file() {
    let dir = Dir::new();
    dir.write("one.txt", "192.0.2.1");
    dir.write("c.toml", utf16("interface = [\"any\"]\r\nblock = [\"blocklist.txt\", \"one.txt\"]\r\nflood_source_pps = 5_000\r\nauto-ban = \"10m\"\r\nstrict = true\r\n"));
    let validate = |more: &str| {
        dir.run(&format!(
            "bloomgate monitor --config c.toml --validate {more}"
        ))
    };
    assert_eq!(
        validate("").ok().out,
        "the settings are valid: 201 entries in 2 lists\n"
    );
    assert_eq!(
        validate("-b one.txt").ok().out,
        "the settings are valid: 1 entry in 1 list\n"
    );
    validate("-i nosuch0").fails(&["no interface `nosuch0`", "this host has"]);
}

#[test]
fn a_mistake_is_named_with_its_line_and_without_its_secret() {
    let dir = Dir::new();
    let mistakes = [
        ("blocks = [\"x\"]", "the nearest is `block`"),
        ("flood-sorce-pps = 5", "the nearest is `flood-source-pps`"),
        ("[lists]", "no sections"),
        ("refresh = \"10ms\"", "1s or more"),
        ("match = \"both\"", "source, destination, either"),
        ("strict = \"yes\"", "true or false"),
        ("append = 1", "true or false"),
        ("flows = \"secret\"\nno-flows = true", "can't be used with"),
        ("fleet = redis://:secret@host", "not valid TOML"),
    ];
    for (line, cause) in mistakes {
        dir.write(
            "c.toml",
            format!("# settings\ninterface = \"any\"\n{line}\n"),
        );
        assert!(
            !dir.run("bloomgate monitor --config c.toml --validate")
                .fails(&["c.toml:3:", cause])
                .err
                .contains("secret")
        );
    }
}

#[test]
fn the_example_is_valid_with_every_setting_switched_on() {
    let dir = Dir::new();
    let example = include_str!("../../packaging/bloomgate.toml")
        .lines()
        .map(|line| {
            line.strip_prefix('#')
                .filter(|rest| rest.starts_with(char::is_lowercase))
                .unwrap_or(line)
        });
    dir.write("c.toml", example.collect::<Vec<_>>().join("\n"));
    dir.run(
        "bloomgate monitor --config c.toml --validate -i lo -b blocklist.txt -a blocklist.txt --list tor=blocklist.txt --partial",
    )
    .ok();
}

#[test]
fn enforce_refuses_what_the_kernel_cannot_honour() {
    for option in ["--decap", "-i any"] {
        Dir::new()
            .run(&format!("bloomgate enforce --validate {option}"))
            .fails(&["enforce", "can't"]);
    }
}

#[test]
fn completions_and_man_pages_follow_the_options() {
    let dir = Dir::new();
    assert!(
        dir.run("bloomgate completions bash")
            .ok()
            .out
            .contains("--flood-syn-pps")
    );
    dir.run("bloomgate man pages").ok();
    assert!(
        dir.text("pages/bloomgate-enforce.1").contains("auto\\-ban")
            && dir
                .run("bloomgate man")
                .ok()
                .out
                .contains(".TH bloomgate 1")
    );
}

#[test]
fn the_offline_commands_take_only_what_shapes_a_verdict() {
    let dir = Dir::new();
    let server = WebServer::start();
    server.answer(response("200 OK", "", "192.0.2.1\n"));
    let feed = format!("http://{}/feed", server.address);
    dir.run(&format!("bloomgate lists -b {feed} --cache-dir cache"))
        .ok();
    dir.write(
        "c.toml",
        format!(
            "interface = \"any\"\nblock = [\"{feed}\", \"{feed}2\"]\ncache-dir = \"cache\"\nevents = \"e\"\n\
             state-dir = \"state\"\npersist = true\nflood-source-pps = 5\nauto-ban = \"1m\"\n"
        ),
    );
    dir.write(
        "one.pcap",
        pcap(1, [(1, udp_frame([192, 0, 2, 1].into(), 1, 18))]),
    );
    assert!(
        dir.run("bloomgate check --config c.toml -- 192.0.2.1")
            .ok()
            .out
            .contains("feed:1")
    );
    assert_eq!(
        dir.run("bloomgate lists --config c.toml --export cidr")
            .ok()
            .out,
        "192.0.2.1/32\n"
    );
    for more in ["", "--no-flows"] {
        let summary = dir
            .run(&format!(
                "bloomgate replay one.pcap --config c.toml --json {more}"
            ))
            .ok()
            .json();
        assert_eq!(summary["verdicts"]["blocked"], 1);
    }
    for more in ["", "--dry-run"] {
        dir.run(&format!(
            "bloomgate monitor --config c.toml --validate {more}"
        ))
        .ok();
    }
    dir.run("bloomgate replay one.pcap --config c.toml --flows c.toml")
        .fails(&["also an input"]);

    let asked_for_the_copy = server
        .requests()
        .into_iter()
        .filter(|request| request.starts_with("GET /feed "));
    assert_eq!(asked_for_the_copy.count(), 1);
    assert_eq!(dir.path("cache").read_dir().unwrap().count(), 1);
    assert!(!dir.path("e").exists() && !dir.path("state").exists());
}

#[test]
#[cfg(unix)]
fn validating_refuses_what_a_start_would_and_makes_nothing() {
    let dir = Dir::new();
    let validate = |more: &str| {
        dir.run(&format!(
            "bloomgate monitor -i any -b blocklist.txt --validate {more}"
        ))
    };
    let files = || dir.path(".").read_dir().unwrap().count();
    let before = files();
    validate("--events e --write-blocked b --report r --control s --state-dir new --flows new/f")
        .ok();
    assert_eq!(files(), before);
    for (fault, cause) in [
        ("--webhook 127.0.0.1/alerts", "--webhook"),
        ("--on-event ./nothing", "no such program"),
        ("--on-event ./blocklist.txt", "may not be run"),
        ("--events nowhere/e", "nowhere/e"),
        ("--events nowhere/e --partial", "nowhere/e"),
        ("--flows .", "directory"),
        ("--write-passed scanners.pcap", "only to a pcapng"),
        ("--control nowhere/s", "nowhere/s"),
        ("--control scanners.pcap", "is no socket"),
        ("--state-dir scanners.pcap/state", "scanners.pcap/state"),
        ("--metrics 192.0.2.99:9464", "--metrics"),
    ] {
        validate(fault).fails(&[cause]);
    }
}

#[test]
fn the_advice_on_an_unclear_list_is_ready_for_the_file_that_names_the_list() {
    let dir = Dir::new();
    dir.write(
        "seen.json",
        r#"{"it's": ["192.0.2.1"], "b": ["192.0.2.2"]}"#,
    );
    dir.write("c.toml", "block = 'seen.json'\n");
    let command = "bloomgate lists --config c.toml --export cidr";
    let refusal = dir.run(command).err;
    assert!(!refusal.contains("--set"), "{refusal}");
    let (setting, _) = refusal
        .lines()
        .nth(1)
        .unwrap()
        .split_once(" in the key `set`")
        .unwrap();
    dir.write(
        "c.toml",
        format!("block = 'seen.json'\nset = [{setting}]\n"),
    );
    assert_eq!(dir.run(command).ok().out.lines().count(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn check_judges_what_an_inside_host_sends_as_the_service_does() {
    let dir = Dir::new();
    dir.write("list.txt", "203.0.113.7\n");
    let ask = |settings: &str, local: &str| {
        dir.write("c.toml", format!("block = 'list.txt'\n{settings}"));
        dir.run(&format!(
            "bloomgate check --config c.toml 203.0.113.7 --direction out {local}"
        ))
    };
    let inside = "inside = 'no-such-*'";
    assert_eq!(ask(inside, "--local 198.19.1.2").code, 0);
    assert_eq!(ask(inside, "--local 127.0.0.1").code, 1);
    ask(inside, "").fails(&["--local"]);
    let unlisted = "bloomgate check --config c.toml 203.0.113.8 --direction out";
    assert_eq!(dir.run(unlisted).code, 1);
    assert_eq!(ask("", "--local 198.19.1.2").code, 1);
}

#[test]
fn a_copy_that_no_service_keeps_fresh_is_only_a_fallback() {
    let (dir, server) = (Dir::new(), WebServer::start());
    server.answer(response("200 OK", "", "192.0.2.1\n"));
    let feed = format!("http://{}/feed", server.address);
    dir.run(&format!("bloomgate lists -b {feed} --cache-dir cache"))
        .ok();
    dir.write("c.toml", format!("block = '{feed}'\ncache-dir = 'cache'"));
    let export = || {
        dir.run("bloomgate lists --config c.toml --export cidr")
            .ok()
    };
    server.answer(response("200 OK", "", "192.0.2.2\n"));
    assert_eq!(export().out, "192.0.2.1/32\n");

    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(2 * 86_400);
    for entry in std::fs::read_dir(dir.path("cache")).unwrap() {
        let file = std::fs::File::open(entry.unwrap().path()).unwrap();
        file.set_modified(long_ago).unwrap();
    }
    assert_eq!(export().out, "192.0.2.2/32\n");
    server.answer(response("503 Busy", "", ""));
    let fallen_back = export();
    assert_eq!(fallen_back.out, "192.0.2.1/32\n");
    assert!(fallen_back.err.contains("cached copy"), "{fallen_back:?}");
}
