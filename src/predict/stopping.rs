//! The record of the epochs, and when to stop.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, invalid};
use crate::loss::MeanLoss;
use crate::settings::Reader;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    LogLoss,
    Auc,
}

#[derive(Clone, Copy, Serialize)]
pub struct Schedule {
    pub epochs: usize,
    pub shuffle: bool,
    pub metric: Metric,
    pub patience: usize,
}

impl Schedule {
    pub fn read<'a>(given: &'a Reader<'a>, epochs: usize, shuffle: bool) -> Result<Self> {
        Ok(Self {
            epochs: given.or("epochs", epochs).count()?,
            shuffle: given.or("shuffle", shuffle).flag()?,
            metric: given.or("metric", "log_loss").choice(&[Metric::LogLoss, Metric::Auc])?,
            patience: given.or("patience", 2).count()?,
        })
    }
}

/// How a model did on the validation rows, of which there may be none.
#[derive(Clone, Copy, Default)]
pub struct Validated {
    pub loss: MeanLoss,
    pub auc: Option<f64>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Epoch {
    /// From 1.
    pub epoch: usize,
    pub train_loss: f64,
    pub validation_loss: Option<f64>,
    pub validation_auc: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct History {
    pub epochs: Vec<Epoch>,
    /// The epoch that validation chose.
    pub best_epoch: Option<usize>,
}

impl Epoch {
    fn badness(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::LogLoss => self.validation_loss,
            Metric::Auc => self.validation_auc.map(|auc| -auc),
        }
    }
}

impl History {
    pub fn is_sound(&self) -> bool {
        self.best_epoch.is_none_or(|best| (1..=self.epochs.len()).contains(&best))
    }

    /// Notes an epoch, and tells whether it is the best so far.
    pub(super) fn record(
        &mut self,
        schedule: Schedule,
        train: MeanLoss,
        validated: Validated,
    ) -> Result<bool> {
        let no_rows = || {
            invalid!("no row is left to train on: every weight is zero, or all were held out or sampled away")
        };
        let epoch = Epoch {
            epoch: self.epochs.len() + 1,
            train_loss: train.mean().ok_or_else(no_rows)?,
            validation_loss: validated.loss.mean(),
            validation_auc: validated.auc,
        };
        let badness = epoch.badness(schedule.metric);
        ensure!(
            badness.is_some() || epoch.validation_loss.is_none(),
            "the validation rows have one class, so they have no AUC; use metric='log_loss'"
        );
        let least = self.best_epoch.and_then(|best| self.epochs[best - 1].badness(schedule.metric));
        let is_best = badness.is_some_and(|badness| badness < least.unwrap_or(f64::INFINITY));
        self.epochs.push(epoch);
        if is_best {
            self.best_epoch = Some(epoch.epoch);
        }
        Ok(is_best)
    }

    pub(super) fn is_done(&self, schedule: Schedule) -> bool {
        let has_stalled = self.best_epoch.is_some_and(|best| self.epochs.len() - best >= schedule.patience);
        has_stalled || self.epochs.len() >= schedule.epochs
    }
}
