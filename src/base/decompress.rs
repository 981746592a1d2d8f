//! gzip and zstd, told apart by their first bytes.

use std::io::{self, Chain, Cursor, Read};

use flate2::read::MultiGzDecoder;
use itertools::Either::{self, Left, Right};

type Whole<R> = Chain<Cursor<Vec<u8>>, R>;
type Unpacker<R> = Either<MultiGzDecoder<R>, zstd::Decoder<'static, io::BufReader<R>>>;

/// Reads `input` as it is, or through its decompressor.
pub(crate) fn decompressed<R: Read>(
    mut input: R,
) -> io::Result<Either<Whole<R>, Unpacker<Whole<R>>>> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(input);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Right(Left(MultiGzDecoder::new(whole))),
        // The second form is a skippable frame, with which pzstd starts its files.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Right(Right(zstd::Decoder::new(whole)?))
        }
        _ => Left(whole),
    })
}
