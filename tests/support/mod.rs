//! Runs the built program, for tests and benchmarks.

#![allow(dead_code, reason = "each target uses its own part")]

#[cfg(target_os = "linux")]
pub mod flood;
pub mod http;
pub mod manual;
pub mod mmdb;
#[cfg(target_os = "linux")]
pub mod net;
pub mod released;
#[cfg(target_os = "linux")]
pub mod sensor;

use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BLOOMGATE: &str = env!("CARGO_BIN_EXE_bloomgate");

/// A scratch directory that commands run in, with a copy of the samples.
pub struct Dir(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Dir {
    pub fn new() -> Self {
        let dir = Self(tempfile::tempdir().unwrap());
        for sample in Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("pcaps")
            .read_dir()
            .unwrap()
            .flatten()
        {
            std::fs::copy(sample.path(), dir.path("").join(sample.file_name())).unwrap();
        }
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces a file in one step.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(".new"), content).unwrap();
        std::fs::rename(self.path(".new"), self.path(name)).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    /// The whole lines of a JSON Lines file.
    pub fn rows(&self, name: &str) -> Vec<Value> {
        rows(&self.text(name))
    }

    /// A command line of words without spaces, in which `bloomgate` is the built program.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line
            .split_whitespace()
            .map(|word| if word == "bloomgate" { BLOOMGATE } else { word });
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(self.0.path())
            .stdin(Stdio::null())
            .env("NO_PROXY", "*")
            .env("no_proxy", "*")
            .env_remove("NOTIFY_SOCKET");
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.feed(line, "")
    }

    /// Runs a command with this standard input.
    pub fn feed(&self, line: &str, input: impl AsRef<[u8]> + Send) -> Ran {
        let mut child = self
            .command(line)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{line}: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || drop(stdin.write_all(input.as_ref())));
            child.wait_with_output().unwrap()
        });
        Ran {
            code: output.status.code().unwrap_or(-1),
            out: String::from_utf8_lossy(&output.stdout).into(),
            err: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:?}");
        self
    }

    /// Asserts exit status 2, with a message that has all of these parts.
    #[track_caller]
    pub fn fails(self, parts: &[&str]) -> Self {
        assert!(
            self.code == 2 && parts.iter().all(|part| self.err.contains(part)),
            "{self:?} should fail with {parts:?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// A child process that ends with the test.
pub struct Background(pub Child);

impl Background {
    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{name} {}", self.0.id()))
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn rows(text: &str) -> Vec<Value> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The sum of some numeric fields over all rows.
pub fn total(rows: &[Value], fields: &[&str]) -> u64 {
    rows.iter()
        .flat_map(|row| fields.iter().map(|field| row[field].as_u64().unwrap()))
        .sum()
}

/// Waits for something that must happen. The limit is only there to end a hang.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(90),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// An Ethernet frame of UDP to 192.0.2.1 or 2001:db8::1, for a MAC address that no test host has.
pub fn udp_frame(source: IpAddr, port: u16, payload_len: usize) -> Vec<u8> {
    let ethernet = etherparse::PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let ip = match source {
        IpAddr::V4(source) => ethernet.ipv4(source.octets(), [192, 0, 2, 1], 64),
        IpAddr::V6(source) => ethernet.ipv6(
            source.octets(),
            ((0x2001_0db8u128 << 96) + 1).to_be_bytes(),
            64,
        ),
    };
    let mut frame = Vec::new();
    ip.udp(port, 9)
        .write(&mut frame, &vec![0; payload_len])
        .unwrap();
    frame
}

pub fn tagged(frame: &[u8], kind: u16) -> Vec<u8> {
    [&frame[..12], &kind.to_be_bytes(), &[0, 7], &frame[12..]].concat()
}

/// A classic pcap file of frames with their times in microseconds.
pub fn pcap(link: u32, frames: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 262_144, link]
        .map(u32::to_le_bytes)
        .concat();
    for (micros, frame) in frames {
        file.extend(
            [
                (micros / 1_000_000) as u32,
                (micros % 1_000_000) as u32,
                frame.len() as u32,
                frame.len() as u32,
            ]
            .map(u32::to_le_bytes)
            .concat(),
        );
        file.extend(frame);
    }
    file
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
