//! The kernel of FM or of FFM, for plain rows or for any.

use super::{FmConfig, MiniBatch, WeightShard, ffm, fm};
use crate::simd::*;

/// Calls the form of a kernel that is compiled for this SIMD level, and for plain rows if they are.
macro_rules! specialised {
    ($rows:expr, $file:ident::$kernel:ident, ($($argument:expr),*)) => {
        match $rows.is_plain() {
            true => vectorised!(simd => $file::$kernel::<_, true>(simd, $($argument),*)),
            false => vectorised!(simd => $file::$kernel::<_, false>(simd, $($argument),*)),
        }
    };
}

impl FmConfig {
    pub fn shards(&self, fields: usize) -> Vec<WeightShard> {
        if self.field_aware { ffm::shards(self, fields) } else { fm::shards(self, fields) }
    }

    /// The lines of one shard's partial result for some rows.
    pub fn partial_lines(&self, rows: usize) -> usize {
        if self.field_aware { rows.div_ceil(LANES) } else { rows * fm::stride(self) }
    }

    pub fn forward(&self, shard: &WeightShard, (rows, batch): MiniBatch, out: &mut [Line]) {
        match self.field_aware {
            true => specialised!(rows, ffm::forward, (shard, (rows, batch), floats_mut(out))),
            false => specialised!(rows, fm::forward, (shard, (rows, batch), out, self)),
        }
    }

    /// The shards that are updated together; see [`fm::backward`].
    pub fn shards_at_once(&self) -> usize {
        if self.field_aware { 1 } else { 4 }
    }

    pub fn backward(
        &self,
        shards: &mut [&mut WeightShard],
        (rows, batch): MiniBatch,
        sums: &[Line],
        gradients: &[f32],
        rate: f32,
    ) {
        match self.field_aware {
            true => specialised!(rows, ffm::backward, (shards[0], (rows, batch), gradients, self, rate)),
            false => specialised!(rows, fm::backward, (shards, (rows, batch), sums, gradients, self, rate)),
        }
    }

    /// Gives all rows the partial result of the first.
    pub fn repeat_first(&self, partials: &mut [Line]) {
        if self.field_aware {
            return partials.fill(Line([partials[0].0[0]; LANES]));
        }
        let (first, rest) = partials.split_at_mut(fm::stride(self));
        rest.chunks_exact_mut(first.len()).for_each(|row| row.copy_from_slice(first));
    }

    /// The raw scores, from the sums of all shards' partial results.
    pub fn finish(&self, sums: &[Line], bias: f32, scores: &mut [f32]) {
        if self.field_aware {
            scores.copy_from_slice(&floats(sums)[..scores.len()]);
        } else {
            vectorised!(simd => fm::finish(simd, sums, scores, self));
        }
        scores.iter_mut().for_each(|score| *score += bias);
    }
}

pub fn add_partial(sums: &mut [Line], part: &[Line]) {
    vectorised!(simd => for (sum, line) in sums.iter_mut().zip(part) {
        sum.store(sum.load(simd) + line.load(simd));
    })
}
