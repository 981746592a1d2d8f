use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use crate::enforce::arrives;
use crate::support::sensor::{Sensor, hosts};
use crate::support::{Background, eventually};
use crate::{from, net};

#[test]
#[ignore = "needs root and iproute2"]
fn a_ban_holds_at_once_outlasts_a_reload_and_a_crash_and_expires() {
    let net = net();
    net.dir.write("ok.txt", "198.18.8.8\n");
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
    let _stalled: Vec<_> = (0..200)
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
        "198.18.8.1 blocked by a ban (198.18.8.0/24) without end (reason: manual)\n"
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
    net.dir.write("ok.txt", "198.18.8.8\n");
    for command in [
        "address add 198.19.0.2/24 dev vrx",
        "route add 198.19.1.0/24 via 198.19.0.254",
    ] {
        net.run(&format!("ip {command}")).ok();
    }
    let sensor = Sensor::start(
        &net,
        "s",
        "monitor -i vrx -b list.txt -a ok.txt --flood-source-pps 100 --auto-ban 10m",
    );
    let sources = [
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
        sensor.bans().len() >= 2 && sensor.status()["bans"]["refused"].as_u64() >= Some(2)
    });
    assert_eq!(sensor.bans(), ["198.18.9.9", "2001:db8:9::/64"]);
    for (entry, role) in [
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
fn every_hop_of_every_route_is_a_gateway() {
    let net = net();
    let set =
        |key: &str| net.inside(|| std::fs::write(format!("/proc/sys/net/{key}"), "0").unwrap());
    set("ipv6/conf/vrx/disable_ipv6");
    for command in [
        "address add 198.19.0.2/24 dev vrx",
        "address add 2001:db8:1::2/64 dev vrx nodad",
        "route add default nexthop via 198.19.0.10 nexthop via 198.19.0.11",
        "-6 route add default nexthop via 2001:db8:1::10 nexthop via 2001:db8:1::11",
        "route add 192.0.2.0/24 nexthop via 198.19.0.10 nexthop via inet6 2001:db8:1::12 dev vrx",
        "route add default via 198.19.0.12 table 7",
        "nexthop add id 1 via 198.19.0.13 dev vrx",
        "nexthop add id 2 via 2001:db8:1::13 dev vrx",
        "nexthop add id 3 group 1/2",
    ] {
        net.run(&format!("ip {command}")).ok();
    }
    // Without this mode, a route tells only the number of its nexthop object.
    set("ipv4/nexthop_compat_mode");
    net.run("ip route add 203.0.113.0/24 nhid 3").ok();
    let sensor = Sensor::start(&net, "s", "monitor -i vrx -b list.txt");
    for network in ["198.19.0.", "2001:db8:1::"] {
        for host in 10..=13 {
            sensor
                .ctl(&format!("block {network}{host}"))
                .fails(&["gateway"]);
        }
        sensor.ctl(&format!("block {network}14")).ok();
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

#[test]
#[ignore = "needs root, iproute2 and OpenSSH"]
fn only_a_peer_that_has_logged_in_is_protected() {
    let net = net();
    net.run("ip address add 198.19.0.2/24 dev vrx").ok();
    net.run("ip link set vrx arp on").ok();
    net.run_at_sender("ip address add 198.19.0.1/24 dev vtx")
        .ok();
    net.run_at_sender("ip link set vtx arp on").ok();
    net.run("mkdir -p /run/sshd").ok();
    assert!(
        net.dir
            .command("ssh-keygen -q -t ed25519 -f key -N")
            .arg("")
            .status()
            .unwrap()
            .success()
    );
    let key = net.dir.path("key").display().to_string();
    let _server = net.spawn(&format!(
        "/usr/sbin/sshd -D -f /dev/null -p 2222 -h {key} -oAuthorizedKeysFile={key}.pub -oStrictModes=no"
    ));
    let sensor = Sensor::start(&net, "s", "monitor -i vrx");

    let connect = || net.at_sender(|| TcpStream::connect("198.19.0.2:2222"));
    eventually("sshd is up", || connect().is_ok());
    let mut stranger = connect().unwrap();
    stranger.read_exact(&mut [0; 4]).unwrap();
    sensor.ctl("block 198.19.0.1").ok();

    let login = format!(
        "ip netns exec {} ssh -N -F /dev/null -i key -p 2222 -oStrictHostKeyChecking=no -oUserKnownHostsFile=known 198.19.0.2",
        net.tx
    );
    let session = Background(net.dir.command(&login).spawn().unwrap());
    eventually("the ban is held back", || !sensor.blocks("198.19.0.1"));
    sensor
        .ctl("block 198.19.0.0/31")
        .fails(&["SSH peer", "--force"]);
    let enforce = |more: &str| {
        net.run(&format!(
            "bloomgate enforce -i vrx --duration 10ms --rule drop {more}"
        ))
    };
    enforce("").fails(&["rule 1 (drop) blocks the next SSH connection of 198.19.0.1"]);
    enforce("--force").ok();
    drop(session);
    eventually("it is in force again", || sensor.blocks("198.19.0.1"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn batches_go_in_whole_or_not_at_all_and_allows_win_across_a_restart() {
    let net = net();
    let start = || {
        Sensor::start(
            &net,
            "s",
            "enforce -i vrx -b list.txt --state-dir state --events e",
        )
    };
    let sensor = start();
    sensor
        .ctl("block 198.18.9.1 127.0.0.1")
        .fails(&["own address", "nothing was changed"]);
    sensor
        .ctl_with_input("block -", "198.18.9.1\n198.18.9.300\n")
        .fails(&["standard input:2"]);
    assert!(sensor.bans().is_empty());
    let many = hosts(70_000) + "# a comment\r\n198.18.9.1\r\n198.18.9.5-198.18.9.9\r\n";
    assert_eq!(
        sensor.ctl_with_input("block -", &many).ok().out,
        "banned 70,002 entries without end\n"
    );
    assert!(
        sensor
            .ctl("block 198.18.9.1 --for 1h")
            .ok()
            .out
            .contains("shortens")
    );
    sensor
        .ctl("allow 198.18.9.6 198.18.1.0/25 --reason office")
        .ok();
    let expect = |passing: [bool; 4]| {
        let sources = ["198.18.9.5", "198.18.9.6", "198.18.1.1", "198.18.1.200"];
        assert_eq!(sources.map(|source| arrives(&net, source)), passing);
    };
    expect([false, true, true, false]);
    assert_eq!(sensor.stop()["lost"]["output"], 0);
    assert_eq!(
        net.dir.text("e").matches(r#""event":"ban""#).count(),
        70_003
    );

    let sensor = start();
    expect([false, true, true, false]);
    let answer = sensor.ctl("check 198.18.1.1").out;
    assert!(
        answer.contains("allowed by an allow (198.18.1.0/25) without end (reason: office)"),
        "{answer}"
    );
    sensor.ctl("unallow 198.18.9.6 198.18.1.0/25").ok();
    sensor.ctl_with_input("unblock -", &hosts(70_000)).ok();
    expect([false; 4]);
    assert_eq!(sensor.bans().len(), 2);
}

#[test]
#[ignore = "needs root and iproute2"]
fn each_of_many_clients_at_once_gets_a_true_answer() {
    let net = net();
    let sensor = Sensor::start(&net, "s", "monitor -i vrx --state-dir state");
    // These are the requests of the first release's `ctl`.
    let ask = |host| {
        let mut client = UnixStream::connect(net.dir.path("s.sock")).unwrap();
        let request = format!(
            r#"{{"block":{{"entry":"198.18.9.{host}","length":null,"reason":"x","force":false}}}}"#
        );
        writeln!(client, "{request}").unwrap();
        client
    };
    for client in Vec::from_iter((0..200).map(ask)) {
        let reply = std::io::read_to_string(client).unwrap();
        assert!(
            reply.contains("banned 198.18.9.") && reply.contains(r#""errors":[]"#),
            "{reply}"
        );
    }
    assert_eq!(sensor.bans().len(), 200);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_full_disk_stops_only_new_bans() {
    let net = net();
    let _disk = net.mount("tmpfs -o size=64k", "disk");
    let start = || Sensor::start(&net, "s", "monitor -i vrx --state-dir disk");
    start()
        .ctl_with_input("block -", &(hosts(100) + "198.18.9.1\n"))
        .ok();
    assert!(std::fs::write(net.dir.path("disk/filler"), [0; 1 << 16]).is_err());

    let sensor = start();
    assert!(sensor.blocks("198.18.9.1"));
    sensor.wait_for_log("No space left");
    sensor
        .ctl_with_input("block -", &hosts(200))
        .fails(&["No space left", "nothing was changed"]);
    let unblocked = sensor.ctl_with_input("unblock -", &hosts(100)).ok();
    assert!(unblocked.err.contains("a restart undoes it") && sensor.status()["unsaved"] == true);
    std::fs::remove_file(net.dir.path("disk/filler")).unwrap();
    eventually("it is stored", || sensor.status()["unsaved"] == false);
    drop(sensor);
    assert_eq!(start().bans(), ["198.18.9.1"]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_journal_is_no_output_and_its_replacement_loses_nothing() {
    let net = net();
    let start = || Sensor::start(&net, "s", "monitor -i vrx --state-dir state");
    let sensor = start();
    sensor.ctl("block 198.18.9.1").ok();
    net.dir.write("state/bans.jsonl", "");
    sensor.ctl("block 198.18.9.2").ok();
    eventually("it says so", || {
        sensor.log().contains("changed by something else")
    });
    drop(sensor);
    for state in ["state", "new"] {
        let line = format!(
            "bloomgate monitor -i vrx --duration 10ms --state-dir {state} --events {state}/bans.jsonl"
        );
        net.run(&line).fails(&["would destroy it"]);
    }
    assert_eq!(start().bans(), ["198.18.9.1", "198.18.9.2"]);
}

#[test]
#[ignore = "needs root, iproute2 and fail2ban"]
fn a_log_line_leads_through_fail2ban_to_a_drop_that_ends_with_the_last_jail() {
    let net = net();
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt");
    let here = net.dir.path("").display().to_string();
    let program = crate::support::BLOOMGATE;
    std::fs::create_dir_all(net.dir.path("f2b/action.d")).unwrap();
    net.dir.write(
        "f2b/action.d/bloomgate.conf",
        include_str!("../../packaging/fail2ban.conf"),
    );
    net.dir.write(
        "f2b/fail2ban.conf",
        format!("[Definition]\nlogtarget = {here}f2b.log\nsocket = {here}f2b.sock\npidfile = {here}f2b.pid\ndbfile = None\n"),
    );
    net.dir.write(
        "f2b/jail.conf",
        format!(
            "[DEFAULT]\nenabled = true\nbackend = polling\nmaxretry = 1\nfindtime = 600\nusedns = no\nignoreself = false\n\
             filter =\ndatepattern = {{NONE}}\nlogpath = {here}app.log\n\
             action = bloomgate[name=%(__name__)s, bloomgate={program}, control={here}s.sock]\n\
             [short]\nbantime = 8\nfailregex = ^refused <ADDR>\n\
             [lasting]\nbantime = -1\nfailregex = ^refused <ADDR> for good\n"
        ),
    );
    net.dir.write("app.log", "");
    let _server = net.spawn("fail2ban-server -f -c f2b start");
    let client = |command: &str| net.run(&format!("fail2ban-client -c f2b {command}"));
    eventually("both jails run", || {
        client("status").out.contains("lasting, short")
    });
    let mut log = std::fs::File::options()
        .append(true)
        .open(net.dir.path("app.log"))
        .unwrap();
    log.write_all(b"refused 198.18.9.1\nrefused 198.18.9.2 for good\n")
        .unwrap();

    eventually("both are dropped", || {
        !arrives(&net, "198.18.9.1") && !arrives(&net, "198.18.9.2")
    });
    eventually("the short jail has let go of both", || {
        net.dir.text("f2b.log").matches("[short] Unban").count() == 2
    });
    eventually("its reason is gone", || {
        !sensor.ctl("bans").out.contains("short")
    });
    assert!(arrives(&net, "198.18.9.1") && !arrives(&net, "198.18.9.2"));
    client("set lasting unbanip 198.18.9.2").ok();
    eventually("the last ban is lifted", || arrives(&net, "198.18.9.2"));
    assert!(
        !net.dir.text("f2b.log").contains("ERROR"),
        "{}",
        net.dir.text("f2b.log")
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_servers_that_the_process_uses_are_protected() {
    let net = net();
    let servers = "--fleet redis://198.18.1.7 --webhook http://198.18.1.8/hook -b http://198.18.1.9/feed --partial";
    let sensor = Sensor::start(&net, "s", &format!("enforce -i vrx -b list.txt {servers}"));
    eventually("they are spared", || {
        sensor.status()["spared"] == serde_json::json!(["198.18.1.7", "198.18.1.8", "198.18.1.9"])
    });
    assert!(
        crate::enforce::arrives(&net, "198.18.1.7") && !crate::enforce::arrives(&net, "198.18.1.6")
    );
    sensor
        .ctl("block 198.18.1.8")
        .fails(&["a server that this process uses"]);
}

#[test]
#[ignore = "needs root, iproute2 and libfaketime"]
fn a_ban_and_an_allow_keep_their_lengths_when_the_clock_is_set() {
    let net = net();
    let set_clock = |offset: &str| {
        net.dir.write("offset.new", offset);
        std::fs::rename(net.dir.path("offset.new"), net.dir.path("offset")).unwrap();
    };
    set_clock("+0");
    let wrapper = "env LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1 DONT_FAKE_MONOTONIC=1 FAKETIME_NO_CACHE=1 FAKETIME_TIMESTAMP_FILE=offset";
    let sensor = Sensor::start_under(
        &net,
        "s",
        wrapper,
        "monitor -i vrx -b list.txt --no-flows --state-dir state",
    );
    sensor.ctl("block 198.18.9.1 --for 1h").ok();
    let end = || sensor.ctl("bans --json").ok().out;
    let first_end = end();
    set_clock("+1d");
    eventually("the ban moves with the clock", || end() != first_end);
    assert!(sensor.blocks("198.18.9.1"));
    sensor.ctl("allow 198.18.2.7 --for 2s").ok();
    set_clock("+0");
    eventually("the allow ends", || sensor.blocks("198.18.2.7"));
    assert!(sensor.blocks("198.18.9.1"));
}
