//! Running sums for the groups of one block.

use crate::archive::{Archive, Parts, sound};
use crate::encode::{LabelSums, RowLabels};
use crate::error::Result;
use crate::simd::prefetch_far;

/// How many rows ahead a group is fetched. Fewer would not cover a wait for memory, and many more could be evicted.
pub const AHEAD: usize = 64;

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

    /// Adds rows, in order.
    pub fn add(&mut self, groups: usize, ids: &[u32], labels: RowLabels) {
        self.grow(groups, !labels.weights.is_empty());
        match self.width {
            COUNTS => self.add_rows::<COUNTS>(ids, labels),
            MEANS => self.add_rows::<MEANS>(ids, labels),
            VARIANCES => self.add_rows::<VARIANCES>(ids, labels),
            _ => self.add_rows::<WEIGHTED>(ids, labels),
        }
    }

    fn add_rows<const WIDTH: usize>(&mut self, ids: &[u32], labels: RowLabels) {
        let cells = self.cells.as_chunks_mut::<WIDTH>().0;
        for (row, &id) in ids.iter().enumerate() {
            prefetch_far(cells, *ids.get(row + AHEAD).unwrap_or(&0) as usize);
            add_to(&mut cells[id as usize], 1.0, labels.sums(row));
        }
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
