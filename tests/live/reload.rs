use crate::support::eventually;
use crate::support::http::{WebServer, response};
use crate::support::sensor::{Sensor, filler};
use crate::{LIST, from, net, reload_under_load, traffic};

#[test]
#[ignore = "needs root and iproute2"]
fn no_verdict_is_wrong_through_100_reloads_and_memory_comes_back() {
    let (net, (frames, blocked)) = (net(), traffic(200));
    let sensor = Sensor::start(&net, "s", "monitor -i vrx -b list.txt --no-flows");
    let before = sensor.resident_mib();
    let rounds = reload_under_load(&net, &sensor, &frames, || {});
    let status = sensor.wait_for(200 * rounds);
    assert_eq!(
        [&status["packets"], &status["verdicts"]["blocked"]],
        [
            200 * rounds,
            rounds * blocked.iter().filter(|&&it| it).count()
        ]
    );
    eventually("the old lists are freed", || {
        sensor.resident_mib() < before + 8.0
    });
    println!(
        "{} packets; {before:.1} MiB before, {:.1} after",
        200 * rounds,
        sensor.resident_mib()
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_bad_version_leaves_the_old_one_in_force() {
    let net = net();
    let sensor = Sensor::start(&net, "s", "monitor -i vrx -b list.txt --events e");
    net.dir
        .write("list.txt", format!("{LIST}198.18.9.9\n{}", filler(200)));
    eventually("the change is noticed", || {
        sensor.ctl("check 198.18.9.9").code == 0
    });
    std::fs::remove_file(net.dir.path("list.txt")).unwrap();
    sensor.ctl("reload").fails(&["list.txt", "No such file"]);
    for (text, cause) in [
        ("<html>", "HTML"),
        ("", "shrunk"),
        ("198.18.2.7\n", "shrunk from 204 entries to 1"),
    ] {
        net.dir.write("list.txt", text);
        sensor.ctl("reload").fails(&[cause]);
        sensor.ctl("check 198.18.9.9").ok();
    }
    let list = &sensor.status()["lists"][0];
    assert!(
        list["entries"] == 204 && list["age_seconds"].is_u64() && list["reload_error"].is_string()
    );
    sensor
        .ctl("reload --force other")
        .fails(&["no list `other`"]);
    sensor.ctl("reload --force list").ok();
    assert!(
        sensor.ctl("check 198.18.9.9").code == 1
            && sensor.stop()["lists"][0]["reload_error"].is_null()
    );
    assert!(
        net.dir
            .rows("e")
            .iter()
            .filter(|event| event["event"] == "reload_failed")
            .count()
            >= 4
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_feed_is_refreshed_and_retry_after_is_honoured() {
    let net = net();
    let server = net.inside(WebServer::start);
    server.answer(response("200 OK", "ETag: \"1\"\r\n", LIST));
    let sensor = Sensor::start(
        &net,
        "s",
        &format!(
            "monitor -i vrx -b http://{}/feed --refresh 1s",
            server.address
        ),
    );
    server.answer(response("304 Not Modified", "", ""));
    eventually("it asks whether the feed has changed", || {
        server
            .requests()
            .iter()
            .any(|request| request.contains("if-none-match"))
    });
    server.answer(response("200 OK", "", format!("{LIST}198.18.9.9\n")));
    eventually("the new version is in force", || {
        sensor.ctl("check 198.18.9.9").code == 0
    });
    server.answer(response(
        "429 Too Many Requests",
        "Retry-After: 3600\r\n",
        "",
    ));
    eventually("it is turned away", || {
        sensor.status()["lists"][0]["reload_error"].is_string()
    });
    let asked = server.requests().len();
    sensor.ctl("reload").fails(&["Retry-After"]);
    assert!(server.requests().len() == asked && sensor.ctl("check 198.18.9.9").code == 0);
}

#[test]
#[ignore = "needs root and iproute2"]
fn changed_settings_apply_together_or_not_at_all() {
    let net = net();
    net.dir.write("more.txt", "198.18.9.9\n");
    net.dir.write("own.txt", "127.0.0.0/8\n");
    let configure = |settings: &str| {
        net.dir
            .write("c.toml", format!("interface = \"vrx\"\n{settings}"))
    };
    configure(r#"block = ["list.txt"]"#);
    let sensor = Sensor::start(&net, "s", "enforce --config c.toml");
    for (settings, cause) in [
        (r#"block = ["more.txt", "absent.txt"]"#, "absent.txt"),
        (r#"block = ["more.txt", "own.txt"]"#, "lock you out"),
        (
            "block = [\"more.txt\"]\nauto-ban = \"1m\"",
            "needs --flood-source-pps",
        ),
        ("block = [\"more.txt\"]\nblocks = 1", "c.toml:3"),
    ] {
        configure(settings);
        sensor
            .ctl("reload")
            .fails(&["the settings stay as they were", cause]);
        assert!(sensor.blocks("198.18.1.1") && !sensor.blocks("198.18.9.9"));
        assert!(sensor.status()["config_error"].is_string());
    }
    net.dir.write("c.toml", "");
    sensor.ctl("reload").fails(&["no interface"]);

    configure(
        "block = [\"more.txt\"]\nflood-source-pps = 100\nauto-ban = \"1m\"\nmatch = \"either\"",
    );
    let reloaded = sensor.ctl("reload").ok();
    assert_eq!(
        sensor.status()["needs_restart"],
        serde_json::json!(["match"])
    );
    assert!(sensor.ctl("status").ok().out.contains("changes to: match"));
    assert!(
        reloaded.out.contains("removed list")
            && reloaded
                .err
                .contains("restart is needed for the changes to: match")
    );
    assert!(!sensor.blocks("198.18.1.1") && sensor.blocks("198.18.9.9"));
    net.sender().send(&from("198.18.8.8", 300));
    eventually("the new threshold leads to a ban", || {
        sensor.blocks("198.18.8.8")
    });

    configure(r#"block = ["list.txt"]"#);
    sensor.process.signal("HUP");
    eventually("SIGHUP does the same", || sensor.blocks("198.18.1.1"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_restart_and_a_rotated_log_ask_no_feed() {
    let net = net();
    let server = net.inside(WebServer::start);
    let address = &server.address;
    server.answer_with(|request| match request.contains("/busy") {
        true => response("429 Too Many Requests", "Retry-After: 3600\r\n", ""),
        false => response("200 OK", "", LIST),
    });
    let arguments = format!(
        "monitor -i vrx -b http://{address}/good -b http://{address}/busy --cache-dir cache --events e"
    );
    let sensor = Sensor::start(&net, "s", &format!("{arguments} --partial"));
    eventually("both have answered", || {
        sensor.blocks("198.18.1.1") && sensor.log().contains("429")
    });
    sensor.stop();

    net.run(&format!("bloomgate {arguments} --duration 10ms"))
        .fails(&["429", "not asked again"]);
    let sensor = Sensor::start(&net, "s", &format!("{arguments} --partial"));
    assert!(sensor.blocks("198.18.1.1") && sensor.status()["missing_lists"][0] == "busy");
    std::fs::remove_file(net.dir.path("e")).unwrap();
    sensor.ctl("reopen").ok();
    eventually("the log is reopened", || net.dir.path("e").exists());
    net.dir.write("c.toml", format!("interface = 'vrx'\nblock = ['http://{address}/good']\ncache-dir = 'cache'\ncontrol = 's.sock'"));
    net.run("bloomgate monitor --config c.toml --dry-run --duration 500ms")
        .ok();
    sensor.stop();
    assert_eq!(server.requests().len(), 2);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_line_that_is_half_written_is_waited_for() {
    let net = net();
    let sensor = Sensor::start(&net, "s", "monitor -i vrx -b list.txt");
    let mut file = std::fs::File::options()
        .append(true)
        .open(net.dir.path("list.txt"))
        .unwrap();
    std::io::Write::write_all(&mut file, b"2001:db8:9::/4").unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(!sensor.blocks("2002::1"));
    std::io::Write::write_all(&mut file, b"8").unwrap();
    eventually("it loads without a line end", || {
        sensor.blocks("2001:db8:9::1")
    });
}

#[test]
#[ignore = "needs root, iproute2 and prlimit"]
fn a_list_that_needs_more_memory_than_there_is_stays_out() {
    let net = net();
    let sensor = Sensor::start(&net, "s", "monitor -i vrx -b list.txt --no-flows");
    net.run(&format!(
        "prlimit --pid {} --data=200000000",
        sensor.process.0.id()
    ))
    .ok();
    let block = crate::support::gzip("198.18.9.0/24\n".repeat(100_000).as_bytes());
    net.dir.write("list.txt", block.repeat(200));
    sensor
        .ctl("reload")
        .fails(&["stays as it was", "more memory"]);
    assert!(sensor.blocks("198.18.1.1"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_start_leaves_out_an_unended_line_until_its_file_is_still() {
    let net = net();
    net.dir.write("list.txt", "198.18.1.1\n198.18.1.12");
    net.run("bloomgate check 198.18.1.12 -b list.txt").ok();
    let start = "monitor -i vrx -b list.txt --partial --state-dir state";
    let sensor = Sensor::start(&net, "s", start);
    assert!(sensor.blocks("198.18.1.1") && !sensor.blocks("198.18.1.12"));
    eventually("the line is in force", || sensor.blocks("198.18.1.12"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_reload_waits_for_the_writer_of_a_list() {
    use std::io::Write;
    let net = net();
    let sensor = Sensor::start(&net, "s", "monitor -i vrx -b list.txt");
    let mut writer = std::fs::File::create(net.dir.path("list.txt")).unwrap();
    writer.write_all(b"198.18.9.9\n").unwrap();
    let mut reload = net.spawn("bloomgate ctl --control s.sock reload");
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert!(sensor.blocks("198.18.1.1") && !sensor.blocks("198.18.9.9"));
    writer.write_all(b"198.18.1.1\n").unwrap();
    drop(writer);
    assert!(reload.0.wait().unwrap().success());
    assert!(sensor.blocks("198.18.1.1") && sensor.blocks("198.18.9.9"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_reload_counts_its_changes_and_leaves_an_untouched_file_alone() {
    let net = net();
    net.dir
        .write("rows.csv", "ip,state\n198.18.9.1,up\n198.18.9.2,down\n");
    let lists = "-b list.txt -b rows.csv --set rows.where=state=up";
    let sensor = Sensor::start(&net, "s", &format!("monitor -i vrx {lists} --events e"));
    net.dir.write(
        "list.txt",
        LIST.replace("198.18.2.7", "198.18.2.8\n198.18.2.9"),
    );
    sensor.ctl("reload list").ok();
    eventually("the event is written", || !net.dir.rows("e").is_empty());
    let event = &net.dir.rows("e")[0];
    assert_eq!([&event["added"], &event["removed"]], [2, 1]);

    // The file is whole and valid, though `where` picks no row any more.
    net.dir
        .write("rows.csv", "ip,state\n198.18.9.1,down\n198.18.9.2,down\n");
    sensor.ctl("reload").ok();
    assert!(!sensor.blocks("198.18.9.1"));

    eventually("the files are old enough to be trusted", || {
        sensor.ctl("reload").ok().out == "list is unchanged\nrows is unchanged\n"
    });
    assert_eq!(
        sensor.ctl("reload list").ok().out,
        "reloaded list: 4 entries\n"
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_start_refuses_the_version_that_a_reload_would() {
    let net = net();
    let monitor = "monitor -i vrx -b list.txt --state-dir state";
    drop(Sensor::start(&net, "s", monitor));
    net.dir.write("list.txt", "");
    let sensor = Sensor::start(&net, "s", monitor);
    assert!(sensor.blocks("198.18.2.7"));
    sensor.wait_for_log("shrunk");
    sensor.ctl("reload --force").ok();
    drop(sensor);
    assert!(!Sensor::start(&net, "s", monitor).blocks("198.18.2.7"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_list_may_shrink_to_one_record_of_its_own_shape_and_to_no_other() {
    let net = net();
    let shapes = [
        ("{\"ip\": \"@\"}\n", "{\"client\": \"@\"}\n"),
        ("Host @ has scanned us\n", "Too many requests from @\n"),
    ];
    for (own, other) in shapes {
        let write = |shape: &str, hosts: &[&str]| {
            net.dir.write(
                "few",
                String::from_iter(hosts.iter().map(|host| shape.replace('@', host))),
            )
        };
        write(own, &["198.18.9.1", "198.18.9.2"]);
        let sensor = Sensor::start(&net, "s", "monitor -i vrx -b few");
        write(own, &["198.18.9.1"]);
        sensor.ctl("reload").ok();
        write(other, &["198.18.9.3"]);
        sensor.ctl("reload").fails(&["stays as it was"]);
        assert!(
            sensor.blocks("198.18.9.1")
                && !sensor.blocks("198.18.9.2")
                && !sensor.blocks("198.18.9.3")
        );
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_start_amid_a_write_goes_on_with_the_last_good_copy() {
    let net = net();
    let monitor = "monitor -i vrx -b list.txt --state-dir state";
    drop(Sensor::start(&net, "s", monitor));
    for unfinished in ["198.18.1.0/24\n", LIST.trim_end()] {
        net.dir.write("list.txt", unfinished);
        let sensor = Sensor::start(&net, "s", monitor);
        assert!(sensor.blocks("2001:db8:1::1"));
    }
    let sensor = Sensor::start(&net, "s", monitor);
    net.dir.write("list.txt", "198.18.9.9\n");
    eventually("the finished file is read", || sensor.blocks("198.18.9.9"));
}
