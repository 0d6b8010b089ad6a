//! The epochs of a fit: their schedule, their record, and early stopping.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, invalid};
use crate::features::Shuffle;
use crate::loss::MeanLoss;
use crate::settings::Reader;

/// With fewer rows a held-out share says nothing, and is better learned from.
const MIN_ROWS_TO_HOLD_OUT: usize = 200;

/// What early stopping watches.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Metric {
    #[serde(rename = "log_loss")]
    Loss,
    #[serde(rename = "auc")]
    Auc,
}

/// The rows that a fit stops early on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Validation {
    /// The share of the training rows that the kind of model prefers.
    #[default]
    Auto,
    /// A share of the training rows, which may be 0.
    Share(f32),
    /// Rows of their own, which follow the training rows.
    Separate,
}

#[derive(Clone, Copy, Serialize)]
pub struct Schedule {
    pub epochs: usize,
    pub shuffle: bool,
    pub metric: Metric,
    pub patience: usize,
    /// For [`Validation::Auto`].
    #[serde(skip)]
    pub validation_share: f32,
    /// Whether rows that prove to be sorted by their label are shuffled.
    #[serde(skip)]
    pub shuffles_sorted_rows: bool,
}

impl Schedule {
    pub const ONE_PASS: Self = Self {
        epochs: 1,
        shuffle: false,
        metric: Metric::Loss,
        patience: 2,
        validation_share: 0.0,
        shuffles_sorted_rows: false,
    };

    /// These defaults, as the arguments change them.
    pub fn read<'a>(self, reader: &'a Reader<'a>) -> Result<Self> {
        let epochs = reader.or("epochs", self.epochs).count()?;
        let shuffle = reader.or("shuffle", self.shuffle).flag()?;
        Ok(Self {
            epochs,
            shuffle,
            metric: reader.or("metric", "log_loss").choice(&[Metric::Loss, Metric::Auc])?,
            patience: reader.or("patience", self.patience).count()?,
            validation_share: self.validation_share,
            // Only a user who has turned shuffling off is taken to mean the order.
            shuffles_sorted_rows: shuffle || !self.shuffle,
        })
    }

    /// The share that is held out, of at least `rows` training rows.
    pub fn held_share(&self, validation: Validation, rows: usize) -> f32 {
        match validation {
            Validation::Auto if rows >= MIN_ROWS_TO_HOLD_OUT => self.validation_share,
            Validation::Share(share) => share,
            Validation::Auto | Validation::Separate => 0.0,
        }
    }

    /// The order of a pass, or None for the order given.
    pub fn order(&self, seed: u64, pass: u64, is_sorted: bool) -> Option<Shuffle> {
        (self.shuffle || is_sorted).then_some(Shuffle { seed, pass })
    }
}

/// How a model did on the validation rows, of which there may be none.
#[derive(Clone, Copy, Default)]
pub struct ValidationMetrics {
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

impl Epoch {
    /// Lower is better.
    fn cost(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Loss => self.validation_loss,
            Metric::Auc => self.validation_auc.map(|auc| -auc),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct TrainingHistory {
    pub epochs: Vec<Epoch>,
    /// The epoch that validation chose.
    pub best_epoch: Option<usize>,
}

impl TrainingHistory {
    pub fn is_sound(&self) -> bool {
        self.best_epoch.is_none_or(|best| (1..=self.epochs.len()).contains(&best))
    }

    /// Notes an epoch, and tells whether it is the best so far.
    pub(super) fn record(
        &mut self,
        metric: Metric,
        train: MeanLoss,
        held: ValidationMetrics,
    ) -> Result<bool> {
        let no_rows = || {
            invalid!("no row is left to train on: every weight is zero, or all were held out or sampled away")
        };
        let epoch = Epoch {
            epoch: self.epochs.len() + 1,
            train_loss: train.mean().ok_or_else(no_rows)?,
            validation_loss: held.loss.mean(),
            validation_auc: held.auc,
        };
        let cost = epoch.cost(metric);
        ensure!(
            cost.is_some() || epoch.validation_loss.is_none(),
            "the validation rows have one class, so they have no AUC; use metric='log_loss'"
        );
        let least = self.best_epoch.and_then(|best| self.epochs[best - 1].cost(metric));
        let is_best = cost.is_some_and(|cost| cost < least.unwrap_or(f64::INFINITY));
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
