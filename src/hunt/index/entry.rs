//! An index entry's bytes. docs/hunting.md gives the layout.

use std::fs::Metadata;
use std::time::UNIX_EPOCH;

use bytemuck::{Pod, Zeroable};

pub(super) const MAGIC: [u8; 8] = *b"BGHUNTIX";
/// Raise it too when a release finds addresses in frames in which the last one found none or others.
const VERSION: u64 = 1;

/// What shows that a file is no longer as it was. A program can set the time of modification back,
/// but not that of the last change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stamp {
    len: u64,
    modified_nanos: u64,
    changed_nanos: u64,
    inode: u64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let modified = file
            .modified()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        #[cfg_attr(not(unix), allow(unused_mut))]
        let mut stamp = Self {
            len: file.len(),
            modified_nanos: modified.unwrap_or_default().as_nanos() as u64,
            ..Self::default()
        };
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            stamp.changed_nanos =
                (i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec())) as u64;
            stamp.inode = file.ino();
        }
        stamp
    }
}

/// What a hunt tells of a file besides its hits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Contents {
    pub packets: u64,
    /// Of those, the ones that may be IP and have no addresses that we can read.
    pub undecoded: u64,
    /// And the ones in tunnels that were not opened, for want of `--decap`.
    pub in_tunnels: u64,
    /// The first is above the last if no packet has a time.
    pub first_nanos: u64,
    pub last_nanos: u64,
}

impl Contents {
    pub const NONE: Self = Self {
        packets: 0,
        undecoded: 0,
        in_tunnels: 0,
        first_nanos: u64::MAX,
        last_nanos: 0,
    };

    pub fn add(&mut self, more: Self) {
        self.packets += more.packets;
        self.undecoded += more.undecoded;
        self.in_tunnels += more.in_tunnels;
        self.first_nanos = self.first_nanos.min(more.first_nanos);
        self.last_nanos = self.last_nanos.max(more.last_nanos);
    }
}

/// In the machine's byte order. On a machine of the other order the version is wrong, so it is rebuilt.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u64,
    stamp: Stamp,
    contents: Contents,
    path_len: u64,
    v4_len: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry<'a> {
    pub stamp: Stamp,
    pub contents: Contents,
    pub path: &'a [u8],
    /// Packed addresses.
    pub v4: &'a [u8],
    pub v6: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            stamp: self.stamp,
            contents: self.contents,
            path_len: self.path.len() as u64,
            v4_len: self.v4.len() as u64,
        };
        let mut bytes = [bytemuck::bytes_of(&header), self.path, self.v4, self.v6].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if it is damaged, half written, or of another version.
    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (checked, checksum) = bytes.split_last_chunk()?;
        if crc32fast::hash(checked).to_le_bytes() != *checksum {
            return None;
        }
        let (header, path, rest) = split_start(checked)?;
        let (v4, v6) = rest.split_at_checked(header.v4_len.try_into().ok()?)?;
        Some(Self {
            stamp: header.stamp,
            contents: header.contents,
            path,
            v4,
            v6,
        })
    }

    /// The capture's path, from the first bytes of its entry.
    pub fn path_in(start: &[u8]) -> Option<&[u8]> {
        split_start(start).map(|(_, path, _)| path)
    }
}

fn split_start(bytes: &[u8]) -> Option<(Header, &[u8], &[u8])> {
    let (header, rest) = bytes.split_at_checked(size_of::<Header>())?;
    let header: Header = bytemuck::pod_read_unaligned(header);
    let (path, rest) = rest.split_at_checked(header.path_len.try_into().ok()?)?;
    (header.magic == MAGIC && header.version == VERSION).then_some((header, path, rest))
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = include_bytes!("../../../tests/fixtures/hunt-index-1");

    #[test]
    fn version_1_reads_and_is_still_what_is_written() {
        let entry = Entry::from_bytes(VERSION_1).unwrap();
        assert_eq!(
            (entry.path, entry.stamp.len, entry.contents.packets),
            (&b"/captures/a.pcap"[..], 1000, 7)
        );
        assert!(super::super::addresses::unpacked(entry.v4).eq([0xc000_0201, 0xcb00_7107]));
        assert!(super::super::addresses::unpacked(entry.v6).eq([0x2001_0db8 << 96 | 1]));
        assert_eq!(entry.to_bytes(), VERSION_1);
    }

    #[test]
    fn a_cut_a_changed_byte_or_another_version_is_no_entry() {
        for at in 0..VERSION_1.len() {
            let mut changed = VERSION_1.to_vec();
            changed[at] ^= 0x10;
            assert_eq!(Entry::from_bytes(&changed), None);
            assert_eq!(Entry::from_bytes(&VERSION_1[..at]), None);
        }
        let mut newer = VERSION_1[..VERSION_1.len() - 4].to_vec();
        newer[MAGIC.len()] += 1;
        newer.extend(crc32fast::hash(&newer).to_le_bytes());
        assert_eq!(Entry::from_bytes(&newer), None);
    }
}
