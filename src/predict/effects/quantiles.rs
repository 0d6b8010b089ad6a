//! Where a label will fall, from how far labels fell from predictions that had not seen them.
//!
//! A residual is divided by its row's *spread*, which leaves about one distribution. What remains of its shape's
//! change with the prediction is met by keeping the residuals of low and of high predictions apart.
//!
//! A row may expect far more beside its spread than any that was seen, as ten years of a policy do. It is then like
//! a sum of such rows, whose distribution is nearer the normal one.

use std::collections::VecDeque;
use std::sync::OnceLock;

use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::hash::{mix, unit};
use crate::normal;

/// The latest so many residuals are kept. A quantile of them errs by about a quarter of a point.
pub const MOST_RESIDUALS: usize = 1 << 15;
/// The residuals in each range of predictions. With fewer, their noise costs more than their own shape gains.
const RESIDUALS_OF_A_RANGE: usize = 2000;
/// A label of 0 is expected as often as in its range of predictions, unless it is further off than so many spreads.
const REACH_OF_ZERO: f32 = 3.0;

/// A row's expected label, and about its standard deviation.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Forecast {
    pub mean: f32,
    pub spread: f32,
}

/// A label, and a forecast that had not seen it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct HeldResidual {
    pub forecast: Forecast,
    pub label: f32,
    pub weight: f32,
}

impl HeldResidual {
    pub fn in_spreads(&self) -> f32 {
        (self.label - self.forecast.mean) / self.forecast.spread
    }

    pub fn is_sound(&self) -> bool {
        self.forecast.spread > 0.0
            && self.weight > 0.0
            && self.weight.is_finite()
            && self.in_spreads().is_finite()
    }
}

/// The residuals of one range of predictions.
#[derive(Clone)]
struct ResidualRange {
    highest_mean: f32,
    /// Ascending, in spreads; and the share of the weight up to and with each.
    residuals: Vec<f32>,
    levels: Vec<f64>,
    zero_share: f64,
    /// The root of the residuals' mean square, and the most spreads by which a row's mean lay above 0.
    deviation: f32,
    steadiest: f32,
}

impl ResidualRange {
    /// The rows are by rising prediction, which they come with.
    fn of(ranked: &[(f32, HeldResidual)]) -> Self {
        let highest_mean = ranked[ranked.len() - 1].0;
        let mut rows = Vec::from_iter(ranked.iter().map(|&(_, row)| row));
        rows.sort_by(|a, b| a.in_spreads().total_cmp(&b.in_spreads()));
        let total: f64 = rows.iter().map(|row| f64::from(row.weight)).sum();
        let share = |row: &HeldResidual| f64::from(row.weight) / total;
        let running = |sum: &mut f64, row| {
            *sum += share(row);
            Some(*sum)
        };
        let squares = rows.iter().map(|row| share(row) * f64::from(row.in_spreads()).powi(2));
        Self {
            highest_mean,
            residuals: rows.iter().map(HeldResidual::in_spreads).collect(),
            levels: rows.iter().scan(0.0, running).collect(),
            zero_share: rows.iter().filter(|row| row.label == 0.0).map(share).sum(),
            deviation: squares.sum::<f64>().sqrt() as f32,
            steadiest: rows.iter().map(|row| row.forecast.mean / row.forecast.spread).fold(0.0, f32::max),
        }
    }
}

/// All that is worked out from a sample.
#[derive(Clone)]
pub struct QuantileTable {
    ranges: Vec<ResidualRange>,
    has_no_negatives: bool,
    are_whole: bool,
}

impl QuantileTable {
    fn of(rows: Vec<HeldResidual>) -> Self {
        // Among like rows, a prediction that leaves out a higher label is a hair lower. A little noise keeps the
        // ranges from sorting such rows by their labels.
        let noise = |place: u64| (2.0 * unit(mix(place)) - 1.0) / (RESIDUALS_OF_A_RANGE as f32).sqrt();
        let rank = |(&row, place): (&HeldResidual, u64)| {
            (row.forecast.mean + noise(place) * row.forecast.spread, row)
        };
        let mut ranked = Vec::from_iter(rows.iter().zip(1..).map(rank));
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let size = rows.len().div_ceil((rows.len() / RESIDUALS_OF_A_RANGE).max(1));
        Self {
            has_no_negatives: rows.iter().all(|row| row.label >= 0.0),
            are_whole: rows.iter().all(|row| row.label.fract() == 0.0),
            ranges: ranked.chunks(size).map(ResidualRange::of).collect(),
        }
    }

    /// Each step keeps the order of the levels, so two quantiles never cross.
    pub fn quantile(&self, Forecast { mean, spread }: Forecast, level: f64) -> f32 {
        let range = &self.ranges
            [self.ranges[..self.ranges.len() - 1].partition_point(|range| range.highest_mean < mean)];
        let place = range.levels[..range.levels.len() - 1].partition_point(|&reached| reached < level);
        let mut quantile = mean + spread * range.residuals[place];
        if self.has_no_negatives {
            // The share of the skew that a sum keeps: one over the root of the number of its terms.
            let skew = if mean > 0.0 { (range.steadiest * spread / mean).min(1.0) } else { 1.0 };
            if skew < 1.0 {
                let normal = mean + spread * range.deviation * normal::quantile(level) as f32;
                quantile = skew * quantile + (1.0 - skew) * normal;
            }
            let zero_share = range.zero_share.powf(f64::from(skew).powi(-2));
            let is_zero = level <= zero_share && mean <= REACH_OF_ZERO * spread;
            quantile = if is_zero { 0.0 } else { quantile.max(0.0) };
        }
        if self.are_whole { quantile.round() + 0.0 } else { quantile }
    }
}

/// The latest residuals of a model, oldest first.
#[derive(Clone, Default)]
pub struct ResidualSample {
    rows: VecDeque<HeldResidual>,
    /// Worked out on first use.
    table: OnceLock<QuantileTable>,
}

impl ResidualSample {
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn extend(&mut self, rows: impl IntoIterator<Item = HeldResidual>) {
        self.table.take();
        self.rows.extend(rows.into_iter().filter(HeldResidual::is_sound));
        self.rows.drain(..self.rows.len().saturating_sub(MOST_RESIDUALS));
    }

    /// The older ones, and the latest so many.
    pub fn split(&self, latest: u64) -> [Self; 2] {
        let mut older = self.rows.clone();
        let newer = older.split_off(older.len().saturating_sub(latest as usize));
        [older, newer].map(|rows| Self { rows, table: OnceLock::new() })
    }

    /// None if it is empty.
    pub fn table(&self) -> Option<&QuantileTable> {
        (self.count() > 0).then(|| self.table.get_or_init(|| QuantileTable::of(self.rows.clone().into())))
    }

    pub fn save(&self, parts: &mut Parts, name: &str) {
        parts.put::<f32>(name, bytemuck::cast_slice(&Vec::from(self.rows.clone())).to_vec());
    }

    /// Appends those that were saved.
    pub fn extend_from(&mut self, archive: &Archive, name: &str) -> Result<()> {
        let numbers: Vec<f32> = archive.take(name)?;
        let rows: &[HeldResidual] = bytemuck::try_cast_slice(&numbers).unwrap_or_default();
        sound(
            name,
            size_of_val(rows) == size_of_val(&numbers[..]) && rows.iter().all(HeldResidual::is_sound),
        )?;
        self.extend(rows.iter().copied());
        Ok(())
    }
}
