//! A file or pipe, in chunks that start where the last one's unfinished record did.
//!
//! Files are read and not mapped, because a mapped file that shrinks kills the process.

use std::io::{self, Read};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use crate::base::cpu::cores;
use crate::base::decompress::{decompressed, is_compressed};

/// A chunk and the frames in it fit one core's L2 cache.
const CHUNK: usize = 256 << 10;
/// Room before a chunk for the start of a record that straddles two.
const HEADROOM: usize = 4 << 10;
const PAGE: usize = 4 << 10;
const CHUNKS_AHEAD: usize = 16;
const TIMEOUT: Duration = Duration::from_millis(100);

pub(super) type Opener = Box<dyn FnOnce() -> io::Result<Box<dyn Read + Send>> + Send>;

#[derive(Default)]
pub(super) struct Chunk {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Chunk {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Leaves the chunk empty at the end of the input.
    fn read_from(&mut self, reader: &mut dyn Read) -> io::Result<()> {
        self.buffer.resize(HEADROOM + PAGE + CHUNK, 0);
        // From the middle of a page. On Zen 3, the kernel's copy takes five times as long when its
        // destination is just past its source within their pages, as the start of an allocation is.
        let start = HEADROOM + (PAGE / 2).wrapping_sub(self.buffer.as_ptr().addr()) % PAGE;
        let len = loop {
            match reader.read(&mut self.buffer[start..start + CHUNK]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => break outcome?,
            }
        };
        (self.start, self.end) = (start, start + len);
        Ok(())
    }
}

pub(super) enum Fill {
    Ready,
    /// The input is slow. Ask again.
    Pending,
    /// The input ended with this many bytes unread.
    End(usize),
}

enum Supply {
    /// Read by whoever asks, and so straight into the cache of the core that needs it.
    Direct(Box<dyn Read + Send>),
    /// Read and decompressed on a thread of its own: full chunks, and the way back for used ones.
    Ahead(Receiver<io::Result<Chunk>>, Sender<Chunk>),
}

pub(super) struct Input {
    supply: Supply,
    /// Bytes that have been read and not yet consumed.
    carry: Vec<u8>,
    /// Bytes consumed so far, after decompression.
    pub offset: u64,
}

impl Input {
    /// A file, which never stalls. With `alone`, no other thread takes turns at it, so a thread
    /// reads ahead if there is a core for it or something to unpack.
    pub fn file(open: Opener, alone: bool) -> io::Result<Self> {
        let mut reader = io::BufReader::with_capacity(4, open()?);
        if is_compressed(io::BufRead::fill_buf(&mut reader)?) || alone && cores() > 2 {
            return Self::ahead(move || decompressed(reader));
        }
        Ok(Self {
            supply: Supply::Direct(Box::new(reader)),
            carry: Vec::new(),
            offset: 0,
        })
    }

    pub fn stream(open: Opener) -> io::Result<Self> {
        Self::ahead(move || decompressed(open()?))
    }

    /// The thread is never joined, since a pipe may block it for good. It ends at its next chunk.
    fn ahead<R: Read>(open: impl FnOnce() -> io::Result<R> + Send + 'static) -> io::Result<Self> {
        let ((filled, full), (used, reusable)) = (bounded(CHUNKS_AHEAD), bounded(CHUNKS_AHEAD));
        std::thread::Builder::new()
            .name("read-ahead".into())
            .spawn(move || {
                if let Err(error) = open().and_then(|reader| read_ahead(reader, &filled, &reusable))
                {
                    let _ = filled.send(Err(error));
                }
            })?;
        Ok(Self {
            supply: Supply::Ahead(full, used),
            carry: Vec::new(),
            offset: 0,
        })
    }

    /// Puts the next `need` bytes or more into `chunk`.
    pub fn fill(&mut self, chunk: &mut Chunk, need: usize) -> io::Result<Fill> {
        while self.carry.len() < need {
            match &mut self.supply {
                Supply::Direct(reader) => chunk.read_from(reader)?,
                Supply::Ahead(full, used) => match full.recv_timeout(TIMEOUT) {
                    Ok(next) => drop(used.try_send(std::mem::replace(chunk, next?))),
                    Err(RecvTimeoutError::Timeout) => return Ok(Fill::Pending),
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(io::Error::other("the thread that reads ahead has failed"));
                    }
                },
            }
            if chunk.bytes().is_empty() {
                return Ok(Fill::End(self.carry.len()));
            }
            if self.carry.len() <= HEADROOM && self.carry.len() + chunk.bytes().len() >= need {
                chunk.start -= self.carry.len();
                chunk.buffer[chunk.start..][..self.carry.len()].copy_from_slice(&self.carry);
                self.carry.clear();
                return Ok(Fill::Ready);
            }
            self.carry.extend_from_slice(chunk.bytes());
        }
        std::mem::swap(&mut chunk.buffer, &mut self.carry);
        (chunk.start, chunk.end) = (0, chunk.buffer.len());
        self.carry.clear();
        Ok(Fill::Ready)
    }

    /// Moves past a chunk, up to its `rest`.
    pub fn consume(&mut self, chunk: &Chunk, rest: &[u8]) {
        self.offset += (chunk.bytes().len() - rest.len()) as u64;
        self.carry.extend_from_slice(rest);
    }
}

/// Sends chunks, the last of them empty.
fn read_ahead(
    mut reader: impl Read,
    filled: &Sender<io::Result<Chunk>>,
    reusable: &Receiver<Chunk>,
) -> io::Result<()> {
    loop {
        let mut chunk = reusable.try_recv().unwrap_or_default();
        chunk.read_from(&mut reader)?;
        let ended = chunk.bytes().is_empty();
        if filled.send(Ok(chunk)).is_err() || ended {
            return Ok(());
        }
    }
}
