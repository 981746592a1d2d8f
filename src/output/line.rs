//! Writes numbers, addresses and times as text, just as `Display` does and several times as fast.
//!
//! Digits come from a table, three at a time. Each piece is written with a fixed length, which is
//! one store, and the next piece overwrites what was too much.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::Timestamp;

/// The longest row is a flow in JSON, which has under 600 bytes without the names of its lists.
pub(super) const LINE_LEN: usize = 1024;
const SECONDS_PER_DAY: i64 = 86_400;

/// Text of up to [`LINE_LEN`] bytes. Writing more panics.
pub(super) struct Line<'a> {
    bytes: &'a mut [u8; LINE_LEN],
    len: usize,
}

impl<'a> Line<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a mut [u8; LINE_LEN]) -> Self {
        Self { bytes, len: 0 }
    }

    /// Adds the text to `out`, and leaves this line empty.
    #[inline(always)]
    pub fn move_to(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes[..self.len]);
        self.len = 0;
    }

    #[inline(always)]
    pub fn push(&mut self, text: &[u8]) {
        self.push_first(text, text.len());
    }

    /// Adds the first `len` bytes of `text`.
    #[inline(always)]
    fn push_first(&mut self, text: &[u8], len: usize) {
        self.bytes[self.len..self.len + text.len()].copy_from_slice(text);
        self.len += len;
    }

    /// Adds a number below 1,000.
    #[inline(always)]
    fn push_small(&mut self, number: u32) {
        let entry = SMALL_NUMBERS[number as usize];
        self.push_first(&entry, entry[3].into());
    }

    /// Adds a number below 1,000, with zeros in front.
    #[inline(always)]
    fn push_three_digits(&mut self, number: u32) {
        self.push_first(&THREE_DIGITS[number as usize], 3);
    }

    /// Adds a number below 100, with a zero in front.
    #[inline(always)]
    fn push_two_digits(&mut self, number: u32) {
        self.push(&THREE_DIGITS[number as usize][1..3]);
    }

    #[inline(always)]
    pub fn push_number(&mut self, number: u64) {
        match number {
            ..1000 => self.push_small(number as u32),
            1000..1_000_000 => {
                self.push_small(number as u32 / 1000);
                self.push_three_digits(number as u32 % 1000);
            }
            1_000_000..1_000_000_000 => {
                self.push_small(number as u32 / 1_000_000);
                self.push_three_digits(number as u32 / 1000 % 1000);
                self.push_three_digits(number as u32 % 1000);
            }
            _ => self.push(itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    #[inline(always)]
    pub fn push_address(&mut self, address: IpAddr) {
        match address {
            IpAddr::V4(address) => self.push_v4(address),
            IpAddr::V6(address) => self.push_v6(address),
        }
    }

    #[inline(always)]
    fn push_v4(&mut self, address: Ipv4Addr) {
        let [first, rest @ ..] = address.octets();
        self.push_small(first.into());
        for octet in rest {
            self.push(b".");
            self.push_small(octet.into());
        }
    }

    /// Adds an address in the form of RFC 5952.
    #[inline(always)]
    fn push_v6(&mut self, address: Ipv6Addr) {
        if let Some(mapped) = address.to_ipv4_mapped() {
            self.push(b"::ffff:");
            return self.push_v4(mapped);
        }
        let groups = address.segments();
        match longest_zeros(groups) {
            Some((start, len)) => {
                self.push_groups(&groups[..start]);
                self.push(b"::");
                self.push_groups(&groups[start + len..]);
            }
            None => self.push_groups(&groups),
        }
    }

    /// Adds groups of hexadecimal digits, with colons between them.
    #[inline(always)]
    fn push_groups(&mut self, groups: &[u16]) {
        for (position, &group) in groups.iter().enumerate() {
            self.push_first(b":", usize::from(position > 0));
            // The last digit stays, even if it is a zero.
            let zeros = (group | 1).leading_zeros() / 4;
            let digits = group << (4 * zeros);
            let digit_at = |shift: u32| b"0123456789abcdef"[usize::from(digits >> shift) % 16];
            self.push_first(&[12, 8, 4, 0].map(digit_at), 4 - zeros as usize);
        }
    }

    /// Adds a time in RFC 3339, with nine decimals. Its date comes from a [`Calendar`].
    #[inline(always)]
    pub fn push_time(&mut self, date: Date, time: Timestamp) {
        let second = time.seconds().rem_euclid(SECONDS_PER_DAY) as u32;
        let nanos = time.subsec_nanos();
        self.push(&date);
        self.push_two_digits(second / 3600);
        self.push(b":");
        self.push_two_digits(second / 60 % 60);
        self.push(b":");
        self.push_two_digits(second % 60);
        self.push(b".");
        self.push_three_digits(nanos / 1_000_000);
        self.push_three_digits(nanos / 1000 % 1000);
        self.push_three_digits(nanos % 1000);
        self.push(b"Z");
    }
}

/// The start and the length of the first longest run of zeros, if it has at least two.
#[inline(always)]
fn longest_zeros(groups: [u16; 8]) -> Option<(usize, usize)> {
    // Bit `i` is set while a run of `len` zeros starts at group `i`.
    let mut starts = (0..8).fold(0u8, |bits, i| bits | u8::from(groups[i] == 0) << i);
    let mut len = 1;
    while starts & (starts >> 1) != 0 {
        starts &= starts >> 1;
        len += 1;
    }
    (len > 1).then_some((starts.trailing_zeros() as usize, len))
}

/// The three digits of each number below 1,000, and a spare byte.
static THREE_DIGITS: [[u8; 4]; 1000] = {
    let mut table = [[0; 4]; 1000];
    let mut number = 0;
    while number < 1000 {
        table[number][0] = b'0' + (number / 100) as u8;
        table[number][1] = b'0' + (number / 10 % 10) as u8;
        table[number][2] = b'0' + (number % 10) as u8;
        number += 1;
    }
    table
};

/// The digits of each number below 1,000 without zeros in front. The last byte is their count.
static SMALL_NUMBERS: [[u8; 4]; 1000] = {
    let mut table = [[0; 4]; 1000];
    let mut number = 0;
    while number < 1000 {
        let [hundreds, tens, ones, _] = THREE_DIGITS[number];
        table[number] = match number {
            ..10 => [ones, 0, 0, 1],
            10..100 => [tens, ones, 0, 2],
            _ => [hundreds, tens, ones, 3],
        };
        number += 1;
    }
    table
};

/// A date as `2026-01-31T`.
type Date = [u8; 11];

/// Works a date out only when the day changes.
#[derive(Default)]
pub(super) struct Calendar {
    day: Option<i64>,
    date: Option<Date>,
}

impl Calendar {
    /// `None` for a time that is unknown, or that RFC 3339 can't write.
    #[inline(always)]
    pub fn date_of(&mut self, time: Timestamp) -> Option<Date> {
        let day = time.seconds().div_euclid(SECONDS_PER_DAY);
        if self.day != Some(day) {
            std::hint::cold_path();
            self.day = Some(day);
            self.date = time.to_string().as_bytes().first_chunk().copied();
        }
        self.date
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Line<'_>)) -> String {
        let mut bytes = [0; LINE_LEN];
        let mut line = Line::new(&mut bytes);
        write(&mut line);
        let mut out = Vec::new();
        line.move_to(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn numbers_agree_with_display_around_each_power_of_ten() {
        let edges = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]);
        for number in (0..2000).chain(edges).chain([u64::MAX]) {
            assert_eq!(written(|line| line.push_number(number)), number.to_string());
        }
    }

    #[test]
    fn ipv6_addresses_agree_with_display_wherever_their_zeros_are() {
        let mut rng = fastrand::Rng::with_seed(4);
        for zeros in (0..=u8::MAX).cycle().take(20_000) {
            let groups: [u16; 8] = std::array::from_fn(|position| match rng.u8(..4) {
                _ if zeros >> position & 1 == 1 => 0,
                // After five zeros, this group marks a mapped IPv4 address.
                0 => 0xffff,
                _ => rng.u16(..) >> rng.u32(..16),
            });
            let address = IpAddr::from(groups);
            assert_eq!(
                written(|line| line.push_address(address)),
                address.to_string()
            );
        }
    }

    #[test]
    fn times_agree_with_display_as_the_day_changes() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut calendar = Calendar::default();
        for _ in 0..20_000 {
            let near = [0, 1_700_000_000, 253_402_300_800][rng.usize(..3)];
            let time = Timestamp::new(near + rng.i64(-100_000..100_000), rng.u64(..1_000_000_000));
            let text = calendar
                .date_of(time)
                .map(|date| written(|line| line.push_time(date, time)));
            assert_eq!(text.unwrap_or_default(), time.to_string());
        }
    }
}
