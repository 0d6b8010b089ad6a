//! The best n items so far, of those that a filter lets through.

use std::collections::BinaryHeap;

/// Which items one query may get. Every list is sorted.
#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub seen: &'a [u32],
    pub allowed: Option<&'a [u32]>,
    pub denied: &'a [u32],
}

impl Filter<'_> {
    pub fn admits(&self, item: u32) -> bool {
        let is_in = |items: &[u32]| items.binary_search(&item).is_ok();
        !is_in(self.seen) && !is_in(self.denied) && self.allowed.is_none_or(is_in)
    }

    /// In order, among the first `count` items.
    pub fn admitted(self, count: usize) -> impl Iterator<Item = u32> {
        let item = move |place: usize| self.allowed.map_or(place as u32, |allowed| allowed[place]);
        let rest = Self { allowed: None, ..self };
        (0..self.allowed.map_or(count, <[u32]>::len)).map(item).filter(move |&item| rest.admits(item))
    }
}

/// A score inverted, then its item, in an integer that orders as they rank: the best is the least.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct ScoredItem(i64);

/// Maps a float's bits to an integer of the same order, and back.
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

impl ScoredItem {
    pub fn new(item: u32, score: f32) -> Self {
        // Adding zero turns -0.0 into 0.0, so that the two tie.
        Self(i64::from(!ordered((score + 0.0).to_bits() as i32)) << 32 | i64::from(item))
    }

    pub fn item(self) -> u32 {
        self.0 as u32
    }

    pub fn score(self) -> f32 {
        f32::from_bits(ordered(!(self.0 >> 32) as i32) as u32)
    }
}

#[derive(Clone)]
pub struct Shortlist<'a> {
    heap: BinaryHeap<ScoredItem>,
    size: usize,
    pub filter: Filter<'a>,
    /// No item below this score can enter.
    pub threshold: f32,
}

impl<'a> Shortlist<'a> {
    pub fn new(size: usize, filter: Filter<'a>) -> Self {
        Self { heap: BinaryHeap::new(), size, filter, threshold: f32::NEG_INFINITY }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn offer(&mut self, item: u32, score: f32) {
        if score >= self.threshold && self.filter.admits(item) {
            self.enter(ScoredItem::new(item, score));
        }
    }

    #[inline]
    pub fn offer_all(&mut self, scores: impl IntoIterator<Item = (u32, f32)>) {
        scores.into_iter().for_each(|(item, score)| self.offer(item, score));
    }

    fn enter(&mut self, entry: ScoredItem) {
        if self.heap.len() < self.size {
            self.heap.push(entry);
        } else if let Some(mut worst) = self.heap.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
        if let Some(worst) = self.heap.peek().filter(|_| self.heap.len() == self.size) {
            self.threshold = worst.score();
        }
    }

    /// Items and scores, best first, ties in item order.
    pub fn into_ranking(self) -> impl ExactSizeIterator<Item = (u32, f32)> + use<> {
        let mut entries = self.heap.into_vec();
        entries.sort_unstable();
        entries.into_iter().map(|entry| (entry.item(), entry.score()))
    }

    pub fn into_unordered(self) -> impl Iterator<Item = (u32, f32)> + use<> {
        self.heap.into_iter().map(|entry| (entry.item(), entry.score()))
    }
}
