//! Follows one direction of a TCP connection for as long as a name may come.
//!
//! A segment is read if it looks like the start of a message, if its connection has an unfinished
//! one, or if a message is [expected](super::expected). Any other segment costs two probes of small tables.

use super::expected::{Expectation, Expected};
use super::formats::http::Request;
use super::formats::records::{HANDSHAKE, Records};
use super::formats::{Progress, dns, proxy};
use super::given_up::Reason;
use super::reorder::{Reorder, WINDOW};
use super::report::Report;
use super::table::{Message, Table};
use super::{GivenUp, SeenIn};
use crate::packet::Transport;
use crate::packet::headers::{ACK, SYN};

/// A connection is no longer followed after this many segments without a name.
const FOLLOWED_SEGMENTS: u8 = 16;

pub(super) struct TcpReader {
    pub streams: Table<Stream>,
    expected: Expected,
}

impl TcpReader {
    pub fn new() -> Self {
        Self {
            streams: Table::new(),
            expected: Expected::new(),
        }
    }

    /// True if a segment must be read. `key` is the hash of its addresses and ports.
    #[inline(always)]
    pub fn wants(&self, key: u64, segment: &Transport<'_>) -> bool {
        segment.flags & SYN != 0
            || self.expected.contains(key)
            || self.streams.contains(key)
            || starts_message(segment)
    }

    pub fn read(&mut self, key: u64, report: &mut Report<'_>) {
        let segment = report.packet;
        let mut sequence = segment.sequence;
        if segment.flags & SYN != 0 {
            sequence = sequence.wrapping_add(1);
            self.open(key, sequence, segment);
            // With TCP Fast Open, a SYN has data.
            if segment.data.is_empty() {
                return;
            }
        }
        let known = self.streams.take(key);
        let known = known.or_else(|| self.expected.take(key).map(Stream::new));
        let mut stream = known.unwrap_or_else(|| Stream::starting_at(sequence));
        let lead = stream.pieces.lead_of(sequence);
        let is_near = lead.unsigned_abs() as usize <= WINDOW;

        if lead != 0 && starts_message(segment) {
            // Earlier data may be lost for good, or may have been a decoy. So this segment is read by itself.
            let mut alone = Stream::starting_at(sequence);
            alone.add(sequence, report);
            let is_retransmission = lead < 0 && is_near && stream.is_within_message();
            if is_retransmission {
                stream.add(sequence, report);
            } else {
                stream.give_up(Reason::Unfinished, report.given_up);
                stream = alone;
            }
        } else if is_near {
            stream.add(sequence, report);
        }
        self.keep(key, stream, report);
    }

    /// Expects a message after a SYN. Only a client sends a name, except in DNS, where the server's
    /// answer has one too.
    fn open(&mut self, key: u64, sequence: u32, segment: &Transport<'_>) {
        if segment.flags & ACK == 0 || is_dns(segment) {
            let expectation = Expectation {
                sequence,
                segments_left: FOLLOWED_SEGMENTS,
            };
            self.expected.set(key, expectation);
        }
    }

    /// Keeps as much of a stream as its next segment will need.
    fn keep(&mut self, key: u64, mut stream: Stream, report: &mut Report<'_>) {
        if report.has_name {
            stream.segments_left = FOLLOWED_SEGMENTS;
        }
        if matches!(stream.parser, Parser::Stopped) {
            return;
        }
        if report.packet.is_cut {
            stream.end_at_cut(report);
        } else if stream.is_within_message() {
            self.streams.put(key, report.nanos, stream, report.given_up);
        } else if let Some(segments_left) = stream.segments_left.checked_sub(1) {
            let expectation = Expectation {
                sequence: stream.pieces.next,
                segments_left,
            };
            self.expected.set(key, expectation);
        }
    }

    pub fn clear(&mut self, given_up: &mut GivenUp) {
        self.streams.clear(given_up);
        self.expected.clear();
    }
}

#[inline(always)]
fn is_dns(segment: &Transport<'_>) -> bool {
    segment.ports.contains(&dns::PORT)
}

#[inline(always)]
fn starts_message(segment: &Transport<'_>) -> bool {
    Records::starts_in(segment.data)
        || Request::starts_in(segment.data)
        || proxy::header_len(segment.data).is_some()
        || is_dns(segment) && dns::OverTcp::starts_in(segment.data)
}

pub(super) struct Stream {
    pieces: Reorder,
    parser: Parser,
    segments_left: u8,
}

impl Stream {
    fn new(expectation: Expectation) -> Self {
        Self {
            pieces: Reorder::starting_at(expectation.sequence),
            parser: Parser::BetweenMessages,
            segments_left: expectation.segments_left,
        }
    }

    fn starting_at(sequence: u32) -> Self {
        Self::new(Expectation {
            sequence,
            segments_left: 0,
        })
    }

    fn add(&mut self, sequence: u32, report: &mut Report<'_>) {
        let data = report.packet.data;
        let take = |piece: &[u8]| self.parser.feed(piece, report);
        if let Err(reason) = self.pieces.add(sequence, data, take) {
            report.given_up.count(reason);
            self.parser = Parser::Stopped;
        }
    }

    fn is_within_message(&self) -> bool {
        !matches!(self.parser, Parser::BetweenMessages) || self.pieces.has_gap()
    }

    fn give_up(self, reason: Reason, given_up: &mut GivenUp) {
        if self.awaits_name() {
            given_up.count(reason);
        }
    }

    /// Ends the stream at a segment whose end is missing.
    fn end_at_cut(self, report: &mut Report<'_>) {
        if let Parser::Dns(message) = &self.parser {
            message.read_part(&mut |name, answer| report.name(SeenIn::Dns, name, answer));
        }
        // A capture of headers alone hides every name.
        let is_first_hidden =
            report.packet.data.is_empty() && self.segments_left == FOLLOWED_SEGMENTS;
        if self.awaits_name() || is_first_hidden {
            report.given_up.count(Reason::CutShort);
        }
    }
}

impl Message for Stream {
    fn awaits_name(&self) -> bool {
        match &self.parser {
            Parser::BetweenMessages => self.pieces.has_gap(),
            Parser::Tls(_) | Parser::Dns(_) => true,
            Parser::Http(request) => request.awaits_name(),
            Parser::Stopped => false,
        }
    }

    fn held_bytes(&self) -> usize {
        let in_parser = match &self.parser {
            Parser::Http(request) => request.held_bytes(),
            Parser::Dns(message) => message.held_bytes(),
            _ => 0,
        };
        in_parser + self.pieces.held_bytes()
    }
}

#[expect(
    clippy::large_enum_variant,
    reason = "A box would allocate for every hello."
)]
enum Parser {
    BetweenMessages,
    Tls(Records),
    Http(Request),
    Dns(dns::OverTcp),
    /// The rest of the stream is encrypted, or makes no sense.
    Stopped,
}

impl Parser {
    /// The parser for a message that begins with these bytes.
    fn for_start(bytes: &[u8], is_dns: bool) -> Self {
        let is_other = || Records::starts_in(bytes) || Request::starts_in(bytes);
        match bytes {
            _ if is_dns && !is_other() => Self::Dns(dns::OverTcp::default()),
            [HANDSHAKE, ..] => Self::Tls(Records::default()),
            [b'A'..=b'Z', ..] => Self::Http(Request::default()),
            _ => Self::BetweenMessages,
        }
    }

    /// Reads the next bytes of the stream. Returns by how many the stream moves on, which includes
    /// the rest of a request's body.
    fn feed(&mut self, piece: &[u8], report: &mut Report<'_>) -> usize {
        let mut start = 0;
        while start < piece.len() {
            let rest = &piece[start..];
            if matches!(self, Self::BetweenMessages) {
                if let Some(len) = proxy::header_len(rest) {
                    start += len;
                    continue;
                }
                *self = Self::for_start(rest, is_dns(report.packet));
            }
            let progress = match self {
                // Servers allow empty lines before a request.
                Self::BetweenMessages if matches!(rest[0], b'\r' | b'\n') => Progress::NextAt(1),
                Self::BetweenMessages => Progress::Foreign,
                Self::Tls(records) => {
                    records.feed(rest, &mut |name| report.name(SeenIn::Tls, name, None))
                }
                Self::Http(request) => {
                    request.feed(rest, &mut |name| report.name(SeenIn::Http, name, None))
                }
                Self::Dns(message) => message.feed(rest, &mut |name, answer| {
                    report.name(SeenIn::Dns, name, answer);
                }),
                Self::Stopped => Progress::Finished,
            };
            match progress {
                Progress::NextAt(len) => {
                    *self = Self::BetweenMessages;
                    start += len;
                    continue;
                }
                Progress::Unfinished => {}
                Progress::Foreign => *self = Self::BetweenMessages,
                Progress::Finished => *self = Self::Stopped,
                Progress::Failed(reason) => {
                    report.given_up.count(reason);
                    *self = Self::Stopped;
                }
            }
            return piece.len();
        }
        start
    }
}
