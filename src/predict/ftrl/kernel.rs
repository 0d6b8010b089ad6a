//! The FTRL-Proximal update, on sixteen features of a row at a time.

use std::ops::Range;

use super::table::{Slot, SlotTable};
use crate::features::Rows;
use crate::predict::gradient::ScaledLoss;
use crate::simd::*;

/// Keeps the sum of squared gradients finite.
const MAX_GRADIENT: f32 = 1e12;
/// Keeps a weight finite when beta, l2 and n are all 0.
const MIN_DIVISOR: f32 = 1e-12;
/// How many features ahead slots are fetched: about ten rows, whose work covers the wait for memory.
const AHEAD: usize = 256;

#[derive(Clone, Copy)]
pub struct FtrlRates {
    pub alpha: f32,
    pub beta: f32,
    pub l1: f32,
    pub l2: f32,
}

// The scalar and vector forms do the same operations, so a compact model scores bit for bit the same.
impl FtrlRates {
    /// Under these a slot with n = 0 has the weight −z, which is how a compact model is kept.
    pub const COMPACT: Self = Self { alpha: 1.0, beta: 1.0, l1: 0.0, l2: 0.0 };

    #[inline(always)]
    pub fn divisor(&self, n: f32) -> f32 {
        ((n.sqrt() + self.beta) * self.alpha.recip() + self.l2).max(MIN_DIVISOR)
    }

    #[inline(always)]
    pub fn weight(&self, [z, n]: Slot) -> f32 {
        (z.min(self.l1).max(-self.l1) - z) / self.divisor(n)
    }

    #[inline(always)]
    fn weights<S: Simd>(&self, z: f32x16<S>, root: f32x16<S>) -> f32x16<S> {
        let divisor = (root + self.beta) * self.alpha.recip() + self.l2;
        (z.min(self.l1).max(-self.l1) - z) / divisor.max(MIN_DIVISOR)
    }
}

/// Up to sixteen features, as they were before the row.
#[derive(Clone, Copy)]
struct FeatureLanes<S: Simd> {
    n: f32x16<S>,
    root: f32x16<S>,
    weights: f32x16<S>,
    values: f32x16<S>,
}

/// Asks for the slots of a later row, as many as this one has.
#[inline(always)]
fn prefetch_after(span: Range<usize>, slots: &SlotTable, places: &[u32]) {
    for &id in places.get(span.start + AHEAD..span.end + AHEAD).unwrap_or(&[]) {
        prefetch_far(&slots.features, (id & slots.mask) as usize);
    }
}

#[inline(always)]
fn fetch<S: Simd>(
    simd: S,
    slots: &SlotTable,
    rates: FtrlRates,
    rows: &Rows,
    places: &[u32],
    start: usize,
    count: usize,
) -> FeatureLanes<S> {
    const LANE_NUMBERS: [f32; LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let table = &slots.features[..];
    let last = table.len().checked_sub(1).expect("there is a slot");
    let mask = slots.mask;
    // Always sixteen loads, with no branch on the count or the bounds; the spare lanes get the value 0.
    let ids = padded_chunk::<_, LANES>(&places[start..]);
    let mut slots = [0u64; LANES];
    for lane in 0..LANES {
        slots[lane] = bytemuck::cast(table[last.min((ids[lane] & mask) as usize)]);
    }
    let [low, high]: [Line; 2] = bytemuck::cast(slots);
    let (z, n) = low.load(simd).deinterleave(high.load(simd));
    let values = if rows.values.is_empty() { [1.0; LANES] } else { padded_chunk(&rows.values[start..]) };
    let in_row = Line(LANE_NUMBERS).load(simd).simd_lt(count as f32);
    let values = in_row.select(Line(values).load(simd), f32x16::splat(simd, 0.0));
    let root = n.sqrt();
    FeatureLanes { n, root, weights: rates.weights(z, root), values }
}

/// `places` stand for the rows' ids.
#[inline(always)]
pub fn score<S: Simd>(
    simd: S,
    slots: &SlotTable,
    rates: FtrlRates,
    rows: &Rows,
    places: &[u32],
    scores: &mut Vec<f32>,
) {
    let bias = rates.weight(slots.bias);
    for row in 0..rows.rows {
        let span = rows.span(row, 0..rows.fields);
        let mut sum = f32x16::splat(simd, 0.0);
        for start in span.clone().step_by(LANES) {
            let features = fetch(simd, slots, rates, rows, places, start, LANES.min(span.end - start));
            sum = features.weights.mul_add(features.values, sum);
        }
        prefetch_after(span, slots, places);
        scores.push(sum.reduce_sum() + bias);
    }
}

/// Learns one row, whose features fill `fetched`. Returns its score before the update.
#[inline(always)]
fn learn_row<S: Simd>(
    simd: S,
    slots: &mut SlotTable,
    rates: FtrlRates,
    loss: ScaledLoss,
    (rows, places): (&Rows, &[u32]),
    row: usize,
    fetched: &mut [FeatureLanes<S>],
) -> f32 {
    let span = rows.span(row, 0..rows.fields);
    let bias_weight = rates.weight(slots.bias);
    let mut sum = f32x16::splat(simd, 0.0);
    for (chunk, features) in fetched.iter_mut().enumerate() {
        let start = span.start + chunk * LANES;
        *features = fetch(simd, slots, rates, rows, places, start, LANES.min(span.end - start));
        sum = features.weights.mul_add(features.values, sum);
    }
    let score = sum.reduce_sum() + bias_weight;
    // Here the requests fill the wait for the score, and hold up no load that it needs.
    prefetch_after(span.clone(), slots, places);
    if rows.weights[row] == 0.0 || score.is_nan() {
        return score;
    }
    let error = loss.gradient(score, rows.labels[row], rows.weights[row]).clamp(-MAX_GRADIENT, MAX_GRADIENT);

    let per_alpha = rates.alpha.recip();
    let mask = slots.mask;
    let table = &mut slots.features[..];
    for (features, ids) in fetched.iter().zip(places[span].chunks(LANES)) {
        let gradient = (features.values * error).min(MAX_GRADIENT).max(-MAX_GRADIENT);
        let square = gradient * gradient;
        let sigma = ((features.n + square).sqrt() - features.root) * per_alpha;
        let (low, high) = (gradient - features.weights * sigma).interleave(square);
        let mut steps = [Line::default(); 2];
        steps[0].store(low);
        steps[1].store(high);
        // Adding, not storing, keeps both steps when two features of a row share a slot.
        for (&id, step) in ids.iter().zip(floats(&steps).as_chunks::<2>().0) {
            let slot = &mut table[(id & mask) as usize];
            *slot = [slot[0] + step[0], slot[1] + step[1]];
        }
    }
    let [z, n] = slots.bias;
    let grown = n + error * error;
    slots.bias = [z + error - bias_weight * (grown.sqrt() - n.sqrt()) * per_alpha, grown];
    score
}

/// Learns the rows in order, and returns the score of each before its update.
#[inline(always)]
pub fn learn<S: Simd>(
    simd: S,
    slots: &mut SlotTable,
    rates: FtrlRates,
    loss: ScaledLoss,
    rows: &Rows,
    places: &[u32],
) -> Vec<f32> {
    let zero = f32x16::splat(simd, 0.0);
    let blank = FeatureLanes { n: zero, root: zero, weights: zero, values: zero };
    let mut scores = vec![0.0; rows.rows];
    let mut many = Vec::new();
    for (row, score) in scores.iter_mut().enumerate() {
        // Each row waits for the last, so it pays to keep a short one in registers.
        *score = match rows.span(row, 0..rows.fields).len().div_ceil(LANES) {
            1 => learn_row(simd, slots, rates, loss, (rows, places), row, &mut [blank; 1]),
            2 => learn_row(simd, slots, rates, loss, (rows, places), row, &mut [blank; 2]),
            chunks => {
                many.resize(chunks, blank);
                learn_row(simd, slots, rates, loss, (rows, places), row, &mut many)
            }
        };
    }
    scores
}
