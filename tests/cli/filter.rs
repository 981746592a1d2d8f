use crate::support::{Dir, utf16};

fn keys(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("key {number}\n")).collect()
}

#[test]
fn query_streams_like_grep_whatever_the_line_ends() {
    let dir = Dir::new();
    dir.write("clean", "pässword\n two words \n");
    dir.write("saved", utf16("pässword\r\n\r\n two words \r\npässword"));
    for name in ["clean", "saved"] {
        dir.run(&format!(
            "bloomgate filter build {name} -o {name}.f --fp-rate 1e-9 --seed 1"
        ))
        .ok();
    }
    assert_eq!(dir.bytes("clean.f"), dir.bytes("saved.f"));
    let query = |options: &str, input: &str| {
        dir.feed(&format!("bloomgate filter query clean.f {options}"), input)
    };
    assert_eq!(
        query("", "\u{feff}pässword\r\ntwo words\n").ok().out,
        "pässword\n"
    );
    assert_eq!(query("-v", "pässword\ntwo words").ok().out, "two words\n");
    assert_eq!(
        [query("", "other\n").code, query("-v clean", "").code],
        [1, 1]
    );
}

#[test]
fn adds_at_once_lose_no_key_and_overfilling_warns() {
    let dir = Dir::new();
    dir.feed(
        "bloomgate filter build - -o f --items 40000 --fp-rate 1e-6",
        "",
    )
    .ok();
    std::thread::scope(|scope| {
        for part in 0..8 {
            let dir = &dir;
            scope.spawn(move || {
                dir.feed(
                    "bloomgate filter add f -",
                    keys(5000 * part..5000 * (part + 1)),
                )
                .ok()
            });
        }
    });
    assert_eq!(
        dir.feed("bloomgate filter query f -v", keys(0..40_000))
            .code,
        1
    );
    assert!(
        dir.run("bloomgate filter info f --json").ok().json()["estimated_items"]
            .as_u64()
            .unwrap()
            .abs_diff(40_000)
            < 400
    );
    assert!(
        dir.feed("bloomgate filter add f -", keys(40_000..80_000))
            .ok()
            .err
            .contains("rate is now 0.3")
    );
}

#[test]
fn only_like_filters_merge() {
    let dir = Dir::new();
    for (name, numbers, options) in [
        ("a", 0..50, "100 --seed 1"),
        ("b", 50..100, "100 --seed 1"),
        ("all", 0..100, "100 --seed 1"),
        ("c", 0..1, "200 --seed 1"),
        ("d", 0..1, "100"),
    ] {
        dir.feed(
            &format!("bloomgate filter build - -o {name} --items {options}"),
            keys(numbers),
        )
        .ok();
    }
    dir.run("bloomgate filter merge a b -o a").ok();
    assert_eq!(dir.bytes("a"), dir.bytes("all"));
    dir.run("bloomgate filter merge a c -o x")
        .fails(&["a and c", "differ in bits"]);
    dir.run("bloomgate filter merge a d -o x")
        .fails(&["differ in hash key"]);
    assert!(!dir.path("x").exists());
}

#[test]
fn a_damaged_cut_or_newer_file_is_refused_by_name() {
    let (dir, good) = (Dir::new(), include_bytes!("../fixtures/filter-v1.bloom"));
    let edited = |at: usize, byte: u8| [&good[..at], &[byte], &good[at + 1..]].concat();
    for (bytes, cause) in [
        (good[..100].into(), "cut short"),
        (edited(8, 2), "version 2"),
        (edited(22, 1), "damaged"),
        (edited(99, !good[99]), "damaged"),
        (b"text".into(), "no filter"),
    ] {
        dir.write("bad.bloom", &bytes);
        dir.feed("bloomgate filter add bad.bloom -", "key")
            .fails(&["bad.bloom", cause]);
        assert_eq!(dir.bytes("bad.bloom"), bytes);
    }
}

#[test]
fn plan_gives_both_layouts() {
    let plan = Dir::new()
        .run("bloomgate filter plan --items 10G --bits-per-item 20 --json")
        .ok()
        .json();
    assert_eq!(
        [
            &plan["bits"],
            &plan["bytes"],
            &plan["hashes"],
            &plan["blocked"]["bytes"]
        ],
        [200_000_000_000u64, 25_000_000_000, 14, 25_000_000_000]
    );
    assert!(plan["blocked"]["fp_rate"].as_f64() > plan["fp_rate"].as_f64());
}

#[test]
#[ignore = "needs Debian's wamerican"]
fn a_real_dictionary_gets_the_promised_rate() {
    let (dir, words) = (
        Dir::new(),
        std::fs::read_to_string("/usr/share/dict/american-english").unwrap(),
    );
    let misspelt: String = words
        .lines()
        .flat_map(|word| (0..10).map(move |digit| format!("{word}{digit}\n")))
        .collect();
    for rate in [0.01, 0.001] {
        dir.feed(
            &format!("bloomgate filter build - -o f --fp-rate {rate} --seed 1"),
            &words,
        )
        .ok();
        assert_eq!(dir.feed("bloomgate filter query f", &words).out, words);
        let measured = dir
            .feed("bloomgate filter query f", &misspelt)
            .out
            .lines()
            .count() as f64
            / misspelt.lines().count() as f64;
        println!("{measured} for {rate}");
        assert!((measured / rate - 1.0).abs() < 0.15);
    }
}

#[test]
fn a_key_may_start_as_bzip2_does() {
    let dir = Dir::new();
    dir.write("keys", "BZh1234\n");
    dir.run("bloomgate filter build keys -o f").ok();
    assert_eq!(
        dir.run("bloomgate filter query f keys").ok().out,
        "BZh1234\n"
    );
}
