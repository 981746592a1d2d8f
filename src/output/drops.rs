//! `--drops` and `ctl drops`.

use super::cells::RowWriter;
use super::file::{Destination, LineFile};
use super::table::Table;
use crate::Result;
use crate::base::text::{clock, grouped};
use crate::pipeline::{DropRow, Event, EventKind, Sink, Wants};

const HEADER: &str =
    "start,end,source,destination,protocol,destination_port,packets,bytes,rule_number,lists\n";

pub(crate) struct DropSink {
    output: LineFile,
    is_csv: bool,
}

impl DropSink {
    pub fn open(destination: &Destination) -> Result<Self> {
        let is_csv = destination.has_extension("csv");
        let header = if is_csv { HEADER } else { "" };
        Ok(Self {
            output: LineFile::open(destination, header.into())?,
            is_csv,
        })
    }
}

fn write_rows<const JSON: bool>(drops: &[DropRow], out: &mut Vec<u8>) {
    let mut writer = RowWriter::<JSON>::new(out);
    for drop in drops {
        let mut row = writer.row();
        row.time("start", drop.start);
        row.time("end", drop.end);
        row.address("source", Some(drop.source));
        row.address("destination", Some(drop.destination));
        row.number_if_any("protocol", drop.protocol);
        row.number_if_any("destination_port", drop.destination_port);
        row.number("packets", drop.packets);
        row.number("bytes", drop.bytes);
        row.number_if_any("rule_number", drop.rule_number);
        row.names("lists", &drop.lists);
        row.end();
    }
}

impl Sink for DropSink {
    fn wants(&self) -> Wants {
        Wants::DROPS
    }

    fn start(&mut self) -> Result<()> {
        self.output.start()
    }

    fn event(&mut self, event: &Event) -> Result<()> {
        if let EventKind::Drops { rows } = &event.kind {
            let write = if self.is_csv {
                write_rows::<false>
            } else {
                write_rows::<true>
            };
            write(rows, &mut self.output.file.buffer);
        }
        self.output.commit()
    }

    fn reopen(&mut self) -> Result<()> {
        self.output.reopen()
    }

    fn begin(&mut self) -> Result<()> {
        self.output.commit()
    }
}

pub(crate) fn drop_table(drops: &[DropRow]) -> Table {
    let cells = |drop: &DropRow| {
        let protocol = match drop.protocol {
            Some(6) => "TCP".into(),
            Some(17) => "UDP".into(),
            Some(1 | 58) => "ICMP".into(),
            Some(other) => format!("protocol {other}"),
            None => "hidden".into(),
        };
        let port = drop
            .destination_port
            .map_or(String::new(), |port| format!(" {port}"));
        let rule = drop.rule_number.map(|number| format!("rule {number}"));
        let cause = Vec::from_iter(rule.into_iter().chain(drop.lists.iter().cloned())).join(", ");
        [
            clock(drop.end),
            drop.source.to_string(),
            drop.destination.to_string(),
            protocol + &port,
            grouped(drop.packets),
            grouped(drop.bytes),
            cause,
        ]
    };
    Table::new(
        "<<<<>><",
        [
            "Drops (UTC)",
            "source",
            "destination",
            "to",
            "packets",
            "bytes",
            "by",
        ],
        drops.iter().map(cells),
    )
}
