//! A running `monitor` or `enforce`, and the Redis server of a fleet.

use std::fs::File;

use serde_json::Value;

use super::net::Net;
use super::{Background, Ran, eventually};

pub struct Sensor<'a> {
    net: &'a Net,
    name: &'a str,
    pub process: Background,
}

impl<'a> Sensor<'a> {
    /// Starts `bloomgate ARGUMENTS` with a control socket, and waits until it listens.
    pub fn start(net: &'a Net, name: &'a str, arguments: &str) -> Self {
        Self::start_under(net, name, "", arguments)
    }

    /// As [`Self::start`], through a `wrapper` such as `env` or `prlimit`.
    pub fn start_under(net: &'a Net, name: &'a str, wrapper: &str, arguments: &str) -> Self {
        let mut command = net.dir.command(&net.line(&format!(
            "{wrapper} bloomgate {arguments} --json --control {name}.sock"
        )));
        let [out, err] = ["out", "err"]
            .map(|stream| File::create(net.dir.path(&format!("{name}.{stream}"))).unwrap());
        let mut sensor = Self {
            net,
            name,
            process: Background(command.stdout(out).stderr(err).spawn().unwrap()),
        };
        eventually("it listens", || {
            sensor.process.0.try_wait().unwrap().is_some()
                || sensor
                    .log()
                    .lines()
                    .any(|line| line.starts_with("listening on"))
        });
        assert!(sensor.log().contains("listening on"), "{}", sensor.log());
        sensor
    }

    pub fn log(&self) -> String {
        self.net.dir.text(&format!("{}.err", self.name))
    }

    /// The log has a thread of its own, so a line may come after its event or its answer.
    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        eventually(&format!("the log has `{words}`"), || {
            self.log().contains(words)
        });
    }

    pub fn ctl(&self, arguments: &str) -> Ran {
        self.net.dir.run(&format!(
            "bloomgate ctl --control {}.sock {arguments}",
            self.name
        ))
    }

    pub fn ctl_with_input(&self, arguments: &str, input: &str) -> Ran {
        let line = format!("bloomgate ctl --control {}.sock {arguments}", self.name);
        self.net.dir.feed(&line, input)
    }

    pub fn blocks(&self, address: &str) -> bool {
        self.ctl(&format!("check {address}")).code == 0
    }

    pub fn status(&self) -> Value {
        self.ctl("status --json").ok().json()
    }

    pub fn bans(&self) -> Vec<String> {
        super::rows(&self.ctl("bans --json").ok().out)
            .iter()
            .map(|ban| ban["entry"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, packets: usize) -> Value {
        eventually("the packets are counted", || {
            self.status()["packets"].as_u64().unwrap() >= packets as u64
        });
        self.status()
    }

    /// Waits for a clean exit, and gives the summary.
    pub fn summary(mut self) -> Value {
        eventually("it ends", || self.process.0.try_wait().unwrap().is_some());
        assert!(self.process.0.wait().unwrap().success(), "{}", self.log());
        serde_json::from_str(&self.net.dir.text(&format!("{}.out", self.name))).unwrap()
    }

    pub fn stop(self) -> Value {
        self.process.signal("TERM");
        self.summary()
    }

    pub fn resident_mib(&self) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        status
            .split("RssAnon:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    }
}

pub const FLEET: &str = "--fleet redis://:hunter2@127.0.0.1";

/// An empty server on the receiving namespace's loopback.
pub fn redis(net: &Net) -> Background {
    let mut command = net.dir.command(
        &net.line("redis-server --bind 127.0.0.1 --requirepass hunter2 --logfile redis.log --save"),
    );
    let server = Background(command.arg("").spawn().unwrap());
    eventually("Redis is up", || redis_cli(net, "ping").contains("PONG"));
    server
}

pub fn redis_cli(net: &Net, command: &str) -> String {
    net.run(&format!("redis-cli --no-auth-warning -a hunter2 {command}"))
        .out
}

/// A `--state-dir` with this many bans, from 240.0.0.0 up.
pub fn store_bans(net: &Net, directory: &str, count: u32) {
    let line = |number| {
        format!(
            r#"{{"entry":"{}","stamp":1,"expires":null,"keep":0,"origin":"x","reason":"x","forced":false,"automatic":false}}"#,
            std::net::Ipv4Addr::from_bits(0xf000_0000 + 3 * number)
        )
    };
    std::fs::create_dir(net.dir.path(directory)).unwrap();
    let lines: Vec<_> = [r#"{"format":"bloomgate-bans","version":1}"#.into()]
        .into_iter()
        .chain((0..count).map(line))
        .collect();
    net.dir
        .write(&format!("{directory}/bans.jsonl"), lines.join("\n") + "\n");
}

/// Lines of hosts in reserved space, each a ban of its own.
pub fn hosts(count: u32) -> String {
    let host = |number| std::net::Ipv4Addr::from_bits(0xf800_0000 + 3 * number);
    (0..count)
        .map(|number| format!("{}\n", host(number)))
        .collect()
}

/// A list of hosts in reserved space, which no test sends from or to.
pub fn filler(entries: u32) -> String {
    (0..entries)
        .map(|number| {
            format!(
                "{}\n",
                std::net::Ipv4Addr::from_bits(
                    0xf000_0000 | number.wrapping_mul(0x9e37_79b1) & 0x07ff_ffff
                )
            )
        })
        .collect()
}
