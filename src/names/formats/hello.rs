//! The server name in a ClientHello (RFC 8446 and 6066), as TLS and QUIC both send it.
//!
//! The walk takes the hello in pieces. It passes over all that it doesn't need, and keeps only the
//! field that it is reading. So a long hello takes no more memory than a short one.

use arrayvec::ArrayVec;

use super::Progress;
use super::name::{MAX_LEN, Name};
use crate::names::given_up::Reason;

const CLIENT_HELLO: u8 = 1;
const RANDOM_LEN: usize = 32;
const SERVER_NAME: usize = 0;

/// The fields that are read, in their order.
#[derive(Clone, Copy, Default)]
enum Field {
    /// The message's type and length, and its version.
    #[default]
    Start,
    SessionIdLen,
    CiphersLen,
    CompressionsLen,
    ExtensionsLen,
    /// An extension's type and length.
    Extension,
    /// The length of the list of names, and the type and length of its first name.
    NameList,
    Name {
        len: u8,
    },
}

impl Field {
    fn len(self) -> usize {
        match self {
            Self::Start => 6,
            Self::SessionIdLen | Self::CompressionsLen => 1,
            Self::CiphersLen | Self::ExtensionsLen => 2,
            Self::Extension => 4,
            Self::NameList => 5,
            Self::Name { len } => len.into(),
        }
    }
}

#[derive(Default)]
pub(in crate::names) struct Hello {
    /// The bytes to pass over before `field`.
    skip_len: usize,
    field: Field,
    /// The bytes of `field` so far. A name may have a final dot.
    gathered: ArrayVec<u8, { MAX_LEN + 1 }>,
    /// The bytes of the message that come after `field`.
    rest_len: usize,
}

impl Hello {
    pub fn feed(&mut self, mut piece: &[u8], found: &mut impl FnMut(&Name)) -> Progress {
        loop {
            let skipped = self.skip_len.min(piece.len());
            self.skip_len -= skipped;
            piece = &piece[skipped..];

            let missing = self.field.len() - self.gathered.len();
            let (taken, rest) = piece.split_at(missing.min(piece.len()));
            self.gathered.extend(taken.iter().copied());
            piece = rest;
            if taken.len() < missing {
                return Progress::Unfinished;
            }
            if let Err(end) = self.take_field(found) {
                return end;
            }
        }
    }

    /// Reads the gathered field, and goes on to the next. The error says why there is no next
    /// field.
    fn take_field(&mut self, found: &mut impl FnMut(&Name)) -> Result<(), Progress> {
        let bytes = &self.gathered[..];
        let (skip_len, next) = match self.field {
            Field::Start => {
                // A hello is shorter than 256 KiB, and its version begins with 3.
                let [CLIENT_HELLO, 0..=3, _, _, 3, _] = bytes else {
                    return Err(Progress::Foreign);
                };
                self.rest_len = number(&bytes[1..4]).saturating_sub(2);
                (RANDOM_LEN, Field::SessionIdLen)
            }
            Field::SessionIdLen => (number(bytes), Field::CiphersLen),
            Field::CiphersLen => (number(bytes), Field::CompressionsLen),
            Field::CompressionsLen => (number(bytes), Field::ExtensionsLen),
            Field::ExtensionsLen => (0, Field::Extension),
            Field::Extension => match (number(&bytes[..2]), number(&bytes[2..])) {
                (SERVER_NAME, 1..) => (0, Field::NameList),
                (_, len) => (len, Field::Extension),
            },
            Field::NameList => match number(&bytes[3..]) {
                len if len <= self.gathered.capacity() => (0, Field::Name { len: len as u8 }),
                _ => return Err(Progress::Failed(Reason::OverLimit)),
            },
            Field::Name { .. } => {
                found(&Name::from_text(without_port(bytes)).map_err(Progress::Failed)?);
                return Err(Progress::Finished);
            }
        };
        if self.rest_len == skip_len && matches!(next, Field::ExtensionsLen | Field::Extension) {
            return Err(Progress::Finished);
        }
        let rest_len = self.rest_len.checked_sub(skip_len + next.len());
        self.rest_len = rest_len.ok_or(Progress::Failed(Reason::Malformed))?;
        self.skip_len = skip_len;
        self.field = next;
        self.gathered.clear();
        Ok(())
    }
}

/// The standard allows no port after the name, but some clients send one.
fn without_port(name: &[u8]) -> &[u8] {
    match memchr::memchr(b':', name) {
        Some(colon) if name[colon + 1..].iter().all(u8::is_ascii_digit) => &name[..colon],
        _ => name,
    }
}

/// Reads big-endian bytes.
fn number(bytes: &[u8]) -> usize {
    let append = |number: usize, &byte| number << 8 | usize::from(byte);
    bytes.iter().fold(0, append)
}
