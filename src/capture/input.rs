//! A file or pipe, read ahead and decompressed on a thread of its own.
//!
//! Files are read and not mapped, because a mapped file that shrinks kills the process.

use std::io::{self, Read};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use crate::base::decompress::decompressed;

const CHUNK: usize = 512 << 10;
const CHUNKS: usize = 8;
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) type Opener = Box<dyn FnOnce() -> io::Result<Box<dyn Read>> + Send>;

#[derive(Default)]
struct Chunk {
    buffer: Vec<u8>,
    len: usize,
}

pub(super) enum Fill<'a> {
    Ready(&'a [u8]),
    /// The input is slow. Ask again.
    Pending,
    /// The input ended with this many bytes unread.
    End(usize),
}

pub(super) struct Input {
    full: Receiver<io::Result<Chunk>>,
    empty: Sender<Vec<u8>>,
    chunk: Chunk,
    at: usize,
    /// A record that straddles chunks is put together here.
    carry: Vec<u8>,
    /// Bytes consumed so far, after decompression.
    pub offset: u64,
}

impl Input {
    /// The thread is never joined, since a pipe may block it for good. It ends at its next chunk.
    pub fn spawn(open: Opener) -> io::Result<Self> {
        let ((filled, full), (empty, emptied)) = (bounded(CHUNKS), bounded(CHUNKS));
        std::thread::Builder::new().name("read-ahead".into()).spawn(move || {
            if let Err(error) = read_ahead(open, &filled, &emptied) {
                let _ = filled.send(Err(error));
            }
        })?;
        Ok(Self { full, empty, chunk: Chunk::default(), at: 0, carry: Vec::new(), offset: 0 })
    }

    /// The next `need` bytes or more.
    pub fn fill(&mut self, need: usize) -> io::Result<Fill<'_>> {
        loop {
            let unread = self.chunk.len - self.at;
            if self.carry.is_empty() && unread >= need {
                return Ok(Fill::Ready(&self.chunk.buffer[self.at..self.chunk.len]));
            }
            let len = unread.min(need.saturating_sub(self.carry.len()));
            self.carry.extend_from_slice(&self.chunk.buffer[self.at..self.at + len]);
            self.at += len;
            if self.carry.len() >= need {
                return Ok(Fill::Ready(&self.carry));
            }
            let next = match self.full.recv_timeout(PATIENCE) {
                Ok(next) => next?,
                Err(RecvTimeoutError::Timeout) => return Ok(Fill::Pending),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the thread that reads ahead has failed"));
                }
            };
            if next.len == 0 {
                return Ok(Fill::End(self.carry.len()));
            }
            let used = std::mem::replace(&mut self.chunk, next).buffer;
            self.at = 0;
            if !used.is_empty() {
                let _ = self.empty.send(used);
            }
        }
    }

    /// Moves past bytes that [`Self::fill`] gave.
    pub fn consume(&mut self, len: usize) {
        self.offset += len as u64;
        if self.carry.is_empty() {
            self.at += len;
        } else {
            self.carry.drain(..len);
        }
    }
}

/// Sends chunks, the last of them empty.
fn read_ahead(open: Opener, filled: &Sender<io::Result<Chunk>>, emptied: &Receiver<Vec<u8>>) -> io::Result<()> {
    let mut reader = decompressed(open()?)?;
    for mut buffer in std::iter::repeat_with(|| vec![0; CHUNK]).take(CHUNKS).chain(emptied) {
        let len = loop {
            match reader.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => break outcome?,
            }
        };
        if filled.send(Ok(Chunk { buffer, len })).is_err() || len == 0 {
            break;
        }
    }
    Ok(())
}
