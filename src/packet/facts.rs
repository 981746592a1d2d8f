//! All that is known of a batch of packets, in columns.
//!
//! This is the one place where the packet path parses a frame. Verdicts, rules, flows, floods, `hunt`
//! and `triage` all read these columns. Every column goes by a packet's position in its batch, and
//! holds stale values at the positions that it doesn't concern.

use std::net::IpAddr;
use std::ops::Range;

use super::frame::{Direction, Frame};
use super::frames::{FrameList, Frames};
use super::header_columns::{HeaderColumns, HeaderLog};
use super::headers::Headers;
use super::usual::{self, FourFrames};
use super::{BATCH, Ip, PackedHeaders, Positions, Side, Skip, decode, tunnel};
use crate::Timestamp;
use crate::base::address::{Address, IpRange};
use crate::base::cpu::Isa;
use crate::base::time::{NANOS_PER_SECOND, UNKNOWN_NANOS};

/// The facts that are wanted besides addresses and lengths. One that nobody asks for costs nothing.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Wanted {
    pub headers: bool,
    pub times: bool,
    pub directions: bool,
    /// The packets that ICMP errors are about. This includes `headers`.
    pub quotes: bool,
    /// Which packets have another inside. This includes `headers`.
    pub tunnels: bool,
}

/// The addresses of the IPv4 packets of a batch, or those of the IPv6 packets.
pub(crate) struct Addresses<A> {
    /// The packets of this family.
    pub positions: Positions,
    pub by_side: [[A; BATCH]; 2],
}

impl<A: Address> Addresses<A> {
    fn new() -> Self {
        Self {
            positions: Positions::NONE,
            by_side: [[A::default(); BATCH]; 2],
        }
    }

    /// A packet's source and destination.
    #[inline(always)]
    pub fn get(&self, position: usize) -> [A; 2] {
        Side::BOTH.map(|side| self.by_side[side][position])
    }

    /// The addresses at one side of all its packets.
    #[inline(always)]
    pub fn at(&self, side: Side) -> impl Iterator<Item = A> {
        let positions = self.positions.into_iter();
        positions.map(move |position| self.by_side[side][position])
    }

    #[inline(always)]
    fn set(&mut self, position: usize, addresses: [A; 2]) {
        for side in Side::BOTH {
            self.by_side[side][position] = addresses[side];
        }
    }

    #[inline(always)]
    fn between(&self, side: Side, first: A, last: A) -> Positions {
        let column = &self.by_side[side];
        self.positions
            .filter(|position| (first <= column[position]) & (column[position] <= last))
    }
}

#[repr(align(64))]
pub(crate) struct Facts {
    /// Take the innermost packet of a tunnel.
    decap: bool,
    pub isa: Isa,
    len: usize,
    pub v4: Addresses<u32>,
    pub v6: Addresses<u128>,
    /// The frames that have no addresses. `skips` says why.
    pub skipped: Positions,
    pub skips: [Skip; BATCH],
    pub wire_lens: [u32; BATCH],
    /// The times of the first frame and of the last.
    pub span: [Timestamp; 2],
    /// The time of the last frame that had one, in this batch or before it.
    pub latest_nanos: u64,
    /// The word of each frame that tells whether it is usual.
    kinds: [u32; BATCH],

    // The rest is filled only if it is wanted.
    headers: HeaderColumns,
    /// Nanoseconds since 1970. A frame without a time has that of the frame before it.
    pub nanos: [u64; BATCH],
    pub untimed: Positions,
    /// The frames that their interface sent, or `None` if the source doesn't know of any frame.
    pub outgoing: Option<Positions>,
    /// The ICMP errors by position, each with the packet that it is about.
    quotes: Vec<(usize, Headers)>,
    pub tunnels: Positions,
}

impl Facts {
    pub fn new(decap: bool) -> Box<Self> {
        Box::new(Self {
            decap,
            isa: Isa::best(),
            len: 0,
            v4: Addresses::new(),
            v6: Addresses::new(),
            skipped: Positions::NONE,
            skips: [Skip::NotIp; BATCH],
            wire_lens: [0; BATCH],
            span: [Timestamp::UNKNOWN; 2],
            latest_nanos: UNKNOWN_NANOS,
            kinds: [0; BATCH],
            headers: HeaderColumns([[0; BATCH]; _]),
            nanos: [0; BATCH],
            untimed: Positions::NONE,
            outgoing: None,
            quotes: Vec::with_capacity(BATCH),
            tunnels: Positions::NONE,
        })
    }

    /// Parses at most [`BATCH`] frames. `nanos_before` is the time of the last frame before them that had one.
    pub fn parse(&mut self, frames: Frames<'_>, mut wanted: Wanted, nanos_before: u64) {
        assert!(frames.len() <= BATCH);
        wanted.headers |= wanted.quotes || wanted.tunnels;
        self.len = frames.len();
        self.span = [frames.iter().next(), frames.iter().next_back()]
            .map(|frame| frame.map_or(Timestamp::UNKNOWN, |frame| frame.time));
        self.latest_nanos = frames.latest_nanos().unwrap_or(nanos_before);
        match frames {
            Frames::Loose(frames) => self.read_frames(frames, wanted),
            Frames::Stored(frames) => self.read_frames(frames, wanted),
        }
        self.isa.run(
            #[inline(always)]
            || {
                if wanted.times {
                    self.fill_missing_times(nanos_before);
                }
                if wanted.tunnels {
                    self.find_tunnels(frames);
                }
                if wanted.quotes {
                    self.read_quotes(frames);
                }
            },
        );
        if wanted.directions {
            self.read_directions(frames);
        }
    }

    /// Takes the usual frames in one pass, and the others in a second.
    fn read_frames<'a>(&mut self, frames: impl FrameList<'a>, wanted: Wanted) {
        match (wanted.headers, wanted.times) {
            (false, false) => self.copy_windows::<false, false>(frames),
            (false, true) => self.copy_windows::<false, true>(frames),
            (true, _) => self.copy_windows::<true, true>(frames),
        }
        self.find_usual(wanted.headers);
        self.v6.positions = Positions::NONE;
        self.skipped = Positions::NONE;
        let others = Positions::all(frames.len()).without(self.v4.positions);
        self.isa.run(
            #[inline(always)]
            || {
                for position in &others {
                    self.read_any_frame(position, &frames.get(position), wanted.headers);
                }
            },
        );
    }

    fn copy_windows<'a, const HEADERS: bool, const TIMES: bool>(
        &mut self,
        frames: impl FrameList<'a>,
    ) {
        self.isa.run(
            #[inline(always)]
            move || {
                let len = frames.len().min(BATCH);
                for group in 0..len.div_ceil(4) {
                    // The last group is filled up with the last frame.
                    let position = |lane: usize| (4 * group + lane).min(len - 1);
                    let starts =
                        frames.starts([position(0), position(1), position(2), position(3)]);
                    let mut four = FourFrames::of(starts.windows);
                    for (kind, mask) in four.kinds.iter_mut().zip(starts.fit_masks) {
                        *kind &= mask;
                    }
                    set_four(&mut self.kinds, group, four.kinds);
                    set_four(&mut self.wire_lens, group, starts.wire_lens);
                    for side in Side::BOTH {
                        set_four(&mut self.v4.by_side[side], group, four.addresses[side]);
                    }
                    if HEADERS {
                        for (column, words) in self.headers.0.iter_mut().zip(four.words) {
                            set_four(column, group, words);
                        }
                    }
                    if TIMES {
                        set_four(&mut self.nanos, group, starts.nanos);
                    }
                }
            },
        );
    }

    /// Finds the packets that their windows describe in full, and makes those the IPv4 packets so far.
    fn find_usual(&mut self, has_headers: bool) {
        self.isa.run(
            #[inline(always)]
            || {
                let mut usual = match self.decap {
                    true => Positions::NONE,
                    false => Positions::all(self.len)
                        .filter(|position| usual::is_usual(self.kinds[position])),
                };
                let len = self.len().next_multiple_of(16).min(BATCH);
                for column in &mut self.v4.by_side {
                    for address in &mut column[..len] {
                        *address = u32::from_be(*address);
                    }
                }
                if has_headers && !usual.is_empty() {
                    for position in 0..len {
                        let headers = usual::pack(self.headers.words(position));
                        self.headers.set(position, headers);
                    }
                    usual =
                        usual.filter(|position| usual::is_packed_right(self.headers.get(position)));
                }
                self.v4.positions = usual;
            },
        );
    }

    #[inline(always)]
    fn read_any_frame(&mut self, position: usize, frame: &Frame<'_>, has_headers: bool) {
        // The IPv4 filter is probed at every position, and one same address stays in the cache.
        self.v4.set(position, [0; 2]);
        let ip = match decode(frame.link, frame.data, self.decap) {
            Ok(ip) => ip,
            Err(why) => {
                self.skips[position] = why;
                self.skipped.insert(position);
                return;
            }
        };
        match ip {
            Ip::V4(ip) => {
                self.v4.set(position, ip.addresses());
                self.v4.positions.insert(position);
            }
            Ip::V6(ip) => {
                self.v6.set(position, ip.addresses());
                self.v6.positions.insert(position);
            }
        }
        if has_headers {
            let headers = PackedHeaders::of(ip, frame.uncaptured());
            self.headers.set(position, headers);
        }
    }

    #[inline(always)]
    fn fill_missing_times(&mut self, nanos_before: u64) {
        let is_untimed = |position| self.nanos[position] == UNKNOWN_NANOS;
        self.untimed = Positions::all(self.len).filter(is_untimed);
        for position in &self.untimed {
            self.nanos[position] = match position {
                0 => nanos_before,
                _ => self.nanos[position - 1],
            };
        }
    }

    fn read_directions(&mut self, frames: Frames<'_>) {
        // Files don't say which way a frame went.
        let Frames::Loose(frames) = frames else {
            self.outgoing = None;
            return;
        };
        let mut is_outgoing = [false; BATCH];
        let mut is_any_known = false;
        for (is_outgoing, frame) in is_outgoing.iter_mut().zip(frames) {
            *is_outgoing = frame.direction == Some(Direction::Out);
            is_any_known |= frame.direction.is_some();
        }
        let all = Positions::all(frames.len());
        self.outgoing = is_any_known.then(|| all.filter(|position| is_outgoing[position]));
    }

    #[inline(always)]
    fn read_quotes(&mut self, frames: Frames<'_>) {
        self.quotes.clear();
        let is_icmp = |position| self.headers.get(position).shows_icmp();
        for position in &self.with_addresses().filter(is_icmp) {
            let frame = frames.get(position);
            if let Ok(ip) = decode(frame.link, frame.data, self.decap)
                && let Some(quoted) = self.headers(position).quoted(ip)
            {
                self.quotes.push((position, quoted));
            }
        }
    }

    #[inline(always)]
    fn find_tunnels(&mut self, frames: Frames<'_>) {
        let may_be_tunnel = |position| {
            let headers = self.headers.get(position);
            tunnel::may_have_inner(headers.protocol(), headers.port(Side::Destination))
        };
        let candidates = self.with_addresses().filter(may_be_tunnel);
        self.tunnels = Positions::NONE;
        for position in &candidates {
            let frame = frames.get(position);
            let outer = decode(frame.link, frame.data, self.decap);
            if outer.and_then(tunnel::inner).is_ok() {
                self.tunnels.insert(position);
            }
        }
    }

    /// How many frames the batch has.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.min(BATCH)
    }

    /// The IPv4 and the IPv6 packets.
    #[inline(always)]
    pub fn with_addresses(&self) -> Positions {
        self.v4.positions | self.v6.positions
    }

    /// The source and the destination of a packet that has addresses.
    #[inline(always)]
    pub fn addresses(&self, position: usize) -> [IpAddr; 2] {
        match self.v6.positions.contains(position) {
            true => self.v6.get(position).map(Address::ip),
            false => self.v4.get(position).map(Address::ip),
        }
    }

    /// Divides the batch into runs of frames that lie in the same second, and gives each with that second.
    pub fn seconds(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        let times = &self.nanos[..self.len()];
        let mut start = 0;
        std::iter::from_fn(move || {
            let second = times.get(start)? / NANOS_PER_SECOND;
            let first = second * NANOS_PER_SECOND;
            let within = first..=first.saturating_add(NANOS_PER_SECOND - 1);
            let is_within = |nanos: &&u64| within.contains(nanos);
            let run = start..start + times[start..].iter().take_while(is_within).count();
            start = run.end;
            Some((second, run))
        })
    }

    /// The packets whose address at `side` lies in one of the ranges.
    pub fn in_ranges(&self, side: Side, ranges: &[IpRange]) -> Positions {
        let in_range = |range: &IpRange| match *range {
            IpRange::V4(first, last) => self.v4.between(side, first, last),
            IpRange::V6(first, last) => self.v6.between(side, first, last),
        };
        let each = ranges.iter().map(in_range);
        each.fold(Positions::NONE, |all, more| all | more)
    }

    /// The outgoing packets: those from `home` if there is one, and else those that the source says were sent.
    pub fn outgoing_from(&self, home: &[IpRange]) -> Option<Positions> {
        match home {
            [] => self.outgoing,
            _ => Some(self.in_ranges(Side::Source, home)),
        }
    }

    /// Adds the headers at every position to `log`.
    pub fn log_headers(&self, log: &mut HeaderLog) {
        log.extend(&self.headers, self.len());
    }

    #[inline(always)]
    pub fn packed_headers(&self, position: usize) -> PackedHeaders {
        self.headers.get(position)
    }

    #[inline(always)]
    pub fn headers(&self, position: usize) -> Headers {
        let addresses = self.addresses(position);
        self.packed_headers(position).unpacked(addresses)
    }

    /// If this packet is an ICMP error, the packet that it is about.
    #[inline]
    pub fn quoted(&self, position: usize) -> Option<&Headers> {
        let found = self.quotes.binary_search_by_key(&position, |quote| quote.0);
        Some(&self.quotes[found.ok()?].1)
    }
}

#[inline(always)]
fn set_four<T>(column: &mut [T; BATCH], group: usize, values: [T; 4]) {
    column.as_chunks_mut().0[group] = values;
}
