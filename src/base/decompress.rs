//! gzip, zstd and lz4, told apart by their first bytes.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use flate2::read::MultiGzDecoder;

pub(crate) const ZIP_MARK: &[u8] = b"PK\x03\x04";
/// Real lists shrink to no less than a fiftieth.
const MAX_TEXT_RATIO: u64 = 250;

enum Compression {
    Gzip,
    Zstd,
    Lz4,
}

fn compression(start: &[u8]) -> Option<Compression> {
    match start {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        // The second form is a skippable frame, with which pzstd starts its files.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Some(Compression::Zstd)
        }
        // The second form is the legacy frame of `lz4 -l`.
        [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Some(Compression::Lz4),
        _ => None,
    }
}

/// Whether a file whose first four bytes are `start` has to be unpacked.
pub(crate) fn is_compressed(start: &[u8]) -> bool {
    compression(start).is_some()
}

/// Reads `input` as it is, or through its decompressor.
pub(crate) fn decompressed<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    let compression = compression(&start);
    let whole = Cursor::new(start).chain(input);
    match compression {
        None => Ok(Box::new(whole)),
        Some(Compression::Gzip) => Ok(Box::new(MultiGzDecoder::new(whole))),
        #[cfg(feature = "zstd")]
        Some(Compression::Zstd) => Ok(Box::new(zstd::Decoder::new(whole)?)),
        #[cfg(not(feature = "zstd"))]
        Some(Compression::Zstd) => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "this is zstd, and bloomgate was built without the `zstd` feature",
        )),
        #[cfg(feature = "lz4")]
        Some(Compression::Lz4) => Ok(Box::new(super::lz4::Frames::new(whole))),
        #[cfg(not(feature = "lz4"))]
        Some(Compression::Lz4) => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "this is lz4, and bloomgate was built without the `lz4` feature",
        )),
    }
}

/// Refuses the packed formats that would be read as garbage. Says whether the input is in one of ours.
pub(crate) fn refuse_other_packing(mut input: impl Read) -> io::Result<(bool, impl Read)> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    // A text may start as bzip2 does, so the mark of its first block or of its end is checked too.
    if start.starts_with(b"BZh") {
        input.by_ref().take(2).read_to_end(&mut start)?;
    }
    let other = match start[..] {
        [b'P', b'K', 3, 4] | [b'P', b'K', 5, 6] => Some("zip"),
        [0xfd, b'7', b'z', b'X'] => Some("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A'] | [b'B', b'Z', b'h', _, 0x17, 0x72] => {
            Some("bzip2")
        }
        [b'7', b'z', 0xbc, 0xaf] => Some("7z"),
        _ => None,
    };
    if let Some(format) = other {
        let message =
            format!("this is packed as {format}, which is not read here; unpack it first");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok((is_compressed(&start), Cursor::new(start).chain(input)))
}

/// As [`decompressed`], for a text that is kept in memory.
pub(crate) fn decompressed_text<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (is_packed, whole) = refuse_other_packing(input)?;
    if !is_packed {
        return Ok(Box::new(whole));
    }
    let packed_len = Rc::new(Cell::new(0));
    let unpacked = decompressed(Counted {
        reader: whole,
        len: Rc::clone(&packed_len),
    })?;
    Ok(Box::new(Bounded {
        unpacked,
        unpacked_len: 0,
        packed_len,
    }))
}

/// The most text that this many packed bytes may give. A few kilobytes could otherwise hold gigabytes.
pub(crate) fn max_unpacked_len(packed_len: u64) -> u64 {
    (16 << 20) + MAX_TEXT_RATIO * packed_len
}

struct Counted<R> {
    reader: R,
    len: Rc<Cell<u64>>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        self.len.set(self.len.get() + len as u64);
        Ok(len)
    }
}

struct Bounded<R> {
    unpacked: R,
    unpacked_len: u64,
    packed_len: Rc<Cell<u64>>,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.unpacked.read(buffer)?;
        self.unpacked_len += len as u64;
        if self.unpacked_len > max_unpacked_len(self.packed_len.get()) {
            let message = format!(
                "it unpacks to more than {MAX_TEXT_RATIO} times its size, which is the limit; if that is right, unpack it first"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(len)
    }
}
