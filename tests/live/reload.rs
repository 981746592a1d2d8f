use crate::support::eventually;
use crate::support::http::{WebServer, response};
use crate::support::sensor::Sensor;
use crate::{LIST, net, reload_under_load, traffic};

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
    net.dir.write("list.txt", format!("{LIST}198.18.9.9\n"));
    eventually("the change is noticed", || {
        sensor.ctl("check 198.18.9.9").code == 0
    });
    std::fs::remove_file(net.dir.path("list.txt")).unwrap();
    sensor.ctl("reload").fails(&["list.txt", "No such file"]);
    for (text, cause) in [
        ("<html>", "HTML"),
        ("", "shrunk"),
        ("198.18.2.7", "shrunk from 4 entries to 1"),
    ] {
        net.dir.write("list.txt", text);
        sensor.ctl("reload").fails(&[cause]);
        sensor.ctl("check 198.18.9.9").ok();
    }
    let list = &sensor.status()["lists"][0];
    assert!(
        list["entries"] == 4 && list["age_seconds"].is_u64() && list["reload_error"].is_string()
    );
    sensor.ctl("reload --force").ok();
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
    sensor.ctl("reload").fails(&["left alone"]);
    assert!(server.requests().len() == asked && sensor.ctl("check 198.18.9.9").code == 0);
}
