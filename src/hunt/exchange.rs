//! One connection, or one question with its answer: who opened it, and whether the other side answered.

use serde::{Deserialize, Serialize};

use super::service::Service;
use super::sighting::{CaptureId, Channel, MAX_SKEW_NANOS, Pair, Party, Role, Sighting};
use crate::base::time::{NANOS_PER_SECOND, UNKNOWN_NANOS};
use crate::packet::headers::TCP;

/// After this much silence an exchange is over, unless it is a TCP connection that was answered.
pub(super) const IDLE_NANOS: u64 = 120 * NANOS_PER_SECOND;
/// Within one capture, a question may come this long after its answer, as when two taps were merged.
const LATE_QUESTION_NANOS: u64 = NANOS_PER_SECOND / 4;
/// Some systems repeat a SYN that was refused, within this time.
const RETRY_NANOS: u64 = 3 * NANOS_PER_SECOND;
/// A hit names the first of its captures.
pub(super) const MAX_CAPTURES: usize = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sent {
    pub packets: u64,
    pub bytes: u64,
}

/// The captures that have some packets, in order. One more is kept than a hit shows, to tell
/// whether there are more.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Captures(pub Vec<CaptureId>);

impl Captures {
    pub fn insert(&mut self, capture: CaptureId) {
        if let Err(position) = self.0.binary_search(&capture) {
            self.0.insert(position, capture);
            self.0.truncate(MAX_CAPTURES + 1);
        }
    }
}

pub(super) struct Exchange {
    pub pair: Pair,
    pub channel: Channel,
    pub first_nanos: u64,
    /// This is unknown only if no packet has a time.
    pub last_nanos: u64,
    /// The time of the first packet in the hunt's window. Earlier packets are not counted.
    pub counted_from: Option<u64>,
    /// What each [`Party`] sent.
    pub sent: [Sent; 2],
    /// How many of the exchange's packets add to the hunt's total.
    pub frames: u64,
    pub captures: Captures,
    /// True if the question was asked on another channel, where it has been counted as a call.
    pub answers_other_call: bool,
    first_sender: Party,
    first_capture: CaptureId,
    is_refused: bool,
    /// The side that sent the question, if the captures have that.
    asker: Option<Party>,
    /// The side that accepted a TCP connection.
    accepter: Option<Party>,
    /// For each side, whether it sent a packet other than a SYN, a ping, a reset or an ICMP error.
    has_gone_on: [bool; 2],
    shows_service: bool,
}

impl Exchange {
    /// An exchange that has no packet yet, and that this sighting will start.
    pub fn new(sighting: &Sighting) -> Self {
        Self {
            pair: sighting.pair,
            channel: sighting.channel,
            first_nanos: sighting.position.nanos,
            last_nanos: sighting.position.nanos,
            counted_from: None,
            sent: Default::default(),
            frames: 0,
            captures: Captures::default(),
            answers_other_call: false,
            first_sender: sighting.sender(),
            first_capture: sighting.position.capture,
            is_refused: false,
            asker: None,
            accepter: None,
            has_gone_on: [false; 2],
            shows_service: false,
        }
    }

    /// Whether the next packet of this channel starts another exchange.
    pub fn ends_before(&self, sighting: &Sighting) -> bool {
        let silence = match sighting.position.nanos {
            UNKNOWN_NANOS => 0,
            nanos => nanos - self.last_nanos,
        };
        let sender = sighting.sender();
        let is_idle = silence > IDLE_NANOS;
        let max_delay = match sighting.position.capture == self.first_capture {
            true => LATE_QUESTION_NANOS,
            false => MAX_SKEW_NANOS,
        };
        let is_too_late = self.asker.is_none() && silence > max_delay;
        match sighting.role() {
            Role::Opens => {
                let is_reopened =
                    self.has_gone_on[sender as usize] || self.is_refused && silence > RETRY_NANOS;
                is_idle || is_too_late || is_reopened || self.asker == Some(sender.other())
            }
            Role::MayOpen => is_idle || is_too_late && !self.is_answered(),
            _ => is_idle && !(self.channel.protocol() == TCP && self.is_answered()),
        }
    }

    /// Counts a packet that lies in the hunt's window.
    pub fn count(&mut self, sighting: &Sighting) {
        self.counted_from.get_or_insert(sighting.position.nanos);
        let sent = &mut self.sent[sighting.sender() as usize];
        sent.packets += 1;
        sent.bytes += u64::from(sighting.wire_len);
        self.frames += u64::from(sighting.is_first_of_frame);
    }

    /// Notes what a packet shows of who asked and who answered.
    pub fn add(&mut self, sighting: &Sighting) {
        let (sender, role) = (sighting.sender(), sighting.role());
        if sighting.position.nanos != UNKNOWN_NANOS {
            self.last_nanos = sighting.position.nanos;
        }
        let has_gone_on = &mut self.has_gone_on[sender as usize];
        if matches!(role, Role::Opens | Role::MayOpen) && !*has_gone_on {
            self.asker.get_or_insert(sender);
        }
        if role == Role::Accepts {
            self.accepter.get_or_insert(sender);
        }
        *has_gone_on |= matches!(role, Role::MayOpen | Role::Accepts | Role::GoesOn);
        self.is_refused |= role == Role::Refuses;
        self.shows_service |= role != Role::Unrelated;
    }

    /// Makes this exchange the answer to a call that `asker` made on another channel.
    pub fn make_answer_to(&mut self, asker: Party) {
        self.asker = Some(asker);
        self.shows_service = false;
    }

    /// True if the opener's peer went on with the exchange. If the captures lack the question, both
    /// sides must have gone on.
    pub fn is_answered(&self) -> bool {
        match self.asker {
            // A stray segment is no answer to a SYN, unless the opener goes on too.
            Some(asker) if self.channel.protocol() == TCP => {
                self.accepter == Some(asker.other()) || self.has_gone_on == [true; 2]
            }
            Some(asker) => self.has_gone_on[asker.other() as usize],
            None => self.has_gone_on == [true; 2],
        }
    }

    /// Returns the side that opened the exchange, or `None` if the captures begin in its middle. A
    /// lone SYN with an ACK proves nothing, since it may answer a forged packet.
    pub fn opener(&self) -> Option<Party> {
        let accepted = self.accepter.filter(|_| self.is_answered());
        self.asker.or(accepted.map(Party::other))
    }

    pub fn service(&self) -> Option<Service> {
        let by_handshake = self.asker.map(Party::other).or(self.accepter);
        let guess = match self.channel.ports() {
            Some([listed, host]) if listed < host => Party::Listed,
            Some([listed, host]) if host < listed => Party::Host,
            _ => self.first_sender.other(),
        };
        self.shows_service.then(|| Service {
            is_guess: by_handshake.is_none() || self.channel.protocol() != TCP,
            nanos: self.first_nanos,
            protocol: self.channel.protocol(),
            ports: self.channel.ports(),
            server: by_handshake.unwrap_or(guess),
        })
    }
}
