use crate::support::eventually;
use crate::support::net::Net;
use crate::support::sensor::{FLEET, Sensor, redis, redis_cli, store_bans};
use crate::{from, net};

fn join<'a>(net: &'a Net, name: &'a str) -> Sensor<'a> {
    Sensor::start(
        net,
        name,
        &format!("monitor -i vrx -b list.txt --no-flows --state-dir {name} {FLEET}"),
    )
}

#[track_caller]
fn agree(sensors: &[&Sensor<'_>], hosts: &[u8]) {
    let entries: Vec<_> = hosts
        .iter()
        .map(|host| format!("198.18.9.{host}"))
        .collect();
    eventually(&format!("all have {entries:?}"), || {
        sensors.iter().all(|sensor| sensor.bans() == entries)
    });
}

#[test]
#[ignore = "needs root, iproute2 and redis-server"]
fn three_sensors_agree_whatever_comes_and_goes() {
    let net = net();
    let server = redis(&net);
    let (a, b) = (join(&net, "a"), join(&net, "b"));
    a.ctl("block 198.18.9.1").ok();
    b.ctl("block 198.18.9.2 --for 1h").ok();
    let c = join(&net, "c");
    agree(&[&a, &b, &c], &[1, 2]);

    // A killed sensor doesn't bring back what was unbanned meanwhile.
    drop(c);
    b.ctl("unblock 198.18.9.1").ok();
    a.ctl("block 198.18.9.3").ok();
    let c = join(&net, "c");
    agree(&[&a, &b, &c], &[2, 3]);

    drop(server);
    eventually("it shows that it is cut off", || {
        a.status()["fleet"]["connected"] == false
    });
    a.ctl("block 198.18.9.4").ok();
    c.ctl("unblock 198.18.9.2").ok();
    assert!(a.status()["fleet"]["unsent"] != 0 && a.ctl("check 198.18.9.4").code == 0);
    let _empty = redis(&net);
    agree(&[&a, &b, &c], &[3, 4]);

    redis_cli(&net, "flushall");
    agree(&[&a, &join(&net, "d")], &[3, 4]);
    assert!(!(a.log() + &a.ctl("status").out + &a.status().to_string()).contains("hunter2"));
}

#[test]
#[ignore = "needs root, iproute2 and redis-server"]
fn a_sensor_catches_up_after_the_stream_was_trimmed() {
    let net = net();
    let (_server, slow) = (redis(&net), join(&net, "slow"));
    eventually("it has joined", || {
        slow.status()["fleet"]["connected"] == true
    });
    slow.process.signal("STOP");
    store_bans(&net, "busy", 70_000);
    let _busy = join(&net, "busy");
    eventually("the server has them all", || {
        redis_cli(&net, "hlen {bloomgate}:v1:bans") == "70000\n"
    });
    assert!(
        redis_cli(&net, "xlen {bloomgate}:v1:changes")
            .trim()
            .parse::<u32>()
            .unwrap()
            < 11_000
    );
    slow.process.signal("CONT");
    eventually("it has them all", || {
        slow.status()["bans"]["in_force"] == 70_000
    });
    assert_eq!(
        [
            slow.ctl("check 240.0.0.3").code,
            slow.ctl("check 240.0.0.4").code
        ],
        [0, 1]
    );
}

#[test]
#[ignore = "needs root, iproute2 and redis-server"]
fn records_of_layout_version_1_are_read_but_checked_and_guarded() {
    let net = net();
    let _server = redis(&net);
    let record = |entry: &str, stamp: u64| {
        format!(
            r#"{{"entry":"{entry}","stamp":{stamp},"expires":null,"keep":0,"origin":"\u001b[2J","reason":"x"}}"#
        )
    };
    for (field, value) in [
        record("198.18.9.0/30", 1),
        record("0.0.0.0/0", 1),
        record("198.18.9.300", 1),
        record("198.18.9.9", u64::MAX),
        "junk".into(),
    ]
    .iter()
    .enumerate()
    {
        redis_cli(&net, &format!("hset {{bloomgate}}:v1:bans {field} {value}"));
    }
    net.dir.write("ok.txt", "198.18.9.1\n");
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("enforce -i vrx -b list.txt -a ok.txt {FLEET}"),
    );
    eventually("it has joined", || {
        sensor.status()["fleet"]["connected"] == true
    });
    let status = sensor.status();
    assert_eq!(
        [
            &status["bans"]["in_force"],
            &status["bans"]["refused"],
            &status["fleet"]["invalid_records"]
        ],
        [1, 1, 3]
    );
    assert_eq!(
        [
            sensor.ctl("check 198.18.9.2").code,
            sensor.ctl("check 198.18.9.1").code
        ],
        [0, 1]
    );
    assert!(!(sensor.log() + &sensor.ctl("bans").out).contains('\x1b'));
}

#[test]
#[ignore = "needs root, iproute2 and redis-server"]
fn an_automatic_ban_never_shortens_one_that_its_sensor_had_not_heard_of() {
    let net = net();
    let (server, operator) = (redis(&net), join(&net, "a"));
    drop(server);
    operator.ctl("block 198.18.9.1 --reason lasting").ok();
    operator.process.signal("STOP");
    let options =
        format!("monitor -i vrx -b list.txt --flood-source-pps 100 --auto-ban 10m {FLEET}");
    let (_server, flooded) = (redis(&net), Sensor::start(&net, "b", &options));
    net.sender().send(&from("198.18.9.1", 300));
    eventually("the server has the automatic ban", || {
        redis_cli(&net, "hlen {bloomgate}:v1:bans") == "1\n"
    });
    operator.process.signal("CONT");
    eventually("both have the operator's", || {
        [&flooded, &operator]
            .iter()
            .all(|sensor| sensor.ctl("bans").out.contains("lasting"))
    });
}

#[test]
#[ignore = "needs root, iproute2 and redis-server"]
fn an_evicted_hash_is_refilled_and_a_server_that_takes_no_writes_is_read() {
    let net = net();
    let _server = redis(&net);
    let first = join(&net, "a");
    first.ctl("block 198.18.9.1").ok();
    let is_stored = || redis_cli(&net, "hlen {bloomgate}:v1:bans") == "1\n";
    eventually("the server has it", is_stored);
    redis_cli(&net, "del {bloomgate}:v1:bans");
    eventually("it is refilled", is_stored);

    drop(first);
    redis_cli(&net, "acl setuser default -@write -@scripting");
    let reader = join(&net, "b");
    agree(&[&reader], &[1]);
    reader.ctl("block 198.18.9.2").ok();
    eventually("it says that it can't write", || {
        reader.status()["fleet"]["error"].is_string()
    });
}

#[test]
#[ignore = "needs root, iproute2, redis-server and libfaketime"]
fn a_sensor_with_a_wrong_clock_harms_nobody() {
    for error in ["+3d", "-3d"] {
        let net = net();
        let wrapper = format!(
            "env LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1 DONT_FAKE_MONOTONIC=1 FAKETIME={error}"
        );
        let wrong = Sensor::start_under(
            &net,
            "wrong",
            &wrapper,
            &format!("enforce -i vrx --no-flows {FLEET}"),
        );
        wrong.ctl("block 198.18.9.1 --for 1h").ok();
        let _server = redis(&net);
        let right = join(&net, "right");
        right.ctl("block 198.18.9.2 --for 1h").ok();
        agree(&[&wrong, &right], &[1, 2]);
        wrong.wait_for_log("that of the fleet's server");
        assert!(!crate::enforce::arrives(&net, "198.18.9.2"));
        wrong.ctl("block 198.18.9.3 --for 1h").ok();
        right.ctl("unblock 198.18.9.1").ok();
        agree(&[&wrong, &right, &join(&net, "late")], &[2, 3]);
    }
}

#[test]
#[ignore = "needs root, iproute2, redis-server and openssl"]
fn a_server_that_wants_a_client_certificate_gets_one() {
    let net = net();
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    net.dir
        .run(&format!(
            "{new} -subj /CN=authority -keyout ca.key -out ca.pem"
        ))
        .ok();
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    net.dir
        .run(&format!(
            "{new} {signed} -subj /CN=host -keyout host.key -out host.pem"
        ))
        .ok();
    let _server = net.spawn(
        "redis-server --bind 127.0.0.1 --port 0 --tls-port 6379 --logfile redis.log \
         --tls-cert-file host.pem --tls-key-file host.key --tls-ca-cert-file ca.pem",
    );
    let arguments = "monitor -i vrx --no-flows --fleet rediss://127.0.0.1 --fleet-ca ca.pem";
    let with = Sensor::start(
        &net,
        "with",
        &format!("{arguments} --fleet-cert host.pem --fleet-key host.key"),
    );
    eventually("it has joined", || {
        with.status()["fleet"]["connected"] == true
    });
    let without = Sensor::start(&net, "without", arguments);
    eventually("it is turned down", || {
        without.status()["fleet"]["error"].is_string()
    });
}

#[test]
#[ignore = "needs root, iproute2 and redis-server"]
fn a_server_that_a_release_has_filled_is_read_and_added_to() {
    let net = net();
    let _server = redis(&net);
    let client = net.line("redis-cli --no-auth-warning -a hunter2");
    net.dir
        .feed(&client, include_str!("../fixtures/redis-v1.txt"))
        .ok();
    let sensor = join(&net, "a");
    eventually("it has the ban", || sensor.blocks("198.18.9.1"));
    assert!(sensor.ctl("bans").out.contains("scan") && !sensor.blocks("198.18.9.2"));
    sensor.ctl("block 198.18.9.3").ok();
    eventually("the stream goes on", || {
        redis_cli(&net, "xrange {bloomgate}:v1:changes 5 +").contains("198.18.9.3")
    });
}
