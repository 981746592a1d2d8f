//! A filter and its exact table, laid out in one BPF array as `filter.bpf.c` reads them.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::IterableMap;

use super::{OwnedArray, failed};
use crate::bloom::BitArray;
use crate::policy::{Screen, Tables};
use crate::{Result, Timestamp};

const CELL_LEN: usize = 64;
pub(super) const PAGE_LEN: usize = 4 << 20;
const MMAPABLE: u32 = 1 << 10;
const INNER_MAP: u32 = 1 << 12;

pub(super) type Image = OwnedArray<[u64; PAGE_LEN / 8]>;

/// Hands out runs of whole cells, in order.
struct Cells<'a> {
    rest: &'a mut [u8],
    at: u32,
}

impl Cells<'_> {
    /// Writes `items` from the next free cell on, and returns its position.
    fn put<T: bytemuck::Pod>(&mut self, len: usize, items: impl Iterator<Item = T>) -> u32 {
        let (start, cells) = (self.at, cells_for::<T>(len));
        let (run, rest) = std::mem::take(&mut self.rest).split_at_mut(cells * CELL_LEN);
        bytemuck::cast_slice_mut(run)
            .iter_mut()
            .zip(items)
            .for_each(|(place, item)| *place = item);
        (self.rest, self.at) = (rest, start + cells as u32);
        start
    }

    fn put_bits(&mut self, bits: &BitArray) -> u32 {
        self.put(
            bits.words().len(),
            bits.words().iter().map(|word| word.load(Relaxed)),
        )
    }
}

fn cells_for<T>(len: usize) -> usize {
    (len * size_of::<T>()).div_ceil(CELL_LEN)
}

/// The array is filled through a mapping before any program can see it.
pub(super) fn create(screen: &Screen, tables: &Tables) -> Result<Image> {
    const DOING: &str = "making the kernel's tables";
    let ((filter, keys), [v4_cover, v6_cover], Tables { v4, v6 }) =
        (screen.filter.parts(), &screen.covers, tables);
    // After each family's spans comes one without a value, which matches nothing.
    let (v4_len, v6_len) = (v4.spans().len() + 1, v6.spans().len() + 1);
    let bitmaps =
        [filter, &v4_cover.words, &v6_cover.words].map(|bits| cells_for::<u64>(bits.words().len()));
    let count = 1
        + bitmaps.iter().sum::<usize>()
        + cells_for::<u32>(v4.index.len())
        + cells_for::<u32>(v6.index.len())
        + cells_for::<[u32; 4]>(v4_len)
        + v6_len;
    let pages = (count * CELL_LEN).div_ceil(PAGE_LEN);
    let image = Image::create(pages.try_into().unwrap_or(u32::MAX), MMAPABLE | INNER_MAP)
        .map_err(failed(DOING))?;
    // SAFETY: nothing else has the new array yet, and its size never changes.
    let mut mapping = unsafe {
        memmap2::MmapOptions::new()
            .len(count * CELL_LEN)
            .map_mut(&image.map().fd().as_fd())
    }
    .map_err(failed(DOING))?;

    let (header, rest) = mapping.split_at_mut(CELL_LEN);
    let mut cells = Cells { rest, at: 1 };
    let halves = |address: u128| [(address >> 64) as u64, address as u64];
    let v6_spans = v6.spans().iter().map(|span| {
        [
            halves(span.first),
            halves(span.last),
            [span.value.into(), 0],
            [0; 2],
        ]
    });
    let boot_time = boot_time();
    let fields = [
        keys[0],
        keys[1],
        filter.words().len() as u32,
        cells.put_bits(filter),
        cells.put_bits(&v4_cover.words),
        cells.put(v4.index.len(), v4.index.iter().copied()),
        cells.put(
            v4_len,
            v4.spans()
                .iter()
                .map(|span| [span.first, span.last, span.value, 0])
                .chain([[u32::MAX, u32::MAX, 0, 0]]),
        ),
        v4_cover.bits | v4.index_bits << 8,
        cells.put_bits(&v6_cover.words),
        cells.put(v6.index.len(), v6.index.iter().copied()),
        cells.put(
            v6_len,
            v6_spans.chain([[[u64::MAX; 2], [u64::MAX; 2], [0; 2], [0; 2]]]),
        ),
        v6_cover.bits | v6.index_bits << 8 | screen.grain.wide_len << 16,
        boot_time as u32,
        (boot_time >> 32) as u32,
    ];
    header[..size_of_val(&fields)].copy_from_slice(bytemuck::bytes_of(&fields));
    Ok(image)
}

/// When the kernel's boot clock read zero, in nanoseconds since 1970.
fn boot_time() -> u64 {
    let mut up = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a `timespec`, and every Linux with XDP has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut up) };
    Timestamp::now()
        .nanos()
        .unwrap_or(0)
        .wrapping_sub(up.tv_sec as u64 * 1_000_000_000 + up.tv_nsec as u64)
}
