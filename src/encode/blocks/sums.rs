//! Running sums for the groups of one block.

use rayon::prelude::*;

use crate::archive::{Archive, Parts, sound};
use crate::encode::{LabelSums, RowLabels};
use crate::error::Result;
use crate::simd::prefetch_far;

/// The cells of fewer groups stay in the cache, and are not shared among threads.
const FEW_GROUPS: usize = 1 << 15;

// The widths that the statistics need.
pub const COUNTS: usize = 1;
pub const MEANS: usize = 2;
pub const VARIANCES: usize = 3;
const WEIGHTED: usize = 4;

/// For each group the first `width` of: rows, labels, squares, weight. Few blocks need all four.
#[derive(Clone)]
pub struct SumsByGroup {
    width: usize,
    cells: Vec<f64>,
}

#[inline(always)]
fn add_to(cell: &mut [f64], rows: f64, sums: LabelSums) {
    cell.iter_mut().zip([rows, sums.labels, sums.squares, sums.weight]).for_each(|(sum, part)| *sum += part);
}

impl SumsByGroup {
    pub fn new(width: usize) -> Self {
        Self { width, cells: Vec::new() }
    }

    pub fn groups(&self) -> usize {
        self.cells.len() / self.width
    }

    /// The rows of a group; none for one past the end.
    #[inline(always)]
    pub fn rows(&self, group: u32) -> f64 {
        *self.cells.get(group as usize * self.width).unwrap_or(&0.0)
    }

    #[inline(always)]
    pub fn sums(&self, group: u32) -> LabelSums {
        let start = group as usize * self.width;
        match *self.cells.get(start..start + self.width).unwrap_or(&[]) {
            [weight, labels] => LabelSums { weight, labels, squares: 0.0 },
            [weight, labels, squares] | [_, labels, squares, weight] => LabelSums { weight, labels, squares },
            _ => LabelSums::default(),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, group: u32) {
        prefetch_far(&self.cells, group as usize * self.width);
    }

    fn grow(&mut self, groups: usize, weighted: bool) {
        if weighted && (MEANS..WEIGHTED).contains(&self.width) {
            let widened = |group| {
                let sums = self.sums(group);
                [self.rows(group), sums.labels, sums.squares, sums.weight]
            };
            *self = Self { width: WEIGHTED, cells: (0..self.groups() as u32).flat_map(widened).collect() };
        }
        if self.cells.is_empty() {
            // Zeroed pages come from the system untouched.
            self.cells = vec![0.0; groups * self.width];
        }
        self.cells.resize(groups * self.width, 0.0);
    }

    /// Adds rows, in order. Up to `threads` threads each take a range of the groups.
    pub fn add(&mut self, groups: usize, ids: &[u32], labels: RowLabels, threads: usize) {
        self.grow(groups, !labels.weights.is_empty());
        let width = self.width;
        let share = groups.div_ceil(threads).max(FEW_GROUPS);
        self.cells.par_chunks_mut(share * width).enumerate().for_each(|(part, cells)| {
            let first = (part * share) as u32;
            match width {
                COUNTS => add_range::<COUNTS>(cells, first, ids, labels),
                MEANS => add_range::<MEANS>(cells, first, ids, labels),
                VARIANCES => add_range::<VARIANCES>(cells, first, ids, labels),
                _ => add_range::<WEIGHTED>(cells, first, ids, labels),
            }
        });
    }

    /// Adds other sums, whose groups have the given ids here.
    pub fn merge(&mut self, groups: usize, other: &Self, ids: &[u32]) {
        self.grow(groups, other.width == WEIGHTED);
        for (theirs, &ours) in (0..).zip(ids) {
            let cell = &mut self.cells[ours as usize * self.width..][..self.width];
            add_to(cell, other.rows(theirs), other.sums(theirs));
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        parts.put(name, &self.cells);
    }

    pub fn load(&mut self, archive: &Archive, name: &str, groups: usize) -> Result<()> {
        self.cells = archive.take(name)?;
        if self.width > COUNTS && groups > 0 && self.cells.len() == groups * WEIGHTED {
            self.width = WEIGHTED;
        }
        sound(name, self.cells.len() == groups * self.width && self.cells.iter().all(|sum| sum.is_finite()))
    }
}

fn add_range<const WIDTH: usize>(cells: &mut [f64], first: u32, ids: &[u32], labels: RowLabels) {
    /// A row's place in its chunk fits a byte.
    const CHUNK: usize = 256;
    let cells = cells.as_chunks_mut::<WIDTH>().0;
    if first == 0 && cells.len() < FEW_GROUPS {
        return ids
            .iter()
            .enumerate()
            .for_each(|(row, &id)| add_to(&mut cells[id as usize], 1.0, labels.sums(row)));
    }
    let mut ours = [0u8; CHUNK];
    for (chunk, ids) in ids.chunks(CHUNK).enumerate() {
        // Picking our rows without a branch also gives their cells time to arrive.
        let mut count = 0;
        for (row, &id) in ids.iter().enumerate() {
            let group = id.wrapping_sub(first) as usize;
            prefetch_far(cells, group.min(cells.len()));
            ours[count % CHUNK] = row as u8;
            count += usize::from(group < cells.len());
        }
        for &row in &ours[..count] {
            let row = usize::from(row);
            add_to(&mut cells[(ids[row] - first) as usize], 1.0, labels.sums(chunk * CHUNK + row));
        }
    }
}
