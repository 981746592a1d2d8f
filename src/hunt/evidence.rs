//! `--evidence`: the hits' packets in time order, however many there are.
//!
//! Each thread sorts what it has gathered and adds that run to one temporary file. The runs are
//! merged at the end.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::archive::Archive;
use super::sighting::Position;
use crate::base::error::Context;
use crate::capture::{CaptureFormat, CaptureWriter, Frame};
use crate::output::OutputFile;
use crate::packet::LinkType;
use crate::{Result, Timestamp};

const RUN_LEN: usize = 32 << 20;
const FLUSH_LEN: usize = 1 << 20;
const SPOOL: &str = "the temporary file for the evidence";

/// Comes before each packet's bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    nanos: u64,
    frame: u64,
    file: u32,
    link: u32,
    captured_len: u32,
    wire_len: u32,
}

impl Record {
    fn position(&self) -> Position {
        Position {
            nanos: self.nanos,
            file: self.file,
            frame: self.frame,
        }
    }
}

/// One thread's packets that are not yet in the spool.
#[derive(Default)]
pub(super) struct Run {
    /// Each with where its bytes start.
    records: Vec<(Record, usize)>,
    bytes: Vec<u8>,
}

impl Run {
    pub fn add(&mut self, position: Position, frame: &Frame<'_>) {
        let record = Record {
            nanos: position.nanos,
            frame: position.frame,
            file: position.file,
            link: frame.link.0.into(),
            captured_len: frame.data.len() as u32,
            wire_len: frame.wire_len,
        };
        self.records.push((record, self.bytes.len()));
        self.bytes.extend_from_slice(frame.data);
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() + size_of_val(&self.records[..]) >= RUN_LEN
    }
}

pub(crate) struct Spool {
    file: File,
    runs: Vec<Range<u64>>,
    /// After this, nothing more is kept.
    error: Option<io::Error>,
}

impl Spool {
    /// Beside `output` if it can be, since the system's temporary directory may be in memory.
    pub fn near(output: &Path) -> Result<Self> {
        let beside = output
            .is_file()
            .then(|| tempfile::tempfile_in(output.with_file_name(".")).ok());
        let file = beside
            .flatten()
            .map_or_else(tempfile::tempfile, Ok)
            .at(SPOOL)?;
        Ok(Self {
            file,
            runs: Vec::new(),
            error: None,
        })
    }

    /// Empties `run`.
    pub(super) fn take(&mut self, run: &mut Run) {
        if self.error.is_none() {
            self.error = self.append(run).err();
        }
        run.records.clear();
        run.bytes.clear();
    }

    fn append(&mut self, run: &mut Run) -> io::Result<()> {
        run.records.sort_by_key(|(record, _)| record.position());
        let mut out = BufWriter::with_capacity(FLUSH_LEN, &self.file);
        let start = out.stream_position()?;
        for (record, at) in &run.records {
            out.write_all(bytemuck::bytes_of(record))?;
            out.write_all(&run.bytes[*at..][..record.captured_len as usize])?;
        }
        self.runs.push(start..out.stream_position()?);
        Ok(())
    }

    pub fn write(self, archive: &Archive, output: OutputFile) -> Result<()> {
        self.error.map_or(Ok(()), Err).at(SPOOL)?;
        let runs = self.runs.into_iter().map(|range| {
            let mut run = BufReader::with_capacity(
                64 << 10,
                Section {
                    file: &self.file,
                    range,
                },
            );
            std::iter::from_fn(move || read_packet(&mut run).transpose())
        });
        // An error comes before any packet.
        let position = |packet: &io::Result<(Record, Vec<u8>)>| {
            packet.as_ref().ok().map(|(record, _)| record.position())
        };
        let mut writer = CaptureWriter::new(output, CaptureFormat::PCAPNG_FOR_ANY_LENGTH)?;
        let mut unflushed = 0;
        for packet in runs.kmerge_by(|a, b| position(a) < position(b)) {
            let (record, data) = packet.at(SPOOL)?;
            let mut frame = Frame::new(
                LinkType(record.link as u16),
                Timestamp::from_nanos(record.nanos),
                &data,
            );
            frame.wire_len = record.wire_len;
            let comment = format!(
                "{}, frame {}",
                archive.members[record.file as usize].name, record.frame
            );
            writer.write_with_comment(&frame, &comment)?;
            unflushed += data.len() + comment.len();
            if unflushed >= FLUSH_LEN {
                writer.flush()?;
                unflushed = 0;
            }
        }
        writer.finish()
    }
}

fn read_packet(run: &mut impl io::BufRead) -> io::Result<Option<(Record, Vec<u8>)>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut record = Record::zeroed();
    run.read_exact(bytemuck::bytes_of_mut(&mut record))?;
    let mut data = vec![0; record.captured_len as usize];
    run.read_exact(&mut data)?;
    Ok(Some((record, data)))
}

/// Part of a file whose other parts are read in between.
struct Section<'a> {
    file: &'a File,
    range: Range<u64>,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.range.start))?;
        let len = self
            .file
            .take(self.range.end - self.range.start)
            .read(buffer)?;
        self.range.start += len as u64;
        Ok(len)
    }
}
