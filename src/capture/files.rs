//! Capture files, one after another, as a single stream.

use std::collections::VecDeque;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use super::chunk::Chunk;
use super::shared::Reading;
use super::supply::{Input, Next};
use super::walker::Walker;
use super::{Batch, FoundFrames, Inputs, Progress, SharedFiles, Source};
use crate::Result;
use crate::base::error::{Context, bail};

/// pcap and pcapng files or streams, plain or in gzip, zstd or lz4, read in constant memory.
#[derive(Default)]
pub struct CaptureFiles {
    shared: SharedFiles,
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
        self.shared
            .supply()
            .waiting
            .push_back((self.inputs.add(name), Input::Path(path.into())));
        Ok(())
    }

    /// Adds a stream, which errors call `name`.
    pub fn add_reader(&mut self, name: &str, reader: impl Read + Send + 'static) {
        self.shared.supply().waiting.push_back((
            self.inputs.add(name.to_string()),
            Input::Reader(Box::new(reader)),
        ));
    }

    /// A count of the bytes read from all inputs, before decompression.
    pub(crate) fn bytes_read(&mut self) -> Arc<AtomicU64> {
        Arc::clone(&self.shared.supply().bytes_read)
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
            let mut piece = match self.shared.supply().next(&mut chunk) {
                Next::Piece(piece) => piece,
                Next::Pending => continue,
                Next::Finished => break,
            };
            piece.load(&mut chunk);
            let outcome = trial.walk(&piece, &mut chunk.clone(), &mut FoundFrames::default());
            // Damage after the header is for the run to find, with the packets before it.
            if trial.offset == 0 {
                outcome?;
            }
            taken.push_back((piece, chunk));
        }
        self.shared.supply().put_back = taken;
        Ok(())
    }

    /// The same stream, for several threads to read side by side.
    pub(crate) fn into_shared(self) -> SharedFiles {
        self.shared
    }
}

impl Source for CaptureFiles {
    fn read(&mut self, deliver: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
        let portion = match self.shared.read(&mut self.chunk) {
            Reading::Portion(portion) => portion,
            Reading::Pending => return Ok(Progress::Idle),
            Reading::End => return Ok(Progress::End),
        };
        let mut loose = Vec::new();
        for frames in portion.frames.batches() {
            loose.clear();
            loose.extend(frames.iter());
            deliver(Batch::new(&loose, Instant::now()));
        }
        let Some(error) = portion.error else {
            return Ok(Progress::More);
        };
        // An error ends the whole stream.
        *self = Self::new();
        Err(error)
    }
}

impl fmt::Debug for CaptureFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureFiles").finish_non_exhaustive()
    }
}
