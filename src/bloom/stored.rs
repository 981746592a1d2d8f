//! The classic filter's file format, which `docs/filters.md` specifies.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::classic::{ClassicFilter, KeyHasher, Shape};
use super::sizing::{MAX_BITS, MAX_HASHES};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::text::grouped;

const MAGIC: [u8; 8] = *b"\x89BGF\r\n\x1a\n";
pub(crate) const VERSION: u32 = 1;
/// Seven words of fields, and one for their checksum.
const HEADER_LEN: usize = 64;
const CHUNK_WORDS: usize = 1 << 15;

impl ClassicFilter {
    /// Writes the filter in the format of `bloomgate filter`, which every later release reads.
    ///
    /// # Errors
    /// When `output` fails.
    pub fn write_to(&self, mut output: impl Write) -> io::Result<()> {
        let Shape {
            bits,
            hashes,
            hasher: KeyHasher(key),
            planned_items,
            planned_fp_rate,
        } = self.shape;
        let fields = [
            u64::from_le_bytes(MAGIC),
            u64::from(hashes) << 32 | u64::from(VERSION),
            bits,
            key[0],
            key[1],
            planned_items,
            planned_fp_rate.to_bits(),
        ];
        let fields = fields.map(u64::to_le_bytes);
        output.write_all(fields.as_flattened())?;
        output.write_all(&u64::from(crc32fast::hash(fields.as_flattened())).to_le_bytes())?;
        let mut checksum = crc32fast::Hasher::new();
        for words in self.array.words().chunks(CHUNK_WORDS) {
            let bytes: Vec<_> = words
                .iter()
                .map(|word| word.load(Relaxed).to_le_bytes())
                .collect();
            checksum.update(bytes.as_flattened());
            output.write_all(bytes.as_flattened())?;
        }
        output
            .write_all(&checksum.finalize().to_le_bytes())
            .and_then(|()| output.flush())
    }

    /// Reads what [`Self::write_to`] wrote. Memory is taken only as the bits arrive.
    ///
    /// # Errors
    /// When the input is no filter, is damaged or cut short, or comes from a later release.
    pub fn read_from(input: impl Read) -> Result<Self> {
        Self::read_named("the stored filter", input, None)
    }

    /// As [`Self::read_from`], checking first that the input's length, if known, is the right one.
    pub(crate) fn read_named(name: &str, mut input: impl Read, len: Option<u64>) -> Result<Self> {
        let shape = read_header(name, &mut input)?;
        let needed = HEADER_LEN as u64 + 8 * shape.bits.div_ceil(64) + 4;
        if let Some(len) = len.filter(|&len| len != needed) {
            let fault = if len < needed { "cut short" } else { "damaged" };
            bail!(
                InvalidData,
                "{name}: the filter is {fault}: it has {} bytes, and its header calls for {}",
                grouped(len),
                grouped(needed)
            );
        }
        let (mut filter, mut checksum, mut bytes) = (
            Self::empty(shape).at(name)?,
            crc32fast::Hasher::new(),
            vec![[0; 8]; CHUNK_WORDS],
        );
        let mut read = |buffer: &mut [u8]| match input.read_exact(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                bail!(InvalidData, "{name}: the filter is cut short")
            }
            outcome => outcome.at(name),
        };
        let words = filter.array.words().len();
        for start in (0..words).step_by(CHUNK_WORDS) {
            let bytes = &mut bytes[..CHUNK_WORDS.min(words - start)];
            read(bytes.as_flattened_mut())?;
            checksum.update(bytes.as_flattened());
            for (at, word) in (start..).zip(bytes) {
                filter.array.set_exclusive(at, u64::from_le_bytes(*word));
            }
        }
        let mut stored = [0; 4];
        read(&mut stored)?;
        let spare_bits =
            filter.array.words()[words - 1].load(Relaxed) >> ((shape.bits - 1) % 64) >> 1;
        if u32::from_le_bytes(stored) != checksum.finalize() || spare_bits != 0 {
            bail!(
                InvalidData,
                "{name}: the filter is damaged: its bits don't match their checksum; build it again"
            );
        }
        Ok(filter)
    }
}

fn read_header(name: &str, input: &mut impl Read) -> Result<Shape> {
    let mut header = Vec::new();
    input
        .take(HEADER_LEN as u64)
        .read_to_end(&mut header)
        .at(name)?;
    if !header.starts_with(&MAGIC) {
        bail!(
            InvalidData,
            "{name}: this is no filter file; `bloomgate filter build` makes one"
        );
    }
    let Ok(words) = <[[u8; 8]; 8]>::try_from(header.as_chunks().0) else {
        bail!(
            InvalidData,
            "{name}: the filter is cut short, within its header"
        )
    };
    let [
        _,
        version_and_hashes,
        bits,
        key_0,
        key_1,
        planned_items,
        planned_fp_rate,
        checksum,
    ] = words.map(u64::from_le_bytes);
    let (version, hashes) = (version_and_hashes as u32, (version_and_hashes >> 32) as u32);
    if version > VERSION {
        bail!(
            InvalidData,
            "{name}: its format is version {version}, which is newer than version {VERSION}, the last that this bloomgate reads; upgrade bloomgate"
        );
    }
    let in_range =
        version > 0 && (1..=MAX_BITS).contains(&bits) && (1..=MAX_HASHES).contains(&hashes);
    if checksum != u64::from(crc32fast::hash(&header[..HEADER_LEN - 8])) || !in_range {
        bail!(
            InvalidData,
            "{name}: the filter is damaged: its header doesn't match its checksum, or makes no sense; build it again"
        );
    }
    Ok(Shape {
        bits,
        hashes,
        hasher: KeyHasher([key_0, key_1]),
        planned_items,
        planned_fp_rate: f64::from_bits(planned_fp_rate),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keys `key 0` to `key 99`, at a rate of 1e-6 with seed 1.
    const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/filter-v1.bloom");

    #[test]
    fn a_file_of_format_version_1_opens_and_is_what_its_seed_gives() {
        let (stored, rebuilt) = (
            ClassicFilter::read_from(FIXTURE).unwrap(),
            ClassicFilter::with_seed(100, 1e-6, 1).unwrap(),
        );
        for number in 0..1000 {
            assert_eq!(
                stored.may_contain_bytes(format!("key {number}").as_bytes()),
                number < 100
            );
        }
        rebuilt.merge(&stored).unwrap();
        let mut written = Vec::new();
        rebuilt.write_to(&mut written).unwrap();
        assert_eq!(written, FIXTURE);
    }

    #[test]
    fn every_cut_and_every_flipped_byte_is_refused() {
        for at in 0..FIXTURE.len() {
            let mut flipped = FIXTURE.to_vec();
            flipped[at] ^= 0x10;
            assert!(
                ClassicFilter::read_from(&flipped[..]).is_err()
                    && ClassicFilter::read_from(&FIXTURE[..at]).is_err(),
                "byte {at}"
            );
        }
    }
}
