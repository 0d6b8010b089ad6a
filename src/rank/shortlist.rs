//! The best n items so far.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Shortlist {
    /// A score, then its item inverted, in an integer that orders as they rank.
    heap: BinaryHeap<Reverse<i64>>,
    size: usize,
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

impl Shortlist {
    pub fn new(size: usize) -> Self {
        Self { heap: BinaryHeap::with_capacity(size), size, threshold: f32::NEG_INFINITY }
    }

    pub fn offer(&mut self, item: u32, score: f32) {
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
    pub fn into_ranking(self) -> impl ExactSizeIterator<Item = (u32, f32)> {
        self.heap.into_sorted_vec().into_iter().map(|entry| unpack(entry.0))
    }
}
