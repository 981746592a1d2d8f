//! What `enforce` drops on the way out, and what it does when its tc program is taken away.

use std::net::IpAddr;

use crate::enforce::arrives;
use crate::rules::{ENDS, connect, routed_net};
use crate::support::eventually;
use crate::support::net::Net;
use crate::support::sensor::Sensor;

/// A wrapper under which the program finds no tcx, as before Linux 6.6.
pub fn without_tcx(net: &Net) -> &'static str {
    net.dir
        .write("old.c", include_str!("../fixtures/without_tcx.c"));
    net.dir.run("cc -shared -fPIC -o old.so old.c").ok();
    "env LD_PRELOAD=./old.so"
}

fn ends(family: usize) -> [IpAddr; 2] {
    ENDS[family].map(|address| address.parse().unwrap())
}

#[test]
#[ignore = "needs root and iproute2"]
fn what_is_counted_as_blocked_on_the_way_out_is_dropped() {
    let net = routed_net("");
    // IPv6 neighbours are still found when their groups are listed.
    net.dir.write("far.txt", "198.19.0.1\nff02::1:ff00:1\n");
    let arguments = "enforce -i vrx -b far.txt --match destination";
    let sensor = Sensor::start(&net, "s", arguments);
    assert!(connect(&net, true, ends(0)).is_none());
    assert!(connect(&net, true, ends(1)).is_some());
    let summary = sensor.stop();
    assert!(summary["dropped_packets"].as_u64() > Some(0));
    assert_eq!(summary["verdicts"]["blocked"], summary["dropped_packets"]);

    net.dir.write("own.txt", "198.19.0.2\n");
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b own.txt --force");
    assert!(connect(&net, true, ends(0)).is_some());
    assert_eq!(sensor.stop()["verdicts"]["blocked"], 0);
}

#[test]
#[ignore = "needs root, iproute2 and a C compiler"]
fn an_old_kernel_keeps_its_lists_and_its_connections_whatever_becomes_of_the_qdisc() {
    let net = routed_net("'pass replies', 'drop tcp'");
    let wrapper = without_tcx(&net);
    let arguments = "enforce --config c.toml -b list.txt";
    net.run("tc qdisc add dev vrx ingress").ok();
    net.run(&format!("{wrapper} bloomgate {arguments}"))
        .fails(&["`ingress`", "`clsact`"]);

    let sensor = Sensor::start_under(&net, "s", wrapper, &format!("{arguments} --partial"));
    let status = || sensor.ctl("status").ok().out;
    assert!(status().starts_with("outgoing packets are not judged on vrx"));
    assert!(!arrives(&net, "198.18.1.1"));
    assert!(connect(&net, true, ends(0)).is_some() && connect(&net, false, ends(0)).is_none());

    for qdisc in ["ingress", "clsact"] {
        net.run(&format!("tc qdisc delete dev vrx {qdisc}")).ok();
        eventually("the filter is back", || {
            let filters = net.run("tc filter show dev vrx egress").out;
            filters.contains("bloomgate") && status().starts_with("dropping")
        });
        assert!(connect(&net, true, ends(0)).is_some());
    }
    eventually("both are logged", || {
        sensor.log().matches("is attached again").count() == 2
    });
}
