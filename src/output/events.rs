//! `--events`, as JSON Lines.

use std::io::Write;

use super::file::{Destination, Writer};
use crate::Result;
use crate::base::error::Context;
use crate::pipeline::{Event, Sink, Wants};

pub(crate) struct EventSink {
    destination: Destination,
    writer: Writer,
}

impl EventSink {
    pub fn open(destination: Destination) -> Result<Self> {
        Ok(Self {
            writer: destination.open()?.0,
            destination,
        })
    }
}

impl Sink for EventSink {
    fn wants(&self) -> Wants {
        Wants {
            events: true,
            ..Wants::default()
        }
    }

    fn event(&mut self, event: &Event) -> Result<()> {
        super::json_line(&mut self.writer, event).at(&self.destination)
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush().at(&self.destination)
    }

    fn reopen(&mut self) -> Result<()> {
        if let Some(destination) = self.destination.reopened() {
            *self = Self::open(destination)?;
        }
        Ok(())
    }
}
