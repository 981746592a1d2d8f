//! Reads captures, and takes their sample.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::bursts::{Bursts, CALM};
use super::tunnels::{Layered, Layers};
use crate::Error;
use crate::attack::sample::Sampler;
use crate::base::cpu::{cores, spawn_apart};
use crate::base::sync::lock;
use crate::base::time::UNKNOWN_NANOS;
use crate::capture::CaptureFiles;
use crate::packet::{BATCH, Positions};
use crate::pipeline::turns::Turns;

/// The sample of calm traffic holds fewer than twice this many packets. `BURST_SAMPLES` is the same
/// for bursts.
const CALM_SAMPLES: usize = 100_000;
const BURST_SAMPLES: usize = 50_000;

/// Files that can be read twice.
#[derive(Clone, Copy)]
pub(crate) struct Captures<'a> {
    pub paths: &'a [PathBuf],
    /// True if the innermost packet of every tunnel is taken.
    pub decap: bool,
    /// The bytes read so far, for a progress bar. Accesses are `Relaxed`, since this is only a
    /// count.
    pub bytes_done: &'a AtomicU64,
}

/// What the reading threads use in turns, in the order of capture.
struct InOrder<F> {
    each: F,
    /// The time of the last frame that had one.
    latest_nanos: u64,
    errors: Vec<Error>,
}

impl Captures<'_> {
    /// Calls `each` with every batch, in the order of capture. The packets inside tunnels are parsed
    /// only with `opens_tunnels`.
    pub(super) fn read(self, opens_tunnels: bool, each: impl FnMut(&Layers) + Send) -> Vec<Error> {
        let in_order = Mutex::new(InOrder {
            each,
            latest_nanos: 0,
            errors: Vec::new(),
        });
        for path in self.paths {
            let mut file = CaptureFiles::new();
            match file.add_file(path) {
                Ok(()) => self.read_file(file, opens_tunnels, &in_order),
                Err(error) => lock(&in_order).errors.push(error),
            }
        }
        std::mem::take(&mut lock(&in_order).errors)
    }

    /// One thread reads and parses a portion of the file while the other hands on its batches. The
    /// second step is about half of the work, so a third thread would only wait.
    fn read_file(
        self,
        mut file: CaptureFiles,
        opens_tunnels: bool,
        in_order: &Mutex<InOrder<impl FnMut(&Layers) + Send>>,
    ) {
        let bytes_read = file.bytes_read();
        let (file, turns) = (file.into_shared(), Turns::default());
        let nanos_before_file = lock(in_order).latest_nanos;
        let work = || {
            let mut parsed = Vec::new();
            let _ = file.for_each_portion(|portion| {
                self.bytes_done
                    .fetch_add(bytes_read.swap(0, Relaxed), Relaxed);
                let Some(portion) = portion else {
                    return ControlFlow::<()>::Continue(());
                };
                let turn = turns.take(portion.number);
                let mut latest_nanos = match portion.nanos_before {
                    UNKNOWN_NANOS => nanos_before_file,
                    nanos => nanos,
                };
                let batches = portion.frames.batches().count();
                let new_layers = || Layers::new(self.decap, opens_tunnels);
                parsed.resize_with(batches.max(parsed.len()), new_layers);
                for (layers, frames) in parsed.iter_mut().zip(portion.frames.batches()) {
                    layers.parse(frames, latest_nanos);
                    latest_nanos = layers.outer.latest_nanos;
                }
                turn.wait();
                let mut in_order = lock(in_order);
                parsed[..batches].iter().for_each(&mut in_order.each);
                in_order.latest_nanos = latest_nanos;
                in_order.errors.extend(portion.error);
                ControlFlow::Continue(())
            });
        };
        std::thread::scope(|scope| {
            if cores() > 1 {
                let builder = std::thread::Builder::new().name("triage".into());
                // If the system refuses the thread, this one does all the work.
                let _ = spawn_apart(1, work, |it| builder.spawn_scoped(scope, it));
            }
            work();
        });
    }

    /// The sample with its weights, and how many frames there were.
    pub(super) fn sample(self, errors: &mut Vec<Error>) -> (Vec<(Layered, f64)>, u64) {
        let mut bursts = Bursts::new();
        let mut calm_sampler = Sampler::new(CALM_SAMPLES);
        let mut burst_sampler = Sampler::new(BURST_SAMPLES);
        let mut frames = 0;
        errors.extend(self.read(true, |layers| {
            let outer = &layers.outer;
            frames += outer.len() as u64;
            let mut places = [CALM; BATCH];
            for (second, run) in outer.seconds() {
                let packets = Positions::within(run.clone()).without(outer.skipped);
                bursts.count(outer, packets, second, &mut places);
                bursts.count(&layers.inner, packets & outer.tunnels, second, &mut places);
                let in_bursts = packets.filter(|position| places[position] != CALM);
                for position in &in_bursts {
                    burst_sampler.offer(places[position].into(), || layers.at(position));
                }
                let calm = packets.without(in_bursts);
                if !calm.is_empty() {
                    calm_sampler.offer_all(second, run.len(), |at| {
                        let position = run.start + at;
                        calm.contains(position).then(|| layers.at(position))
                    });
                }
            }
        }));
        let samples = calm_sampler.weighted().chain(burst_sampler.weighted());
        (samples.collect(), frames)
    }
}
