//! The body of a download: unpacked, bounded, and copied while the list is read from it.

use std::io::{self, Read, Write};

use ureq::http::{Response, header};

use super::request::{explain, header_text};
use crate::base::atomic_file::AtomicWriteFile;
use crate::base::decompress::decompressed_text;

const MAX_BYTES: u64 = 1 << 30;

pub(super) struct Body {
    bytes: Box<dyn Read>,
    /// The server said where the body ends, so a cut is noticed.
    is_framed: bool,
    len: u64,
    first_byte: u8,
    last_byte: u8,
    /// The copy for the cache, or why writing it failed.
    pub copy: Option<io::Result<AtomicWriteFile>>,
}

impl Body {
    pub fn new(
        response: Response<ureq::Body>,
        copy: Option<io::Result<AtomicWriteFile>>,
    ) -> io::Result<Self> {
        // Unpacked here and not by ureq, which would hide whether the body's length was given.
        let is_gzip = header_text(&response, header::CONTENT_ENCODING)
            .is_some_and(|coding| coding.to_lowercase().ends_with("gzip"));
        let is_framed = is_gzip
            || response.headers().contains_key(header::CONTENT_LENGTH)
            || response.headers().contains_key(header::TRANSFER_ENCODING);
        let bytes = response.into_body().into_reader();
        Ok(Self {
            bytes: if is_gzip {
                decompressed_text(bytes).map_err(cut_short)?
            } else {
                Box::new(bytes)
            },
            is_framed,
            len: 0,
            first_byte: 0,
            last_byte: 0,
            copy,
        })
    }

    /// What is left of `192.0.2.0/24` could be `192.0.2.0/2`. Files in gzip and zstd check themselves.
    pub fn may_be_cut_within_an_entry(&self) -> bool {
        !self.is_framed
            && !matches!(self.first_byte, 0x1f | 0x28)
            && (self.last_byte.is_ascii_hexdigit() || b".:/-".contains(&self.last_byte))
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(buffer).map_err(cut_short)?;
        let Some(&last_byte) = buffer[..len].last() else {
            return Ok(0);
        };
        if self.len == 0 {
            self.first_byte = buffer[0];
        }
        self.last_byte = last_byte;
        self.len += len as u64;
        if self.len > MAX_BYTES {
            let limit = MAX_BYTES >> 30;
            return Err(io::Error::other(format!(
                "the download is over {limit} GiB, which is the limit"
            )));
        }
        if let Some(Ok(copy)) = &mut self.copy
            && let Err(error) = copy.write_all(&buffer[..len])
        {
            self.copy = Some(Err(error));
        }
        Ok(len)
    }
}

fn cut_short(error: io::Error) -> io::Error {
    io::Error::other(format!(
        "the download was cut short: {}",
        explain(&error.into())
    ))
}
