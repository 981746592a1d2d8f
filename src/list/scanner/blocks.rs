//! Finds the addresses in a text, by looking at 64 bytes at a time for the shape of one.

use std::net::Ipv6Addr;

use wide::u8x16;

use super::context::{self, InDoubt};
use super::reverse::{self, Order};
use crate::base::cpu::Isa;

const BLOCK: usize = 64;

/// Addresses of one family, each with the place of one of its bytes.
pub(crate) struct Found<A> {
    pub addresses: Vec<A>,
    pub places: Vec<usize>,
}

impl<A> Default for Found<A> {
    fn default() -> Self {
        Self {
            addresses: Vec::new(),
            places: Vec::new(),
        }
    }
}

impl<A> Found<A> {
    #[inline(always)]
    fn push(&mut self, address: A, place: usize) {
        self.addresses.push(address);
        self.places.push(place);
    }

    fn clear(&mut self) {
        self.addresses.clear();
        self.places.clear();
    }
}

#[derive(Default)]
pub(crate) struct Scanner {
    pub v4: Found<u32>,
    pub v6: Found<u128>,
    /// The colons before this position have been looked at.
    v6_end: usize,
    in_doubt: InDoubt,
}

/// A bit for each byte of a block that is of a kind.
#[derive(Clone, Copy)]
struct Marks {
    digits: u64,
    dots: u64,
    colons: u64,
}

impl Marks {
    #[inline(always)]
    fn of(text: &[u8], start: usize) -> Self {
        let block = block_at(text, start);
        Self {
            digits: bits_within(block, b'0', b'9'),
            dots: bits_within(block, b'.', b'.'),
            colons: bits_within(block, b':', b':'),
        }
    }
}

/// The block that starts at `start`, as if zeros came after the end of the text.
#[inline(always)]
fn block_at(text: &[u8], start: usize) -> [u8x16; 4] {
    let rest = text.get(start..).unwrap_or_default();
    bytemuck::cast(rest.first_chunk::<BLOCK>().copied().unwrap_or_else(|| {
        let mut padded = [0; BLOCK];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    }))
}

/// A bit for each byte from `first` to `last`.
#[inline(always)]
fn bits_within(block: [u8x16; 4], first: u8, last: u8) -> u64 {
    let mut bits = 0;
    for (part, bytes) in block.into_iter().enumerate() {
        let nearest = bytes.max(u8x16::splat(first)).min(u8x16::splat(last));
        bits |= u64::from(nearest.simd_eq(bytes).to_bitmask()) << (16 * part);
    }
    bits
}

/// Few blocks have enough colons to need these marks, so they are no part of [`Marks`].
#[inline(always)]
fn hex_letters(text: &[u8], start: usize) -> u64 {
    let block = block_at(text, start);
    bits_within(block, b'a', b'f') | bits_within(block, b'A', b'F')
}

/// Returns the `separators` that are followed by one to `most` `digits`, and then by one of `next`.
/// All sets are bit masks over the text.
#[inline(always)]
fn leading_to(next: u128, separators: u128, digits: u128, most: u32) -> u128 {
    let mut starts = 0;
    let mut reached = next;
    for _ in 0..most {
        reached = (reached >> 1) & digits;
        starts |= reached;
    }
    (starts >> 1) & separators
}

impl Scanner {
    pub fn new(in_doubt: InDoubt) -> Self {
        Self {
            in_doubt,
            ..Self::default()
        }
    }

    /// Scans a text. The results replace those of the last scan.
    #[inline(always)]
    pub fn scan(&mut self, text: &[u8]) {
        self.clear();
        let isa = Isa::best();
        let mut own = Marks::of(text, 0);
        for start in (0..text.len()).step_by(BLOCK) {
            // An address that starts in this block ends in the next at the latest.
            let next = Marks::of(text, start + BLOCK);
            let both = |own: u64, next: u64| u128::from(own) | u128::from(next) << BLOCK;
            if own.dots != 0 {
                let (dots, digits) = (both(own.dots, next.dots), both(own.digits, next.digits));
                let second_dots = leading_to(dots, dots, digits, 3);
                let mut first_dots = leading_to(second_dots, dots, digits, 3) as u64;
                while first_dots != 0 {
                    self.try_dot(isa, text, start + first_dots.trailing_zeros() as usize);
                    first_dots &= first_dots - 1;
                }
                // Four dots with one byte between each two are rare outside a reversed IPv6 address.
                let pairs = dots & (dots >> 2);
                let mut close_dots = (pairs & (pairs >> 4)) as u64;
                while close_dots != 0 {
                    self.try_reversed_ipv6(text, start + close_dots.trailing_zeros() as usize);
                    close_dots &= close_dots - 1;
                }
            }
            if own.colons != 0 {
                let colons = both(own.colons, next.colons);
                let mut starts = colons & (colons >> 1);
                // Without `::` an address has six colons or more, and a time has three at most.
                if colons.count_ones() >= 6 {
                    let letters = both(hex_letters(text, start), hex_letters(text, start + BLOCK));
                    let digits = both(own.digits, next.digits) | letters;
                    starts |= (0..3).fold(colons, |later, _| leading_to(later, colons, digits, 4));
                }
                let mut starts = starts as u64;
                while starts != 0 {
                    self.try_colon(text, start + starts.trailing_zeros() as usize);
                    starts &= starts - 1;
                }
            }
            own = next;
        }
    }

    /// The slow twin of [`Self::scan`].
    #[cfg(test)]
    pub fn scan_each_byte(&mut self, text: &[u8]) {
        self.clear();
        for (at, byte) in text.iter().enumerate() {
            match byte {
                b'.' => {
                    self.try_dot(Isa::PORTABLE, text, at);
                    self.try_reversed_ipv6(text, at);
                }
                b':' => self.try_colon(text, at),
                _ => {}
            }
        }
    }

    fn try_reversed_ipv6(&mut self, text: &[u8], dot: usize) {
        if self.in_doubt == InDoubt::Take
            && let Some(address) = reverse::ipv6_at(text, dot)
        {
            self.add_ipv6(address, dot);
        }
    }

    fn clear(&mut self) {
        self.v4.clear();
        self.v6.clear();
        self.v6_end = 0;
    }

    #[inline(always)]
    fn try_dot(&mut self, isa: Isa, text: &[u8], dot: usize) {
        let Some((address, order)) = context::ipv4_at(isa, text, dot, self.in_doubt) else {
            return;
        };
        if order != Order::Backwards {
            self.v4.push(address, dot);
        }
        if order != Order::Forwards {
            self.v4.push(address.swap_bytes(), dot);
        }
    }

    #[inline(always)]
    fn try_colon(&mut self, text: &[u8], colon: usize) {
        if colon < self.v6_end {
            return;
        }
        let (run, end) = context::ipv6_run_at(text, colon);
        self.v6_end = end;
        let Some(run) = run else {
            return;
        };
        if let Some(own) = run.without_words() {
            self.try_run(own, text, end);
        }
        if self.in_doubt == InDoubt::Take {
            for own in run.without_joined_words() {
                self.try_run(own, text, end);
            }
        }
    }

    /// Adds the addresses that `run` may mean. `end` is where its characters end in `text`.
    fn try_run(&mut self, run: &str, text: &[u8], end: usize) {
        let [second, third] = match self.in_doubt {
            InDoubt::Leave => [None, None],
            InDoubt::Take => context::doubtful_ipv6_in(run, &text[end..]),
        };
        for address in [context::ipv6_in(run), second, third].into_iter().flatten() {
            self.add_ipv6(address, end - 1);
        }
    }

    fn add_ipv6(&mut self, address: Ipv6Addr, place: usize) {
        match address.to_ipv4_mapped() {
            Some(mapped) => self.v4.push(mapped.into(), place),
            None => self.v6.push(address.into(), place),
        }
        if self.in_doubt == InDoubt::Take
            && let Some(inner) = ipv4_within(address)
        {
            self.v4.push(inner, place);
        }
    }
}

/// The IPv4 host that an address of NAT64 (RFC 6052), 6to4 (RFC 3056) or Teredo (RFC 4380) stands for.
fn ipv4_within(address: Ipv6Addr) -> Option<u32> {
    let bits = address.to_bits();
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => Some(bits as u32),
        [0x2002, ..] => Some((bits >> 80) as u32),
        [0x2001, 0, ..] => Some(!bits as u32),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use itertools::Itertools;

    use super::super::versions::may_be_version;
    use super::*;

    /// Each line, and after `=>` the addresses in it.
    const LINES: &str = r#"
deny outside/203.0.113.66(4444) #192.0.2.1 => 192.0.2.1 203.0.113.66
sshd[7]: Failed password for root from 192.0.2.1 port 22 => 192.0.2.1
192.0.2.1 - - [04/May/2026:10:22:01 +0000] "GET /x/192.0.2.2 HTTP/1.1" 200 "Mozilla/5.0 Chrome/120.0.0.0 OPR/106.0.0.0" => 192.0.2.1 192.0.2.2
MAC=02:00:00:00:00:01:02:00:00:00:00:02:08:00 SRC=192.0.2.1 DST=2001:0db8:0000:0000:0000:0000:0000:0001 => 192.0.2.1 2001:db8::1
{"src_ip":"2001:db8::1","dest_ip":"192.0.2.1","note":"a 192.0.2.2","version":"1.2.3.4"} => 192.0.2.1 192.0.2.2 2001:db8::1
192.0.2.1:443 [192.0.2.2] (192.0.2.3), to 192.0.2.4. 192.0.2.5/24 192.0.2.6-192.0.2.7 => 192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4 192.0.2.5 192.0.2.6 192.0.2.7
[2001:db8::1]:443 2001:db8::2. 2001:db8::3%eth0 2001:DB8::4/64 2001:db8::5: refused => 2001:db8::1 2001:db8::2 2001:db8::3 2001:db8::4 2001:db8::5
src:2001:db8::1 [IPv6:2001:db8::2] 2001:db8::3:54321 2001:db8::4.443 2001:db8::5:failed => 2001:db8::1 2001:db8::2 2001:db8::3 2001:db8::4 2001:db8::5
2001:db8:0:0:0:0:0:1:443 ::1 2001:db8:: ip=:2001:db8::6 => 2001:db8::1 ::1 2001:db8:: 2001:db8::6
::ffff:192.0.2.1 ::ffff:c000:202 192.000.002.003 => 192.0.2.1 192.0.2.2 192.0.2.3
HIER_DIRECT/192.0.2.1 DIRECT/192.0.2.2 outside/192.0.2.3/443 alice/192.0.2.4:1194 http://192.0.2.5 => 192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4 192.0.2.5
1.192.0.2.1 192.0.2.1.5 1192.0.2.1 192.0.2.1000 192.0.2.256 v192.0.2.1 192.0.2.1a 1.2.0.192.in-addr.arpa =>
openresty/1.21.4.1 Version 1.2.3.4 libx.so.1.2.3.4 =>
std::bad_alloc Foo::add :: 10:22:01 50:06:01:60:3b:a0:12:34 2001:db8::1x 12001:db8::1 =>"#;

    #[test]
    fn finds_addresses_and_not_what_looks_like_one() {
        let mut scanner = Scanner::default();
        for (line, wanted) in LINES.lines().filter_map(|line| line.split_once("=>")) {
            scanner.scan(line.as_bytes());
            let v4 = scanner
                .v4
                .addresses
                .iter()
                .map(|&address| Ipv4Addr::from(address));
            let v4 = v4
                .zip(&scanner.v4.places)
                .filter(|&(address, &dot)| !may_be_version(line.as_bytes(), dot, address));
            let v6 = scanner
                .v6
                .addresses
                .iter()
                .map(|&address| Ipv6Addr::from(address).to_string());
            let v4 = v4
                .map(|(address, _)| address)
                .sorted()
                .dedup()
                .map(|address| address.to_string());
            assert_eq!(v4.chain(v6).join(" "), wanted.trim(), "{line}");
        }
    }

    #[test]
    fn agrees_with_looking_at_each_byte() {
        const PARTS: [&str; 17] = [
            "f.e.d.c.b.a.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa",
            "1",
            "20",
            "255",
            "1.2",
            "10.0.0.",
            "1.2.3.4",
            ".",
            ":",
            "::",
            "db8:",
            "0:a:",
            "1:2:3:4:5:6:",
            "FFFF",
            " ",
            "x",
            "é",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        let [mut fast, mut slow] = [InDoubt::Take; 2].map(Scanner::new);
        let mut found = [0; 2];
        for _ in 0..3000 {
            let parts = (0..rng.usize(..100)).map(|_| {
                if rng.u8(..4) == 0 {
                    " "
                } else {
                    PARTS[rng.usize(..PARTS.len())]
                }
            });
            let text = String::from_iter(parts);
            fast.scan(text.as_bytes());
            slow.scan_each_byte(text.as_bytes());
            let all = |scanner: &Scanner| {
                let v4 = scanner.v4.places.iter().copied().zip(
                    scanner
                        .v4
                        .addresses
                        .iter()
                        .map(|&address| u128::from(address)),
                );
                let v6 = scanner
                    .v6
                    .places
                    .iter()
                    .copied()
                    .zip(scanner.v6.addresses.iter().copied());
                v4.chain(v6).sorted().collect_vec()
            };
            assert_eq!(all(&fast), all(&slow), "{text}");
            found[0] += fast.v4.places.len();
            found[1] += fast.v6.places.len();
        }
        assert!(found.iter().all(|&count| count > 1000), "{found:?}");
    }
}
