//! A sparse matrix by rows, with sorted and distinct columns in each.

use std::ops::Range;

use rayon::prelude::*;

use super::{UNSEEN, distribute};
use crate::archive::{Archive, Parts, sound};
use crate::error::{Result, ensure};
use crate::memory::release;
use crate::runtime::{Job, Tasks, in_order, spans, split_mut};
use crate::simd::{LANES, prefetch, prefetch_far};

#[derive(Clone)]
pub struct Pairs {
    pub starts: Vec<usize>,
    pub indices: Vec<u32>,
    pub values: Vec<f32>,
    pub columns: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Pair {
    pub row: u32,
    pub column: u32,
    pub value: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
}

/// A matrix, and the position that each of its rows and columns moves to; [`UNSEEN`] drops one.
#[derive(Clone, Copy)]
pub struct Reindexed<'a> {
    pub pairs: &'a Pairs,
    pub rows: &'a [u32],
    pub columns: &'a [u32],
}

impl Pairs {
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn shape(&self) -> Shape {
        Shape { rows: self.rows(), columns: self.columns }
    }

    pub fn count(&self) -> usize {
        self.indices.len()
    }

    /// The sum of what `term` makes of each value.
    pub fn sum(&self, term: impl Fn(f64) -> f64) -> f64 {
        self.values.iter().fold(0.0, |sum, &value| sum + term(value.into()))
    }

    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    pub fn row(&self, row: usize) -> &[u32] {
        &self.indices[self.span(row)]
    }

    pub fn values_of(&self, row: usize) -> &[f32] {
        &self.values[self.span(row)]
    }

    /// The column and the value of each of a row's entries.
    #[inline]
    pub fn entries_of(&self, row: u32) -> impl Iterator<Item = (u32, f32)> + Clone {
        self.row(row as usize).iter().copied().zip(self.values_of(row as usize).iter().copied())
    }

    /// Asks for the rows that follow the `nth` of some: a near one's first entries, and a far one's place.
    #[inline(always)]
    pub fn prefetch_after(&self, rows: &[u32], nth: usize) {
        // Further ahead, or more cache lines of a row, would fetch entries that are evicted or never read.
        const AHEAD: usize = 6;
        const LINES: usize = 4;
        if let Some(&far) = rows.get(nth + 2 * AHEAD) {
            prefetch(&self.starts, far as usize);
        }
        if let Some(&near) = rows.get(nth + AHEAD) {
            for at in (self.starts[near as usize]..).step_by(LANES).take(LINES) {
                prefetch_far(&self.indices, at);
                prefetch_far(&self.values, at);
            }
        }
    }

    pub fn get(&self, row: u32, column: u32) -> Option<f32> {
        let place = self.row(row as usize).binary_search(&column).ok()?;
        Some(self.values_of(row as usize)[place])
    }

    /// From each row's distinct columns with their values, in any order.
    pub fn from_rows(rows: usize, columns: usize, entries: impl Fn(usize) -> Vec<(u32, f32)> + Sync) -> Self {
        let part = |rows: Range<usize>| {
            let mut part = Self::empty(columns, 0);
            for mut entries in rows.map(&entries) {
                entries.sort_unstable_by_key(|&(column, _)| column);
                part.push_row(entries);
            }
            part
        };
        Self::stack(spans(0..rows, 256).into_par_iter().map(part).collect_vec(), columns)
    }

    pub fn entries(&self, rows: Range<usize>) -> impl Iterator<Item = Pair> {
        let rows = rows.start as u32..rows.end as u32;
        rows.flat_map(|row| self.entries_of(row).map(move |(column, value)| Pair { row, column, value }))
    }

    /// Runs of rows with about equal work, so that heavy rows do not unbalance the threads.
    pub fn balanced_runs(&self) -> Vec<Range<usize>> {
        // In entries. Shorter runs cost more in scheduling; a row costs about as much as a few entries.
        const WORK: usize = 1 << 14;
        const ROW_COST: usize = 8;
        let mut runs = Vec::new();
        let mut first = 0;
        for end in 1..=self.rows() {
            let work = self.starts[end] - self.starts[first] + ROW_COST * (end - first);
            if work >= WORK || end == self.rows() {
                runs.push(first..end);
                first = end;
            }
        }
        runs
    }

    /// Builds the matrix from parts that list entries in any order. Repeated pairs are summed, in
    /// an order that does not depend on the one given.
    pub fn collect<P: Sync, I: Iterator<Item = Pair>>(
        Shape { rows, columns }: Shape,
        parts: &[P],
        entries_of: impl Fn(&P) -> I + Sync,
        job: &Job,
    ) -> Result<Self> {
        // Entries go first to bands of rows, each of which is then sorted within the cache.
        // More bands would each fit a smaller cache, but entries would be scattered to more places at once.
        const BANDS: usize = 256;
        let shift = (rows / BANDS).next_power_of_two().trailing_zeros();
        let bands = spans(0..rows, 1 << shift);
        let by_band = |part: &P| {
            job.check()?;
            let mut sizes = vec![0; bands.len()];
            for Pair { row, column, .. } in entries_of(part) {
                ensure!((row as usize) < rows && (column as usize) < columns, "a pair is out of range");
                sizes[row as usize >> shift] += 1;
            }
            Ok(distribute(&sizes, entries_of(part).map(|entry| (entry.row as usize >> shift, entry))))
        };
        let banded = in_order(parts.par_iter().map(by_band))?;
        let sort_band = |(band, rows): (usize, &Range<usize>)| {
            job.check()?;
            let entries =
                banded.iter().flat_map(|(entries, starts)| &entries[starts[band]..starts[band + 1]]);
            Ok(Self::from_band(rows.clone(), columns, entries))
        };
        let sorted = in_order(bands.par_iter().enumerate().map(sort_band))?;
        drop(banded);
        job.check()?;
        Ok(Self::stack(sorted, columns))
    }

    fn from_band<'a>(
        rows: Range<usize>,
        columns: usize,
        entries: impl Iterator<Item = &'a Pair> + Clone,
    ) -> Self {
        let mut sizes = vec![0; rows.len()];
        entries.clone().for_each(|entry| sizes[entry.row as usize - rows.start] += 1);
        let pack = |&Pair { row, column, value }: &Pair| {
            (row as usize - rows.start, u64::from(column) << 32 | u64::from(value.to_bits()))
        };
        let (mut packed, starts) = distribute(&sizes, entries.map(pack));
        let mut band = Self::empty(columns, packed.len());
        for ends in starts.windows(2) {
            let row = &mut packed[ends[0]..ends[1]];
            row.sort_unstable();
            band.push_row(row.chunk_by(|a, b| a >> 32 == b >> 32).map(|repeats| {
                let sum: f64 = repeats.iter().map(|&bits| f64::from(f32::from_bits(bits as u32))).sum();
                ((repeats[0] >> 32) as u32, sum as f32)
            }));
        }
        band
    }

    fn empty(columns: usize, entries: usize) -> Self {
        let (indices, values) = (Vec::with_capacity(entries), Vec::with_capacity(entries));
        Self { starts: vec![0], indices, values, columns }
    }

    fn push_row(&mut self, entries: impl IntoIterator<Item = (u32, f32)>) {
        for (column, value) in entries {
            self.indices.push(column);
            self.values.push(value);
        }
        self.starts.push(self.indices.len());
    }

    fn stack(parts: Vec<Self>, columns: usize) -> Self {
        let mut starts = vec![0];
        for part in &parts {
            let base = starts[starts.len() - 1];
            starts.extend(part.starts[1..].iter().map(|end| base + end));
        }
        let sizes: Vec<usize> = parts.iter().map(|part| part.indices.len()).collect();
        let count = sizes.iter().sum();
        release(8 * count);
        let mut indices = vec![0; count];
        let mut values = vec![0.0; count];
        let targets = (parts, split_mut(&mut indices, sizes.clone()), split_mut(&mut values, sizes));
        targets.into_par_iter().run_each(|(part, indices, values)| {
            indices.copy_from_slice(&part.indices);
            values.copy_from_slice(&part.values);
        });
        release(8 * count);
        Self { starts, indices, values, columns }
    }

    fn large_runs(&self) -> Vec<Range<usize>> {
        self.balanced_runs().chunks(16).map(|runs| runs[0].start..runs[runs.len() - 1].end).collect()
    }

    pub fn transposed(&self, job: &Job) -> Result<Self> {
        let flip = |pair: Pair| Pair { row: pair.column, column: pair.row, value: pair.value };
        let shape = Shape { rows: self.columns, columns: self.rows() };
        Self::collect(shape, &self.large_runs(), |rows| self.entries(rows.clone()).map(flip), job)
    }

    /// The sum of matrices whose rows and columns move.
    pub fn merged<'a>(parts: &[Reindexed<'a>], shape: Shape, job: &Job) -> Result<Self> {
        let mut pieces = Vec::new();
        for part @ Reindexed { pairs, rows, columns } in parts {
            ensure!(pairs.rows() == rows.len() && pairs.columns == columns.len(), "an id has no position");
            pieces.extend(pairs.large_runs().into_iter().map(|run| (*part, run)));
        }
        let entries = |&(Reindexed { pairs, rows, columns }, ref run): &(Reindexed<'a>, Range<usize>)| {
            pairs.entries(run.clone()).filter_map(move |Pair { row, column, value }| {
                let (row, column) = (rows[row as usize], columns[column as usize]);
                (row != UNSEEN && column != UNSEEN).then_some(Pair { row, column, value })
            })
        };
        Self::collect(shape, &pieces, entries, job)
    }

    /// The entries for which `change` gives a value, with that value.
    pub fn filter_map(&self, change: impl Fn(Pair) -> Option<f32> + Sync) -> Self {
        let part = |rows: Range<usize>| {
            let mut part = Self::empty(self.columns, self.starts[rows.end] - self.starts[rows.start]);
            for row in rows {
                part.push_row(
                    self.entries(row..row + 1).filter_map(|pair| Some((pair.column, change(pair)?))),
                );
            }
            part
        };
        Self::stack(self.balanced_runs().into_par_iter().map(part).collect_vec(), self.columns)
    }

    pub fn row_sums(&self) -> Vec<f32> {
        (0..self.rows()).map(|row| self.values_of(row).iter().sum()).collect()
    }

    pub fn column_sums(&self) -> Vec<f32> {
        let mut sums = vec![0.0; self.columns];
        for (&column, &value) in self.indices.iter().zip(&self.values) {
            sums[column as usize] += f64::from(value);
        }
        sums.into_iter().map(|sum| sum as f32).collect()
    }

    pub fn row_sizes(&self) -> Vec<u32> {
        self.starts.windows(2).map(|ends| (ends[1] - ends[0]) as u32).collect()
    }

    /// How many entries each column has.
    pub fn column_sizes(&self) -> Vec<u32> {
        let mut sizes = vec![0; self.columns];
        self.indices.iter().for_each(|&column| sizes[column as usize] += 1);
        sizes
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        let starts = || self.starts.iter().map(|&start| start as u64);
        parts.stream(&format!("{name}.starts"), self.starts.len(), starts);
        parts.put(&format!("{name}.items"), &self.indices);
        parts.put(&format!("{name}.values"), &self.values);
    }

    pub fn load(archive: &Archive, name: &str, shape: Shape, is_sound: fn(f32) -> bool) -> Result<Self> {
        let Shape { rows, columns } = shape;
        let starts = archive.take_checked(&format!("{name}.starts"), rows + 1, |_: u64| true)?;
        let starts: Vec<usize> = starts.into_iter().map(|start| start as usize).collect();
        sound(name, starts[0] == 0 && starts.is_sorted())?;
        let indices = archive
            .take_checked(&format!("{name}.items"), starts[rows], |item: u32| (item as usize) < columns)?;
        let values = archive.take_checked(&format!("{name}.values"), starts[rows], is_sound)?;
        let pairs = Self { starts, indices, values, columns };
        sound(name, (0..rows).all(|row| pairs.row(row).is_sorted_by(|a, b| a < b)))?;
        Ok(pairs)
    }

    pub fn is_count(value: f32) -> bool {
        value > 0.0 && value.is_finite()
    }
}
