//! The top n of any scores, under any filters.

use rayon::prelude::*;

use super::Shortlist;
use crate::data::Pairs;
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order};

/// Queries that are ranked together, and so share what is in the nearest cache.
const TILE: usize = 192;

/// A score for each query and item.
pub trait Scores: Sync {
    fn queries(&self) -> usize;

    /// The most items that a query can be offered.
    fn items(&self) -> usize;

    /// Offers each query's shortlist at least those items whose scores reach its threshold, each once.
    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()>;
}

/// Which items may be ranked. Every list is sorted.
#[derive(Clone, Copy, Default)]
pub struct Filters<'a> {
    /// For each query, the items that it may not have.
    pub seen: Option<&'a Pairs>,
    pub allowed: Option<&'a [u32]>,
    pub denied: &'a [u32],
}

/// The rankings, one after another.
#[derive(Default)]
pub struct Ranked {
    pub lengths: Vec<u32>,
    pub items: Vec<u32>,
    pub scores: Vec<f32>,
}

/// One query's items, best first.
#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    pub items: &'a [u32],
    pub scores: &'a [f32],
}

impl Ranking<'_> {
    pub fn scored_items(self) -> impl Iterator<Item = (u32, f32)> {
        self.items.iter().copied().zip(self.scores.iter().copied())
    }
}

impl Ranked {
    pub fn push(&mut self, ranking: impl Iterator<Item = (u32, f32)>) {
        let before = self.items.len();
        for (item, score) in ranking {
            self.items.push(item);
            self.scores.push(score);
        }
        self.lengths.push((self.items.len() - before) as u32);
    }

    pub fn rankings(&self) -> impl Iterator<Item = Ranking<'_>> {
        self.lengths.iter().scan(0, |start, &length| {
            let span = *start..*start + length as usize;
            *start = span.end;
            Some(Ranking { items: &self.items[span.clone()], scores: &self.scores[span] })
        })
    }
}

/// The best `n` items for each of `queries`.
pub fn top_n(scores: &dyn Scores, queries: &[u32], n: usize, filters: Filters, job: &Job) -> Result<Ranked> {
    let known = filters.seen.map_or(usize::MAX, Pairs::rows).min(scores.queries());
    ensure!(queries.iter().all(|&query| (query as usize) < known), "a query is out of range");
    let n = n.min(scores.items());
    let what = format!("{n} items for each of {} users", queries.len());
    ensure_room(48.0 * n as f64 * queries.len() as f64, &what, "lower n")?;
    let parts = in_order(queries.par_chunks(TILE).with_max_len(1).map(|queries| {
        let mut shortlists = Vec::from_iter(queries.iter().map(|&query| Shortlist::new(n, filters, query)));
        scores.offer(queries, &mut shortlists, job)?;
        let mut ranked = Ranked::default();
        shortlists.into_iter().for_each(|shortlist| ranked.push(shortlist.into_ranking()));
        job.advance(queries.len());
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
