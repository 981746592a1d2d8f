//! Capture through a TPACKET_V3 ring: no system call and no copy for a packet.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use libc::SOL_PACKET;

use super::linux::{Blocks, PacketSocket, index_of};
use super::offload::{Longest, OffloadWatch};
use super::repeats::RepeatFilter;
use super::ring_packet::PacketHeader;
use super::{ANY, LiveCapture};
use crate::Result;
use crate::base::log::{note, warn};
use crate::base::sync::lock;
use crate::capture::{Batch, Progress, Source};
use crate::packet::BATCH;

/// Also the limit on what is captured of one packet.
const BLOCK_LEN: usize = 256 << 10;
/// For each interface, shared among its threads: 64 MiB.
const BLOCKS: usize = 256;
const MIN_BLOCKS: usize = 64;
/// A block that isn't full is handed over after this many milliseconds.
const BLOCK_TIMEOUT: u32 = 10;
/// Room before each packet, for the VLAN tag or cooked header that may be put there.
const HEADROOM: u32 = 16;
/// What is kept of a packet that only gets a verdict and a flow.
const HEADERS_LEN: u32 = 2048;

/// The number of an interface's fanout group.
type Group = Arc<Mutex<Option<u32>>>;

struct Ring {
    name: String,
    settings: LiveCapture,
    group: Group,
    socket: PacketSocket,
    blocks: Blocks,
    dropped: u64,
    /// Only one of an interface's threads speaks of it.
    speaks: bool,
    down: bool,
    /// Only `any` has one.
    repeats: Option<RepeatFilter>,
    offload: OffloadWatch,
}

pub(super) fn open(name: &str, settings: &LiveCapture) -> io::Result<Vec<Box<dyn Source>>> {
    let group = Group::default();
    let index = index_of(name).ok_or(io::ErrorKind::NotFound)?;
    let offload = OffloadWatch::default();
    let sockets: Vec<_> = (0..settings.threads)
        .map(|_| connect(index, settings, &group))
        .collect::<io::Result<_>>()?;
    let start = |(number, (socket, blocks)): (usize, (PacketSocket, Blocks))| {
        // Only now, since a socket that hasn't joined its group gets every packet.
        let repeats = if name == ANY {
            Some(RepeatFilter::attach(&socket, snap_len(settings))?)
        } else {
            socket.accept(snap_len(settings))?;
            None
        };
        let ring = Ring {
            name: name.into(),
            settings: settings.clone(),
            group: group.clone(),
            socket,
            blocks,
            dropped: 0,
            speaks: number == 0,
            down: false,
            repeats,
            offload: offload.clone(),
        };
        Ok(Box::new(ring) as Box<dyn Source>)
    };
    sockets.into_iter().enumerate().map(start).collect()
}

fn snap_len(settings: &LiveCapture) -> u32 {
    if settings.whole_packets {
        u32::MAX
    } else {
        HEADERS_LEN
    }
}

fn connect(
    index: u32,
    settings: &LiveCapture,
    group: &Group,
) -> io::Result<(PacketSocket, Blocks)> {
    let socket = PacketSocket::new()?;
    let count = (BLOCKS / settings.threads).max(MIN_BLOCKS);
    socket.set(
        SOL_PACKET,
        libc::PACKET_VERSION,
        &[libc::tpacket_versions::TPACKET_V3 as u32],
    )?;
    socket.set(SOL_PACKET, libc::PACKET_RESERVE, &[HEADROOM])?;
    // A `tpacket_req3`. Frames have no fixed size in this version, so each block counts as one.
    socket.set(
        SOL_PACKET,
        libc::PACKET_RX_RING,
        &[
            BLOCK_LEN as u32,
            count as u32,
            BLOCK_LEN as u32,
            count as u32,
            BLOCK_TIMEOUT,
            0,
            0,
        ],
    )?;
    let blocks = Blocks::map(&socket, BLOCK_LEN, count)?;
    socket.bind(index)?;
    if settings.promiscuous {
        // A `packet_mreq`, whose second word is a 16-bit type and then a zero length.
        socket.set(
            SOL_PACKET,
            libc::PACKET_ADD_MEMBERSHIP,
            &[
                index,
                bytemuck::cast([libc::PACKET_MR_PROMISC as u16, 0]),
                0,
                0,
            ],
        )?;
    }
    if settings.threads > 1 {
        let mut group = lock(group);
        // The hash is symmetric, so a flow's packets stay in order on one thread.
        let join = |request: u32| {
            socket.set(
                SOL_PACKET,
                libc::PACKET_FANOUT,
                &[request | libc::PACKET_FANOUT_HASH << 16],
            )
        };
        // The group of an interface that is gone turns a socket down.
        if group.is_none_or(|number| join(number).is_err()) {
            join(libc::PACKET_FANOUT_FLAG_UNIQUEID << 16)?;
        }
        *group = Some(socket.get::<1>(libc::PACKET_FANOUT)?[0] & 0xffff);
    }
    Ok((socket, blocks))
}

impl Source for Ring {
    fn read(&mut self, deliver: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
        if let Some(repeats) = &mut self.repeats {
            repeats.refresh_if_due(&self.socket);
        }
        let mut longest = Longest::default();
        if self
            .blocks
            .read_next(|block| longest = walk(block, deliver))
        {
            self.offload.see(longest);
            if std::mem::take(&mut self.down) && self.speaks {
                note(format_args!("{} is up again", self.name));
            }
            return Ok(Progress::More);
        }
        if self.socket.wait() {
            return Ok(Progress::More);
        }
        if self.socket.went_down() && !std::mem::replace(&mut self.down, true) && self.speaks {
            warn(format_args!(
                "{} is down; capture resumes when it is up",
                self.name
            ));
        }
        // The kernel resumes by itself, unless the interface was gone meanwhile.
        if self.down
            && self.socket.has_lost_its_interface()
            && let Some(index) = index_of(&self.name)
            && let Ok((socket, blocks)) = connect(index, &self.settings, &self.group)
            && socket.accept(snap_len(&self.settings)).is_ok()
        {
            self.dropped();
            self.socket = socket;
            self.blocks = blocks;
        }
        Ok(Progress::Idle)
    }

    fn dropped(&mut self) -> u64 {
        self.dropped += self.socket.take_drops();
        self.dropped
    }
}

/// Delivers the packets of a block, which starts after its status word.
fn walk(block: &mut [u8], deliver: &mut dyn FnMut(Batch<'_>)) -> Longest {
    let [count, first]: [u32; 2] = bytemuck::pod_read_unaligned(&block[..8]);
    let mut rest = &mut block[first as usize - Blocks::HEAD..];
    let mut frames = Vec::with_capacity(BATCH);
    let mut arrived = Instant::now();
    let mut longest = Longest::default();
    for left in (0..count).rev() {
        let header = PacketHeader::at_start_of(rest);
        let len = match left {
            0 => rest.len(),
            _ => header.next_offset as usize,
        };
        let (packet, after) = rest.split_at_mut(len);
        rest = after;
        frames.extend(header.frame(packet));
        // Loopback's frames really are long, and would hide those of other interfaces.
        if header.wire_len > longest.len && header.hardware != libc::ARPHRD_LOOPBACK {
            longest.len = header.wire_len;
            longest.interface_index = header.interface_index;
        }
        if frames.len() == BATCH || left == 0 && !frames.is_empty() {
            deliver(Batch::new(&frames, arrived));
            frames.clear();
            arrived = Instant::now();
        }
    }
    longest
}
