//! Capture files, one after another, as a single stream.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::input::{Chunk, Fill, Input, Opener};
use super::pcap::{self, Pcap};
use super::pcapng::{self, Pcapng};
use super::{BATCH, Batch, Frame, Progress, Source, Stop, u32_at};
use crate::Result;
use crate::base::decompress::decompressed;
use crate::base::error::{Context, bail};
use crate::base::sync::lock;
use crate::base::text::counted;
use crate::packet::LinkType;

/// pcap and pcapng files or streams, plain or in gzip or zstd, read in constant memory.
#[derive(Default)]
pub struct CaptureFiles {
    waiting: VecDeque<(String, Opener)>,
    current: Option<OpenFile>,
    chunk: Chunk,
    /// Some input is no regular file.
    may_stall: bool,
    /// Several threads take turns at it.
    shared: bool,
    /// Bytes read from all inputs, before decompression. Only a progress bar looks at it.
    pub(crate) bytes_read: Arc<AtomicU64>,
    /// Whether any input has turned out to be a capture.
    pub(crate) began: Arc<AtomicBool>,
}

struct OpenFile {
    name: String,
    input: Input,
    format: Format,
    need: usize,
    packets: u64,
}

enum Format {
    Unknown,
    Pcap(Pcap),
    Pcapng(Pcapng),
}

impl CaptureFiles {
    /// A stream of no files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file, which is opened when its turn comes.
    ///
    /// # Errors
    /// When there is no such file.
    pub fn add_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (name, path) = (
            path.as_ref().display().to_string(),
            path.as_ref().to_owned(),
        );
        if path.metadata().at(&name)?.is_dir() {
            bail!(
                InvalidInput,
                "{name}: this is a directory; name the capture files in it"
            );
        }
        self.may_stall |= !path.is_file();
        self.add(name, move || File::open(path));
        Ok(())
    }

    /// Adds a stream, which errors call `name`.
    pub fn add_reader(&mut self, name: &str, reader: impl Read + Send + 'static) {
        self.may_stall = true;
        self.add(name.into(), move || Ok(reader));
    }

    fn add<R: Read + Send + 'static>(
        &mut self,
        name: String,
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) {
        let total = Arc::clone(&self.bytes_read);
        self.waiting.push_back((
            name,
            Box::new(move || {
                Ok(Box::new(Counted {
                    reader: open()?,
                    total,
                }))
            }),
        ));
    }

    /// The link type of a regular file in the classic format, which has just one.
    pub(crate) fn single_link_type(path: &Path) -> Option<LinkType> {
        let mut header = [0; pcap::HEADER_LEN];
        path.is_file()
            .then(|| decompressed(File::open(path)?)?.read_exact(&mut header))?
            .ok()?;
        Pcap::new(&header).ok().map(|pcap| pcap.link)
    }
}

impl Source for CaptureFiles {
    fn read(&mut self, deliver: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
        let mut chunk = std::mem::take(&mut self.chunk);
        let progress = self.walk(
            &mut chunk,
            &mut Vec::with_capacity(BATCH),
            |frames, arrived| {
                deliver(Batch::new(frames, arrived));
                frames.clear();
            },
        );
        self.chunk = chunk;
        progress
    }
}

/// One of several sources that take turns at the same files, and judge their chunks side by side.
struct Share {
    files: Arc<Mutex<CaptureFiles>>,
    chunk: Chunk,
}

impl Source for Share {
    fn read(&mut self, deliver: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
        // A turn is shorter than the sleep and wake-up that waiting for it would cost.
        let spun = (0..4000).find_map(|_| {
            self.files
                .try_lock()
                .inspect_err(|_| std::hint::spin_loop())
                .ok()
        });
        let mut frames = Vec::with_capacity(16 * BATCH);
        let progress =
            spun.unwrap_or_else(|| lock(&self.files))
                .walk(&mut self.chunk, &mut frames, |_, _| {});
        frames
            .chunks(BATCH)
            .for_each(|frames| deliver(Batch::new(frames, Instant::now())));
        progress
    }
}

impl CaptureFiles {
    /// Up to `most` sources that share out the packets, for a run in which their order is no matter.
    pub(crate) fn share(self, most: usize) -> Vec<Box<dyn Source>> {
        if self.may_stall || most < 2 {
            return vec![Box::new(self)];
        }
        let files = Arc::new(Mutex::new(Self {
            shared: true,
            ..self
        }));
        (0..most)
            .map(|_| {
                Box::new(Share {
                    files: Arc::clone(&files),
                    chunk: Chunk::default(),
                }) as Box<dyn Source>
            })
            .collect()
    }

    /// Reads a chunk and adds its frames to `frames`, calling `added` after each batch of them.
    fn walk<'a>(
        &mut self,
        chunk: &'a mut Chunk,
        frames: &mut Vec<Frame<'a>>,
        added: impl FnMut(&mut Vec<Frame<'a>>, Instant),
    ) -> Result<Progress> {
        // An error ends the whole stream.
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut file = match self.current.take() {
            Some(file) => file,
            None => {
                let Some((name, open)) = waiting.pop_front() else {
                    return Ok(Progress::End);
                };
                let input = if self.may_stall {
                    Input::stream(open)
                } else {
                    Input::file(open, !self.shared)
                };
                OpenFile {
                    input: input.at(&name)?,
                    name,
                    format: Format::Unknown,
                    need: 4,
                    packets: 0,
                }
            }
        };
        let outcome = file.walk(chunk, frames, added);
        if file.input.offset > 0 {
            self.began.store(true, Relaxed);
        }
        let unread = || match waiting.len() {
            0 => String::new(),
            count => format!(
                "; {} not read",
                counted(count as u64, "later file was", "later files were")
            ),
        };
        let progress = match outcome {
            Ok(progress) => progress,
            Err(cause) if matches!(file.format, Format::Unknown) && file.input.offset == 0 => {
                bail!(InvalidData, "{}: {cause}{}", file.name, unread())
            }
            Err(cause) => bail!(
                InvalidData,
                "{}: byte {}: {cause}; read {} before it{}",
                file.name,
                file.input.offset,
                counted(file.packets, "whole packet", "whole packets"),
                unread()
            ),
        };
        (self.waiting, self.current) = (waiting, (progress != Progress::End).then_some(file));
        Ok(if progress == Progress::Idle {
            Progress::Idle
        } else {
            Progress::More
        })
    }
}

impl OpenFile {
    fn walk<'a>(
        &mut self,
        chunk: &'a mut Chunk,
        frames: &mut Vec<Frame<'a>>,
        mut added: impl FnMut(&mut Vec<Frame<'a>>, Instant),
    ) -> Result<Progress, String> {
        let started = !matches!(self.format, Format::Unknown);
        match self
            .input
            .fill(chunk, self.need)
            .map_err(|error| error.to_string())?
        {
            Fill::Ready => {}
            Fill::Pending => return Ok(Progress::Idle),
            Fill::End(0) if started => return Ok(Progress::End),
            Fill::End(0) => {
                return Err(
                    "it is empty, without even the header of a pcap or pcapng capture".into(),
                );
            }
            Fill::End(_) if !started => {
                return Err("it is too short for the header of a pcap or pcapng capture".into());
            }
            Fill::End(_) => return Err("the capture is cut short in the middle of a record".into()),
        }
        let mut rest = chunk.bytes();
        let stop = loop {
            let (arrived, before) = (Instant::now(), frames.len());
            let stop = match &mut self.format {
                Format::Pcap(pcap) => pcap.walk(&mut rest, frames),
                Format::Pcapng(pcapng) => pcapng.walk(&mut rest, frames),
                Format::Unknown => detect(&mut rest)
                    .map(|format| self.format = format)
                    .err()
                    .unwrap_or(Stop::Full),
            };
            if frames.len() > before {
                self.packets += (frames.len() - before) as u64;
                added(frames, arrived);
            }
            match stop {
                Stop::Full => {}
                Stop::NewFile => self.format = Format::Unknown,
                Stop::Need(need) => break Ok(need),
                Stop::Damaged(cause) => break Err(cause),
            }
        };
        self.input.consume(chunk, rest);
        self.need = stop?;
        Ok(Progress::More)
    }
}

/// Tells the format from the first four bytes, and moves past a pcap file's header.
fn detect(data: &mut &[u8]) -> Result<Format, Stop> {
    if u32_at(data, 0, false) == pcapng::SECTION {
        return Ok(Format::Pcapng(Pcapng::default()));
    }
    if Pcap::variant(data).is_none() {
        let advice = match data {
            [0xfd, b'7', b'z', b'X', ..]
            | [b'B', b'Z', b'h', ..]
            | [0x04, 0x22, 0x4d, 0x18, ..]
            | [b'P', b'K', 3, 4, ..] => {
                "only gzip and zstd are unpacked, so unpack it into a pipe and read `-`"
            }
            _ if data[..4]
                .iter()
                .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) =>
            {
                "it looks like text; a list goes after -b"
            }
            _ => "`editcap -F pcapng` converts other capture formats",
        };
        return Err(Stop::Damaged(format!(
            "not a pcap or pcapng capture: {advice}"
        )));
    }
    let (header, rest) = data
        .split_first_chunk()
        .ok_or(Stop::Need(pcap::HEADER_LEN))?;
    let pcap = Pcap::new(header).map_err(Stop::Damaged)?;
    *data = rest;
    Ok(Format::Pcap(pcap))
}

struct Counted<R> {
    reader: R,
    total: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        // Relaxed: nothing else depends on this count.
        self.total.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}

impl fmt::Debug for CaptureFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureFiles")
            .field("waiting", &self.waiting.len())
            .finish_non_exhaustive()
    }
}
