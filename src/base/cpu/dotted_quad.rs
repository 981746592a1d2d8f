//! Reads an IPv4 address such as `192.0.2.1` from text, with no branch on its digits.
//!
//! Octets have one to three digits, in no pattern that a branch predictor could learn. So both
//! versions here find all the dots at once, and then convert all the octets in the same way.

use super::{Isa, Level};

/// The longest address, the byte after it, and room to read whole words.
pub(crate) const QUAD_WINDOW: usize = 24;

impl Isa {
    /// A portable instruction set, for a few calls that are not worth a [`Self::run`].
    pub const PORTABLE: Self = Self(Level::Portable);

    /// The IPv4 address at the start of `text`, and its length. Octets may have leading zeros.
    ///
    /// Call it within [`Self::run`], where the vector version is inlined.
    #[inline(always)]
    pub fn dotted_quad(self, text: &[u8; QUAD_WINDOW]) -> Option<(u32, usize)> {
        match self.0 {
            Level::Portable => by_words(text),
            // SAFETY: these levels are made only after AVX2 and BMI1 have been detected.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { vector::by_shuffle(text) },
        }
    }
}

/// The portable version, which works on 64-bit words.
#[inline(always)]
fn by_words(text: &[u8; QUAD_WINDOW]) -> Option<(u32, usize)> {
    let word = |at: usize| u64::from_le_bytes(*text[at..].first_chunk().unwrap_or(&[0; 8]));
    // The high bits stand in for stops that a short or odd line lacks.
    let mut stops = non_digits(word(0)) | (non_digits(word(8)) << 8) | (0xf << 16);
    let mut address = 0;
    let mut start = 0;
    let mut is_valid = true;
    for octet in 0..4 {
        let end = stops.trailing_zeros() as usize;
        stops &= stops - 1;
        let len = end - start;
        // Shifting the digits to the top of a word pads them with zeros in front.
        let padding_bits = 32u32.wrapping_sub(8 * len as u32);
        let digits = (word(start & 15) as u32 & 0x0f0f_0f0f).wrapping_shl(padding_bits);
        let value = ((digits >> 8) & 0xff) * 100 + ((digits >> 16) & 0xff) * 10 + (digits >> 24);
        let is_ended = (octet == 3) | (text[end & 15] == b'.');
        is_valid &= (len.wrapping_sub(1) < 3) & (value < 256) & is_ended;
        address = (address << 8) | (value & 0xff);
        start = end + 1;
    }
    is_valid.then_some((address, start - 1))
}

/// One bit for each byte of `word` that is no decimal digit.
#[inline(always)]
fn non_digits(word: u64) -> u32 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let offset = word ^ (EACH * b'0' as u64);
    let flagged = (((offset & (EACH * 0x7f)) + EACH * (0x80 - 10)) | offset) & (EACH * 0x80);
    (flagged.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u32
}

/// Four octets of one to three digits can be laid out in 81 ways. The vector version looks up the
/// layout by the places of the dots, and one shuffle then gives each octet a 32-bit lane.
#[cfg(target_arch = "x86_64")]
mod vector {
    use std::arch::x86_64::*;

    use super::QUAD_WINDOW;

    /// In a shuffle, this gives a zero byte.
    const NO_DIGIT: u8 = 0x80;

    #[derive(Clone, Copy)]
    #[repr(C, align(32))]
    struct Layout {
        /// For each octet, the positions in the text of its ones, tens and hundreds.
        shuffle: [[u8; 4]; 4],
        /// A bit for the position of each dot, and one for the byte after the address.
        stops: u32,
    }

    /// A hash that gives each layout a slot of its own. The multiplier was found by trial, and
    /// [`layouts`] fails to compile if two layouts collide.
    const fn slot_of(stops: u32) -> usize {
        (stops.wrapping_mul(0xe07b_db9f) >> 24) as usize
    }

    static LAYOUTS: [Layout; 256] = layouts();

    const fn layouts() -> [Layout; 256] {
        // No text has these stops, since only 16 bytes are looked at.
        const UNUSED: Layout = Layout {
            shuffle: [[NO_DIGIT; 4]; 4],
            stops: u32::MAX,
        };
        let mut table = [UNUSED; 256];
        let mut number = 0;
        while number < 81 {
            let layout = layout(number);
            let slot = slot_of(layout.stops);
            assert!(table[slot].stops == UNUSED.stops);
            table[slot] = layout;
            number += 1;
        }
        table
    }

    /// The layout in which each octet is one longer than a digit of `number` in base 3.
    const fn layout(number: u8) -> Layout {
        let mut shuffle = [[NO_DIGIT; 4]; 4];
        let mut stops = 0;
        let mut start = 0;
        let mut octet = 0;
        while octet < 4 {
            let len = 1 + number / 3u8.pow(octet as u32) % 3;
            let end = start + len;
            let mut digit = 0;
            while digit < len {
                shuffle[octet][digit as usize] = end - 1 - digit;
                digit += 1;
            }
            stops |= 1 << end;
            start = end + 1;
            octet += 1;
        }
        Layout { shuffle, stops }
    }

    #[inline]
    #[target_feature(enable = "avx2,bmi1")]
    pub fn by_shuffle(text: &[u8; QUAD_WINDOW]) -> Option<(u32, usize)> {
        let bytes: __m128i = bytemuck::pod_read_unaligned(&text[..16]);
        let digits = _mm_sub_epi8(bytes, _mm_set1_epi8(b'0' as i8));
        // The sum has its top bit set for every value above 9.
        let non_digits =
            _mm_movemask_epi8(_mm_adds_epu8(digits, _mm_set1_epi8(i8::MAX - 9))) as u32;
        let dots = _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'.' as i8))) as u32;

        // The first three bytes that are no digits must be dots, and the fourth ends the address.
        let from_fourth = _blsr_u32(_blsr_u32(_blsr_u32(non_digits)));
        let first_three = non_digits ^ from_fourth;
        let stops = non_digits & _blsmsk_u32(from_fourth);
        let layout = &LAYOUTS[slot_of(stops)];
        if layout.stops != stops || first_three & !dots != 0 {
            return None;
        }

        let lanes = _mm_shuffle_epi8(digits, bytemuck::cast(layout.shuffle));
        let weights = _mm_set1_epi32(i32::from_le_bytes([1, 10, 100, 0]));
        let octets = _mm_madd_epi16(_mm_maddubs_epi16(lanes, weights), _mm_set1_epi16(1));
        let all_fit_a_byte = _mm_testz_si128(octets, _mm_set1_epi32(!0xff)) == 1;
        let last_octet_first = _mm_set1_epi32(i32::from_le_bytes([12, 8, 4, 0]));
        let address = _mm_cvtsi128_si32(_mm_shuffle_epi8(octets, last_octet_first)) as u32;
        all_fit_a_byte.then_some((address, from_fourth.trailing_zeros() as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slow twin, which reads one digit at a time.
    fn digit_by_digit(text: &[u8]) -> Option<(u32, usize)> {
        let mut octets = [0; 4];
        let mut rest = text;
        for (position, octet) in octets.iter_mut().enumerate() {
            if position > 0 {
                rest = rest.strip_prefix(b".")?;
            }
            let len = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            if len > 3 {
                return None;
            }
            *octet = str::from_utf8(&rest[..len]).ok()?.parse().ok()?;
            rest = &rest[len..];
        }
        Some((u32::from_be_bytes(octets), text.len() - rest.len()))
    }

    #[test]
    fn every_instruction_set_agrees_with_reading_digit_by_digit() {
        let mut rng = fastrand::Rng::with_seed(7);
        let all = Isa::available();
        let mut accepted = 0;
        for _ in 0..100_000 {
            let octets = [(); 4].map(|()| {
                let value = rng.u32(..280) >> rng.u32(..8);
                format!("{value:0width$}", width = rng.usize(..4))
            });
            let quad = octets.join(".");
            let mut text = [(); QUAD_WINDOW].map(|()| b"\n\n ./:09"[rng.usize(..8)]);
            text[..quad.len()].copy_from_slice(quad.as_bytes());
            for _ in 0..rng.usize(..3) {
                let stray = [rng.u8(..), rng.u8(b'.'..=b':')][rng.usize(..2)];
                text[rng.usize(..16)] = stray;
            }
            let expected = digit_by_digit(&text);
            for isa in &all {
                assert_eq!(
                    isa.dotted_quad(&text),
                    expected,
                    "{isa:?} {}",
                    text.escape_ascii()
                );
            }
            accepted += usize::from(expected.is_some());
        }
        assert!((30_000..70_000).contains(&accepted), "{accepted}");
    }
}
