//! Floods of 10,000 packets a second from the sending namespace, each for at most a minute.

use std::time::Duration;

use super::net::{Net, Port};

const BURST: usize = 100;
const MAX_BURSTS: usize = 6000;
/// No test host has it, so none answers.
const MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

#[derive(Clone, Copy)]
pub enum Kind {
    /// From this port.
    Reflection(u16),
    /// To this port.
    Syn(u16),
    OneSource,
}

pub struct Flooder<'a> {
    net: &'a Net,
    port: Port,
    target: [u8; 4],
    rng: fastrand::Rng,
}

impl<'a> Flooder<'a> {
    pub fn new(net: &'a Net, target: [u8; 4]) -> Self {
        Self {
            net,
            port: net.sender(),
            target,
            rng: fastrand::Rng::with_seed(1),
        }
    }

    fn frame(&mut self, kind: Kind) -> Vec<u8> {
        let source = match kind {
            Kind::OneSource => [198, 18, 9, 9],
            _ => [198, 18, self.rng.u8(10..), self.rng.u8(..)],
        };
        let ip = etherparse::PacketBuilder::ethernet2([2; 6], MAC).ipv4(source, self.target, 64);
        let any_port = self.rng.u16(1024..);
        let mut frame = Vec::new();
        match kind {
            Kind::Reflection(port) => ip.udp(port, any_port).write(&mut frame, &[0; 440]),
            Kind::Syn(port) => ip.tcp(any_port, port, 0, 512).syn().write(&mut frame, &[]),
            Kind::OneSource => ip.udp(any_port, 9).write(&mut frame, &[0; 18]),
        }
        .unwrap();
        frame
    }

    /// Returns how many it sent.
    pub fn send_until(&mut self, kind: Kind, mut is_enough: impl FnMut() -> bool) -> usize {
        for burst in 0..MAX_BURSTS {
            if is_enough() {
                return burst * BURST;
            }
            let frames = Vec::from_iter((0..BURST).map(|_| self.frame(kind)));
            self.port.send(&frames);
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("the flood has gone on for a minute");
    }

    pub fn share_that_arrives(&mut self, kind: Kind, is_enough: impl FnMut() -> bool) -> f64 {
        std::thread::sleep(Duration::from_millis(100));
        let receiver = self.net.receiver();
        let sent = self.send_until(kind, is_enough);
        std::thread::sleep(Duration::from_millis(100));
        receiver
            .take()
            .iter()
            .filter(|frame| frame[..6] == MAC)
            .count() as f64
            / sent as f64
    }
}
