//! Learning more rows in place.

use std::ops::Range;

use super::{Batch, Labelled};
use crate::error::Result;
use crate::runtime::Job;

/// A model that checks a whole batch first, and then learns it in short steps. It is whole between
/// any two of them, so a call that is stopped keeps what it has learned.
pub trait Incremental {
    type Label: Copy + Send + Sync;

    /// The batch with its labels as numbers, unless any of it would be refused.
    fn checked(&self, batch: &Batch, job: &Job) -> Result<Labelled<Self::Label>>;

    /// Makes room for what a checked batch is the first to bring, such as a class. It comes before the first step.
    fn admit(&mut self, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    /// About as many rows as are learned in a fraction of a second.
    fn step_rows(&self) -> usize;

    /// Learns checked rows. `job` is never cancelled.
    fn learn_step(&mut self, rows: &Labelled<Self::Label>, job: &Job) -> Result<()>;

    /// Learns the next `rows` of a batch, of which `input` is the checked form.
    fn take_step(&mut self, batch: &Batch, input: &Labelled<Self::Label>, rows: Range<usize>) -> Result<()> {
        if rows.start == 0 {
            self.admit(batch)?;
        }
        self.learn_step(&input.slice(rows), &Job::default())
    }

    fn update(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        let input = self.checked(batch, job)?;
        for rows in input.table.steps(self.step_rows()) {
            job.check()?;
            self.take_step(batch, &input, rows.clone())?;
            job.advance(rows.len());
        }
        Ok(())
    }
}
