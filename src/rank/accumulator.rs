//! A sparse accumulator: a sum of sparse rows, kept in a dense one with a list of the places in use.

use super::shortlist::ScoredItem;
use crate::data::Pairs;

/// Adding anything but itself to this gives other bits, so it marks a place that has no sum.
const EMPTY: f32 = -0.0;

#[derive(Clone)]
pub struct Accumulator {
    values: Vec<f32>,
    /// The first `count` are the places that have a sum.
    touched: Vec<u32>,
    count: usize,
}

impl Accumulator {
    pub fn new(length: usize) -> Self {
        Self { values: vec![EMPTY; length], touched: vec![0; length + 1], count: 0 }
    }

    /// Adds `scale` times a row of `matrix`.
    #[inline]
    pub fn add_row(&mut self, matrix: &Pairs, row: u32, scale: f32) {
        let sums = &mut self.values[..];
        let touched = &mut self.touched[..];
        let mut count = self.count;
        for (place, value) in matrix.entries_of(row) {
            let sum = &mut sums[place as usize];
            touched[count] = place;
            count += usize::from(sum.to_bits() == EMPTY.to_bits());
            *sum += scale * value + 0.0;
        }
        self.count = count;
    }

    pub fn add(&mut self, place: u32, value: f32) {
        self.touched[self.count] = place;
        self.count += usize::from(!self.has(place));
        self.values[place as usize] += value + 0.0;
    }

    /// Becomes the sum of some rows of `matrix`, each times its weight.
    pub fn set_to_rows(&mut self, matrix: &Pairs, rows: &[u32], weights: &[f32]) {
        self.clear();
        for (nth, (&row, &weight)) in rows.iter().zip(weights).enumerate() {
            matrix.prefetch_after(rows, nth);
            self.add_row(matrix, row, weight);
        }
    }

    #[inline]
    pub fn get(&self, place: u32) -> f32 {
        self.values[place as usize]
    }

    pub fn get_all(&self, places: &[u32]) -> Vec<f32> {
        places.iter().map(|&place| self.get(place)).collect()
    }

    pub fn has(&self, place: u32) -> bool {
        self.get(place).to_bits() != EMPTY.to_bits()
    }

    pub fn touched(&self) -> &[u32] {
        &self.touched[..self.count]
    }

    pub fn clear(&mut self) {
        if self.count > self.values.len() / 8 {
            self.values.fill(EMPTY);
        } else {
            self.touched[..self.count].iter().for_each(|&place| self.values[place as usize] = EMPTY);
        }
        self.count = 0;
    }

    /// The `n` touched places with the highest `score`, in no order.
    pub fn best(&self, n: usize, score: impl Fn(u32, f32) -> f32, admits: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut kept = Vec::with_capacity(self.count.min(3 * n));
        let mut threshold = f32::NEG_INFINITY;
        let keep_best = |kept: &mut Vec<ScoredItem>| {
            let worst = *kept.select_nth_unstable(n - 1).1;
            kept.truncate(n);
            worst.score()
        };
        for &place in self.touched() {
            let score = score(place, self.get(place));
            if score >= threshold && admits(place) {
                kept.push(ScoredItem::new(place, score));
                if kept.len() == 3 * n {
                    threshold = keep_best(&mut kept);
                }
            }
        }
        if kept.len() > n {
            keep_best(&mut kept);
        }
        kept.into_iter().map(ScoredItem::item).collect()
    }
}
