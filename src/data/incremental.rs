//! Learning more rows in place.

use super::{Batch, Labelled};
use crate::error::Result;
use crate::runtime::Job;

/// A model that checks a whole batch first, and then learns it in short steps. It is whole between
/// any two of them, so a call that is stopped keeps what it has learned.
pub trait Incremental {
    type Label: Copy + Send + Sync;

    /// The batch with its labels as numbers, unless any of it would be refused.
    fn checked(&self, batch: &Batch, job: &Job) -> Result<Labelled<Self::Label>>;

    /// About as many rows as are learned in a fraction of a second.
    fn step_rows(&self) -> usize;

    /// Learns checked rows. `job` is never cancelled.
    fn learn_step(&mut self, rows: &Labelled<Self::Label>, job: &Job) -> Result<()>;

    fn update(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        let input = self.checked(batch, job)?;
        for rows in input.table.steps(self.step_rows()) {
            job.check()?;
            self.learn_step(&input.slice(rows.clone()), &Job::default())?;
            job.advance(rows.len());
        }
        Ok(())
    }
}
