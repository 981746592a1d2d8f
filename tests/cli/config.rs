use crate::support::{Dir, utf16};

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
        "bloomgate monitor --config c.toml --validate -i any -b blocklist.txt -a blocklist.txt",
    )
    .ok();
}

#[test]
fn enforce_refuses_what_the_kernel_cannot_honour() {
    for option in ["--decap", "--write-blocked x", "-i any"] {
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
