//! gzip and zstd, told apart by their first bytes.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

enum Compression {
    Gzip,
    Zstd,
}

fn compression(start: &[u8]) -> Option<Compression> {
    match start {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        // The second form is a skippable frame, with which pzstd starts its files.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Some(Compression::Zstd)
        }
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
    }
}
