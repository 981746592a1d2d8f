//! Mends the end of a file that is added to, in case a crash or a full disk tore its last record.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

/// The type of the block that a pcapng section starts with, which reads the same in both byte orders.
const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const BIG_ENDIAN_MARK: [u8; 4] = [0x1a, 0x2b, 0x3c, 0x4d];
/// A block's type, its length, and its length again.
const MIN_BLOCK_LEN: u64 = 12;

/// Ends the last line. It isn't cut off, since it may be whole and only lack its end.
pub(super) fn end_last_line(path: &Path, file: &mut File) -> io::Result<()> {
    let mut reader = File::open(path)?;
    reader.seek(SeekFrom::End(-1))?;
    if read_array(&mut reader)? != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(())
}

/// Whether a file is empty, or starts as pcapng does.
pub(super) fn can_take_a_section(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut start)?;
    Ok(SECTION.starts_with(&start))
}

/// Cuts off a pcapng block that runs past the end of the file, and never anything else.
pub(super) fn cut_last_block(path: &Path, file: &File) -> io::Result<()> {
    let file_len = file.metadata()?.len();
    let mut reader = BufReader::new(File::open(path)?);
    if ends_in_a_whole_block(&mut reader, file_len).unwrap_or(false) {
        return Ok(());
    }
    reader.rewind()?;
    let mut start = 0;
    let mut is_big_endian = false;
    while file_len - start >= MIN_BLOCK_LEN {
        let [kind, len_field, mark]: [[u8; 4]; 3] = bytemuck::cast(read_array::<12>(&mut reader)?);
        if kind == SECTION {
            is_big_endian = mark == BIG_ENDIAN_MARK;
        }
        let len = if is_big_endian {
            u32::from_be_bytes(len_field)
        } else {
            u32::from_le_bytes(len_field)
        };
        let len = u64::from(len);
        if len > file_len - start {
            break;
        }
        // From after the three fields to the copy of the length at the block's end.
        reader.seek_relative(len as i64 - 16)?;
        if len < MIN_BLOCK_LEN || read_array(&mut reader)? != len_field {
            return Ok(());
        }
        start += len;
    }
    file.set_len(start)
}

/// Spares a sound file of ours, which is little-endian, a walk from its start.
fn ends_in_a_whole_block(reader: &mut BufReader<File>, file_len: u64) -> io::Result<bool> {
    reader.seek(SeekFrom::End(-4))?;
    let len_field = read_array(reader)?;
    let len = u64::from(u32::from_le_bytes(len_field));
    if !(MIN_BLOCK_LEN..=file_len).contains(&len) || !len.is_multiple_of(4) {
        return Ok(false);
    }
    reader.seek(SeekFrom::Start(file_len - len))?;
    let [kind, first_len_field]: [[u8; 4]; 2] = bytemuck::cast(read_array::<8>(reader)?);
    // A packet's own two lengths are equal too, so the type is checked as well.
    let is_ours = kind == SECTION || matches!(u32::from_le_bytes(kind), 1 | 6);
    Ok(is_ours && first_len_field == len_field)
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;
    use crate::capture::{CaptureFormat, CaptureWriter, Frame};
    use crate::packet::LinkType;

    fn pcapng(packets: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = CaptureWriter::new(&mut bytes, CaptureFormat::PCAPNG).unwrap();
        for _ in 0..packets {
            writer
                .write(&Frame::new(
                    LinkType::ETHERNET,
                    Timestamp::new(1, 0),
                    &[7; 60],
                ))
                .unwrap();
        }
        bytes
    }

    fn mended(bytes: &[u8]) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        cut_last_block(file.path(), file.as_file()).unwrap();
        std::fs::read(file.path()).unwrap()
    }

    #[test]
    fn a_block_that_is_cut_anywhere_goes_and_nothing_else_does() {
        let (two, three) = (pcapng(2), pcapng(3));
        for len in two.len()..three.len() {
            assert_eq!(mended(&three[..len]), two, "{len}");
        }
        assert_eq!(mended(&three), three);
        let torn_in_the_middle = [&three[..three.len() - 9], &three[..three.len() - 5]].concat();
        assert_eq!(mended(&torn_in_the_middle), torn_in_the_middle);
    }
}
