//! Revising how a column is read, as more rows arrive. Whatever was learned keeps its meaning, and its field.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::bins::{bin_of, edges};
use super::choosing::{Cutting, USUAL_SIZE, quantities_in};
use super::ordering::{self, Observation};
use super::sample::{SAMPLE_ROWS, has_single_values, sorted_finite, sorted_numbers, spread_rows};
use super::{ColumnKind, ColumnSpec, Schema};
use crate::data::{Column, Labelled, TextRules};
use crate::error::Result;

/// The most rows of a batch that bins and scales are checked against.
const CHECKED_ROWS: usize = 2048;
/// A bin is cut once it holds this many times its share, which quantiles of a hundred rows seldom give by chance.
const CROWDED: f64 = 4.0;
/// Fewer values say too little of where to cut.
const MIN_TO_CUT: f64 = 16.0;
/// A column may grow to this many bins more than it was given.
const MAX_MORE_BINS: usize = 512;
/// Whole numbers are judged for the last time on so many.
const ENOUGH_TO_JUDGE: usize = 2048;
/// A large batch shows a weaker sign of order in so many.
const MOST_JUDGED: usize = 1 << 14;

/// What is still open about a column.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Review {
    /// The first values of an open column give it its origin and its zone.
    Open,
    /// The first values decide everything.
    Empty { bins: usize },
    /// Whole numbers are ids, until fractions come or their order proves to matter. The sample is that of the
    /// values so far, while they are too few to tell.
    Whole { bins: usize, sample: Option<Vec<Observation>> },
    /// How many values there have been, and how many of them cutting each bin could have parted from its largest.
    Bins { bins: usize, seen: f64, counts: Vec<f64> },
    /// Dates are only ids if a whole fit shows that their weekday says little.
    Dates,
    /// Whether a numeric column has had any value but 0.
    Scale { is_known: bool },
}

impl Review {
    pub fn suits(&self, kind: &ColumnKind) -> bool {
        let is_count = |bins: &usize| (2..=1 << 16).contains(bins);
        match self {
            Self::Open => matches!(kind, ColumnKind::Open),
            Self::Empty { bins } | Self::Whole { bins, .. } => {
                is_count(bins) && matches!(kind, ColumnKind::Categorical)
            }
            Self::Bins { bins, counts, .. } => {
                is_count(bins) && kind.edges().is_some_and(|edges| counts.len() == edges.len() + 1)
            }
            Self::Dates => matches!(kind, ColumnKind::Dates),
            Self::Scale { .. } => matches!(kind, ColumnKind::Numeric),
        }
    }
}

fn spread(column: &Column, most: usize) -> Result<Column> {
    Ok(Column::of(&column.name, column.take(&spread_rows(column.rows(), most))?))
}

/// Some rows from all over a batch: few of a small one, whose review must cost less than learning it.
fn checked_rows(column: &Column) -> Result<Column> {
    spread(column, (8 * column.rows().isqrt()).min(CHECKED_ROWS))
}

/// The number in each row of a column that may hold anything, or NaN.
fn numbers_in(column: &Column) -> Result<Vec<f64>> {
    let facets =
        ColumnSpec::new("", ColumnKind::Whole).facets(column, 0..column.rows(), TextRules::default())?;
    Ok(facets.into_iter().map(|facets| facets.number).collect())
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
    /// The ascending numbers of a column's first rows, as this field reads them.
    fn numbers(&self, column: &Column) -> Result<Vec<f64>> {
        if self.kind.takes_ids() { numbers_in(column).map(sorted_finite) } else { sorted_numbers(column) }
    }

    fn review_whole(&mut self, column: &Column, labels: &[f32], cutting: Cutting) -> Result<()> {
        let Some(Review::Whole { sample, .. }) = &mut self.review else { return Ok(()) };
        if !column.data_type.is_integer() && quantities_in(&checked_rows(column)?)?.is_some() {
            let numbers = numbers_in(&spread(column, SAMPLE_ROWS)?)?;
            let earlier = sample.iter().flatten().map(|observation| observation.0);
            *self = cutting.binned(
                &self.name,
                ColumnKind::IdsAndBins,
                &sorted_finite(earlier.chain(numbers).collect()),
            );
            return Ok(());
        }
        let Some(observations) = sample else { return Ok(()) };
        let before = observations.len();
        // A column of few values is told by few rows.
        for most in [ordering::MIN_VALUES, MOST_JUDGED] {
            let labels = spread_rows(column.rows(), most).into_iter().map(|row| labels[row as usize]);
            let fresh = numbers_in(&spread(column, most)?)?.into_iter().zip(labels);
            observations.truncate(before);
            observations.extend(fresh.filter(|(number, label)| !number.is_nan() && !label.is_nan()));
            if 2 * observations.len() > ordering::MIN_VALUES && ordering::do_repeat(observations) {
                *sample = None;
                return Ok(());
            }
        }
        // Judged each time that they double, so that small batches cost little.
        if observations.len().checked_ilog2() > before.checked_ilog2() {
            if let Some(field) = ordering::field_for(&self.name, observations, cutting) {
                *self = Self { is_unique: self.is_unique, ..field };
            } else if observations.len() >= ENOUGH_TO_JUDGE {
                *sample = None;
            }
        }
        Ok(())
    }

    /// Counts some ascending numbers, each of which stands for `weight` rows, and cuts the bins that are crowded.
    fn review_bins(&mut self, numbers: &[f64], weight: f64) {
        let distances = Vec::from_iter(numbers.iter().map(|number| number - self.origin));
        let (
            ColumnKind::Binned(known) | ColumnKind::IdsAndBins(known),
            Some(Review::Bins { bins, seen, counts }),
        ) = (&mut self.kind, &mut self.review)
        else {
            return;
        };
        *seen += numbers.len() as f64 * weight;
        let share = *seen / *bins as f64;
        for (bin, values) in by_bin(known, &distances).into_iter().rev() {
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
            let bin_numbers = vec![self.number_of_bin(0).wrapping_add(is_known.into())];
            *self = Self { bin_numbers, ..Self::numeric(&self.name, numbers) };
        }
    }

    fn review(&mut self, column: &Column, labels: &[f32], is_open_ended: bool) -> Result<()> {
        let cutting = |bins| Cutting { bins, is_open_ended };
        match self.review {
            Some(Review::Open) => {
                let Self { origin, zone, review, .. } = Self::for_effects(&spread(column, SAMPLE_ROWS)?)?;
                (self.origin, self.zone, self.review) = (origin, zone, review);
            }
            Some(Review::Empty { bins }) => *self = cutting(bins).field(&spread(column, SAMPLE_ROWS)?)?,
            _ => {}
        }
        match &self.review {
            Some(Review::Whole { bins, .. }) if has_single_values(column) => {
                self.review_whole(column, labels, cutting(*bins))?
            }
            Some(Review::Dates) => {
                self.review = None;
                let labels =
                    spread_rows(column.rows(), MOST_JUDGED).into_iter().map(|row| labels[row as usize]);
                let sample = spread(column, MOST_JUDGED)?;
                let dated = sample.instants(0..sample.rows())?.into_iter().zip(labels);
                if !is_open_ended
                    && ordering::are_days_their_own(dated.filter_map(|(time, label)| Some((time?, label))))
                {
                    self.kind = ColumnKind::Categorical;
                }
            }
            Some(Review::Scale { is_known }) => {
                self.review_scale(&sorted_numbers(&checked_rows(column)?)?, *is_known)
            }
            _ => {}
        }
        if let Some(Review::Bins { .. }) = self.review {
            let sample = checked_rows(column)?;
            self.review_bins(&self.numbers(&sample)?, column.rows() as f64 / sample.rows() as f64);
        }
        Ok(())
    }
}

impl Schema {
    /// Revises the columns for rows that are about to be learned, and of which more may follow if `is_open_ended`.
    pub fn review(&mut self, rows: &Labelled<f32>, is_open_ended: bool) {
        let columns =
            self.columns.par_iter_mut().zip(&rows.table.columns).with_min_len(match rows.table.rows {
                ..CHECKED_ROWS => usize::MAX,
                _ => 1,
            });
        columns.filter(|(field, column)| field.review.is_some() && column.rows() > 0).for_each(
            |(field, column)| {
                // Faulty values are refused when the rows are encoded, with their row.
                field.review(column, &rows.labels, is_open_ended).ok();
            },
        );
    }

    /// Reads its columns of ids as another schema of the same columns does.
    pub fn adopt_ids(&mut self, other: Self) {
        let pairs = self.columns.iter_mut().zip(other.columns);
        pairs
            .filter(|(field, _)| matches!(field.kind, ColumnKind::Categorical))
            .for_each(|(field, other)| *field = other);
    }

    /// The same, for a model that will learn no more.
    pub fn settled(&self) -> Self {
        let mut schema = self.clone();
        schema.columns.iter_mut().for_each(|field| field.review = None);
        schema
    }
}

impl ColumnSpec {
    /// Whether it suits a sample of all the rows about as well as `other`, which was decided from that sample.
    pub fn serves(&self, other: &Self, sample: &Column) -> Result<bool> {
        let is_empty = matches!(other.review, Some(Review::Open | Review::Empty { .. }));
        Ok(match (&self.kind, &other.kind, &self.review) {
            _ if is_empty => true,
            (_, _, Some(Review::Empty { .. } | Review::Open)) => false,
            (
                ColumnKind::Binned(edges) | ColumnKind::IdsAndBins(edges),
                _,
                Some(Review::Bins { bins, .. }),
            ) => {
                let distances =
                    Vec::from_iter(self.numbers(sample)?.iter().map(|number| number - self.origin));
                let share = distances.len() as f64 / *bins as f64;
                let are_even = by_bin(edges, &distances)
                    .iter()
                    .all(|(_, values)| !is_crowded(values.len() as f64, share));
                are_even || other.kind.edges().is_none()
            }
            (ColumnKind::Numeric, ..) => {
                let is_as_large = (other.unit / self.unit).ln().abs() < USUAL_SIZE.ln();
                is_as_large && (other.origin - self.origin).abs() < USUAL_SIZE * self.unit
            }
            (ColumnKind::Calendar(period), ColumnKind::Calendar(coarser), _) => {
                *period == 1 || period >= coarser
            }
            (ColumnKind::Fields(count), ColumnKind::Fields(needed), _) => count >= needed,
            (ColumnKind::Categorical, other, _) => !other.has_facets() && other.edges().is_none(),
            (ColumnKind::Whole, ColumnKind::Amount, _) => false,
            _ => true,
        })
    }
}
