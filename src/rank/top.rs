//! The top n of any scores, under any filters.

use rayon::prelude::*;

use super::shortlist::{Filter, Shortlist};
use crate::data::{Pair, Pairs, Shape};
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::runtime::{Job, SharedSorts, Tasks, in_order, spans, thread_count};

/// The most queries that are ranked together, and so share what is in the cache. It changes no ranking.
const TILE: usize = 512;
/// Tiles shrink until each thread has so many, so that the threads end together.
const TILES_A_THREAD: usize = 8;

type Offer<'a> = dyn Fn(&[u32], &mut [Shortlist], &Job) -> Result<()> + Sync + 'a;

/// A score for each query and item.
pub struct Scores<'a> {
    pub queries: usize,
    /// The most items that a query can be offered.
    pub items: usize,
    /// Offers each query's shortlist at least those items whose scores reach its threshold, each once.
    pub offer: Box<Offer<'a>>,
}

pub fn scores_by<'a>(
    shape: Shape,
    offer: impl Fn(&[u32], &mut [Shortlist], &Job) -> Result<()> + Sync + 'a,
) -> Scores<'a> {
    Scores { queries: shape.rows, items: shape.columns, offer: Box::new(offer) }
}

/// The rankings, one after another.
#[derive(Default)]
pub struct Ranked {
    pub lengths: Vec<u32>,
    pub items: Vec<u32>,
    pub scores: Vec<f32>,
}

/// One query's items, best first.
#[derive(Clone, Copy, Default)]
pub struct Ranking<'a> {
    pub items: &'a [u32],
    pub scores: &'a [f32],
}

impl Ranking<'_> {
    pub fn scored_items(self) -> impl Iterator<Item = (u32, f32)> {
        self.items.iter().copied().zip(self.scores.iter().copied())
    }
}

impl<R: IntoIterator<Item = (u32, f32)>> FromIterator<R> for Ranked {
    fn from_iter<I: IntoIterator<Item = R>>(rankings: I) -> Self {
        let mut lengths = Vec::new();
        let mut columns = (Vec::new(), Vec::new());
        for ranking in rankings {
            let before = columns.0.len();
            columns.extend(ranking);
            lengths.push((columns.0.len() - before) as u32);
        }
        Self { lengths, items: columns.0, scores: columns.1 }
    }
}

impl Ranked {
    pub fn append(&mut self, more: Self) {
        self.lengths.extend(more.lengths);
        self.items.extend(more.items);
        self.scores.extend(more.scores);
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
    scores: &Scores,
    queries: &[u32],
    n: usize,
    filter: impl Fn(usize) -> Filter<'a> + Sync,
    job: &Job,
) -> Result<Ranked> {
    ensure!(queries.iter().all(|&query| (query as usize) < scores.queries), "a query is out of range");
    let n = n.min(scores.items);
    let most = |place| filter(place).allowed.map_or(n, |allowed| allowed.len().min(n)) as f64;
    let what = format!("{n} items for each of {} users", queries.len());
    ensure_room(48.0 * (0..queries.len()).map(most).sum::<f64>(), &what, "lower n")?;
    let tile = (queries.len() / (TILES_A_THREAD * thread_count())).clamp(TILE / 8, TILE);
    let parts = in_order(spans(0..queries.len(), tile).into_par_iter().with_max_len(1).map(|places| {
        job.check()?;
        let mut shortlists = Vec::from_iter(places.clone().map(|place| Shortlist::new(n, filter(place))));
        (scores.offer)(&queries[places.clone()], &mut shortlists, job)?;
        job.advance(places.len());
        Ok(Ranked::from_iter(shortlists.into_iter().map(Shortlist::into_ranking)))
    }))?;
    let mut all = Ranked::default();
    parts.into_iter().for_each(|part| all.append(part));
    Ok(all)
}

/// The score of each query and item, as a ranking has it; 0 where either is out of range.
pub fn scores_of_pairs(scores: &Scores, queries: &[u32], items: &[u32], job: &Job) -> Result<Vec<f32>> {
    let mut distinct =
        Vec::from_iter(queries.iter().copied().filter(|&query| (query as usize) < scores.queries));
    distinct.shared_sort();
    distinct.dedup();
    let pair = |place: usize| {
        let row = distinct.binary_search(&queries[place]).ok()? as u32;
        ((items[place] as usize) < scores.items).then_some(Pair { row, column: items[place], value: 1.0 })
    };
    let shape = Shape { rows: distinct.len(), columns: scores.items };
    let parts = spans(0..queries.len(), 1 << 18);
    let wanted = Pairs::collect(shape, &parts, |places| places.clone().filter_map(pair), job)?;
    let filter = |row| Filter { allowed: Some(wanted.row(row)), ..Filter::default() };
    let ranked = top_n(scores, &distinct, usize::MAX, filter, &job.silent())?;
    let rankings = Vec::from_iter(ranked.rankings());
    let found = Pairs::from_rows(shape.rows, shape.columns, |row| rankings[row].scored_items().collect());
    let score = |place| pair(place).and_then(|pair| found.get(pair.row, pair.column)).unwrap_or(0.0);
    Ok((0..queries.len()).into_par_iter().map(score).collect_vec())
}

/// All the places, from that of the highest value down. Ties keep their order.
pub fn by_falling<T: Copy + Into<f64>>(values: &[T]) -> Vec<u32> {
    let mut order = Vec::from_iter(0..values.len() as u32);
    order.sort_by(|&a, &b| values[b as usize].into().total_cmp(&values[a as usize].into()));
    order
}

/// The inverse of a permutation.
pub fn inverse(order: &[u32]) -> Vec<u32> {
    let mut places = vec![0; order.len()];
    (0..).zip(order).for_each(|(place, &item)| places[item as usize] = place);
    places
}
