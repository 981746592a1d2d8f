//! Parsing: from a batch of frames to a column for each field that a later step has asked for.

use std::net::IpAddr;

use crate::base::address::Address;
use crate::base::cpu::prefetch;
use crate::capture::{Direction, Frame};
use crate::packet::Side;
use crate::packet::{self, BATCH, Details, FastPath, Ip, Skip, Transport};

/// How many frames before its turn a frame is fetched, and which of its bytes.
const AHEAD: usize = 32;
const MIDDLE_OF_HEADERS: usize = 26;

/// The columns that are filled besides the addresses. One that nobody asks for costs nothing.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Fields {
    /// The protocol, the ports and the TCP flags.
    pub transport: bool,
    pub direction: bool,
    pub details: bool,
    /// The way from a position in the batch to its addresses.
    pub places: bool,
}

/// The packets of one family, a row each.
pub(crate) struct AddressColumns<A> {
    len: usize,
    /// Each packet's position in the batch.
    positions: [u16; BATCH],
    /// The sources, and the destinations.
    addresses: [[A; BATCH]; 2],
}

impl<A: Address> AddressColumns<A> {
    fn new() -> Self {
        Self {
            len: 0,
            positions: [0; BATCH],
            addresses: [[A::default(); BATCH]; 2],
        }
    }

    #[inline(always)]
    fn set(&mut self, row: usize, position: usize, [source, destination]: [A; 2]) {
        self.positions[row % BATCH] = position as u16;
        self.addresses[0][row % BATCH] = source;
        self.addresses[1][row % BATCH] = destination;
    }

    #[inline(always)]
    fn push(&mut self, position: usize, addresses: [A; 2]) {
        self.set(self.len, position, addresses);
        self.len += 1;
    }

    /// The sources (0) or the destinations (1).
    #[inline(always)]
    pub fn side(&self, side: Side) -> &[A] {
        &self.addresses[side][..self.len]
    }

    #[inline(always)]
    pub fn position(&self, row: usize) -> usize {
        usize::from(self.positions[row % BATCH]) % BATCH
    }

    #[inline(always)]
    pub fn addresses(&self, row: usize) -> [A; 2] {
        [
            self.addresses[0][row % BATCH],
            self.addresses[1][row % BATCH],
        ]
    }

    /// Each packet's position and addresses. Those of IPv6 are in the order of the batch.
    #[inline(always)]
    pub fn rows(&self) -> impl Iterator<Item = (usize, [A; 2])> {
        (0..self.len).map(|row| (self.position(row), self.addresses(row)))
    }
}

/// Where a packet's addresses are: its row among those of its family.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    V4(u16),
    V6(u16),
    Skipped(Skip),
}

pub(crate) struct Columns {
    pub fields: Fields,
    decap: bool,
    pub v4: AddressColumns<u32>,
    pub v6: AddressColumns<u128>,
    /// The position of each frame that has no addresses, and why.
    pub skipped: Vec<(usize, Skip)>,
    pub wire_bytes: u64,
    /// The positions of the frames that the fast path left.
    slow_path: [u16; BATCH],
    // The rest go by position, and hold something only if `fields` asks for them.
    pub transports: [Transport; BATCH],
    pub directions: [Option<Direction>; BATCH],
    pub details: [Details; BATCH],
    pub places: [Place; BATCH],
}

impl Columns {
    pub fn new(fields: Fields, decap: bool) -> Box<Self> {
        Box::new(Self {
            fields,
            decap,
            v4: AddressColumns::new(),
            v6: AddressColumns::new(),
            skipped: Vec::with_capacity(BATCH),
            wire_bytes: 0,
            slow_path: [0; BATCH],
            transports: [Transport::default(); BATCH],
            directions: [None; BATCH],
            details: [Details::default(); BATCH],
            places: [Place::V4(0); BATCH],
        })
    }

    /// Parses at most [`BATCH`] frames.
    pub fn parse(&mut self, frames: &[Frame<'_>]) {
        if self.fields.transport {
            self.parse_headers::<true>(frames);
        } else {
            self.parse_headers::<false>(frames);
        }
        if self.fields.direction {
            for (direction, frame) in self.directions.iter_mut().zip(frames) {
                *direction = frame.direction;
            }
        }
        if self.fields.details {
            for (details, frame) in self.details.iter_mut().zip(frames) {
                if let Ok(ip) = packet::decode(frame.link, frame.data, self.decap) {
                    *details = ip.details(frame.uncaptured());
                }
            }
        }
        if self.fields.places {
            self.fill_places();
        }
    }

    /// Takes the frames of the fast path in one pass, and the others in a second.
    #[inline(never)]
    fn parse_headers<const TRANSPORT: bool>(&mut self, frames: &[Frame<'_>]) {
        let may_be_fast = !self.decap;
        let mut v4_len = 0;
        let mut slow_len = 0;
        let mut wire_bytes = 0;
        for (position, frame) in frames.iter().enumerate() {
            if let Some(later) = frames.get(position + AHEAD) {
                prefetch(later.data, MIDDLE_OF_HEADERS);
            }
            let fast = FastPath::new(frame.link, frame.data);
            let is_fast = fast.applies & may_be_fast;
            // No branch: write the frame to both lists, and advance only the one that it belongs to.
            self.v4.set(v4_len, position, fast.addresses());
            self.slow_path[slow_len % BATCH] = position as u16;
            v4_len += usize::from(is_fast);
            slow_len += usize::from(!is_fast);
            if TRANSPORT {
                self.transports[position % BATCH] = fast.transport();
            }
            wire_bytes += u64::from(frame.wire_len);
        }
        self.wire_bytes = wire_bytes;
        self.v4.len = v4_len;
        self.v6.len = 0;
        self.skipped.clear();

        for &position in &self.slow_path[..slow_len] {
            let position = usize::from(position);
            let frame = &frames[position];
            match packet::decode(frame.link, frame.data, self.decap) {
                Ok(Ip::V4(ip)) => {
                    self.v4.push(position, ip.addresses());
                    if TRANSPORT {
                        self.transports[position] = ip.transport();
                    }
                }
                Ok(Ip::V6(ip)) => {
                    self.v6.push(position, ip.addresses());
                    if TRANSPORT {
                        self.transports[position] = ip.transport();
                    }
                }
                Err(why) => self.skipped.push((position, why)),
            }
        }
    }

    fn fill_places(&mut self) {
        for row in 0..self.v4.len {
            self.places[self.v4.position(row)] = Place::V4(row as u16);
        }
        for row in 0..self.v6.len {
            self.places[self.v6.position(row)] = Place::V6(row as u16);
        }
        for &(position, why) in &self.skipped {
            self.places[position] = Place::Skipped(why);
        }
    }

    /// A packet's source and destination. It needs [`Fields::places`].
    #[inline]
    pub fn addresses(&self, position: usize) -> Option<[IpAddr; 2]> {
        match self.places[position] {
            Place::V4(row) => Some(self.v4.addresses(row.into()).map(Address::ip)),
            Place::V6(row) => Some(self.v6.addresses(row.into()).map(Address::ip)),
            Place::Skipped(_) => None,
        }
    }
}
