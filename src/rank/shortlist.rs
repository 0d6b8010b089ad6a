//! The best n items so far, of those that the filters let through.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Filters;

pub struct Shortlist<'a> {
    /// A score, then its item inverted, in an integer that orders as they rank.
    heap: BinaryHeap<Reverse<i64>>,
    size: usize,
    seen: &'a [u32],
    allowed: Option<&'a [u32]>,
    denied: &'a [u32],
    /// No item below this score can enter.
    pub threshold: f32,
}

/// Maps a float's bits to an integer of the same order, and back.
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

fn unpack(entry: i64) -> (u32, f32) {
    (!(entry as u32), f32::from_bits(ordered((entry >> 32) as i32) as u32))
}

impl<'a> Shortlist<'a> {
    pub(super) fn new(size: usize, filters: Filters<'a>, query: u32) -> Self {
        Self {
            heap: BinaryHeap::with_capacity(size),
            size,
            seen: filters.seen.map_or(&[], |seen| seen.row(query as usize)),
            allowed: filters.allowed,
            denied: filters.denied,
            threshold: f32::NEG_INFINITY,
        }
    }

    /// Whether the filters let an item through.
    pub fn admits(&self, item: u32) -> bool {
        let is_in = |items: &[u32]| items.binary_search(&item).is_ok();
        !is_in(self.seen) && !is_in(self.denied) && self.allowed.is_none_or(is_in)
    }

    #[inline]
    pub fn offer(&mut self, item: u32, score: f32) {
        if score >= self.threshold && self.admits(item) {
            self.enter(item, score);
        }
    }

    fn enter(&mut self, item: u32, score: f32) {
        // Adding zero turns -0.0 into 0.0, so that the two tie.
        let entry = i64::from(ordered((score + 0.0).to_bits() as i32)) << 32 | i64::from(!item);
        if self.heap.len() < self.size {
            self.heap.push(Reverse(entry));
        } else if let Some(mut worst) = self.heap.peek_mut().filter(|worst| worst.0 < entry) {
            worst.0 = entry;
        }
        if let Some(worst) = self.heap.peek().filter(|_| self.heap.len() == self.size) {
            self.threshold = unpack(worst.0).1;
        }
    }

    /// Items and scores, best first, ties in item order.
    pub fn into_ranking(self) -> impl ExactSizeIterator<Item = (u32, f32)> + use<> {
        self.heap.into_sorted_vec().into_iter().map(|entry| unpack(entry.0))
    }
}
