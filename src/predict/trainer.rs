//! [`Trainer`], which makes and updates a [`Scorer`]; and [`TrainingRun`], which is a trainer with the rows of one fit.

use dyn_clone::DynClone;
use serde::{Deserialize, Serialize};

use super::{Detail, Metric, Objective, Scorer, TrainingRows, ValidationMetrics};
use crate::archive::{Archive, Parts};
use crate::data::TableView;
use crate::error::{Error, Result};
use crate::features::{Schema, Shuffle};
use crate::loss::{Loss, MeanLoss};
use crate::runtime::Job;

fn needs_one_machine() -> Error {
    Error::Unsupported("this kind of model cannot be fitted on a cluster".into())
}

fn needs_two_classes() -> Error {
    Error::Unsupported("this kind of model takes only two classes".into())
}

/// A scorer, with whatever else it takes to learn more.
pub trait Trainer: DynClone + Send + Sync + 'static {
    fn scorer(&self) -> &dyn Scorer;

    /// A trainer with state of its own adds that to the scorer's.
    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.scorer().save(parts, detail)
    }

    /// Starts a fit from these parameters.
    fn into_run(self: Box<Self>, options: RunOptions) -> Result<Box<dyn TrainingRun>>;

    /// Refuses rows that could not be learned.
    fn check(&self, schema: &Schema, input: &TableView) -> Result<()>;

    /// Refuses to go on, if it was saved without what that takes.
    fn check_learns(&self) -> Result<()> {
        Ok(())
    }

    /// About how many weights a row changes, which sets the size of the steps of `partial_fit`.
    fn work_per_row(&self, schema: &Schema) -> usize;

    /// One step of `partial_fit`. It adds each row's loss, from a score that has not seen the row's label.
    fn update(
        &mut self,
        rows: &TrainingRows,
        shuffle: Option<Shuffle>,
        loss: &mut MeanLoss,
        job: &Job,
    ) -> Result<()>;

    /// There are now so many classes. It is told before the first row of a new one.
    fn add_classes(&mut self, _classes: usize) -> Result<()> {
        Err(needs_two_classes())
    }

    /// On a cluster: applies the workers' [`TrainingRun::epoch_with_changes`], which learned `rows` rows in all.
    fn merge(&mut self, _changes: &[Archive], _rows: usize, _job: &Job) -> Result<()> {
        Err(needs_one_machine())
    }

    /// On a cluster, before the rounds: takes each worker's [`TrainingRun::scanned`].
    fn merge_scans(&mut self, _scans: &[Archive], _job: &Job) -> Result<MergedScans> {
        Ok(MergedScans::default())
    }

    /// On a cluster, after the rounds of an epoch: is shown those again.
    fn finish_rounds(&mut self, _scans: &[Archive], _job: &Job) -> Result<()> {
        Ok(())
    }
}

dyn_clone::clone_trait_object!(Trainer);

/// The rows that a driver has learned from its workers' scans, if any.
#[derive(Default)]
pub struct MergedScans {
    pub loss: MeanLoss,
    pub last_sampled: Option<u64>,
}

/// What a worker must know of its cluster. The default suits one machine.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct ClusterPlace {
    pub workers: usize,
    /// The driver has learned the rows whose features hash to at most this.
    pub last_sampled: Option<u64>,
}

/// What is known of a fit before its rows come.
#[derive(Clone, Copy)]
pub struct RunOptions {
    /// Whether the rows may be too many for memory.
    pub on_disk: bool,
    /// Whether it is one epoch in the given order with no validation, so that the rows need not be kept.
    pub is_single_pass: bool,
    /// If the rows come sorted by their label, the seed to mix them by.
    pub mixing_seed: Option<u64>,
    /// What it is validated by.
    pub loss: Loss,
    pub metric: Metric,
    pub place: ClusterPlace,
}

/// It takes the rows, and then runs the epochs.
pub trait TrainingRun: Send + Sync {
    fn trainer(&self) -> &dyn Trainer;

    /// Takes in rows and their new values.
    fn add(&mut self, rows: &TrainingRows, job: &Job) -> Result<()>;

    /// Takes in rows that bring no new values: those to validate on, and those of a worker on a cluster.
    fn add_known(&mut self, rows: &TrainingRows, job: &Job) -> Result<()>;

    /// The labels of a stream have moved to another scale. It keeps any rows that it has not learned yet.
    fn set_objective(&mut self, _objective: Objective) -> Result<()> {
        Ok(())
    }

    /// As [`Trainer::add_classes`].
    fn add_classes(&mut self, _classes: usize) -> Result<()> {
        Err(needs_two_classes())
    }

    /// One pass. Returns the loss of the rows, from scores that have not seen their labels in this pass.
    fn epoch(&mut self, shuffle: Option<Shuffle>, job: &Job) -> Result<MeanLoss>;

    fn validate(&mut self, job: &Job) -> Result<ValidationMetrics>;

    /// Drops the rows.
    fn finish(self: Box<Self>) -> Box<dyn Trainer>;

    /// On a cluster: an epoch, with how it changed the parameters.
    fn epoch_with_changes(&mut self, _: Option<Shuffle>, _job: &Job) -> Result<(MeanLoss, Parts<'static>)> {
        Err(needs_one_machine())
    }

    /// On a cluster, before the rounds: counts the values of rows, or samples them. It learns nothing.
    fn scan(&mut self, _rows: &TrainingRows, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// What that has found.
    fn scanned(&mut self) -> Result<Parts<'_>> {
        let mut parts = Parts::default();
        self.trainer().save(&mut parts, Detail::Full).map(|()| parts)
    }
}
