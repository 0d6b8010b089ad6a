//! A matrix product whose results go straight from registers into shortlists.

use rayon::prelude::*;

use super::catalogue::{Catalogue, STEP, norm};
use super::shortlist::Shortlist;
use crate::data::{Matrix, Pairs};
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order};
use crate::simd::*;

/// Queries that share each panel while it is in the nearest cache.
const TILE: usize = 192;
/// Panels between two looks at which queries can stop.
const STRETCH: usize = 16;

/// Items that may not be ranked.
#[derive(Clone, Copy)]
pub struct Exclusions<'a> {
    /// For each row of the queries.
    pub seen: Option<&'a Pairs>,
    /// For every query, sorted.
    pub denied: &'a [u32],
}

/// The rankings, one after another.
#[derive(Default)]
pub struct Ranked {
    pub lengths: Vec<u32>,
    pub items: Vec<u32>,
    pub scores: Vec<f32>,
}

struct Query<'a> {
    factors: &'a [f32],
    norm: f32,
    excluded: [&'a [u32]; 2],
    best: Shortlist,
}

impl Query<'_> {
    #[cold]
    fn consider(&mut self, scores: &Line, mut lanes: u64, items: &[u32]) {
        while let Some(&item) = items.get(lanes.trailing_zeros() as usize).filter(|_| lanes != 0) {
            let score = scores.0[lanes.trailing_zeros() as usize];
            if score >= self.best.threshold
                && self.excluded.iter().all(|items| items.binary_search(&item).is_err())
            {
                self.best.offer(item, score);
            }
            lanes &= lanes - 1;
        }
    }
}

/// Scores up to `QUERIES` queries against `PANELS` panels, from `first` on.
#[inline(always)]
fn score_block<S: Simd, const QUERIES: usize, const PANELS: usize>(
    simd: S,
    queries: &mut [&mut Query],
    catalogue: &Catalogue,
    first: usize,
) {
    let factors = catalogue.factors;
    let (mut rows, mut panels): ([&[f32]; QUERIES], [&[Line]; PANELS]) = ([&[]; QUERIES], [&[]; PANELS]);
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
                query.consider(
                    &scores[panel],
                    lanes,
                    catalogue.items.get((first + panel) * LANES..).unwrap_or(&[]),
                );
            }
        }
    }
}

#[inline(always)]
fn scan<S: Simd, const QUERIES: usize, const PANELS: usize>(
    simd: S,
    queries: &mut [Query],
    catalogue: &Catalogue,
    job: &Job,
) -> Result<()> {
    // Covers the rounding of the norms and of a dot product.
    let slack = 1.0 + 2e-7 * (catalogue.factors + 4) as f32;
    let (mut active, panels): (Vec<_>, _) =
        (queries.iter_mut().collect(), catalogue.panels.len() / catalogue.factors);
    for stretch in (0..panels).step_by(STRETCH) {
        job.check()?;
        let longest = catalogue.norms[stretch * LANES] * slack;
        active.retain(|query| query.norm * longest >= query.best.threshold);
        if active.is_empty() {
            break;
        }
        for first in (stretch..panels.min(stretch + STRETCH)).step_by(PANELS) {
            for queries in active.chunks_mut(QUERIES) {
                match queries.len() {
                    1 => score_block::<S, 1, PANELS>(simd, queries, catalogue, first),
                    _ => score_block::<S, QUERIES, PANELS>(simd, queries, catalogue, first),
                }
            }
        }
    }
    Ok(())
}

/// The best `n` items for the given rows of `factors`.
pub fn top_n(
    factors: &Matrix,
    rows: &[u32],
    catalogue: &Catalogue,
    n: usize,
    without: Exclusions,
    job: &Job,
) -> Result<Ranked> {
    let known = without.seen.map_or(usize::MAX, Pairs::rows).min(factors.rows());
    ensure!(
        factors.factors == catalogue.factors && rows.iter().all(|&row| (row as usize) < known),
        "a query is out of range"
    );
    let n = n.min(catalogue.items.len());
    ensure_room(
        48.0 * n as f64 * rows.len() as f64,
        &format!("{n} items for each of {} users", rows.len()),
        "lower n",
    )?;
    let parts = in_order(rows.par_chunks(TILE).with_max_len(1).map(|rows| {
        let query = |&row: &u32| {
            let (factors, seen) =
                (factors.values(row as usize), without.seen.map_or(&[][..], |seen| seen.row(row as usize)));
            Query { factors, norm: norm(factors), excluded: [seen, without.denied], best: Shortlist::new(n) }
        };
        let mut queries: Vec<Query> = rows.iter().map(query).collect();
        // As many sums as the registers hold.
        match level().0 {
            "avx512" => vectorised!(simd => scan::<_, 8, STEP>(simd, &mut queries, catalogue, job)),
            _ => vectorised!(simd => scan::<_, 5, 1>(simd, &mut queries, catalogue, job)),
        }?;
        let mut ranked = Ranked::default();
        for ranking in queries.into_iter().map(|query| query.best.into_ranking()) {
            ranked.lengths.push(ranking.len() as u32);
            ranking.for_each(|(item, score)| {
                ranked.items.push(item);
                ranked.scores.push(score);
            });
        }
        job.advance(rows.len());
        Ok(ranked)
    }))?;
    let mut all = Ranked::default();
    for part in parts {
        all.lengths.extend(part.lengths);
        all.items.extend(part.items);
        all.scores.extend(part.scores);
    }
    Ok(all)
}

/// The score of each (user, item) pair, bit for bit as [`top_n`] has it; 0 if either is out of range.
pub fn pair_scores(matrices: [&Matrix; 2], ids: [&[u32]; 2], job: &Job) -> Result<Vec<f32>> {
    let factors = matrices[0].factors;
    ensure!(
        matrices[1].factors == factors && ids[0].len() == ids[1].len(),
        "the users and items do not match"
    );
    let (mut scores, zeros) = (vec![0.0; ids[0].len()], vec![0.0; factors]);
    scores.par_chunks_mut(LANES).enumerate().with_min_len(64).try_for_each(|(chunk, scores)| {
        let [users, items] = [0, 1].map(|side| {
            let row = |id: &u32| {
                ((*id as usize) < matrices[side].rows()).then(|| matrices[side].values(*id as usize))
            };
            std::array::from_fn::<_, LANES, _>(|lane| {
                ids[side].get(chunk * LANES + lane).and_then(row).unwrap_or(&zeros)
            })
        });
        let mut sums = Line::default();
        vectorised!(simd => for factor in 0..factors {
            let [mut left, mut right] = [Line::default(); 2];
            for lane in 0..LANES {
                (left.0[lane], right.0[lane]) = (users[lane][factor], items[lane][factor]);
            }
            sums.store(right.load(simd).mul_add(left.load(simd), sums.load(simd)));
        });
        scores.copy_from_slice(&sums.0[..scores.len()]);
        job.check()
    })?;
    Ok(scores)
}
