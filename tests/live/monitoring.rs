//! The Grafana dashboard and the alerts, against a real Prometheus that scrapes `enforce`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::eventually;
use crate::support::net::Net;
use crate::support::sensor::Sensor;
use crate::{from, net};

const PROMETHEUS: &str = "127.0.0.1:9090";
const SCRAPING: &str = "scrape_configs: [{job_name: bloomgate, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:9464']}]}]";

fn has_data(net: &Net, query: &str) -> bool {
    let Ok(mut client) = net.inside(|| TcpStream::connect(PROMETHEUS)) else {
        return false;
    };
    let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
    let mut answer = String::new();
    let _ = write!(client, "GET /api/v1/query?query={escaped} HTTP/1.0\r\n\r\n");
    let _ = client.read_to_string(&mut answer);
    answer.contains(r#""value":["#)
}

#[test]
#[ignore = "needs root, iproute2 and Prometheus"]
fn every_query_of_the_dashboard_and_every_metric_of_an_alert_has_data() {
    let net = net();
    net.dir.write("c.toml", "rule = 'limit 10/s udp'");
    let options = "--config c.toml --events e --flood-target-pps 1M --mitigate 1m --fleet redis://127.0.0.1 --metrics 127.0.0.1:9464";
    let _sensor = Sensor::start(&net, "s", &format!("enforce -i vrx -b list.txt {options}"));
    net.sender().send(&from("198.18.1.1", 30));
    net.dir.write("prometheus.yml", SCRAPING);
    let _server = net.spawn(&format!("prometheus --config.file prometheus.yml --storage.tsdb.path data --log.level error --web.listen-address {PROMETHEUS}"));

    let dashboard: Value =
        serde_json::from_str(include_str!("../../packaging/grafana.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let filled = |target: &Value| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
            .replace(" or vector(0)", "")
    };
    let words = include_str!("../../packaging/prometheus/alerts.yml")
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    let queries = Vec::from_iter(
        targets.map(filled).chain(
            words
                .filter(|word| word.starts_with("bloomgate_"))
                .map(String::from),
        ),
    );
    assert!(queries.len() > 20);
    for query in queries {
        eventually(&query, || has_data(&net, &query));
    }
    assert!(!has_data(&net, "bloomgate_no_such_metric"));
}
