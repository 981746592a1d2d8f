//! Capture through a TPACKET_V3 ring: no system call and no copy for a packet.

use std::io;
use std::mem::offset_of;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use libc::{SOL_PACKET, sockaddr_ll, tpacket3_hdr};

use super::LiveCapture;
use super::linux::{Blocks, PacketSocket, index_of};
use crate::base::log::{note, warn};
use crate::base::sync::lock;
use crate::capture::{Batch, Direction, Frame, Progress, Source};
use crate::packet::BATCH;
use crate::packet::LinkType;
use crate::{Result, Timestamp};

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
}

pub(super) fn open(name: &str, settings: &LiveCapture) -> io::Result<Vec<Box<dyn Source>>> {
    let (group, index) = (
        Group::default(),
        index_of(name).ok_or(io::ErrorKind::NotFound)?,
    );
    let sockets: Vec<_> = (0..settings.threads)
        .map(|_| connect(index, settings, &group))
        .collect::<io::Result<_>>()?;
    let start = |(number, (socket, blocks)): (usize, (PacketSocket, Blocks))| {
        // Only now, since a socket that hasn't joined its group gets every packet.
        socket.accept(snap_len(settings))?;
        let ring = Ring {
            name: name.into(),
            settings: settings.clone(),
            group: group.clone(),
            socket,
            blocks,
            dropped: 0,
            speaks: number == 0,
            down: false,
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
    let (socket, count) = (
        PacketSocket::new()?,
        (BLOCKS / settings.threads).max(MIN_BLOCKS),
    );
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
        if self.blocks.read_next(|block| walk(block, deliver)) {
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
            (self.socket, self.blocks) = (socket, blocks);
        }
        Ok(Progress::Idle)
    }

    fn dropped(&mut self) -> u64 {
        self.dropped += self.socket.take_drops();
        self.dropped
    }
}

/// Delivers the packets of a block, which starts after its status word.
fn walk(block: &mut [u8], deliver: &mut dyn FnMut(Batch<'_>)) {
    let (count, first) = (word(block, 0), word(block, 4) as usize);
    let (mut rest, mut frames, mut arrived) = (
        &mut block[first - Blocks::HEAD..],
        Vec::with_capacity(BATCH),
        Instant::now(),
    );
    for left in (0..count).rev() {
        let len = if left == 0 {
            rest.len()
        } else {
            word(rest, offset_of!(tpacket3_hdr, tp_next_offset)) as usize
        };
        let (packet, after) = rest.split_at_mut(len);
        frames.extend(frame(packet));
        rest = after;
        if frames.len() == BATCH || left == 0 && !frames.is_empty() {
            deliver(Batch::new(&frames, arrived));
            frames.clear();
            arrived = Instant::now();
        }
    }
}

/// The frame as it was on the wire, from a `tpacket3_hdr`, a `sockaddr_ll` and the packet's bytes.
#[inline(always)]
fn frame(packet: &mut [u8]) -> Option<Frame<'_>> {
    const ADDRESS: usize = size_of::<tpacket3_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);
    const VLAN: usize = offset_of!(tpacket3_hdr, hv1);
    let head: [u8; ADDRESS + size_of::<sockaddr_ll>()] = *packet.first_chunk()?;
    let half = |at: usize| u16::from_ne_bytes([head[at], head[at + 1]]);
    let (mut start, status) = (
        usize::from(half(offset_of!(tpacket3_hdr, tp_mac))),
        word(&head, offset_of!(tpacket3_hdr, tp_status)),
    );
    let end = start + word(&head, offset_of!(tpacket3_hdr, tp_snaplen)) as usize;
    let uncaptured =
        word(&head, offset_of!(tpacket3_hdr, tp_len)).saturating_sub((end - start) as u32);
    let (hardware, direction) = (
        half(ADDRESS + offset_of!(sockaddr_ll, sll_hatype)),
        head[ADDRESS + offset_of!(sockaddr_ll, sll_pkttype)],
    );
    let link = match hardware {
        libc::ARPHRD_LOOPBACK if direction == libc::PACKET_OUTGOING => return None,
        libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => {
            if status & libc::TP_STATUS_VLAN_VALID != 0 && end - start >= 12 {
                let tag = word(
                    &head,
                    VLAN + offset_of!(libc::tpacket_hdr_variant1, tp_vlan_tci),
                ) as u16;
                let kind = if status & libc::TP_STATUS_VLAN_TPID_VALID == 0 {
                    0x8100
                } else {
                    half(VLAN + offset_of!(libc::tpacket_hdr_variant1, tp_vlan_tpid))
                };
                packet.copy_within(start..start + 12, start - 4);
                packet[start + 8..start + 12]
                    .copy_from_slice([kind, tag].map(u16::to_be_bytes).as_flattened());
                start -= 4;
            }
            LinkType::ETHERNET
        }
        libc::ARPHRD_IEEE80211 => LinkType(105),
        libc::ARPHRD_IEEE80211_RADIOTAP => LinkType(127),
        // Any other link header is skipped. What isn't IP gets a cooked header, which says what it is.
        _ => {
            let protocol = u16::from_be(half(ADDRESS + offset_of!(sockaddr_ll, sll_protocol)));
            start = usize::from(half(offset_of!(tpacket3_hdr, tp_net))).clamp(start, end);
            if matches!(protocol.into(), libc::ETH_P_IP | libc::ETH_P_IPV6) {
                LinkType::RAW
            } else {
                start -= 16;
                packet[start..start + 16].copy_from_slice(
                    [direction.into(), hardware, 0, 0, 0, 0, 0, protocol]
                        .map(u16::to_be_bytes)
                        .as_flattened(),
                );
                LinkType(113)
            }
        }
    };
    let time = Timestamp::new(
        word(&head, offset_of!(tpacket3_hdr, tp_sec)).into(),
        word(&head, offset_of!(tpacket3_hdr, tp_nsec)).into(),
    );
    Some(Frame {
        data: &packet[start..end],
        wire_len: (end - start) as u32 + uncaptured,
        time,
        link,
        direction: Some(if direction == libc::PACKET_OUTGOING {
            Direction::Out
        } else {
            Direction::In
        }),
    })
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u32 {
    crate::capture::u32_at(bytes, at, cfg!(target_endian = "big"))
}
