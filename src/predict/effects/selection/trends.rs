//! Straight lines in the amounts, for labels that are numbers.
//!
//! Bins follow any curve, but each has only its own rows to learn from. A line has them all, and leaves the bins
//! what bends. Classes are too noisy for that to pay for the line's slower passes.

use super::variables::SearchSample;
use crate::features::{SAMPLE_ROWS, amount_of};
use crate::math::Direction;
use crate::predict::effects::inference::BlockFit;
use crate::predict::effects::{Block, EncodedRows, Reading, Trend, Variable};

/// A line is level beyond this share of the amounts at each end, so that no wild one tilts it or runs off along it.
const LEVEL_SHARE: f64 = 0.002;
/// With fewer values, each one's own effect is as quickly learned.
const LEAST_VALUES: usize = 8;
/// In standard deviations of its slope.
const LEAST_SLOPE: f32 = 3.0;

impl SearchSample<'_> {
    /// The line in a field, if it is an amount that could have one.
    pub fn trend(self, field: usize) -> Option<Block> {
        let is_free_amount =
            self.config.fields[field].kind.is_amount() && self.config.direction(field) == Direction::Any;
        (is_free_amount && self.observations.is_plain(field) && !self.config.loss.has_classes())
            .then_some(())?;
        let amounts =
            (0..self.rows.min(SAMPLE_ROWS)).map(|row| amount_of(self.observations.id(field, row) as u32));
        let mut amounts = Vec::from_iter(amounts.filter(|amount| !amount.is_nan()));
        amounts.sort_unstable_by(f32::total_cmp);
        amounts.chunk_by(f32::eq).nth(LEAST_VALUES - 1)?;
        let level = (LEVEL_SHARE * amounts.len() as f64).ceil() as usize;
        let (low, high) = (amounts[level], amounts[amounts.len() - 1 - level]);
        let within = || amounts.iter().map(|amount| f64::from(amount.clamp(low, high)));
        let centre = within().sum::<f64>() / amounts.len() as f64;
        let unit =
            (within().map(|amount| (amount - centre).powi(2)).sum::<f64>() / amounts.len() as f64).sqrt();
        let trend = Trend { low, high, centre: centre as f32, unit: unit as f32 };
        trend.is_sound().then(|| Block::of(Variable { field, reading: Reading::Trend(trend) }))
    }
}

/// Whether a fitted line's slope is clearly not 0.
pub fn is_clear(line: &BlockFit) -> bool {
    let slope = line.sites[0].belief(line.variance);
    slope.mean.abs() > LEAST_SLOPE * slope.variance.sqrt()
}
