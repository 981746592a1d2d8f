//! The headers of many packets, with a column for each word of [`PackedHeaders`].

use super::usual::Words;
use super::{BATCH, PackedHeaders};

/// The headers of one batch. Until they are packed, the columns hold the words of the frames.
pub(super) struct HeaderColumns(pub [[u32; BATCH]; 5]);

impl HeaderColumns {
    #[inline(always)]
    pub fn words(&self, position: usize) -> Words {
        let [a, b, c, d, e] = &self.0;
        [a, b, c, d, e].map(|column| column[position])
    }

    #[inline(always)]
    pub fn set_words(&mut self, position: usize, words: Words) {
        for (column, word) in self.0.iter_mut().zip(words) {
            column[position] = word;
        }
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> PackedHeaders {
        bytemuck::cast(self.words(position))
    }

    #[inline(always)]
    pub fn set(&mut self, position: usize, headers: PackedHeaders) {
        self.set_words(position, bytemuck::cast(headers));
    }
}

/// The headers of any number of batches. Adding a batch copies whole columns, which is several times
/// as fast as copying its packets one by one.
#[derive(Default)]
pub(crate) struct HeaderLog([Vec<u32>; 5]);

impl HeaderLog {
    pub(super) fn extend(&mut self, batch: &HeaderColumns, len: usize) {
        for (log, column) in self.0.iter_mut().zip(&batch.0) {
            log.extend_from_slice(&column[..len]);
        }
    }

    pub fn get(&self, row: usize) -> PackedHeaders {
        bytemuck::cast(self.0.each_ref().map(|column| column[row]))
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
    }
}
