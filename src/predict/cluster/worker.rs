//! A request names its rows and brings the weights, so a worker keeps nothing from one to the next.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::archive::{Archive, Parts};
use crate::cluster::REQUEST;
use crate::data::Batch;
use crate::error::Result;
use crate::predict::{Detail, Metric, RunOptions, Setup, TrainingRun};
use crate::runtime::Job;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum RowTask {
    Scan,
    /// Once, after so many rows of earlier epochs.
    Learn {
        earlier: usize,
    },
    Validate,
}

/// What one worker is asked for.
#[derive(Clone, Deserialize, Serialize)]
pub struct RowRequest {
    pub task: RowTask,
    /// Whether they are rows of the table that was given for validation.
    pub is_held: bool,
    pub rows: Range<usize>,
    /// The share of them that is held out.
    pub held_share: f32,
}

/// Answers one request.
pub struct PredictorWorker {
    pub request: RowRequest,
    setup: Setup,
    run: Box<dyn TrainingRun>,
}

impl PredictorWorker {
    pub fn new(setup: Setup, shared: &[u8], own: &[u8]) -> Result<Self> {
        let weights = Archive::open(&shared)?;
        let trainer = setup.load(&weights, Detail::Full)?;
        let options = RunOptions {
            on_disk: false,
            is_single_pass: false,
            mixing_seed: None,
            loss: setup.objective.loss,
            metric: Metric::Loss,
            place: weights.take_json("place")?,
        };
        Ok(Self { request: Archive::open(&own)?.take_json(REQUEST)?, run: trainer.into_run(options)?, setup })
    }

    /// Takes the next of the rows that the request names.
    pub fn add(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.setup.with_known_rows(batch, self.request.held_share, |rows| match self.request.task {
            RowTask::Scan => self.run.scan(rows, job),
            RowTask::Learn { .. } | RowTask::Validate => self.run.add_known(rows, job),
        })
    }

    pub fn reply(&mut self, job: &Job) -> Result<Vec<u8>> {
        let (loss, mut parts) = match self.request.task {
            RowTask::Scan => return self.run.scanned()?.to_bytes(),
            RowTask::Learn { earlier } => {
                let settings = &self.setup.settings;
                let pass = (earlier + self.request.rows.start) as u64;
                self.run
                    .epoch_with_changes(settings.schedule().order(settings.common.seed, pass, false), job)?
            }
            RowTask::Validate => (self.run.validate(job)?.loss, Parts::default()),
        };
        parts.put_json("loss", &loss);
        parts.to_bytes()
    }
}
