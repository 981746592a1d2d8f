//! Cuts files and pipes into pieces, in order.
//!
//! A piece of a plain file is only a place in it, which any thread can then read by itself. Files
//! are read and not mapped, because a mapped file that shrinks kills the process.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::chunk::{CHUNK_LEN, Chunk};
use super::inputs::InputState;
use crate::base::decompress::{decompressed, is_compressed};

const CHUNKS_AHEAD: usize = 16;
/// How long a slow pipe may keep the caller waiting.
const STREAM_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) enum Input {
    Path(PathBuf),
    Reader(Box<dyn Read + Send>),
}

pub(super) struct Piece {
    pub input: Arc<InputState>,
    /// How many inputs come after that one.
    pub later_inputs: usize,
    pub content: Content,
}

pub(super) enum Content {
    /// Bytes that [`Piece::load`] has yet to read.
    Stored {
        file: Arc<File>,
        offset: u64,
        len: usize,
    },
    /// The bytes are in the chunk.
    Loaded,
    /// The input has ended.
    End,
    Failed(Arc<io::Error>),
}

impl Piece {
    /// Reads the bytes into `chunk`, unless they are there already.
    pub fn load(&mut self, chunk: &mut Chunk) {
        if let Content::Stored { file, offset, len } = &self.content {
            self.content = match read_exact_at(file, chunk.space_for(*len), *offset) {
                Ok(()) => Content::Loaded,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    let cause = io::Error::new(
                        error.kind(),
                        "the file was cut short while it was being read",
                    );
                    Content::Failed(Arc::new(cause))
                }
                Err(error) => Content::Failed(Arc::new(error)),
            };
        }
    }
}

pub(super) enum Next {
    Piece(Piece),
    /// The input is slow. Ask again.
    Pending,
    /// Every input has ended.
    Finished,
}

#[derive(Default)]
pub(super) struct Supply {
    pub waiting: VecDeque<(Arc<InputState>, Input)>,
    current: Option<(Arc<InputState>, Open)>,
    /// Pieces that were taken and put back. They come first.
    pub put_back: VecDeque<(Piece, Chunk)>,
    /// From all inputs, before decompression. Relaxed, since only a progress bar looks at it.
    pub bytes_read: Arc<AtomicU64>,
}

enum Open {
    Plain {
        file: Arc<File>,
        offset: u64,
        len: u64,
    },
    /// A thread of its own reads it and unpacks it. Used chunks go back to that thread.
    Stream {
        filled: Receiver<io::Result<Chunk>>,
        used: Sender<Chunk>,
    },
}

impl Supply {
    /// The next piece. If its bytes have been read already, they are put into `chunk`.
    pub fn next(&mut self, chunk: &mut Chunk) -> Next {
        if let Some((piece, bytes)) = self.put_back.pop_front() {
            *chunk = bytes;
            return Next::Piece(piece);
        }
        let (state, open) = match (self.current.take(), self.waiting.is_empty()) {
            (Some((state, open)), _) => (state, Ok(open)),
            (None, true) => return Next::Finished,
            (None, false) => {
                let Some((state, input)) = self.waiting.pop_front() else {
                    return Next::Finished;
                };
                (state, self.open(input))
            }
        };
        let outcome = open.and_then(|mut open| {
            let content = open.next(chunk, &self.bytes_read)?;
            if !matches!(content, Some(Content::End)) {
                self.current = Some((Arc::clone(&state), open));
            }
            Ok(content)
        });
        let content = match outcome {
            Ok(Some(content)) => content,
            Ok(None) => return Next::Pending,
            Err(error) => Content::Failed(Arc::new(error)),
        };
        Next::Piece(Piece {
            input: state,
            later_inputs: self.waiting.len(),
            content,
        })
    }

    fn open(&self, input: Input) -> io::Result<Open> {
        // Only a regular file is opened here, since opening a pipe may block.
        if let Input::Path(path) = &input
            && cfg!(unix)
            && path.is_file()
        {
            let file = File::open(path)?;
            let len = file.metadata()?.len();
            let mut start = [0; 4];
            if len > 0 && read_exact_at(&file, &mut start, 0).is_ok() && !is_compressed(&start) {
                return Ok(Open::Plain {
                    file: Arc::new(file),
                    offset: 0,
                    len,
                });
            }
        }
        let (to_caller, filled) = bounded(CHUNKS_AHEAD);
        let (used, from_caller) = bounded(CHUNKS_AHEAD);
        let total = Arc::clone(&self.bytes_read);
        // The thread is never joined, since a pipe may block it for good. It ends at its next chunk.
        std::thread::Builder::new()
            .name("read-ahead".into())
            .spawn(move || {
                if let Err(error) = read_ahead(input, total, &to_caller, &from_caller) {
                    let _ = to_caller.send(Err(error));
                }
            })?;
        Ok(Open::Stream { filled, used })
    }
}

impl Open {
    /// `None` when a stream has nothing yet.
    fn next(&mut self, chunk: &mut Chunk, bytes_read: &AtomicU64) -> io::Result<Option<Content>> {
        match self {
            Self::Plain { file, offset, len } => {
                // The file may still be growing.
                if offset == len {
                    *len = file.metadata()?.len();
                }
                let piece_len = len.saturating_sub(*offset).min(CHUNK_LEN as u64);
                if piece_len == 0 {
                    return Ok(Some(Content::End));
                }
                let content = Content::Stored {
                    file: Arc::clone(file),
                    offset: *offset,
                    len: piece_len as usize,
                };
                *offset += piece_len;
                bytes_read.fetch_add(piece_len, Relaxed);
                Ok(Some(content))
            }
            Self::Stream { filled, used } => match filled.recv_timeout(STREAM_TIMEOUT) {
                Ok(next) => {
                    let _ = used.try_send(std::mem::replace(chunk, next?));
                    Ok(Some(if chunk.bytes().is_empty() {
                        Content::End
                    } else {
                        Content::Loaded
                    }))
                }
                Err(RecvTimeoutError::Timeout) => Ok(None),
                Err(RecvTimeoutError::Disconnected) => {
                    Err(io::Error::other("the thread that reads ahead has failed"))
                }
            },
        }
    }
}

/// Sends chunks, the last of them empty.
fn read_ahead(
    input: Input,
    total: Arc<AtomicU64>,
    filled: &Sender<io::Result<Chunk>>,
    used: &Receiver<Chunk>,
) -> io::Result<()> {
    let reader = match input {
        Input::Path(path) => Box::new(File::open(path)?),
        Input::Reader(reader) => reader,
    };
    let mut reader = decompressed(Counted { reader, total })?;
    loop {
        let mut chunk = used.try_recv().unwrap_or_default();
        chunk.read_from(&mut reader)?;
        let has_ended = chunk.bytes().is_empty();
        if filled.send(Ok(chunk)).is_err() || has_ended {
            return Ok(());
        }
    }
}

struct Counted<R> {
    reader: R,
    total: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        self.total.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

/// Elsewhere every file is read as a stream.
#[cfg(not(unix))]
fn read_exact_at(_: &File, _: &mut [u8], _: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
