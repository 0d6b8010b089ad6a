//! A matrix product whose results go straight from registers into shortlists.
//!
//! Items come by falling norm. A query stops once the product of the norms, which bounds a score, is too low.

use std::borrow::Cow;

use rayon::prelude::*;

use super::catalogue::{Catalogue, norm};
use super::quantized::{QuantizedItems, QuantizedQuery, QuantizedVector, STEP, scans_whole_steps};
use super::shortlist::Shortlist;
use super::top::{Scores, scores_by};
use crate::data::Shape;
use crate::error::{Result, ensure};
use crate::linalg::Matrix;
use crate::runtime::{Job, Tasks};
use crate::simd::*;

/// Panels between two looks at which queries can stop. More look less often, and stop later.
const STRETCH: usize = 16;
/// The lines of the next panels that are asked for beside each block of queries.
const FETCHED_LINES: usize = 32;

struct ScanState<'a, 'filters> {
    factors: &'a [f32],
    norm: f32,
    /// Empty unless the catalogue has bytes.
    quantized: QuantizedVector,
    best: &'a mut Shortlist<'filters>,
}

impl ScanState<'_, '_> {
    #[inline(always)]
    fn quantized(&self) -> QuantizedQuery<'_> {
        QuantizedQuery { quantized: &self.quantized, norm: self.norm, threshold: self.best.threshold }
    }

    #[cold]
    fn consider(&mut self, scores: &Line, mut lanes: u64, items: &[u32]) {
        while let Some(&item) = items.get(lanes.trailing_zeros() as usize).filter(|_| lanes != 0) {
            self.best.offer(item, scores.0[lanes.trailing_zeros() as usize]);
            lanes &= lanes - 1;
        }
    }
}

/// A dot product with the bits that a lane of the scan gives it.
fn dot_in_order(query: &[f32], item: impl Iterator<Item = f32>) -> f32 {
    vectorised!(simd => {
        let mut sum = f32x4::splat(simd, 0.0);
        for (&factor, value) in query.iter().zip(item) {
            sum = f32x4::splat(simd, value).mul_add(factor, sum);
        }
        sum[0]
    })
}

/// Scores up to `QUERIES` queries against `PANELS` panels, from `first` on.
#[inline(always)]
fn score_block<S: Simd, const QUERIES: usize, const PANELS: usize>(
    simd: S,
    queries: &mut [&mut ScanState],
    catalogue: &Catalogue,
    first: usize,
) {
    let factors = catalogue.factors;
    let mut rows: [&[f32]; QUERIES] = [&[]; QUERIES];
    let mut panels: [&[Line]; PANELS] = [&[]; PANELS];
    for query in 0..QUERIES {
        rows[query] = &queries[query.min(queries.len() - 1)].factors[..factors];
    }
    for panel in 0..PANELS {
        panels[panel] = &catalogue.panels[(first + panel) * factors..][..factors];
    }
    let mut sums = [[f32x16::splat(simd, 0.0); PANELS]; QUERIES];
    for factor in 0..factors {
        for query in 0..QUERIES {
            for panel in 0..PANELS {
                sums[query][panel] =
                    panels[panel][factor].load(simd).mul_add(rows[query][factor], sums[query][panel]);
            }
        }
    }
    let mut scores = [[Line::default(); PANELS]; QUERIES];
    for query in 0..QUERIES {
        for panel in 0..PANELS {
            scores[query][panel].store(sums[query][panel]);
        }
    }
    for (query, scores) in queries.iter_mut().zip(&scores) {
        for panel in 0..PANELS {
            let lanes = scores[panel].load(simd).simd_ge(query.best.threshold).to_bitmask();
            if lanes != 0 {
                let items = catalogue.items.get((first + panel) * LANES..).unwrap_or(&[]);
                query.consider(&scores[panel], lanes, items);
            }
        }
    }
}

/// Moves the queries that may want an item of the panels from `first` on to the front, and counts them.
#[inline(always)]
fn screen<S: Simd, const QUERIES: usize>(
    simd: S,
    queries: &mut [&mut ScanState],
    catalogue: &Catalogue,
    items: &QuantizedItems,
    first: usize,
) -> usize {
    let longest = catalogue.norms[first * LANES];
    let mut passed = 0;
    for start in (0..queries.len()).step_by(QUERIES) {
        let count = QUERIES.min(queries.len() - start);
        let mut block = [queries[start].quantized(); QUERIES];
        for nth in 1..QUERIES {
            block[nth] = queries[start + nth.min(count - 1)].quantized();
        }
        let may_reach = items.may_reach(simd, block, first / STEP, longest, catalogue.rounding());
        if may_reach != [false; QUERIES] {
            for nth in (0..count).filter(|&nth| may_reach[nth]) {
                queries.swap(passed, start + nth);
                passed += 1;
            }
        }
    }
    passed
}

#[inline(always)]
fn scan<S: Simd, const QUERIES: usize, const PANELS: usize>(
    simd: S,
    queries: &mut [ScanState],
    catalogue: &Catalogue,
    job: &Job,
) -> Result<()> {
    assert!(PANELS == STEP || catalogue.quantized.is_none(), "bytes screen a whole step");
    let slack = 1.0 + catalogue.rounding();
    let mut active = Vec::from_iter(queries);
    let panels = catalogue.panels.len() / catalogue.factors;
    for stretch in (0..panels).step_by(STRETCH) {
        job.check()?;
        let longest = catalogue.norms[stretch * LANES] * slack;
        active.retain(|query| query.norm * longest >= query.best.threshold);
        if active.is_empty() {
            break;
        }
        for first in (stretch..panels.min(stretch + STRETCH)).step_by(PANELS) {
            // The next panels are fetched a part at a time, beside the work on these.
            let mut coming = (first + PANELS) * catalogue.factors..(first + 2 * PANELS) * catalogue.factors;
            let passed = match (&catalogue.quantized, active.len()) {
                (None, all) => all,
                (Some(items), 1) => screen::<S, 1>(simd, &mut active, catalogue, items, first),
                (Some(items), _) => screen::<S, QUERIES>(simd, &mut active, catalogue, items, first),
            };
            for queries in active[..passed].chunks_mut(QUERIES) {
                coming.by_ref().take(FETCHED_LINES).for_each(|line| prefetch_far(&catalogue.panels, line));
                match queries.len() {
                    1 => score_block::<S, 1, PANELS>(simd, queries, catalogue, first),
                    _ => score_block::<S, QUERIES, PANELS>(simd, queries, catalogue, first),
                }
            }
        }
    }
    Ok(())
}

/// The scores of a factor model, for the queries that are the rows of `matrix`.
pub fn dot_products<'a>(matrix: Cow<'a, Matrix>, catalogue: Cow<'a, Catalogue>) -> Result<Scores<'a>> {
    ensure!(matrix.factors == catalogue.factors, "the queries and the items have different factors");
    let shape = Shape { rows: matrix.rows(), columns: catalogue.items.len() };
    Ok(scores_by(shape, move |rows, shortlists, job| {
        let catalogue = &*catalogue;
        let mut queries = Vec::with_capacity(rows.len());
        for (&row, best) in rows.iter().zip(shortlists) {
            let factors = matrix.values(row as usize);
            // A few allowed items are quicker to score one by one.
            if let Some(few) =
                best.filter.allowed.filter(|few| few.len() < catalogue.items.len() / (2 * LANES))
            {
                let score = |&item: &u32| Some((item, dot_in_order(factors, catalogue.factors_of(item)?)));
                best.offer_all(few.iter().filter_map(score));
                continue;
            }
            let quantize =
                |_| vectorised!(simd => QuantizedVector::new(simd, matrix.row(row as usize), factors.len()));
            let quantized = catalogue.quantized.as_ref().map(quantize).unwrap_or_default();
            queries.push(ScanState { factors, norm: norm(factors), quantized, best });
        }
        // As many sums as the registers hold.
        match scans_whole_steps() {
            true => vectorised!(simd => scan::<_, 8, STEP>(simd, &mut queries, catalogue, job)),
            false => vectorised!(simd => scan::<_, 5, 1>(simd, &mut queries, catalogue, job)),
        }
    }))
}

/// The rows of up to sixteen ids, with `zeros` for any that is lacking or out of range.
fn rows_of<'a>(matrix: &'a Matrix, ids: &[u32], zeros: &'a [f32]) -> [&'a [f32]; LANES] {
    let known = |lane: usize| ids.get(lane).map(|&id| id as usize).filter(|&id| id < matrix.rows());
    std::array::from_fn(|lane| known(lane).map_or(zeros, |id| matrix.values(id)))
}

/// The score of each (user, item) pair, bit for bit as a ranking has it; 0 if either is out of range.
pub fn pair_scores(
    user_factors: &Matrix,
    item_factors: &Matrix,
    users: &[u32],
    items: &[u32],
    job: &Job,
) -> Result<Vec<f32>> {
    let factors = user_factors.factors;
    let mut scores = vec![0.0; users.len()];
    let zeros = vec![0.0; factors];
    let chunks = (scores.par_chunks_mut(LANES), users.par_chunks(LANES), items.par_chunks(LANES));
    chunks.into_par_iter().with_min_len(64).try_run_each(|(scores, users, items)| {
        let users = rows_of(user_factors, users, &zeros);
        let items = rows_of(item_factors, items, &zeros);
        let mut sums = Line::default();
        vectorised!(simd => for factor in 0..factors {
            let [mut left, mut right] = [Line::default(); 2];
            for lane in 0..LANES {
                left.0[lane] = users[lane][factor];
                right.0[lane] = items[lane][factor];
            }
            sums.store(right.load(simd).mul_add(left.load(simd), sums.load(simd)));
        });
        scores.copy_from_slice(&sums.0[..scores.len()]);
        job.check()
    })?;
    Ok(scores)
}
