//! Scores that come from sparse matrices.

use std::borrow::Cow;

use crate::data::Pairs;
use crate::error::Result;
use crate::rank::{Accumulator, DynScores, Scores, Shortlist, by_falling, inverse};
use crate::runtime::{Job, Spare};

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

/// The product of two sparse matrices.
pub struct SparseProduct<'a> {
    /// For each query, a weight for some rows of the matrix.
    pub rows: Cow<'a, Pairs>,
    pub matrix: &'a Pairs,
    /// Without it, a column that none of those rows has is not ranked.
    pub fill: Option<&'a PopularityFill>,
    pub accumulators: &'a Spare<Accumulator>,
}

impl Scores for SparseProduct<'_> {
    fn queries(&self) -> usize {
        self.rows.rows()
    }

    fn items(&self) -> usize {
        self.matrix.columns
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        let offer_each = |sums: &mut Accumulator| {
            for (&query, shortlist) in queries.iter().zip(shortlists) {
                job.check()?;
                let rows = self.rows.row(query as usize);
                sums.set_to_rows(self.matrix, rows, self.rows.values_of(query as usize));
                shortlist.offer_all(sums.touched().iter().map(|&column| (column, sums.get(column))));
                self.fill.iter().for_each(|fill| fill.offer(sums, rows.len(), shortlist));
            }
            Ok(())
        };
        self.accumulators.lend(|| Accumulator::new(self.matrix.columns), offer_each)
    }
}

/// Similarities, from a function that lists those of one item. What it does not list is not ranked.
pub struct ListedSimilarities<F> {
    items: usize,
    list: F,
}

impl<'a, F: Fn(u32, &Job) -> Result<Vec<(u32, f32)>> + Sync + 'a> ListedSimilarities<F> {
    pub fn boxed(items: usize, list: F, job: &Job) -> Result<DynScores<'a>> {
        // What `list` builds on first use is built once here, and not by every thread.
        list(0, job)?;
        Ok(Box::new(Self { items, list }))
    }
}

impl<F: Fn(u32, &Job) -> Result<Vec<(u32, f32)>> + Sync> Scores for ListedSimilarities<F> {
    fn queries(&self) -> usize {
        self.items
    }

    fn items(&self) -> usize {
        self.items
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        for (&item, shortlist) in queries.iter().zip(shortlists) {
            job.check()?;
            shortlist.offer_all((self.list)(item, job)?);
        }
        Ok(())
    }
}
