//! Revising how a column is read, as more rows arrive. Whatever was learned keeps its meaning, and its field.

use rayon::prelude::*;

use super::kinds::{Binning, USUAL_SIZE, quantities_in};
use super::sample::{SAMPLE_ROWS, sorted_finite, sorted_numbers};
use super::trends;
use crate::data::{Column, Keys, Labelled};
use crate::error::Result;
use crate::features::bins::{bin_of, edges};
use crate::features::rules::id_and_number;
use crate::features::spec::ColumnKind::*;
use crate::features::spec::Review;
use crate::features::{ColumnSpec, Schema};
use crate::runtime::Tasks;

/// The most rows of a batch that bins and scales are checked against. More would slow every batch.
const CHECKED_ROWS: usize = 2048;
/// A bin is cut once it holds this many times its share, which quantiles of a hundred rows seldom give by chance.
const CROWDED: f64 = 4.0;
/// Fewer values say too little of where to cut.
const MIN_TO_CUT: f64 = 16.0;
/// A column may grow to this many bins more than it was given. More would follow a drift further, with fewer rows for each bin.
const MAX_MORE_BINS: usize = 512;
/// Whole numbers are judged for the last time on so many. They are saved with the model until then.
const ENOUGH_TO_JUDGE: usize = 2048;
/// A large batch shows a weaker sign of order in so many.
const MOST_JUDGED: usize = 1 << 14;

/// Some rows from all over a batch: few of a small one, whose review must cost less than learning it.
fn checked_rows(column: &Column) -> Result<Column> {
    column.sample((8 * column.rows().isqrt()).min(CHECKED_ROWS))
}

/// The number in each row of a column that may hold anything, or NaN.
fn numbers_in(column: &Column) -> Result<Vec<f64>> {
    let mut keys = Keys::default();
    column.map_scalars(0..column.rows(), |value| Ok::<_, String>(id_and_number(value, &mut keys).1))
}

fn is_crowded(count: f64, share: f64) -> bool {
    count > MIN_TO_CUT.max(CROWDED * share)
}

/// The values in each bin, apart from its largest: that one cannot be cut, however common it is.
fn by_bin<'a>(edges: &[f64], sorted: &'a [f64]) -> Vec<(usize, &'a [f64])> {
    let inside = |values: &'a [f64]| {
        let largest = values[values.len() - 1] as f32;
        let inside = &values[..values.partition_point(|&value| (value as f32) < largest)];
        Some((bin_of(edges, *inside.first()?), inside))
    };
    sorted.chunk_by(|&a, &b| bin_of(edges, a) == bin_of(edges, b)).filter_map(inside).collect()
}

impl ColumnSpec {
    /// The ascending numbers of a column's first rows, as this spec reads them, less its origin.
    fn distances(&self, column: &Column) -> Result<Vec<f64>> {
        let numbers =
            if self.kind.takes_ids() { sorted_finite(numbers_in(column)?) } else { sorted_numbers(column)? };
        Ok(numbers.into_iter().map(|number| number - self.origin).collect())
    }

    fn review_whole(&mut self, column: &Column, labels: &[f32], binning: Binning) -> Result<()> {
        let Some(Review::Whole { sample, .. }) = &mut self.review else { return Ok(()) };
        if !column.data_type.is_integer() && quantities_in(&checked_rows(column)?)?.is_some() {
            let numbers = numbers_in(&column.sample(SAMPLE_ROWS)?)?;
            let earlier = sample.iter().flatten().map(|observation| observation.0);
            *self = binning.binned(&self.name, IdsAndBins, &sorted_finite(earlier.chain(numbers).collect()));
            return Ok(());
        }
        let Some(observations) = sample else { return Ok(()) };
        let before = observations.len();
        // A column of few values is told by few rows.
        for most in [trends::MIN_VALUES, MOST_JUDGED] {
            let labels = column.spaced_rows(most).into_iter().map(|row| labels[row as usize]);
            let fresh = numbers_in(&column.sample(most)?)?.into_iter().zip(labels);
            observations.truncate(before);
            observations.extend(fresh.filter(|(number, label)| !number.is_nan() && !label.is_nan()));
            if 2 * observations.len() > trends::MIN_VALUES && trends::mostly_repeat(observations) {
                *sample = None;
                return Ok(());
            }
        }
        // Judged each time that they double, so that small batches cost little.
        if observations.len().checked_ilog2() > before.checked_ilog2() {
            if let Some(spec) = trends::spec_for(&self.name, observations, binning) {
                *self = Self { is_unique: self.is_unique, ..spec };
            } else if observations.len() >= ENOUGH_TO_JUDGE {
                *sample = None;
            }
        }
        Ok(())
    }

    /// Counts some ascending distances, each of which stands for `weight` rows, and cuts the bins that are crowded.
    fn review_bins(&mut self, distances: &[f64], weight: f64) {
        let (Binned(known) | IdsAndBins(known)) = &mut self.kind else { return };
        let Some(Review::Bins { bins, seen, counts }) = &mut self.review else { return };
        *seen += distances.len() as f64 * weight;
        let share = *seen / *bins as f64;
        for (bin, values) in by_bin(known, distances).into_iter().rev() {
            let fresh = values.len() as f64 * weight;
            counts[bin] += fresh;
            if !is_crowded(counts[bin], share) || known.len() >= *bins + MAX_MORE_BINS {
                continue;
            }
            let mut cuts = edges(values, ((fresh / share) as usize).clamp(2, *bins));
            cuts.dedup_by_key(|edge| *edge as f32);
            if cuts.is_empty() {
                cuts.push(values[0]);
            }
            // The lowest part keeps what was learned, or the highest in the first bin: earlier values lie there.
            let first_new = counts.len() as u32;
            self.bin_numbers.extend(self.bin_numbers.len() as u32..first_new);
            let place = if bin == 0 { 0 } else { bin + 1 };
            self.bin_numbers.splice(place..place, first_new..first_new + cuts.len() as u32);
            let each = counts[bin] / (cuts.len() + 1) as f64;
            counts.splice(bin..=bin, vec![each; cuts.len() + 1]);
            known.splice(bin..bin, cuts);
        }
    }

    /// Standardises anew, with a new weight, a numeric column that has outgrown its unit.
    fn review_scale(&mut self, numbers: &[f64], is_known: bool) {
        let distances =
            numbers.iter().filter(|&&number| number != 0.0).map(|number| (number - self.origin).abs());
        let distances = sorted_finite(distances.collect());
        let Some(&usual) = distances.get(distances.len() / 2) else { return };
        let is_outgrown = distances.len() as f64 >= MIN_TO_CUT && usual > USUAL_SIZE.powi(2) * self.unit;
        if is_outgrown || !is_known {
            let bin_numbers = vec![self.bin_number(0).wrapping_add(is_known.into())];
            *self = Self { bin_numbers, ..Self::numeric(&self.name, numbers) };
        }
    }

    fn review(&mut self, column: &Column, labels: &[f32], is_open_ended: bool) -> Result<()> {
        let binning = |bins| Binning { bins, is_open_ended };
        match self.review {
            Some(Review::Open) => {
                let Self { origin, zone, review, .. } = Self::continuous(&column.sample(SAMPLE_ROWS)?)?;
                (self.origin, self.zone, self.review) = (origin, zone, review);
            }
            Some(Review::Empty { bins }) => *self = binning(bins).spec(&column.sample(SAMPLE_ROWS)?)?,
            _ => {}
        }
        match &self.review {
            Some(Review::Whole { bins, .. }) if column.has_scalars() => {
                self.review_whole(column, labels, binning(*bins))?
            }
            Some(Review::Dates) => {
                self.review = None;
                let labels = column.spaced_rows(MOST_JUDGED).into_iter().map(|row| labels[row as usize]);
                let sample = column.sample(MOST_JUDGED)?;
                let dated = sample.instants(0..sample.rows())?.into_iter().zip(labels);
                if !is_open_ended && trends::weekday_explains_little(dated) {
                    self.kind = Categorical;
                }
            }
            Some(Review::Scale { is_known }) => {
                self.review_scale(&sorted_numbers(&checked_rows(column)?)?, *is_known)
            }
            _ => {}
        }
        if let Some(Review::Bins { .. }) = self.review {
            let sample = checked_rows(column)?;
            self.review_bins(&self.distances(&sample)?, column.rows() as f64 / sample.rows() as f64);
        }
        Ok(())
    }

    /// Whether it suits a sample of all the rows about as well as `other`, which was decided from that sample.
    pub fn serves(&self, other: &Self, sample: &Column) -> Result<bool> {
        let is_empty = matches!(other.review, Some(Review::Open | Review::Empty { .. }));
        Ok(match (&self.kind, &other.kind, &self.review) {
            _ if is_empty => true,
            (_, _, Some(Review::Empty { .. } | Review::Open)) => false,
            (Binned(edges) | IdsAndBins(edges), _, Some(Review::Bins { bins, .. })) => {
                let distances = self.distances(sample)?;
                let share = distances.len() as f64 / *bins as f64;
                let mut counts = by_bin(edges, &distances).into_iter().map(|(_, values)| values.len() as f64);
                !counts.any(|count| is_crowded(count, share)) || other.kind.edges().is_none()
            }
            (Numeric, ..) => {
                let is_as_large = (other.unit / self.unit).ln().abs() < USUAL_SIZE.ln();
                is_as_large && (other.origin - self.origin).abs() < USUAL_SIZE * self.unit
            }
            (Calendar(period), Calendar(coarser), _) => *period == 1 || period >= coarser,
            (Fields(count), Fields(needed), _) => count >= needed,
            (Categorical, other, _) => matches!(other, Categorical | Numeric | Amount | Sparse | Fields(_)),
            (Whole, Amount | Compound, _)
            | (Whole | Compound, Text, _)
            | (Whole | Compound | Text, IdsAndText, _) => false,
            _ => true,
        })
    }
}

impl Schema {
    /// Revises the columns for rows that are about to be learned, and of which more may follow if `is_open_ended`.
    pub fn review(&mut self, rows: &Labelled<f32>, is_open_ended: bool) {
        let columns_a_task = if rows.table.rows < CHECKED_ROWS { usize::MAX } else { 1 };
        let columns = self.columns.par_iter_mut().zip(&rows.table.columns).with_min_len(columns_a_task);
        columns.run_each(|(spec, column)| {
            if spec.review.is_some() && column.rows() > 0 {
                // Faulty values are refused when the rows are encoded, with their row.
                spec.review(column, &rows.labels, is_open_ended).ok();
            }
        });
    }

    /// Reads its columns of ids as another schema of the same columns does.
    pub fn adopt_ids(&mut self, other: Self) {
        let pairs = self.columns.iter_mut().zip(other.columns);
        pairs.filter(|(spec, _)| matches!(spec.kind, Categorical)).for_each(|(spec, other)| *spec = other);
    }

    /// The same, for a model that will learn no more.
    pub fn settled(&self) -> Self {
        let mut schema = self.clone();
        schema.columns.iter_mut().for_each(|spec| spec.review = None);
        schema
    }
}
