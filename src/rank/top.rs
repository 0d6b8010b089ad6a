//! The top n of any scores, under any filters.

use rayon::prelude::*;

use super::{Filter, Shortlist};
use crate::data::{Pair, Pairs, Shape};
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order, spans};

/// The most queries that are ranked together, and so share what is in the cache. It changes no ranking.
const TILE: usize = 512;
const TILES_A_THREAD: usize = 8;

/// A score for each query and item.
pub trait Scores: Sync {
    fn queries(&self) -> usize;

    /// The most items that a query can be offered.
    fn items(&self) -> usize;

    /// Offers each query's shortlist at least those items whose scores reach its threshold, each once.
    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()>;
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

/// The best `n` items for each of `queries`, under the filter for its place among them.
pub fn top_n<'a>(
    scores: &dyn Scores,
    queries: &[u32],
    n: usize,
    filter: impl Fn(usize) -> Filter<'a> + Sync,
    job: &Job,
) -> Result<Ranked> {
    ensure!(queries.iter().all(|&query| (query as usize) < scores.queries()), "a query is out of range");
    let n = n.min(scores.items());
    let most = |place| filter(place).allowed.map_or(n, |allowed| allowed.len().min(n)) as f64;
    let what = format!("{n} items for each of {} users", queries.len());
    ensure_room(48.0 * (0..queries.len()).map(most).sum::<f64>(), &what, "lower n")?;
    let tile = (queries.len() / (TILES_A_THREAD * rayon::current_num_threads())).clamp(TILE / 8, TILE);
    let parts = in_order(spans(0..queries.len(), tile).into_par_iter().with_max_len(1).map(|places| {
        job.check()?;
        let mut shortlists = Vec::from_iter(places.clone().map(|place| Shortlist::new(n, filter(place))));
        scores.offer(&queries[places.clone()], &mut shortlists, job)?;
        let mut ranked = Ranked::default();
        shortlists.into_iter().for_each(|shortlist| ranked.push(shortlist.into_ranking()));
        job.advance(places.len());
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

/// The score of each query and item, as a ranking has it; 0 where either is out of range.
pub fn scores_of_pairs(scores: &dyn Scores, queries: &[u32], items: &[u32], job: &Job) -> Result<Vec<f32>> {
    let mut distinct =
        Vec::from_iter(queries.iter().copied().filter(|&query| (query as usize) < scores.queries()));
    distinct.par_sort_unstable();
    distinct.dedup();
    let pair = |place: usize| {
        let row = distinct.binary_search(&queries[place]).ok()? as u32;
        ((items[place] as usize) < scores.items()).then_some(Pair { row, column: items[place], value: 1.0 })
    };
    let shape = Shape { rows: distinct.len(), columns: scores.items() };
    let wanted = Pairs::collect(
        shape,
        &spans(0..queries.len(), 1 << 18),
        |places| places.clone().filter_map(pair),
        job,
    )?;
    let filter = |row| Filter { allowed: Some(wanted.row(row)), ..Filter::default() };
    let ranked = top_n(scores, &distinct, usize::MAX, filter, &job.silent())?;
    let rankings = Vec::from_iter(ranked.rankings());
    let found = Pairs::from_rows(shape.rows, shape.columns, |row| rankings[row].scored_items().collect());
    let score = |place| pair(place).and_then(|pair| found.get(pair.row, pair.column)).unwrap_or(0.0);
    Ok((0..queries.len()).into_par_iter().map(score).collect())
}
