//! Doubts, countries and CrowdSec in a running process.

use serde_json::json;

use crate::support::mmdb::mmdb;
use crate::support::net::Net;
use crate::support::sensor::Sensor;
use crate::support::{Background, eventually};
use crate::{from, net};

#[test]
#[ignore = "needs root and iproute2"]
fn a_reload_tells_of_a_new_doubt_until_a_setting_settles_it() {
    let net = net();
    net.dir
        .write("c.toml", "interface = 'vrx'\nblock = ['list.txt']");
    net.dir.write("list.txt", "deny 198.18.5.1;\n");
    let sensor = Sensor::start(
        &net,
        "s",
        "enforce --config c.toml --events e --metrics 127.0.0.1:9100",
    );
    let metrics = || {
        net.inside(|| {
            use std::io::{Read, Write};
            let mut server = std::net::TcpStream::connect("127.0.0.1:9100").unwrap();
            server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            let mut page = String::new();
            server.read_to_string(&mut page).unwrap();
            page
        })
    };
    assert!(metrics().contains("bloomgate_list_doubts{list=\"list\"} 0"));
    net.dir
        .write("list.txt", "deny 198.18.5.1;\nallow 198.18.5.2;\n");
    assert!(sensor.ctl("reload list").ok().out.contains("with 1 doubt"));
    assert!(
        sensor.ctl("status").ok().out.contains("lets in")
            && sensor.status()["lists"][0]["doubts"][0].is_string()
    );
    assert!(metrics().contains("bloomgate_list_doubts{list=\"list\"} 1"));

    net.dir.write(
        "c.toml",
        "interface = 'vrx'\nblock = ['list.txt']\nset = ['list.field=dropped']",
    );
    sensor.ctl("reload").ok();
    assert!(sensor.blocks("198.18.5.1") && !sensor.blocks("198.18.5.2"));
    assert!(sensor.stop()["lists"][0]["doubts"].is_null());
    assert!(
        net.dir
            .rows("e")
            .iter()
            .any(|event| event["event"] == "reload" && event["doubts"][0].is_string())
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_country_follows_its_file() {
    let net = net();
    net.dir.write("g.mmdb", mmdb(&[("198.18.5.0/24", "NL", 1)]));
    let sensor = Sensor::start(&net, "s", "enforce -i vrx --geo g.mmdb -b country:NL");
    assert!(sensor.blocks("198.18.5.1"));
    net.dir.write(
        "g.mmdb",
        mmdb(&[("198.18.5.0/24", "BE", 1), ("198.18.6.0/24", "NL", 1)]),
    );
    eventually("the new file is in force", || sensor.blocks("198.18.6.1"));
    assert!(!sensor.blocks("198.18.5.1"));
}

/// A Local API with no link to CrowdSec's own servers, for which `key` is a bouncer's key.
fn crowdsec(net: &Net) -> Background {
    let dir = net.dir.path("").display().to_string();
    net.dir.write(
        "profiles.yaml",
        "name: p\nfilters: ['Alert.Remediation == true']\ndecisions: [{type: ban, duration: 4h}]\n",
    );
    net.dir.write("index.json", "{}");
    net.dir.write(
        "cs.yaml",
        format!(
            "common: {{log_media: file, log_dir: {dir}}}
config_paths: {{config_dir: {dir}, data_dir: {dir}, hub_dir: {dir}, index_path: {dir}/index.json, simulation_path: {dir}/simulation.yaml}}
cscli: {{output: raw}}
db_config: {{type: sqlite, db_path: {dir}/cs.db}}
api:
  client: {{credentials_path: {dir}/credentials.yaml}}
  server: {{listen_uri: '127.0.0.1:8080', profiles_path: {dir}/profiles.yaml, console_path: {dir}/console.yaml}}
"
        ),
    );
    net.dir.write("simulation.yaml", "simulation: false\n");
    net.dir
        .write("credentials.yaml", "url: http://127.0.0.1:8080\n");
    net.run("cscli -c cs.yaml machines add test --auto --force -f credentials.yaml")
        .ok();
    net.run("cscli -c cs.yaml bouncers add test -k key").ok();
    let server = net.spawn("crowdsec -c cs.yaml -no-cs");
    eventually("it listens", || {
        net.inside(|| std::net::TcpStream::connect("127.0.0.1:8080").is_ok())
    });
    server
}

#[test]
#[ignore = "needs root, iproute2, and crowdsec and cscli on the PATH"]
fn crowdsecs_bans_come_and_go_without_a_rebuild() {
    let net = net();
    let server = crowdsec(&net);
    let decisions = |arguments: &str| {
        net.run(&format!("cscli -c cs.yaml decisions {arguments}"))
            .ok()
    };
    decisions("add --range 198.18.5.0/24 -d 1h -R scanning");
    decisions("add --ip 198.18.6.1 -d 1h -t captcha");
    let lists =
        "-b list.txt -b cs=crowdsec+http://127.0.0.1:8080 --set cs.refresh=1s --cache-dir cache";
    net.run(&format!(
        "bloomgate lists {lists} --set cs.header=X-Api-Key:wrong"
    ))
    .fails(&["refused the key"]);
    let lists = format!("{lists} --set cs.header=X-Api-Key:key");
    let ran = net
        .run(&format!("bloomgate check {lists} 198.18.5.1 198.18.6.1"))
        .ok();
    assert!(
        ran.out.contains("\"scanning, cscli\"\n198.18.6.1 passed") && ran.err.is_empty(),
        "{ran:?}"
    );

    let sensor = Sensor::start(
        &net,
        "s",
        &format!("enforce -i vrx {lists} --events e --drops d.jsonl"),
    );
    let program = || net.run("ip link show vrx").ok().out;
    let program_before = program();
    assert!(program_before.contains("prog/xdp id"), "{program_before}");
    let receiver = net.receiver();
    let arrives = |source: &str| {
        net.sender().send(&from(source, 1));
        !receiver.take().is_empty()
    };
    decisions("add --ip 198.18.7.1 -d 1h");
    eventually("the new ban is in force", || sensor.blocks("198.18.7.1"));
    assert!(!arrives("198.18.7.1") && !arrives("198.18.5.1") && arrives("198.18.6.1"));
    assert_eq!(
        sensor.ctl("check --json 198.18.7.1").json()["matches"][0]["list"],
        "cs"
    );
    assert_eq!(sensor.status()["lists"][1]["entries"], json!(2));
    let refusal = format!("{:?}", sensor.ctl("unblock 198.18.5.1"));
    assert!(
        refusal.contains("cs:1") && refusal.contains("scanning"),
        "{refusal}"
    );
    let is_hit = |event: &serde_json::Value| event["address"] == "198.18.5.1";
    eventually("the hit is told", || net.dir.rows("e").iter().any(is_hit));
    let hit = net.dir.rows("e").into_iter().find(is_hit).unwrap();
    assert_eq!(hit["lists"], json!(["cs"]));
    assert_eq!(hit["matches"][0]["text"], "scanning, cscli");
    decisions("delete --range 198.18.5.0/24");
    eventually("the deleted ban is lifted", || !sensor.blocks("198.18.5.1"));
    assert!(arrives("198.18.5.1") && program() == program_before);
    let counts = &sensor.stop()["lists"][1];
    assert_eq!(
        [&counts["blocked_packets"], &counts["only_packets"]],
        [2, 2]
    );
    let rows = net.dir.rows("d.jsonl");
    let is_explained = |row: &serde_json::Value| row["matches"] == hit["matches"];
    assert!(rows.iter().any(is_explained), "{rows:?}");
    assert!(
        rows.len() == 2 && rows.iter().all(|row| row["lists"] == json!(["cs"])),
        "{rows:?}"
    );

    // A rule that passes comes before the list, which a start has from its cache.
    drop(server);
    net.dir
        .write("c.toml", "rule = ['pass from 198.18.7.1 udp']");
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("enforce -i vrx {lists} --config c.toml"),
    );
    assert!(arrives("198.18.7.1") && sensor.blocks("198.18.7.1"));
    net.dir.write("c.toml", "");
    sensor.ctl("reload list").ok();
    assert!(!arrives("198.18.7.1"));
}

#[test]
#[ignore = "needs root, iproute2, and crowdsec and cscli on the PATH"]
fn each_of_crowdsecs_decisions_counts_by_itself_and_ends_without_the_server() {
    let net = net();
    let server = crowdsec(&net);
    let decisions = |arguments: &str| {
        net.run(&format!("cscli -c cs.yaml decisions {arguments}"))
            .ok()
    };
    decisions("add --ip 198.18.5.1 -d 9h -R other");
    decisions("add --ip 198.18.5.1 -d 1h -R wanted");
    let lists = "-b cs=crowdsec+http://127.0.0.1:8080 --set cs.refresh=1s --cache-dir cache \
                 --set cs.header=X-Api-Key:key --set cs.where=scenario=wanted";
    let sensor = Sensor::start(&net, "s", &format!("monitor -i vrx {lists}"));
    assert!(sensor.blocks("198.18.5.1"));
    decisions("add --ip 198.18.5.2 -d 9h -t captcha");
    decisions("add --ip 198.18.5.2 -d 1h -R wanted");
    eventually("the shorter ban is in force", || {
        sensor.blocks("198.18.5.2")
    });
    decisions("delete --id 2");
    eventually("the shorter ban is lifted", || !sensor.blocks("198.18.5.1"));

    decisions("add --ip 198.18.5.3 -d 12s -R wanted");
    eventually("the brief ban is in force", || sensor.blocks("198.18.5.3"));
    drop(server);
    sensor.stop();
    let sensor = Sensor::start(&net, "s", &format!("monitor -i vrx {lists}"));
    eventually("the brief ban ends", || !sensor.blocks("198.18.5.3"));
    assert!(sensor.blocks("198.18.5.2"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_list_that_lets_packets_through_stays_in_force_though_it_is_now_refused() {
    const UNCLEAR: &str = r#"{"hooks": ["198.18.5.2"], "web": ["198.18.6.0/24"]}"#;
    let net = net();
    net.dir.write("list.txt", "198.18.5.0/24\n");
    net.dir
        .write("c.toml", "list = 'ours.txt'\nrule = 'pass from @ours'");
    for (ours, text, fix) in [
        (
            "-a ours.txt",
            "198.18.5.2\n198.18.5.256\n",
            "Correct or remove the line",
        ),
        ("-a ours.txt", UNCLEAR, "ours.field=hooks[]"),
        ("--config c.toml", UNCLEAR, "ours.field=hooks[]"),
    ] {
        let command = &format!("monitor -i vrx -b list.txt {ours} --partial --state-dir state");
        net.dir.write("ours.txt", "198.18.5.2\n");
        let sensor = Sensor::start(&net, "s", command);
        assert!(!sensor.ctl("status").out.contains("ours stays as it was"));
        sensor.stop();

        // The file and its copy are now as that release would have left them.
        let copies = std::fs::read_dir(net.dir.path("state/lists-v1")).unwrap();
        let copy = copies
            .map(|entry| entry.unwrap().path())
            .find(|path| path.to_string_lossy().ends_with("ours"));
        let time = std::time::SystemTime::now() - std::time::Duration::from_secs(60);
        for path in [net.dir.path("ours.txt"), copy.unwrap()] {
            std::fs::write(&path, text).unwrap();
            std::fs::File::open(path)
                .unwrap()
                .set_modified(time)
                .unwrap();
        }
        let sensor = Sensor::start(&net, "s", command);
        assert!(sensor.blocks("198.18.5.1") && !sensor.blocks("198.18.5.2"));
        assert!(sensor.ctl("status").out.contains("ours stays as it was"));
        sensor.wait_for_log(fix);
        sensor.stop();
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_family_that_no_list_has_is_told_of_until_one_does() {
    const WARNING: &str = "no blocklist has an IPv6 entry";
    let net = net();
    net.dir.write("v4.txt", "198.18.1.1\n");
    net.inside(|| std::fs::write("/proc/sys/net/ipv6/conf/vrx/disable_ipv6", "0").unwrap());
    let sensor = Sensor::start(&net, "s", "monitor -i vrx -b v4.txt");
    assert!(!sensor.log().contains(WARNING));

    net.run("ip address add 2001:db8::1/64 dev vrx nodad").ok();
    eventually("it warns", || sensor.log().contains(WARNING));
    assert!(sensor.ctl("status").ok().out.contains(WARNING));
    let validated = net.run("bloomgate enforce -i vrx -b v4.txt --validate");
    assert!(validated.ok().err.contains(WARNING));

    net.dir.write("v4.txt", "198.18.1.1\n2001:db8:1::1\n");
    sensor.ctl("reload --force").ok();
    eventually("it is closed", || sensor.status()["open_family"].is_null());
    sensor.wait_for_log(WARNING);
    assert_eq!(sensor.log().matches(WARNING).count(), 1);
}
