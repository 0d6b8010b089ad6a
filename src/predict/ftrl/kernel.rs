//! The FTRL-Proximal update, on eight features of a row at a time.

use std::ops::Range;

use super::table::{Slot, SlotTable, slot_at, slot_at_mut};
use crate::features::Rows;
use crate::predict::gradient::ScaledLoss;
use crate::simd::*;

/// Keeps the sum of squared gradients finite.
const MAX_GRADIENT: f32 = 1e12;
/// Keeps a weight finite when beta, l2 and n are all 0.
const MIN_DIVISOR: f32 = 1e-12;
/// How many features ahead slots are fetched: about ten rows, whose work covers the wait for memory.
const AHEAD: usize = 256;
/// The features of a chunk. Each row waits for the last, and with wider vectors it would wait for more spare lanes.
const WIDTH: usize = 8;

/// The places of some features of a row, and after its last those of any others.
type PlaceChunk = [u32; WIDTH];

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

    /// That of a slot which has learned nothing.
    #[inline(always)]
    fn least_divisor(&self) -> f32 {
        (self.beta * self.alpha.recip() + self.l2).max(MIN_DIVISOR)
    }

    #[inline(always)]
    pub fn divisor(&self, n: f32) -> f32 {
        n.sqrt() * self.alpha.recip() + self.least_divisor()
    }

    #[inline(always)]
    pub fn weight(&self, [z, n]: Slot) -> f32 {
        (z.min(self.l1).max(-self.l1) - z) / self.divisor(n)
    }

    #[inline(always)]
    fn weights<S: Simd>(&self, z: f32x8<S>, root: f32x8<S>) -> f32x8<S> {
        (z.min(self.l1).max(-self.l1) - z) / (root * self.alpha.recip() + self.least_divisor())
    }
}

/// A chunk of features, as they were before the row. Spare lanes have the value 0, and so change nothing.
#[derive(Clone, Copy)]
struct FeatureLanes<S: Simd> {
    n: f32x8<S>,
    root: f32x8<S>,
    weights: f32x8<S>,
    values: f32x8<S>,
}

/// So many chunks from `start` on. Where the places end too soon, they are a padded copy in `spare`.
#[inline(always)]
fn chunks_at<'a>(
    places: &'a [u32],
    start: usize,
    chunks: usize,
    spare: &'a mut Vec<u32>,
) -> &'a [PlaceChunk] {
    #[cold]
    fn padded<'a>(rest: &[u32], length: usize, spare: &'a mut Vec<u32>) -> &'a [u32] {
        rest.clone_into(spare);
        spare.resize(length, 0);
        spare
    }
    let (rest, length) = (&places[start..], chunks * WIDTH);
    &rest.get(..length).unwrap_or_else(|| padded(rest, length, spare)).as_chunks().0[..chunks]
}

/// Asks for the slots of a later row, as many chunks as this one has.
#[inline(always)]
fn prefetch_after(start: usize, chunks: usize, slots: &[Slot], places: &[u32]) {
    if let Some(later) =
        places.get(start + AHEAD..).and_then(|later| later.as_chunks::<WIDTH>().0.get(..chunks))
    {
        for chunk in later {
            chunk.iter().for_each(|&place| prefetch_into(slot_at(slots, place), false));
        }
    }
}

/// The values of the first features of a `span`. Without any `values` they are 1.
#[inline(always)]
fn values_of<S: Simd>(simd: S, values: &[f32], span: Range<usize>) -> f32x8<S> {
    const LANE_NUMBERS: [i32; WIDTH] = [0, 1, 2, 3, 4, 5, 6, 7];
    let values = if values.is_empty() { [1.0; WIDTH] } else { padded_chunk(&values[span.start..]) };
    let in_row = i32x8::load_array(simd, LANE_NUMBERS).simd_lt((span.end - span.start) as i32);
    in_row.select(f32x8::load_array(simd, values), f32x8::splat(simd, 0.0))
}

#[inline(always)]
fn fetch<S: Simd>(
    slots: &[Slot],
    rates: FtrlRates,
    places: &PlaceChunk,
    values: f32x8<S>,
) -> FeatureLanes<S> {
    // As one number, a slot is loaded straight into its lanes.
    let slot = |lane: usize| -> f64 { bytemuck::cast(*slot_at(slots, places[lane])) };
    let low: f32x8<S> = f64x4::load_array(values.simd, [slot(0), slot(1), slot(2), slot(3)]).bitcast();
    let high: f32x8<S> = f64x4::load_array(values.simd, [slot(4), slot(5), slot(6), slot(7)]).bitcast();
    let (z, n) = low.deinterleave(high);
    let root = n.sqrt();
    FeatureLanes { n, root, weights: rates.weights(z, root), values }
}

/// Takes a step for a chunk of features, in a row whose loss has the gradient `error`.
#[inline(always)]
fn update<S: Simd>(
    slots: &mut [Slot],
    rates: FtrlRates,
    places: &PlaceChunk,
    features: &FeatureLanes<S>,
    error: f32,
) {
    let gradient = (features.values * error).min(MAX_GRADIENT).max(-MAX_GRADIENT);
    let square = gradient * gradient;
    let root_growth = (features.n + square).sqrt() - features.root;
    let (low, high) = (gradient - features.weights * rates.alpha.recip() * root_growth).interleave(square);
    let steps: [Slot; WIDTH] = bytemuck::cast([low.to_array(), high.to_array()]);
    // Adding, not storing, keeps both steps when two features of a row share a slot.
    for lane in 0..WIDTH {
        let slot = slot_at_mut(slots, places[lane]);
        *slot = [slot[0] + steps[lane][0], slot[1] + steps[lane][1]];
    }
}

/// `places` stand for the rows' ids.
#[inline(always)]
pub fn score<S: Simd>(
    simd: S,
    table: &SlotTable,
    rates: FtrlRates,
    rows: &Rows,
    places: &[u32],
    scores: &mut Vec<f32>,
) {
    let bias = rates.weight(table.bias);
    for row in 0..rows.rows {
        let span = rows.span(row, 0..rows.fields);
        let mut sum = f32x8::splat(simd, 0.0);
        for start in span.clone().step_by(WIDTH) {
            let values = values_of(simd, &rows.values, start..span.end);
            sum = fetch(&table.features, rates, &padded_chunk(&places[start..]), values)
                .weights
                .mul_add(values, sum);
        }
        prefetch_after(span.start, span.len().div_ceil(WIDTH), &table.features, places);
        scores.push(sum.reduce_sum() + bias);
    }
}

/// Learns the rows in order, and returns the score of each before its update.
pub fn learn(
    table: &mut SlotTable,
    rates: FtrlRates,
    loss: ScaledLoss,
    rows: &Rows,
    places: &[u32],
) -> Vec<f32> {
    let chunks = if rows.is_plain() { rows.fields.div_ceil(WIDTH) } else { 0 };
    with_constant!(chunks, [1, 2, 3, 4], CHUNKS => {
        vectorised!(simd => learn_rows::<_, CHUNKS>(simd, table, rates, loss, rows, places))
    })
}

/// `CHUNKS` is how many each row has, where the rows are plain; or 0, for any rows.
#[inline(always)]
fn learn_rows<S: Simd, const CHUNKS: usize>(
    simd: S,
    table: &mut SlotTable,
    rates: FtrlRates,
    loss: ScaledLoss,
    rows: &Rows,
    places: &[u32],
) -> Vec<f32> {
    let zero = f32x8::splat(simd, 0.0);
    let (slots, mut bias) = (&mut table.features[..], table.bias);
    let mut scores = vec![0.0; rows.rows];
    let (mut many, mut spare) = (Vec::new(), Vec::new());
    let blank = FeatureLanes { n: zero, root: zero, weights: zero, values: zero };
    let values = if CHUNKS > 0 { &[] } else { &rows.values[..] };
    for (row, score) in scores.iter_mut().enumerate() {
        let span = rows.span(row, 0..rows.fields);
        // An array of fixed size stays in registers.
        let fetched = if CHUNKS > 0 {
            &mut [blank; CHUNKS][..]
        } else {
            many.resize(span.len().div_ceil(WIDTH), blank);
            &mut many[..]
        };
        let chunks = chunks_at(places, span.start, fetched.len(), &mut spare);
        let bias_weight = rates.weight(bias);
        let mut sum = zero;
        for nth in 0..fetched.len() {
            let values = values_of(simd, values, span.start + nth * WIDTH..span.end);
            fetched[nth] = fetch(slots, rates, &chunks[nth], values);
            sum = fetched[nth].weights.mul_add(values, sum);
        }
        *score = sum.reduce_sum() + bias_weight;
        // Here the requests fill the wait for the score, and hold up no load that it needs.
        prefetch_after(span.start, chunks.len(), slots, places);
        if rows.weights[row] == 0.0 || score.is_nan() {
            continue;
        }
        let error =
            loss.gradient(*score, rows.labels[row], rows.weights[row]).clamp(-MAX_GRADIENT, MAX_GRADIENT);
        for nth in 0..fetched.len() {
            update(slots, rates, &chunks[nth], &fetched[nth], error);
        }
        let [z, n] = bias;
        let grown = n + error * error;
        bias = [z + error - bias_weight * (grown.sqrt() - n.sqrt()) * rates.alpha.recip(), grown];
    }
    table.bias = bias;
    scores
}
