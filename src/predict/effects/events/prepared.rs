//! Observations that a model can learn, beside those that it is validated on.

use std::borrow::Cow;

use super::observations::Observations;
use super::scales::Scales;
use crate::predict::effects::{EffectsConfig, EncodedRows};

#[derive(Clone)]
pub struct PreparedRows {
    pub training: Observations,
    /// In any number of parts.
    pub held: Vec<Observations>,
    /// Those of their weights and labels.
    pub scales: Scales,
}

impl PreparedRows {
    /// Some of the training rows.
    pub fn select(&self, rows: &[u32]) -> Self {
        Self { training: self.training.select(rows), held: Vec::new(), scales: self.scales.clone() }
    }

    /// Likewise for rising places, with no copy if those are all.
    pub fn only(&self, rows: impl Iterator<Item = usize>) -> Cow<'_, Self> {
        let rows = Vec::from_iter(rows.map(|row| row as u32));
        if rows.len() == self.training.rows() { Cow::Borrowed(self) } else { Cow::Owned(self.select(&rows)) }
    }

    /// If they have a time, with the training rows in its order.
    pub fn in_time(self, config: &EffectsConfig) -> Self {
        let Some(field) = config.time_field() else { return self };
        let ordered = self.select(&self.training.order_in_time(self.training.rows(), field));
        Self { held: self.held, ..ordered }
    }
}
