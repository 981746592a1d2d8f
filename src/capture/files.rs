//! Capture files, one after another, as a single stream.

use std::collections::VecDeque;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use super::chunk::Chunk;
use super::supply::{Input, Next, Supply};
use super::walker::Walker;
use super::{BATCH, Batch, FRAMES_PER_CHUNK, Inputs, Progress, SharedFiles, Source};
use crate::Result;
use crate::base::error::{Context, bail};

/// pcap and pcapng files or streams, plain or in gzip or zstd, read in constant memory.
#[derive(Default)]
pub struct CaptureFiles {
    supply: Supply,
    walker: Walker,
    chunk: Chunk,
    inputs: Inputs,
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
        let path = path.as_ref();
        let name = path.display().to_string();
        if path.metadata().at(&name)?.is_dir() {
            bail!(
                InvalidInput,
                "{name}: this is a directory; name the capture files in it"
            );
        }
        self.supply
            .waiting
            .push_back((self.inputs.add(name), Input::Path(path.into())));
        Ok(())
    }

    /// Adds a stream, which errors call `name`.
    pub fn add_reader(&mut self, name: &str, reader: impl Read + Send + 'static) {
        self.supply.waiting.push_back((
            self.inputs.add(name.to_string()),
            Input::Reader(Box::new(reader)),
        ));
    }

    /// A count of the bytes read from all inputs, before decompression.
    pub(crate) fn bytes_read(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.supply.bytes_read)
    }

    /// The inputs so far, to ask later which were read.
    pub(crate) fn inputs(&self) -> Inputs {
        self.inputs.clone()
    }

    /// Waits for the start of the first input, and fails if that is no capture. Nothing is used up.
    pub(crate) fn check_start(&mut self) -> Result<()> {
        let mut trial = Walker::default();
        let mut taken = VecDeque::new();
        while trial.offset == 0 {
            let mut chunk = Chunk::default();
            let mut piece = match self.supply.next(&mut chunk) {
                Next::Piece(piece) => piece,
                Next::Pending => continue,
                Next::Finished => break,
            };
            piece.load(&mut chunk);
            let outcome = trial.walk(&piece, &mut chunk.clone(), &mut Vec::new());
            // Damage after the header is for the run to find, with the packets before it.
            if trial.offset == 0 {
                outcome?;
            }
            taken.push_back((piece, chunk));
        }
        self.supply.put_back = taken;
        Ok(())
    }

    /// The same stream, for several threads to read side by side.
    pub(crate) fn into_shared(self) -> SharedFiles {
        SharedFiles::new(self.supply, self.walker)
    }
}

impl Source for CaptureFiles {
    fn read(&mut self, deliver: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
        let mut piece = match self.supply.next(&mut self.chunk) {
            Next::Piece(piece) => piece,
            Next::Pending => return Ok(Progress::Idle),
            Next::Finished => return Ok(Progress::End),
        };
        piece.load(&mut self.chunk);
        let mut frames = Vec::with_capacity(FRAMES_PER_CHUNK);
        let outcome = self.walker.walk(&piece, &mut self.chunk, &mut frames);
        for frames in frames.chunks(BATCH) {
            deliver(Batch::new(frames, Instant::now()));
        }
        // An error ends the whole stream.
        if outcome.is_err() {
            *self = Self::new();
        }
        outcome.map(|()| Progress::More)
    }
}

impl fmt::Debug for CaptureFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureFiles")
            .field("waiting", &self.supply.waiting.len())
            .finish_non_exhaustive()
    }
}
