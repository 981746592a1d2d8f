//! Host names in `lists` and `check`.

use serde_json::json;

use crate::support::http::{WebServer, response};
use crate::support::{Dir, rows};

fn with_lists() -> Dir {
    let dir = Dir::new();
    dir.write(
        "a.txt",
        "192.0.2.1\nbad.example # seen in May\nbücher.example\nbad..example\n",
    );
    dir.write("ok.txt", "ok.bad.example\n");
    dir
}

#[test]
fn check_gives_the_lines_of_a_name_and_exits_as_for_an_address() {
    let dir = with_lists();
    let check = |more: &str| dir.run(&format!("bloomgate check -b a.txt -a ok.txt {more}"));
    assert_eq!(
        check("WWW.Bad.Example. hxxp://ok.bad[.]example/a Bücher.example")
            .ok()
            .out,
        "www.bad.example listed by a:2 (bad.example) \"seen in May\"\n\
         ok.bad.example passed, allowed by ok:1 (ok.bad.example), in spite of a:2 (bad.example) \"seen in May\"\n\
         xn--bcher-kva.example listed by a:3 (xn--bcher-kva.example)\n"
    );
    let passed = check("--json notbad.example");
    assert_eq!(passed.code, 1);
    assert_eq!(
        passed.json(),
        json!({"name": "notbad.example", "verdict": "passed", "matches": []})
    );
    check("*.bad.example").fails(&["give a single one"]);
    check("ok.txt").fails(&["is a file"]);
    dir.write("addresses.txt", "192.0.2.1\n");
    let hopeless = dir.run("bloomgate check -b addresses.txt bad.example");
    assert!(hopeless.err.contains("no blocklist has a host name"));
    check("192.0.2.lo").fails(&["not a valid address"]);

    let asked = dir.feed(
        "bloomgate check -b a.txt --json",
        "host\n192.0.2.1\na.bad.example\n7,good.example\n",
    );
    let verdicts = rows(&asked.ok().out)
        .into_iter()
        .map(|row| row["verdict"].clone());
    assert!(verdicts.eq(["blocked", "listed", "passed"]));
}

#[test]
fn lists_counts_names_and_an_export_says_what_it_is_not_for() {
    let dir = with_lists();
    let ran = dir.run("bloomgate lists -b a.txt --json --strict").ok();
    let counts = ["entries", "names", "names_ignored"].map(|key| ran.json()[key].clone());
    assert_eq!(counts, [3, 2, 1]);
    assert!(ran.err.contains("a.txt:4: left out 1 host name"), "{ran:?}");

    let ran = dir.run("bloomgate lists -b a.txt --export cidr").ok();
    assert!(
        ran.out == "192.0.2.1/32\n" && ran.err.contains("leaves out 2 host names"),
        "{ran:?}"
    );
    let ran = dir.run("bloomgate lists -b a.txt --export dnsmasq").ok();
    assert!(
        ran.out
            .ends_with("\nlocal=/bad.example/\nlocal=/xn--bcher-kva.example/\n"),
        "{ran:?}"
    );
}

#[test]
fn an_export_tells_of_the_hosts_of_urls_that_it_leaves_out() {
    let dir = Dir::new();
    dir.write(
        "u.txt",
        "https://a.example/x\nhttps://b.example/y\nc.example\n",
    );
    let ran = dir.run("bloomgate lists -b u.txt --export dnsmasq").ok();
    assert!(
        ran.err.contains("left out 2 host names") && !ran.out.contains("a.example"),
        "{ran:?}"
    );
}

#[test]
fn a_feed_of_names_falls_back_on_its_last_good_copy() {
    let (dir, server) = (Dir::new(), WebServer::start());
    let check = format!(
        "bloomgate check -b http://{}/feed --cache-dir cache a.bad.example",
        server.address
    );
    server.answer(response("200 OK", "", "||bad.example^\n"));
    assert_eq!(dir.run(&check).ok().err, "");
    server.answer(response(
        "200 OK",
        "",
        "feeds.example is down for maintenance\n",
    ));
    assert!(dir.run(&check).ok().out.contains("listed by feed:1"));
}
