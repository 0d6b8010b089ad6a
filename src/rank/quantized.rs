//! Factors rounded to bytes. Their products cost a quarter of the exact ones, and rule out most items.
//!
//! The rounding's error is measured and allowed for, so no ranking depends on it.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::error::Result;
use crate::linalg::Matrix;
use crate::memory::filled;
use crate::runtime::Tasks;
use crate::simd::*;

/// A *panel* is sixteen items, one in each lane. A *step* is so many panels, which AVX-512 scores at once.
pub const STEP: usize = 2;

/// Whether the registers hold the sums for a whole step.
pub fn scans_whole_steps() -> bool {
    level().0 == "avx512"
}

/// With fewer factors there is nothing to save, and with many more a sum of bytes could overflow.
const FACTORS: RangeInclusive<usize> = 16..=4096;
/// The factors whose products one lane adds at once.
const QUAD: usize = 4;
const LARGEST_BYTE: f32 = 127.0;
/// The items' bytes are unsigned, so this stands for 0.
const ZERO_BYTE: u8 = 128;
/// Keeps the product of two scales from underflowing.
const LEAST_SCALE: f32 = 1e-15;
/// In steps of the scale; it covers the rounding of the floats that measure the error.
const ERROR_MARGIN: f32 = 0.05;

/// A vector that is `scale` times its bytes, but for a remainder that is no longer than `error`.
#[derive(Default)]
pub struct QuantizedVector {
    quads: Vec<[i8; QUAD]>,
    scale: f32,
    error: f32,
    /// Cancels what [`ZERO_BYTE`] adds to a product with this vector.
    offset: i32,
}

impl QuantizedVector {
    /// `row` has zeros after its factors.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, row: &[Line], factors: usize) -> Self {
        let [mut largest, mut squares, mut sums] = [f32x16::splat(simd, 0.0); 3];
        for line in row {
            largest = largest.max(line.load(simd).abs());
        }
        let scale = (largest.reduce_max() / LARGEST_BYTE).max(LEAST_SCALE);
        let mut quads = Vec::with_capacity(row.len() * LANES / QUAD);
        for line in row {
            let steps = line.load(simd) / scale;
            let whole = steps.round_ties_even();
            squares = (steps - whole).mul_add(steps - whole, squares);
            sums += whole;
            let bytes = whole.to_int::<i32x16<S>>().to_array().map(|step| step as i8);
            quads.extend_from_slice(bytes.as_chunks().0);
        }
        quads.truncate(factors.div_ceil(QUAD));
        let error = scale * (squares.reduce_sum().sqrt() + ERROR_MARGIN);
        Self { quads, scale, error, offset: (sums.reduce_sum() * -f32::from(ZERO_BYTE)) as i32 }
    }
}

/// Four factors of sixteen items.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Quads([[u8; QUAD]; LANES]);

/// What is kept beside the bytes of [`STEP`] panels.
#[derive(Clone, Copy, Default)]
struct StepScales {
    panels: [Line; STEP],
    /// The largest of the items'.
    error: f32,
}

#[derive(Clone)]
pub struct QuantizedItems {
    /// For each step of panels and each four factors, those of each panel.
    quads: Vec<[Quads; STEP]>,
    scales: Vec<StepScales>,
    quads_an_item: usize,
}

/// A query, and the score that an item must reach.
#[derive(Clone, Copy)]
pub struct QuantizedQuery<'a> {
    pub quantized: &'a QuantizedVector,
    pub norm: f32,
    pub threshold: f32,
}

impl QuantizedItems {
    /// Whether this CPU multiplies bytes faster than floats, by enough for so many factors. The bytes
    /// screen a whole step, so the scan must take those too.
    pub fn pays(factors: usize) -> bool {
        scans_whole_steps() && FACTORS.contains(&factors)
    }

    /// Of some rows of `matrix`, in that order.
    pub fn new(matrix: &Matrix, items: &[u32]) -> Result<Self> {
        let quads_an_item = matrix.factors.div_ceil(QUAD);
        let steps = items.len().div_ceil(STEP * LANES);
        let mut quads = filled([Quads::zeroed(); STEP], steps * quads_an_item)?;
        let mut scales = vec![StepScales::default(); steps];
        let by_step = (quads.par_chunks_mut(quads_an_item), &mut scales, items.par_chunks(STEP * LANES));
        by_step.into_par_iter().run_each(|(quads, scales, items)| {
            for (place, &item) in items.iter().enumerate() {
                let quantized =
                    vectorised!(simd => QuantizedVector::new(simd, matrix.row(item as usize), matrix.factors));
                for (panels, quad) in quads.iter_mut().zip(&quantized.quads) {
                    panels[place / LANES].0[place % LANES] = quad.map(|byte| byte as u8 ^ ZERO_BYTE);
                }
                scales.panels[place / LANES].0[place % LANES] = quantized.scale;
                scales.error = scales.error.max(quantized.error);
            }
        });
        Ok(Self { quads, scales, quads_an_item })
    }

    /// For each query, whether an item of a step of panels may reach its threshold. No item there is
    /// longer than `longest`, and an exact score is off by at most `rounding` of the two norms' product.
    #[inline(always)]
    pub fn may_reach<S: Simd, const QUERIES: usize>(
        &self,
        simd: S,
        queries: [QuantizedQuery; QUERIES],
        step: usize,
        longest: f32,
        rounding: f32,
    ) -> [bool; QUERIES] {
        let count = self.quads_an_item;
        let items = &self.quads[step * count..][..count];
        let mut quads: [&[[i8; QUAD]]; QUERIES] = [&[]; QUERIES];
        let mut sums = [[i32x16::splat(simd, 0); STEP]; QUERIES];
        for query in 0..QUERIES {
            quads[query] = &queries[query].quantized.quads[..count];
            sums[query] = [i32x16::splat(simd, queries[query].quantized.offset); STEP];
        }
        for quad in 0..count {
            for query in 0..QUERIES {
                for panel in 0..STEP {
                    sums[query][panel] =
                        add_products(sums[query][panel], &items[quad][panel], quads[query][quad]);
                }
            }
        }
        let scales = &self.scales[step];
        let mut may_reach = [false; QUERIES];
        for query in 0..QUERIES {
            let QuantizedQuery { quantized, norm, threshold } = queries[query];
            // By Cauchy and Schwarz, each side's remainder adds at most its length times the other side's.
            let error_bound =
                (norm + quantized.error) * scales.error + (quantized.error + norm * rounding) * longest;
            let least = (threshold - error_bound) / quantized.scale;
            for panel in 0..STEP {
                let products = sums[query][panel].to_float::<f32x16<S>>() * scales.panels[panel].load(simd);
                may_reach[query] |= !products.simd_lt(least).all_true();
            }
        }
        may_reach
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m512i, _mm512_dpbusd_epi32, _mm512_set1_epi32};

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn add_products(token: Avx512, sums: __m512i, unsigned: __m512i, signed: i32) -> __m512i {
            _mm512_dpbusd_epi32(sums, unsigned, _mm512_set1_epi32(signed))
        }
    );
}

/// Adds to each lane the products of its item's four bytes with the query's.
#[inline(always)]
fn add_products<S: Simd>(sums: i32x16<S>, items: &Quads, query: [i8; QUAD]) -> i32x16<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(token) = sums.simd.level().as_avx512() {
        use bytemuck::cast;
        let added = x86::add_products(token, cast(sums.to_array()), cast(*items), cast(query));
        return i32x16::load_array(sums.simd, cast(added));
    }
    let product = |lane: usize, at: usize| i32::from(items.0[lane][at]) * i32::from(query[at]);
    sums + i32x16::from_fn(sums.simd, |lane| (0..QUAD).map(|at| product(lane, at)).sum())
}

#[cfg(test)]
mod tests {
    use super::super::catalogue::norm;
    use super::*;
    use crate::hash::{combine, unit};

    /// Even draws for a `power` of 1, and a few large ones among many small for a high one.
    fn drawn(rows: usize, factors: usize, size: f32, power: i32) -> Matrix {
        let draw =
            |row: usize, factor: u64| 2.0 * unit(combine(combine(rows as u64, row as u64), factor)) - 1.0;
        let fill = |row, values: &mut [f32]| {
            (0..).zip(values).for_each(|(factor, value)| *value = size * draw(row, factor).powi(power));
        };
        Matrix::build(rows, factors, fill).unwrap()
    }

    /// Whether the items pass at their best exact score, and at a tenth of the two norms' product above it.
    fn verdicts(query: &Matrix, row: usize, items: &Matrix, level: fearless_simd::Level) -> [bool; 2] {
        let all = 0..items.rows();
        let bytes = QuantizedItems::new(items, &Vec::from_iter(0..items.rows() as u32)).unwrap();
        let exact = |item| {
            let pairs = items.values(item).iter().zip(query.values(row));
            pairs.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32
        };
        let best = all.clone().map(exact).fold(f32::MIN, f32::max);
        let longest = all.map(|item| norm(items.values(item))).fold(0.0, f32::max);
        let norm = norm(query.values(row));
        fearless_simd::dispatch!(level, simd => {
            let quantized = &QuantizedVector::new(simd, query.row(row), query.factors);
            let asked = [best, best + 0.1 * norm * longest].map(|threshold| QuantizedQuery { quantized, norm, threshold });
            bytes.may_reach(simd, asked, 0, longest, 0.0)
        })
    }

    #[test]
    fn no_item_that_reaches_the_threshold_is_ruled_out_and_those_well_short_are() {
        for (name, level) in levels() {
            for (factors, power) in [(16, 1), (17, 9), (100, 1), (100, 2), (333, 1)] {
                for size in [0.0, 1e-30, 1e-16, 1e-3, 1.0, 1e15] {
                    let queries = drawn(12, factors, size, power);
                    let items = drawn(STEP * LANES - 1, factors, size, power);
                    for row in 0..queries.rows() {
                        let [at_best, above] = verdicts(&queries, row, &items, level);
                        assert!(at_best, "{name}, {factors} factors of size {size}");
                        assert!(!above || size < LEAST_SCALE, "{name}, {factors} factors of size {size}");
                    }
                }
            }
        }
    }
}
