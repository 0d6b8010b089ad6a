//! Running sums for the groups of one block.

use crate::archive::{Archive, Parts, sound};
use crate::encode::{LabelSums, LabelView, RowLabels};
use crate::error::Result;
use crate::simd::prefetch_far;

/// How many rows ahead a group is fetched. Fewer would not cover a wait for memory, and many more could be evicted.
pub const AHEAD: usize = 64;

/// How many counts of each label a group has, which the rows take in turn.
const STRIPES: usize = 4;

// The widths that the statistics need.
pub const COUNTS: usize = 1;
pub const MEANS: usize = 2;
pub const VARIANCES: usize = 3;
pub const WEIGHTED: usize = 4;

/// For each group the first `width` of: rows, labels, squares, weight. Few blocks need all four.
#[derive(Clone)]
pub struct SumsByGroup {
    width: usize,
    cells: Vec<f64>,
    /// Among more than two classes, the weight of each in each group.
    by_class: Vec<Vec<f64>>,
}

#[inline(always)]
fn add_to(cell: &mut [f64], rows: f64, sums: LabelSums) {
    cell.iter_mut().zip([rows, sums.labels, sums.squares, sums.weight]).for_each(|(sum, part)| *sum += part);
}

impl SumsByGroup {
    pub fn new(width: usize, classes: usize) -> Self {
        Self {
            width,
            cells: Vec::new(),
            by_class: vec![Vec::new(); if width > COUNTS { classes } else { 0 }],
        }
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
    pub fn sums_as(&self, view: LabelView, group: u32) -> LabelSums {
        let sums = self.sums(group);
        let LabelView::Class(class) = view else { return sums };
        LabelSums::of_flags(sums.weight, *self.by_class[class].get(group as usize).unwrap_or(&0.0))
    }

    /// Makes room for so many classes. `places` has the new place of each one so far.
    pub fn spread_classes(&mut self, places: &[usize], classes: usize) {
        if self.width == COUNTS {
            return;
        } else if self.by_class.is_empty() {
            let sums = (0..self.groups() as u32).map(|group| self.sums(group));
            let (first, second) = sums.map(|sums| sums.of_two_classes().into()).unzip();
            self.by_class = vec![first, second];
        }
        let mut spread = vec![vec![0.0; self.groups()]; classes];
        places.iter().zip(self.by_class.drain(..)).for_each(|(&place, weights)| spread[place] = weights);
        self.by_class = spread;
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
            self.cells = (0..self.groups() as u32).flat_map(widened).collect();
            self.width = WEIGHTED;
        }
        if self.cells.is_empty() {
            // Zeroed pages come from the system untouched.
            self.cells = vec![0.0; groups * self.width];
        }
        self.cells.resize(groups * self.width, 0.0);
        self.by_class.iter_mut().for_each(|weights| weights.resize(groups, 0.0));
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
        if !self.by_class.is_empty() {
            for (row, (&id, &class)) in ids.iter().zip(labels.values).enumerate() {
                self.by_class[class as usize][id as usize] += labels.sums(row).weight;
            }
        }
    }

    /// Likewise for rows with no weights, whose labels are 0 or 1. Whole numbers add up alike in any order.
    pub fn add_flags(&mut self, groups: usize, ids: &[u32], flags: &[bool]) {
        self.grow(groups, false);
        // Neighbouring rows of one group would each wait for the last one's count.
        let mut counts = vec![[[0u32; 2]; STRIPES]; groups];
        for (row, (&id, &flag)) in ids.iter().zip(flags).enumerate() {
            counts[id as usize][row % STRIPES][usize::from(flag)] += 1;
        }
        for (cell, stripes) in self.cells.chunks_mut(self.width).zip(counts) {
            let [zeros, ones] =
                [0, 1].map(|flag| stripes.iter().map(|counts| f64::from(counts[flag])).sum::<f64>());
            add_to(cell, zeros + ones, LabelSums::of_flags(zeros + ones, ones));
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
        for (ours, theirs) in self.by_class.iter_mut().zip(&other.by_class) {
            ids.iter().zip(theirs).for_each(|(&id, weight)| ours[id as usize] += weight);
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        parts.put(name, &self.cells);
        for (class, weights) in self.by_class.iter().enumerate() {
            parts.put(&format!("{name}.{class}"), weights);
        }
    }

    pub fn load(&mut self, archive: &Archive, name: &str, groups: usize) -> Result<()> {
        for (class, weights) in self.by_class.iter_mut().enumerate() {
            *weights = archive.take(&format!("{name}.{class}"))?;
            sound(name, weights.len() == groups && weights.iter().all(|weight| weight.is_finite()))?;
        }
        self.cells = archive.take(name)?;
        if self.width > COUNTS && groups > 0 && self.cells.len() == groups * WEIGHTED {
            self.width = WEIGHTED;
        }
        sound(name, self.cells.len() == groups * self.width && self.cells.iter().all(|sum| sum.is_finite()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::combine;

    #[test]
    fn flags_add_up_as_their_labels_do() {
        let ids = Vec::from_iter((0..1001).map(|row| (combine(0, row) % 7) as u32));
        let flags = Vec::from_iter((0..1001).map(|row| combine(1, row).is_multiple_of(3)));
        let values = Vec::from_iter(flags.iter().copied().map(f64::from));
        for width in [COUNTS, MEANS, VARIANCES, WEIGHTED] {
            let [mut by_flags, mut by_rows] = [(); 2].map(|()| SumsByGroup::new(width, 0));
            for groups in [7, 9] {
                by_flags.add_flags(groups, &ids, &flags);
                by_rows.add(groups, &ids, RowLabels { values: &values, weights: &[] });
            }
            assert_eq!(by_flags.cells, by_rows.cells);
        }
    }
}
