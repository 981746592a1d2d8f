//! JSON and JSON Lines, in which every string value that is wholly an entry is one.
//!
//! The document is streamed, because cloud providers publish megabytes on a single line.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, Read};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::line::Reading;
use super::reader::{MAX_LINE_LEN, MAX_LINES, Reader};
use super::token;
use crate::Result;
use crate::base::error::bail;

/// Whether text starts as JSON does, and not as `[2001:db8::1]:80` or nft's `{ 1.2.3.4 }` do.
pub(super) fn starts(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'"' | b'{' | b'[' | b']'))
    )
}

pub(super) fn read(reader: &mut Reader<'_>, input: impl BufRead) -> Result<()> {
    let place = Place {
        line: Cell::new(1),
        since_value: Cell::new(0),
        after_cr: Cell::new(false),
    };
    let mut parser = serde_json::Deserializer::from_reader(Tracked {
        input,
        place: &place,
    });
    let mut walk = Walk {
        reader,
        place: &place,
        refusal: None,
    };
    // `end` fails as long as another document follows.
    while parser.end().is_err() {
        if let Err(error) = (&mut walk).deserialize(&mut parser) {
            match walk.refusal {
                Some(refusal) => return Err(refusal),
                None => bail!(
                    InvalidData,
                    "{}:{}: broken JSON, so nothing of the list was loaded: {error}",
                    walk.reader.origin,
                    place.line.get()
                ),
            }
        }
    }
    Ok(())
}

/// How far the parser has read. It takes one byte at a time, so this is exact.
struct Place {
    line: Cell<u32>,
    since_value: Cell<usize>,
    after_cr: Cell<bool>,
}

struct Tracked<'a, R> {
    input: R,
    place: &'a Place,
}

impl<R: BufRead> Read for Tracked<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Place {
            line,
            since_value,
            after_cr,
        } = self.place;
        if since_value.get() > MAX_LINE_LEN || line.get() > MAX_LINES {
            return Err(io::Error::other(format!(
                "a value is longer than {} MiB, or the lines never end",
                MAX_LINE_LEN >> 20
            )));
        }
        let (Some(&byte), Some(slot)) = (self.input.fill_buf()?.first(), buffer.first_mut()) else {
            return Ok(0);
        };
        self.input.consume(1);
        *slot = byte;
        since_value.set(since_value.get() + 1);
        let was_cr = after_cr.replace(byte == b'\r');
        line.set(line.get() + u32::from(byte == b'\r' || byte == b'\n' && !was_cr));
        Ok(1)
    }
}

struct Walk<'a, 'b> {
    reader: &'a mut Reader<'b>,
    place: &'a Place,
    refusal: Option<crate::Error>,
}

impl Walk<'_, '_> {
    fn value<E: de::Error>(&mut self, text: &[u8], reading: Reading) -> Result<(), E> {
        self.place.since_value.set(0);
        self.reader
            .record(self.place.line.get(), text, reading)
            .map_err(|refusal| E::custom(self.refusal.insert(refusal)))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        let text = text.trim().as_bytes();
        let reading = match token::entry(text) {
            Ok(entry) => Reading::Entry(entry),
            Err(reason) if token::is_broken_entry(text) => Reading::Rejected(reason),
            Err(_) => Reading::Ignored,
        };
        self.value(text, reading)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        self.value(b"", Reading::Blank)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            let reading = match token::entry(name.as_bytes()) {
                Ok(_) => Reading::Rejected(
                    "only values are read, and this is a member's name; `jq -r 'keys[]'` lists those",
                ),
                Err(_) => Reading::Ignored,
            };
            self.value(name.as_bytes(), reading)?;
            members.next_value_seed(&mut *self)?;
        }
        self.value(b"", Reading::Blank)
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.value(b"", Reading::Ignored)
    }
}
