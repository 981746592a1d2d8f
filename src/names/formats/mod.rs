//! A parser for each kind of message that has a name. The parsers know nothing of packets or
//! connections.
//!
//! Each parser takes a message's bytes, and passes every [`name`] that it finds to a callback. TLS
//! goes through [`records`] and QUIC through [`initial`], and both lead to [`hello`]. [`dns`] is
//! the simplest parser to start with.

pub(super) mod dns;
pub(super) mod hello;
pub(super) mod http;
pub(super) mod initial;
pub(super) mod name;
pub(super) mod proxy;
pub(super) mod records;

use super::given_up::Reason;

/// What a parser that takes its bytes in pieces says after a piece.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// The message goes on in the next piece.
    Unfinished,
    /// The message is over. Another may begin this many bytes after the start of the piece.
    NextAt(usize),
    /// The message has no more names, and no message with a name can follow it.
    Finished,
    /// The bytes belong to another protocol.
    Foreign,
    Failed(Reason),
}
