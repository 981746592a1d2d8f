//! Lists of host names in a running process, and in the resolvers that their exports are for.

use itertools::Itertools;

use crate::net;
use crate::support::net::Net;
use crate::support::sensor::Sensor;
use crate::support::{eventually, rows};

#[test]
#[ignore = "needs root and iproute2"]
fn names_are_reloaded_and_outlive_a_broken_file() {
    let net = net();
    let names = |numbers: std::ops::Range<u32>| numbers.map(|n| format!("n{n}.example\n")).join("");
    net.dir.write("list.txt", names(0..200));
    net.dir.write("ok.txt", "ok.n7.example\n");
    let arguments = "monitor -i vrx -b list.txt -a ok.txt --partial --state-dir state --events e";
    let sensor = Sensor::start(&net, "s", arguments);
    assert_eq!(
        sensor.ctl("check WWW.n7.example").ok().out,
        "www.n7.example listed by list:8 (n7.example)\n"
    );
    assert!(!sensor.blocks("ok.n7.example") && !sensor.blocks("n200.example"));

    net.dir.write("list.txt", names(2..205));
    sensor.ctl("reload").ok();
    assert!(sensor.blocks("n200.example") && !sensor.blocks("n1.example"));
    net.dir.write("list.txt", names(0..9));
    sensor
        .ctl("reload")
        .fails(&["shrunk from 203 entries to 9"]);
    sensor.stop();
    let events = net.dir.rows("e");
    assert!(
        events
            .iter()
            .any(|event| event["added"] == 5 && event["removed"] == 2),
        "{events:?}"
    );

    net.dir.write("list.txt", "<html>Not Found</html>\n");
    assert!(Sensor::start(&net, "t", arguments).blocks("n200.example"));
}

/// Whether the resolver on this port gives each name of the file `asked` an address.
fn resolves(net: &Net, port: u16) -> Vec<bool> {
    let dig = |what: &str| net.run(&format!("dig @127.0.0.1 -p {port} +tries=5 +time=2 {what}"));
    eventually("the resolver answers", || {
        dig("+short up.example").out.contains("192.0.2.1")
    });
    let answers = dig("+noall +comments -f asked").ok().out;
    let statuses = answers
        .lines()
        .filter_map(|line| line.split_once("status: ")?.1.split_once(','));
    statuses
        .map(|(status, _)| {
            assert!(["NOERROR", "NXDOMAIN"].contains(&status), "{status}");
            status == "NOERROR"
        })
        .collect()
}

#[test]
#[ignore = "needs root, iproute2, unbound, dnsmasq and dig"]
fn unbound_and_dnsmasq_block_just_what_is_listed() {
    const UNBOUND: &str = "server:
        interface: 127.0.0.1@5301
        module-config: \"respip iterator\"
        do-not-query-localhost: no
        do-ip6: no
        username: \"\"
        chroot: \"\"
        directory: \"\"
        pidfile: \"\"
        use-syslog: no
    forward-zone:
        name: .
        forward-addr: 127.0.0.1@5300
    rpz:
        name: bloomgate.rpz
        zonefile: rpz
    ";
    const DNSMASQ: &str = "dnsmasq -k -R -h --pid-file= --user=root -z -a 127.0.0.1";

    // Every name of up to four of these labels, under several domains that are listed in other ways.
    let mut rng = fastrand::Rng::with_seed(29);
    let labels =
        (0..=4).flat_map(|len| itertools::repeat_n(["a.", "ba."], len).multi_cartesian_product());
    let mut asked = labels
        .cartesian_product(0..8)
        .map(|(labels, domain)| format!("{}d{domain}.example", labels.concat()))
        .collect_vec();
    let mut some = |count: usize, spell: fn(&str) -> String| {
        (0..count)
            .map(|_| spell(&asked[rng.usize(..120) >> rng.u32(..4)]) + "\n")
            .join("")
    };
    let net = net();
    let odd = [
        "_c2.x_y.example",
        "0--1.example",
        "-a-.example",
        "xn--bcher-kva.example",
        "xn--a.example",
    ];
    net.dir
        .write("whole", some(16, |name| name.into()) + &odd.join("\n"));
    net.dir
        .write("alone", some(16, |name| format!("0.0.0.0 {name}")));
    net.dir
        .write("below", some(4, |name| format!("*.{name} CNAME .")));
    net.dir.write(
        "allowed",
        some(6, |name| format!("a.{name}")) + &some(6, |name| format!("http://{name}/")),
    );
    asked.extend(odd.map(|name| format!("www.{name}")));
    net.dir.write(
        "asked",
        asked
            .iter()
            .map(|name| format!("{name} +noidnin +noidnout\n"))
            .join(""),
    );

    let lists = "-b whole -b alone -b below -a allowed";
    let answers = net
        .dir
        .feed(&format!("bloomgate check {lists} --json"), asked.join("\n"))
        .ok();
    let passes = rows(&answers.out)
        .iter()
        .map(|answer| answer["verdict"] == "passed")
        .collect_vec();
    let passing = passes.iter().filter(|&&passes| passes).count();
    assert!(passing > 50 && passing < 200, "{passing}");

    for format in ["rpz", "dnsmasq"] {
        let export = net
            .dir
            .run(&format!("bloomgate lists {lists} --export {format}"))
            .ok();
        net.dir.write(format, export.out);
    }
    net.dir.write("unbound.conf", UNBOUND);
    let _upstream = net.spawn(&format!(
        "{DNSMASQ} -p 5300 -C /dev/null -A /example/192.0.2.1"
    ));
    assert!(resolves(&net, 5300).iter().all(|&resolves| resolves));
    let _unbound = net.spawn("unbound -d -c unbound.conf");
    let _dnsmasq = net.spawn(&format!("{DNSMASQ} -p 5302 -C dnsmasq -S 127.0.0.1#5300"));
    for port in [5301, 5302] {
        let outcomes = asked.iter().zip_eq(&passes).zip_eq(resolves(&net, port));
        let wrong = outcomes
            .filter(|&((_, &passes), resolves)| passes != resolves)
            .collect_vec();
        assert!(wrong.is_empty(), "{port}: {wrong:?}");
    }
}
