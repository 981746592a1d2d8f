use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use crate::support::eventually;
use crate::support::sensor::Sensor;
use crate::{from, net};

#[test]
#[ignore = "needs root and iproute2"]
fn a_ban_holds_at_once_outlasts_a_reload_and_a_crash_and_expires() {
    let net = net();
    net.dir.write("ok.txt", "198.18.8.8");
    let start = || {
        Sensor::start(
            &net,
            "s",
            "monitor -i vrx -b list.txt -a ok.txt --state-dir state --events e --append",
        )
    };
    let sensor = start();
    assert_eq!(
        net.dir
            .path("s.sock")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let _stalled: Vec<_> = (0..100)
        .map(|_| UnixStream::connect(net.dir.path("s.sock")).unwrap())
        .collect();
    for command in [
        "block 198.18.8.0/24",
        "block 2001:db8:8::1 --for 1h",
        "block 198.18.7.7",
        "unblock 198.18.7.7",
        "reload",
    ] {
        sensor.ctl(command).ok();
    }
    sensor.ctl("unblock 198.18.8.1").fails(&["198.18.8.0/24"]);
    net.sender().send(
        &["198.18.8.1", "2001:db8:8::1", "198.18.8.8", "198.18.7.7"]
            .map(|source| from(source, 1))
            .concat(),
    );
    assert_eq!(sensor.wait_for(4)["banned_packets"], 2);
    net.run("bloomgate monitor -i vrx --state-dir state --duration 1s")
        .fails(&["another bloomgate"]);
    drop(sensor);

    let sensor = start();
    assert_eq!(sensor.bans(), ["198.18.8.0/24", "2001:db8:8::1"]);
    assert_eq!(
        sensor.ctl("check 198.18.8.1").ok().out,
        "198.18.8.1 blocked by a ban (198.18.8.0/24)\n"
    );
    sensor.ctl("block 198.18.6.6 --for 1s").ok();
    eventually("it expires", || sensor.ctl("check 198.18.6.6").code == 1);
    sensor.stop();
    let events = net.dir.rows("e");
    assert!(
        events[0]["event"] == "ban"
            && events[events.len() - 1]["reason"] == "expired"
            && !net.dir.path("s.sock").exists()
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn floods_are_banned_but_never_an_allowed_or_protected_address() {
    let net = net();
    net.dir.write("ok.txt", "198.18.8.8");
    for command in [
        "address add 198.19.0.2/24 dev vrx",
        "route add 198.19.1.0/24 via 198.19.0.254",
    ] {
        net.run(&format!("ip {command}")).ok();
    }
    net.run_at_sender("ip address add 198.19.0.1/24 dev vtx")
        .ok();
    net.run_at_sender("ip link set vtx arp on").ok();
    net.run("ip link set vrx arp on").ok();
    let ssh = net.inside(|| TcpListener::bind("198.19.0.2:22").unwrap());
    let _session = (
        net.at_sender(|| TcpStream::connect("198.19.0.2:22").unwrap()),
        ssh.accept().unwrap(),
    );

    let sensor = Sensor::start(
        &net,
        "s",
        "monitor -i vrx -b list.txt -a ok.txt --flood-source-pps 100 --auto-ban 10m",
    );
    let sources = [
        "198.19.0.1",
        "198.19.0.2",
        "198.19.0.254",
        "198.18.8.8",
        "198.18.9.9",
        "2001:db8:9::9",
    ];
    net.sender().send(
        &[
            sources.map(|source| from(source, 300)).concat(),
            from("198.18.7.7", 99),
        ]
        .concat(),
    );
    eventually("the floods are banned", || {
        sensor.bans().len() >= 2 && sensor.status()["bans"]["refused"].as_u64() >= Some(3)
    });
    assert_eq!(sensor.bans(), ["198.18.9.9", "2001:db8:9::/64"]);
    for (entry, role) in [
        ("198.19.0.1", "SSH peer"),
        ("198.19.0.2", "own address"),
        ("198.19.0.128/25", "gateway"),
    ] {
        sensor
            .ctl(&format!("block {entry}"))
            .fails(&[role, "--force"]);
        sensor.ctl(&format!("block {entry} --force")).ok();
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_stored_ban_that_the_guard_held_back_returns_when_it_may() {
    let net = net();
    let start = || Sensor::start(&net, "s", "monitor -i vrx -b list.txt --state-dir state");
    start().ctl("block 198.19.0.2").ok();
    net.run("ip address add 198.19.0.2/24 dev vrx").ok();
    let sensor = start();
    assert_eq!(sensor.ctl("check 198.19.0.2").code, 1);
    net.run("ip address flush dev vrx").ok();
    eventually("it is in force", || {
        sensor.ctl("check 198.19.0.2").code == 0
    });
}
