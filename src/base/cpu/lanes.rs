//! Two moves between lanes, for which the compiler finds no vector code by itself.
//!
//! Both use SSE2, which every x86-64 CPU has. Other CPUs run the portable twins.

#[cfg(target_arch = "x86_64")]
pub(crate) use sse2::{bits_of, transposed};

#[cfg(not(target_arch = "x86_64"))]
pub(crate) use portable::{bits_of, transposed};

#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    #[inline(always)]
    pub(crate) fn bits_of(answers: [bool; 16]) -> u16 {
        /// Multiplying by this moves the lowest bit of each byte into the top byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let [low, high]: [u64; 2] = bytemuck::cast(answers.map(u8::from));
        let gathered = |half: u64| (u64::from_le(half).wrapping_mul(GATHER) >> 56) as u16;
        gathered(high) << 8 | gathered(low)
    }

    #[inline(always)]
    pub(crate) fn transposed(rows: [&[u8; 16]; 4]) -> [[u32; 4]; 4] {
        let word = |row: usize, column: usize| u32::from_ne_bytes(rows[row].as_chunks().0[column]);
        let column = |at: usize| [word(0, at), word(1, at), word(2, at), word(3, at)];
        [column(0), column(1), column(2), column(3)]
    }
}

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64 as sse;

    use bytemuck::cast;

    /// A bit for each answer, with the first answer in the lowest bit.
    #[inline(always)]
    pub(crate) fn bits_of(answers: [bool; 16]) -> u16 {
        let mut bytes = [0u8; 16];
        for (byte, answer) in bytes.iter_mut().zip(answers) {
            *byte = u8::from(answer).wrapping_neg();
        }
        // SAFETY: SSE2 is part of x86-64, and this call touches no memory.
        unsafe { sse::_mm_movemask_epi8(cast(bytes)) as u16 }
    }

    /// Turns four rows of four words into four columns. The words are in this machine's byte order.
    #[inline(always)]
    pub(crate) fn transposed([&a, &b, &c, &d]: [&[u8; 16]; 4]) -> [[u32; 4]; 4] {
        // SAFETY: SSE2 is part of x86-64, and these calls touch no memory.
        unsafe {
            let front_ab = sse::_mm_unpacklo_epi32(cast(a), cast(b));
            let back_ab = sse::_mm_unpackhi_epi32(cast(a), cast(b));
            let front_cd = sse::_mm_unpacklo_epi32(cast(c), cast(d));
            let back_cd = sse::_mm_unpackhi_epi32(cast(c), cast(d));
            [
                cast(sse::_mm_unpacklo_epi64(front_ab, front_cd)),
                cast(sse::_mm_unpackhi_epi64(front_ab, front_cd)),
                cast(sse::_mm_unpacklo_epi64(back_ab, back_cd)),
                cast(sse::_mm_unpackhi_epi64(back_ab, back_cd)),
            ]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_twins_give_the_bits_of_every_set_of_answers() {
        for bits in 0..=u16::MAX {
            let answers = std::array::from_fn(|bit| bits >> bit & 1 != 0);
            assert_eq!([bits_of(answers), portable::bits_of(answers)], [bits; 2]);
        }
    }

    #[test]
    fn both_twins_turn_rows_into_columns() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let words = [[(); 4]; 4].map(|row| row.map(|()| rng.u32(..)));
            let rows: [[u8; 16]; 4] = bytemuck::cast(words);
            let columns = [0, 1, 2, 3].map(|column| words.map(|row| row[column]));
            assert_eq!(transposed(rows.each_ref()), columns);
            assert_eq!(portable::transposed(rows.each_ref()), columns);
        }
    }
}
