//! Outputs, each on a thread behind a bounded queue, so that one that fails or stalls spares the rest.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Event, State, Summary};
use crate::base::log::warn;
use crate::capture::Frame;
use crate::flow::Flow;
use crate::packet::LinkType;
use crate::policy::ListSet;
use crate::policy::{Policy, Verdict};
use crate::{Error, Result, Timestamp};

const QUEUED_BATCHES: usize = 64;
const QUEUED_EVENTS: usize = 16_384;

#[derive(Debug, Clone, Copy)]
pub(crate) struct JudgedPacket {
    pub number: u64,
    pub time: Timestamp,
    pub link: LinkType,
    pub captured_len: u32,
    pub wire_len: u32,
    pub addresses: Option<[IpAddr; 2]>,
    pub verdict: Verdict,
    pub lists: [ListSet; 2],
}

#[derive(Default)]
pub(crate) struct PacketBatch {
    pub packets: Vec<JudgedPacket>,
    /// The packets' bytes, end to end, when a sink wants frames.
    pub(super) data: Vec<u8>,
}

impl PacketBatch {
    pub(super) fn is_full(&self) -> bool {
        self.packets.len() >= 4096 || self.data.len() >= 1 << 20
    }

    pub fn frames(&self) -> impl Iterator<Item = (Verdict, Frame<'_>)> {
        let mut rest = &self.data[..];
        self.packets.iter().map_while(move |packet| {
            let data = rest.split_off(..packet.captured_len as usize)?;
            Some((
                packet.verdict,
                Frame {
                    data,
                    wire_len: packet.wire_len,
                    time: packet.time,
                    link: packet.link,
                },
            ))
        })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Wants {
    pub packets: bool,
    /// The packets' bytes too.
    pub frames: bool,
    pub flows: bool,
    pub events: bool,
}

/// An output. After an error it gets nothing more, until it is reopened.
pub(crate) trait Sink: Send {
    fn wants(&self) -> Wants;

    fn packets(&mut self, _batch: &PacketBatch, _policy: &Policy) -> Result<()> {
        Ok(())
    }

    /// The kernel dropped this many packets just before `time`.
    fn dropped(&mut self, _time: Timestamp, _packets: u64) {}

    fn flows(&mut self, _flows: &[Flow], _policy: &Policy) -> Result<()> {
        Ok(())
    }

    fn event(&mut self, _event: &Event) -> Result<()> {
        Ok(())
    }

    /// Called whenever the queue is empty.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Opens the file again, if log rotation has moved or emptied it.
    fn reopen(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _state: &State, _summary: &Summary) -> Result<()> {
        self.flush()
    }
}

#[derive(Clone)]
enum Message {
    Packets(Arc<PacketBatch>),
    Dropped(Timestamp, u64),
    Flows(Arc<Vec<Flow>>),
    Event(Arc<Event>),
    Reopen,
    Close,
}

impl Message {
    fn rows(&self) -> u64 {
        match self {
            Self::Packets(batch) => batch.packets.len() as u64,
            Self::Flows(flows) => flows.len() as u64,
            Self::Event(_) => 1,
            _ => 0,
        }
    }
}

/// The sending ends of all sinks.
pub(crate) struct Outlets {
    queues: Vec<(Wants, Sender<Message>)>,
    /// What any of them wants.
    pub wants: Wants,
    live: bool,
    /// Rows and events that an output was too slow or too broken to take.
    pub lost: AtomicU64,
}

pub(super) fn connect(sinks: Vec<Box<dyn Sink>>, live: bool) -> (Outlets, Vec<Drain>) {
    let any = |wanted: fn(Wants) -> bool| sinks.iter().any(|sink| wanted(sink.wants()));
    let wants = Wants {
        packets: any(|it| it.packets),
        frames: any(|it| it.frames),
        flows: any(|it| it.flows),
        events: any(|it| it.events),
    };
    let connect = |sink: Box<dyn Sink>| {
        let wants = sink.wants();
        let (sender, queue) = bounded(if wants.packets || wants.flows {
            QUEUED_BATCHES
        } else {
            QUEUED_EVENTS
        });
        (
            (wants, sender),
            Drain {
                sink,
                queue: Some(queue),
                broken: false,
                first_error: None,
            },
        )
    };
    let (queues, drains) = sinks.into_iter().map(connect).unzip();
    (
        Outlets {
            queues,
            wants,
            live,
            lost: AtomicU64::new(0),
        },
        drains,
    )
}

impl Outlets {
    fn send(&self, message: &Message, wait: bool, wanted: impl Fn(Wants) -> bool) {
        for (_, queue) in self.queues.iter().filter(|(wants, _)| wanted(*wants)) {
            if if wait {
                queue.send(message.clone()).is_err()
            } else {
                queue.try_send(message.clone()).is_err()
            } {
                self.lost.fetch_add(message.rows(), Relaxed);
            }
        }
    }

    pub(super) fn send_packets(&self, batch: &mut PacketBatch) {
        if !batch.packets.is_empty() {
            let next = PacketBatch {
                packets: Vec::with_capacity(batch.packets.len()),
                data: Vec::with_capacity(batch.data.len()),
            };
            self.send(
                &Message::Packets(Arc::new(std::mem::replace(batch, next))),
                !self.live,
                |wants| wants.packets,
            );
        }
    }

    pub fn send_dropped(&self, time: Timestamp, packets: u64) {
        self.send(&Message::Dropped(time, packets), false, |wants| {
            wants.packets
        });
    }

    /// This waits even in a live run, where a worker that falls behind has its input shed instead.
    pub(super) fn send_flows(&self, flows: &mut Vec<Flow>) {
        if !flows.is_empty() {
            let next = Vec::with_capacity(flows.len());
            self.send(
                &Message::Flows(Arc::new(std::mem::replace(flows, next))),
                true,
                |wants| wants.flows,
            );
        }
    }

    pub(super) fn send_event(&self, event: Event) {
        self.send(&Message::Event(Arc::new(event)), !self.live, |wants| {
            wants.events
        });
    }

    pub fn reopen(&self) {
        for (_, queue) in &self.queues {
            let _ = queue.send_timeout(Message::Reopen, std::time::Duration::from_secs(1));
        }
    }

    pub(super) fn close(&self) {
        self.send(&Message::Close, true, |_| true);
    }
}

/// A sink with the receiving end of its queue.
pub(super) struct Drain {
    sink: Box<dyn Sink>,
    queue: Option<Receiver<Message>>,
    broken: bool,
    first_error: Option<Error>,
}

impl Drain {
    /// Returns the work of the sink's thread. It owns the queue, so no sender waits on a dead one.
    pub fn work<'a>(&'a mut self, state: &'a State) -> impl FnOnce() -> Result<()> + Send + 'a {
        let queue = self.queue.take();
        move || {
            for message in queue.iter().flatten() {
                let outcome = match &message {
                    Message::Close => break,
                    Message::Reopen => self.sink.reopen().map(|()| self.broken = false),
                    _ if self.broken => {
                        state.outlets.lost.fetch_add(message.rows(), Relaxed);
                        continue;
                    }
                    Message::Packets(batch) => self.sink.packets(batch, &state.policy_for_long()),
                    Message::Dropped(time, packets) => {
                        self.sink.dropped(*time, *packets);
                        Ok(())
                    }
                    Message::Flows(flows) => self.sink.flows(flows, &state.policy_for_long()),
                    Message::Event(event) => self.sink.event(event),
                };
                if let Err(error) = outcome.and_then(|()| {
                    if queue.iter().all(Receiver::is_empty) {
                        self.sink.flush()
                    } else {
                        Ok(())
                    }
                }) {
                    state.outlets.lost.fetch_add(message.rows(), Relaxed);
                    self.fail(state, error);
                }
            }
            Ok(())
        }
    }

    fn fail(&mut self, state: &State, error: Error) {
        if error.kind() == crate::ErrorKind::Closed {
            state.stop();
        } else if state.options.live {
            warn(format_args!("{error}; this output is off until SIGHUP"));
        }
        self.broken = true;
        self.first_error.get_or_insert(error);
    }

    pub fn finish(mut self, state: &State, summary: &Summary) -> Result<()> {
        let last = if self.broken {
            Ok(())
        } else {
            self.sink.finish(state, summary)
        };
        self.first_error.map_or(last, Err)
    }
}
