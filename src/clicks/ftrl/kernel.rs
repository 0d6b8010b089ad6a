//! The FTRL-Proximal update, on sixteen features of a row at a time.

use crate::clicks::Objective;
use crate::features::Rows;
use crate::simd::*;

/// z and n, side by side so that a feature costs one cache miss.
pub type Slot = [f32; 2];

/// Keeps the sum of squared gradients finite.
const MAX_GRADIENT: f32 = 1e12;
/// Keeps a weight finite when beta, l2 and n are all 0.
const MIN_DIVISOR: f32 = 1e-12;
/// How many features ahead slots are fetched.
const AHEAD: usize = 128;

#[derive(Clone, Copy)]
pub struct Rates {
    pub alpha: f32,
    pub beta: f32,
    pub l1: f32,
    pub l2: f32,
}

// The scalar and vector forms do the same operations, so a compact model scores bit for bit the same.
impl Rates {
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
struct Features<S: Simd> {
    n: f32x16<S>,
    root: f32x16<S>,
    weights: f32x16<S>,
    values: f32x16<S>,
}

#[inline(always)]
fn fetch<S: Simd>(
    simd: S,
    table: &[Slot],
    rates: Rates,
    rows: &Rows,
    start: usize,
    count: usize,
) -> Features<S> {
    const LANE_NUMBERS: [f32; LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    assert!(!table.is_empty());
    let mask = table.len() - 1;
    // Always sixteen loads, with no branch on the count; the spare lanes get the value 0.
    let ids = padded_chunk::<_, LANES>(&rows.ids[start..]);
    let mut slots = [[0.0; 2]; LANES];
    for lane in 0..LANES {
        slots[lane] = table[ids[lane] as usize & mask];
    }
    for &id in rows.ids.get(start + AHEAD..start + AHEAD + count).unwrap_or(&[]) {
        prefetch(table, id as usize & mask);
    }
    let (low, high) = slots.as_flattened().split_at(LANES);
    let (z, n) = f32x16::from_slice(simd, low).deinterleave(f32x16::from_slice(simd, high));
    let values = if rows.values.is_empty() { [1.0; LANES] } else { padded_chunk(&rows.values[start..]) };
    let in_row = Line(LANE_NUMBERS).load(simd).simd_lt(count as f32);
    let values = in_row.select(Line(values).load(simd), f32x16::splat(simd, 0.0));
    let root = n.sqrt();
    Features { n, root, weights: rates.weights(z, root), values }
}

#[inline(always)]
pub fn score<S: Simd>(simd: S, slots: &[Slot], rates: Rates, rows: &Rows, logits: &mut Vec<f32>) {
    let (&bias, table) = slots.split_last().expect("the bias has a slot");
    let bias = rates.weight(bias);
    for row in 0..rows.rows {
        let span = rows.span(row, 0..rows.fields);
        let mut sum = f32x16::splat(simd, 0.0);
        for start in span.clone().step_by(LANES) {
            let features = fetch(simd, table, rates, rows, start, LANES.min(span.end - start));
            sum = features.weights.mul_add(features.values, sum);
        }
        logits.push(sum.reduce_sum() + bias);
    }
}

/// Learns the rows in order, and returns the score of each before its update.
#[inline(always)]
pub fn learn<S: Simd>(
    simd: S,
    slots: &mut [Slot],
    rates: Rates,
    objective: Objective,
    rows: &Rows,
) -> Vec<f32> {
    let (bias, table) = slots.split_last_mut().expect("the bias has a slot");
    assert!(!table.is_empty());
    let mask = table.len() - 1;
    let per_alpha = rates.alpha.recip();
    let mut logits = Vec::with_capacity(rows.rows);
    let mut fetched = Vec::new();
    for row in 0..rows.rows {
        let span = rows.span(row, 0..rows.fields);
        let mut sum = f32x16::splat(simd, 0.0);
        fetched.clear();
        for start in span.clone().step_by(LANES) {
            let features = fetch(simd, table, rates, rows, start, LANES.min(span.end - start));
            sum = features.weights.mul_add(features.values, sum);
            fetched.push(features);
        }
        let bias_weight = rates.weight(*bias);
        let logit = sum.reduce_sum() + bias_weight;
        logits.push(logit);
        if rows.weights[row] == 0.0 || logit.is_nan() {
            continue;
        }
        let error =
            objective.error(logit, rows.labels[row], rows.weights[row]).clamp(-MAX_GRADIENT, MAX_GRADIENT);

        for (ids, features) in rows.ids[span].chunks(LANES).zip(&fetched) {
            let gradient = (features.values * error).min(MAX_GRADIENT).max(-MAX_GRADIENT);
            let square = gradient * gradient;
            let sigma = ((features.n + square).sqrt() - features.root) * per_alpha;
            let (low, high) = (gradient - features.weights * sigma).interleave(square);
            let mut steps = [Line::default(); 2];
            steps[0].store(low);
            steps[1].store(high);
            // Adding, not storing, keeps both steps when two features of a row share a slot.
            for (&id, step) in ids.iter().zip(floats(&steps).as_chunks::<2>().0) {
                let slot = &mut table[id as usize & mask];
                *slot = [slot[0] + step[0], slot[1] + step[1]];
            }
        }
        let [z, n] = *bias;
        let grown = n + error * error;
        *bias = [z + error - bias_weight * (grown.sqrt() - n.sqrt()) * per_alpha, grown];
    }
    logits
}
