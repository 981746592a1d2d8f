//! `--write-blocked` and `--write-passed`.

use super::file::{Destination, Writer};
use crate::Result;
use crate::base::error::Context;
use crate::capture::CaptureWriter;
use crate::packet::LinkType;
use crate::pipeline::{PacketBatch, Sink, State, Summary, Wants};
use crate::policy::{Policy, Verdict};

pub(crate) struct CaptureSink {
    destination: Destination,
    writer: CaptureWriter<Writer>,
    blocked: bool,
}

impl CaptureSink {
    /// Takes the blocked packets, or else all others. Writes pcap when every packet will be of one
    /// known `link` type, unless the name asks for pcapng or the file is added to.
    pub fn open(destination: Destination, blocked: bool, link: Option<LinkType>) -> Result<Self> {
        let link = link.filter(|_| !destination.has_extension("pcapng") && !destination.append);
        Ok(Self {
            writer: CaptureWriter::new(destination.open()?.0, link).at(&destination)?,
            destination,
            blocked,
        })
    }
}

impl Sink for CaptureSink {
    fn wants(&self) -> Wants {
        Wants {
            packets: true,
            frames: true,
            ..Wants::default()
        }
    }

    fn packets(&mut self, batch: &PacketBatch, _: &Policy) -> Result<()> {
        let mut wanted = batch
            .frames()
            .filter(|&(verdict, _)| (verdict == Verdict::Blocked) == self.blocked);
        wanted
            .try_for_each(|(_, frame)| self.writer.write(&frame))
            .at(&self.destination)
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush().at(&self.destination)
    }

    /// Starts a new pcapng section, which may follow another in the same file.
    fn reopen(&mut self) -> Result<()> {
        if let Some(destination) = self.destination.reopened() {
            *self = Self::open(destination, self.blocked, None)?;
        }
        Ok(())
    }

    fn finish(&mut self, _: &State, _: &Summary) -> Result<()> {
        self.writer.finish().at(&self.destination)
    }
}
