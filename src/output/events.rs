//! `--events`, as JSON Lines.

use super::file::{Destination, LineFile};
use crate::Result;
use crate::base::error::Context;
use crate::pipeline::{Event, Sink, Wants};

pub(crate) struct EventSink(LineFile);

impl EventSink {
    pub fn open(destination: &Destination) -> Result<Self> {
        LineFile::open(destination, String::new()).map(Self)
    }
}

impl Sink for EventSink {
    fn wants(&self) -> Wants {
        Wants::EVENTS
    }

    fn start(&mut self) -> Result<()> {
        self.0.start()
    }

    fn event(&mut self, event: &Event) -> Result<()> {
        super::json_line(&mut self.0.file.buffer, event).at("writing an event")?;
        self.0.commit()
    }

    fn reopen(&mut self) -> Result<()> {
        self.0.reopen()
    }

    fn begin(&mut self) -> Result<()> {
        self.0.commit()
    }
}
