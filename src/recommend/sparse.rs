//! Scores that come from sparse matrices.

use std::borrow::Cow;

use crate::data::{Pairs, Shape};
use crate::error::Result;
use crate::rank::{Accumulator, Scores, Shortlist, by_falling, inverse, scores_by};
use crate::runtime::{Job, ObjectPool};

/// The score falls by this from one filling item to the next. It is too small to pass any reason or to change a sum.
const FILL_STEP: f32 = 1e-24;

/// Scores for the items that nothing speaks for or against, so that the most popular of them come first.
pub struct PopularityFill {
    by_popularity: Vec<u32>,
    /// Each item's place in that order.
    places: Vec<u32>,
}

impl PopularityFill {
    pub fn new(popularity: &[f32]) -> Self {
        let by_popularity = by_falling(popularity);
        Self { places: inverse(&by_popularity), by_popularity }
    }

    /// Offers the items that have no sum, just below 0. A longer `history` scores higher, so that an audience
    /// is filled with the most active users.
    fn offer(&self, sums: &Accumulator, history: usize, shortlist: &mut Shortlist) {
        if shortlist.threshold >= 0.0 {
            return;
        }
        let filter = shortlist.filter;
        let step = FILL_STEP / (1 + history) as f32;
        let items = filter.allowed.unwrap_or(&self.by_popularity);
        let most = filter.allowed.map_or(shortlist.size(), <[u32]>::len);
        let rest = items.iter().copied().filter(|&item| !sums.has(item) && filter.admits(item)).take(most);
        shortlist.offer_all(rest.map(|item| (item, -step * (1 + self.places[item as usize]) as f32)));
    }
}

/// The product of two sparse matrices: `rows` has, for each query, a weight for some rows of `matrix`.
/// With no `fill`, a column that none of those rows has is not ranked.
pub fn sparse_product<'a>(
    rows: Cow<'a, Pairs>,
    matrix: &'a Pairs,
    fill: Option<&'a PopularityFill>,
    accumulators: &'a ObjectPool<Accumulator>,
) -> Scores<'a> {
    scores_by(Shape { rows: rows.rows(), columns: matrix.columns }, move |queries, shortlists, job| {
        let offer_each = |sums: &mut Accumulator| {
            for (&query, shortlist) in queries.iter().zip(shortlists) {
                job.check()?;
                let history = rows.row(query as usize);
                sums.set_to_rows(matrix, history, rows.values_of(query as usize));
                shortlist.offer_all(sums.touched().iter().map(|&column| (column, sums.get(column))));
                fill.iter().for_each(|fill| fill.offer(sums, history.len(), shortlist));
            }
            Ok(())
        };
        accumulators.lend(|| Accumulator::new(matrix.columns), offer_each)
    })
}

/// Similarities, from a function that lists those of one item. What it does not list is not ranked.
pub fn listed_similarities<'a>(
    items: usize,
    list: impl Fn(u32, &Job) -> Result<Vec<(u32, f32)>> + Sync + 'a,
    job: &Job,
) -> Result<Scores<'a>> {
    // What `list` builds on first use is built once here, and not by every thread.
    list(0, job)?;
    Ok(scores_by(Shape { rows: items, columns: items }, move |queries, shortlists, job| {
        for (&item, shortlist) in queries.iter().zip(shortlists) {
            job.check()?;
            shortlist.offer_all(list(item, job)?);
        }
        Ok(())
    }))
}
