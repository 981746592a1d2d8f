//! The BPF calls that aya lacks, behind safe types.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use aya::maps::MapData;
use memmap2::{MmapOptions, MmapRaw};

use super::layout::CpuCounts;
use crate::Timestamp;
use crate::base::time::NANOS_PER_SECOND;

// SAFETY: it is `bytemuck::Pod`, which promises all that aya's trait does.
unsafe impl aya::Pod for CpuCounts {}

/// The start of a BPF array, mapped into this process.
pub(super) struct Mapping(MmapRaw);

impl Mapping {
    pub fn new(array: &MapData, len_bytes: usize) -> io::Result<Self> {
        MmapOptions::new()
            .len(len_bytes)
            .map_raw(&array.fd().as_fd())
            .map(Self)
    }

    /// Atomic, since the kernel program may read or write them at any time.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, an array never shrinks,
        // and this process makes only atomic accesses to it.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

/// Where on an interface a program runs. The values are linux/if_link.h's.
#[derive(Debug, Clone, Copy)]
pub(super) enum Mode {
    Generic = 1 << 1,
    Native = 1 << 2,
}

/// Holds a program on an interface. The kernel detaches it when this goes, or the process does.
///
/// aya's own link is closed when an update fails, which would leave the interface open.
pub(super) struct Link(OwnedFd);

impl Link {
    /// Never replaces another program.
    pub fn attach(program: BorrowedFd<'_>, interface_index: u32, mode: Mode) -> io::Result<Self> {
        const LINK_CREATE: libc::c_int = 28;
        const ATTACH_TYPE_XDP: u32 = 37;
        let request = [
            program.as_raw_fd() as u32,
            interface_index,
            ATTACH_TYPE_XDP,
            mode as u32,
        ];
        let descriptor = bpf(LINK_CREATE, request)?;
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    /// Swaps the program, so that each packet meets the old one or the new.
    pub fn update(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        const LINK_UPDATE: libc::c_int = 29;
        bpf(
            LINK_UPDATE,
            [self.0.as_raw_fd() as u32, program.as_raw_fd() as u32, 0, 0],
        )
        .map(drop)
    }
}

/// bpf(2), for the commands whose request is four words with no pointer among them.
fn bpf(command: libc::c_int, request: [u32; 4]) -> io::Result<libc::c_int> {
    // SAFETY: the pointer and the length are those of `request`, which the kernel only reads.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            request.as_ptr(),
            size_of_val(&request),
        )
    };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result as libc::c_int)
    }
}

/// When the kernel's boot clock read zero, in nanoseconds since 1970.
pub(super) fn boot_time() -> u64 {
    let mut up = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a `timespec`, and every Linux with XDP has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut up) };
    let up_nanos = up.tv_sec as u64 * NANOS_PER_SECOND + up.tv_nsec as u64;
    Timestamp::now().nanos().unwrap_or(0).wrapping_sub(up_nanos)
}
