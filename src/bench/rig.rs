//! A running pipeline that can be offered one rate after another. Its flow cache stays warm.

use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use hdrhistogram::Histogram;

use super::Workload;
use super::backlog::Trial;
use super::expected::Expected;
use super::player::{Order, Pace, Player};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::capture::Source;
use crate::capture::live::ring_size;
use crate::pipeline::{Builder, Handle, Options, Summary};
use crate::policy::Policy;

/// What is measured.
#[derive(Clone)]
pub(crate) struct Setup<'a> {
    pub workload: &'a Workload,
    pub policy: &'a Policy,
    pub options: Options,
    /// Those that parse and judge.
    pub threads: usize,
}

pub(super) struct Rig {
    run: Handle,
    players: Vec<Sender<Order>>,
    mean_slot_len: f64,
}

impl Setup<'_> {
    pub(super) fn with(&self, flows: bool, threads: usize) -> Self {
        Self {
            options: Options {
                flows,
                ..self.options.clone()
            },
            threads,
            ..*self
        }
    }

    /// Starts the pipeline, has `drive` run its trials, and checks the counts of them all.
    pub(super) fn run<T>(&self, drive: impl FnOnce(&Rig) -> Result<T>) -> Result<(T, Summary)> {
        let mean_slot_len = self.workload.mean_slot_len();
        let (senders, mut players): (Vec<_>, Vec<_>) = (0..self.threads)
            .map(|number| {
                let (sender, orders) = bounded(1);
                (
                    sender,
                    Player::new(self.workload, number as f64 / self.threads as f64, orders),
                )
            })
            .unzip();
        let (outcome, summary) = std::thread::scope(|scope| {
            let sources = players
                .iter_mut()
                .map(|player| Box::new(player) as Box<dyn Source>)
                .collect();
            let run = Builder::from_sources(self.policy.clone(), sources)
                .options(self.options.clone())
                .start_in(scope)?;
            let outcome = drive(&Rig {
                run: run.handle().clone(),
                players: senders,
                mean_slot_len,
            });
            run.wait().into_result().map(|summary| (outcome, summary))
        })?;
        Expected::exactly(players.iter().map(|player| player.played).sum())
            .check("packets", summary.packets)?;
        let blocked = players
            .iter()
            .fold(Expected::default(), |all, player| all.and(player.blocked));
        blocked.check("blocked packets", summary.verdicts.blocked)?;
        if self.options.flows {
            let judged = Expected::exactly(summary.verdicts.passed + summary.verdicts.blocked);
            judged.check(
                "packets in flows",
                summary.flows.lookups + summary.flows.lookups_skipped,
            )?;
        }
        Ok((outcome?, summary))
    }
}

impl Rig {
    /// One trial, at `rate` packets a second or flat out.
    pub fn offer(&self, rate: Option<u64>, duration: Duration) -> Result<Trial> {
        let threads = self.players.len();
        let pace = rate
            .map(|rate| rate as f64 / threads as f64)
            .map(|packets_per_second| Pace {
                packets_per_second,
                ring_packets: ring_size::capacity(self.mean_slot_len, threads, packets_per_second),
            });
        let (answer, answers) = bounded(threads);
        for player in &self.players {
            let _ = player.send(Order {
                duration,
                pace,
                answer: answer.clone(),
            });
        }
        let mut all = Trial::default();
        let mut awaited = threads;
        while awaited > 0 {
            if let Ok(trial) = answers.recv_timeout(Duration::from_millis(100)) {
                all = all.and(trial);
                awaited -= 1;
            } else if self.run.ending.is_stopping() {
                bail!("a thread of the pipeline has failed");
            }
        }
        Ok(all)
    }

    /// From when each packet of one trial was due to its verdict.
    pub fn latency_at(&self, rate: u64, duration: Duration) -> Result<Histogram<u64>> {
        let before = self.run.summary().latency;
        self.offer(Some(rate), duration)?;
        let mut latency = self.run.summary().latency;
        latency.subtract(before).at("taking a trial's latency")?;
        Ok(latency)
    }
}
