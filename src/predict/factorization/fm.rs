//! FM on shards of four fields.
//!
//! A value's lanes are its vector and then its linear weight. A shard's partial result for a row
//! has the same form: the sum of its vectors, then all of the score that needs no other shard.

use std::ops::Range;

use super::{EmbeddingTable, FmConfig, MiniBatch, SHARD_FIELDS, WeightShard, bounded, prefetch_cell};
use crate::features::Rows;
use crate::runtime::spans;
use crate::simd::*;

/// How many rows ahead cells are fetched. With fewer they come late, and with more they may leave the first cache.
const AHEAD: usize = 16;

/// The lines for a value, and for a row's partial result.
pub fn stride(config: &FmConfig) -> usize {
    (config.factors + 1).div_ceil(LANES)
}

pub fn shards(config: &FmConfig, fields: usize) -> Vec<WeightShard> {
    let used = config.factors + usize::from(config.linear);
    let table = |field| EmbeddingTable::new(field, stride(config), |lane| (lane < used).then_some(lane));
    let shard = |fields: Range<usize>| WeightShard {
        side: 0,
        linear: config.linear,
        tables: fields.map(table).collect(),
    };
    spans(0..fields, SHARD_FIELDS).into_iter().map(shard).collect()
}

/// For one line: 1 in the lanes of the vector, and 1 in the lane after them.
#[inline(always)]
fn masks<S: Simd>(simd: S, config: &FmConfig, line: usize) -> (f32x16<S>, f32x16<S>) {
    let mut vector = Line::default();
    let mut after = Line::default();
    for lane in 0..LANES {
        vector.0[lane] = f32::from(line * LANES + lane < config.factors);
        after.0[lane] = f32::from(line * LANES + lane == config.factors);
    }
    (vector.load(simd), after.load(simd))
}

/// Where a field's features are. `PLAIN` says that each field has one feature of value 1 a row.
#[inline(always)]
fn features<const PLAIN: bool>(rows: &Rows, row: usize, field: usize) -> Range<usize> {
    if PLAIN { row * rows.fields + field..row * rows.fields + field + 1 } else { rows.field(row, field) }
}

#[inline(always)]
pub fn forward<S: Simd, const PLAIN: bool>(
    simd: S,
    shard: &WeightShard,
    (rows, batch): MiniBatch,
    out: &mut [Line],
    config: &FmConfig,
) {
    let stride = stride(config);
    let ids = &rows.ids[..];
    let labelled = !rows.labels.is_empty();
    for line in 0..stride {
        let (vector, after) = masks(simd, config, line);
        for (row, out) in batch.clone().zip(out.chunks_exact_mut(stride)) {
            let [mut sum, mut squares] = [f32x16::splat(simd, 0.0); 2];
            for table in &shard.tables {
                for at in features::<PLAIN>(rows, row, table.field) {
                    let coming = if PLAIN { at + AHEAD * rows.fields } else { at + AHEAD };
                    let slot = *ids.get(coming).unwrap_or(&0) as usize;
                    prefetch_cell(&table.cells, slot * stride + line, labelled);
                    let weights = table.cells[ids[at] as usize * stride + line].weights.load(simd);
                    let scaled = if PLAIN { weights } else { weights * rows.value(at) };
                    sum += scaled;
                    squares = scaled.mul_add(scaled, squares);
                }
            }
            // The last line has the lane for the score; until then the first float there keeps it.
            let earlier = if line == 0 { 0.0 } else { out[stride - 1].0[0] };
            let own_pairs = earlier + (squares * vector).reduce_sum();
            out[stride - 1].0[0] = own_pairs;
            out[line].store(after.mul_add(-0.5 * own_pairs, sum));
        }
    }
}

/// The scores, from the sums of all shards' partial results.
#[inline(always)]
pub fn finish<S: Simd>(simd: S, sums: &[Line], scores: &mut [f32], config: &FmConfig) {
    let stride = stride(config);
    scores.fill(0.0);
    for line in 0..stride {
        let (vector, after) = masks(simd, config, line);
        for (score, sums) in scores.iter_mut().zip(sums.chunks_exact(stride)) {
            let sum = sums[line].load(simd);
            *score += (sum * (vector * 0.5).mul_add(sum, after)).reduce_sum();
        }
    }
}

/// Takes several shards at once: each step of a common value waits for its last, and other fields fill the time.
#[inline(always)]
pub fn backward<S: Simd, const PLAIN: bool>(
    simd: S,
    shards: &mut [&mut WeightShard],
    (rows, batch): MiniBatch,
    sums: &[Line],
    gradients: &[f32],
    config: &FmConfig,
    rate: f32,
) {
    let stride = stride(config);
    let ids = &rows.ids[..];
    let tables = shards.iter_mut().flat_map(|shard| &mut shard.tables);
    let mut tables = Vec::from_iter(tables.map(|table| (table.field, &mut table.cells[..])));
    let l2 = config.l2 as f32;
    for line in 0..stride {
        let (vector, after) = masks(simd, config, line);
        let linear = after * f32::from(config.linear);
        // A vector's gradient sums over all fields, so its first steps are damped by their number.
        let damping = vector.mul_add((rows.fields as f32).sqrt().recip(), after);
        for ((row, &error), sums) in batch.clone().zip(gradients).zip(sums.chunks_exact(stride)) {
            // With one feature of value 1: error * (sum - weights) for the vector, error for the linear weight.
            let shared = sums[line].load(simd).mul_add(vector, linear) * error;
            let own = vector * -error;
            for (field, cells) in &mut tables {
                for at in features::<PLAIN>(rows, row, *field) {
                    let cell = &mut cells[ids[at] as usize * stride + line];
                    let weights = cell.weights.load(simd);
                    let value = if PLAIN { 1.0 } else { rows.value(at) };
                    let gradient = weights.mul_add(own.mul_add(value * value, l2), shared * value);
                    cell.step(bounded(gradient * damping), rate);
                }
            }
        }
    }
}
