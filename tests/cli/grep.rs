//! `grep`, on the logs that people have.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::support::{Background, Dir, gzip, utf16};

const LISTED: &str = r#"sshd[9]: Failed password for root from 203.0.113.7 port 5
203.0.113.7 - - [04/May/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 5
kernel: IN=eth0 SRC=2001:0db8:0000:0000:0000:0000:0000:0007 DST=2001:db8::1 LEN=60
1777852800.1	CHhAvV	192.0.2.1	5000	203.0.113.7	443	tcp
{"src_ip":"192.0.2.1","dest_ip":"203.0.113.7","dest_port":443}
refused [2001:db8::7]:443, and 203.0.113.7:80
we blocked 203.0.113.7.
"#;
const UNLISTED: &str = "from 203.0.113.70\nfrom 1203.0.113.7\noid 1.203.0.113.7.4\n2001:db8::70\n";

fn with_list() -> Dir {
    let dir = Dir::new();
    dir.write("x.txt", "203.0.113.7 # scanner\n2001:db8::7\n");
    dir
}

#[test]
fn it_prints_the_lines_with_a_listed_address_however_the_log_was_saved() {
    let dir = with_list();
    let log = [UNLISTED, LISTED].concat();
    for saved in [log.clone().into_bytes(), gzip(log.as_bytes()), utf16(&log)] {
        dir.write("log", &saved);
        assert_eq!(dir.run("bloomgate grep log -b x.txt").ok().out, LISTED);
        assert_eq!(
            dir.feed("bloomgate grep -v -b x.txt", saved).ok().out,
            UNLISTED
        );
    }
    assert_eq!(
        dir.run("bloomgate grep -c log log -b x.txt").ok().out,
        "14\n"
    );
    assert_eq!(dir.feed("bloomgate grep -b x.txt", UNLISTED).code, 1);
    let ran = dir
        .run("bloomgate grep absent log -b x.txt")
        .fails(&["absent"]);
    assert_eq!(ran.out, LISTED);
}

#[test]
fn json_gives_the_place_and_the_reason() {
    let line = with_list()
        .feed("bloomgate grep --json -b x.txt", "\nfrom 203.0.113.7\r\n")
        .ok()
        .json();
    assert_eq!(
        [&line["line"], &line["text"]],
        [&json!(2), &json!("from 203.0.113.7")]
    );
    assert_eq!(line["addresses"][0]["matches"][0]["text"], "scanner");
}

#[test]
fn a_line_from_a_pipe_is_shown_before_the_next_comes() {
    let dir = with_list();
    let mut command = dir.command("bloomgate grep -b x.txt");
    let mut grep = Background(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut shown = BufReader::new(grep.0.stdout.take().unwrap()).lines();
    for line in LISTED.lines() {
        writeln!(grep.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        assert_eq!(shown.next().unwrap().unwrap(), line);
    }
}
