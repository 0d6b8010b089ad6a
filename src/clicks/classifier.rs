//! Anything that gives each row a logit.

use crate::data::{Batch, Classes, Inputs, Table, Value};
use crate::error::Result;
use crate::metrics::Scored;
use crate::runtime::Job;

pub trait Classifier: Send + Sync {
    fn inputs(&self) -> &Inputs;

    fn classes(&self) -> &Classes;

    /// The logit of the positive class for rows that hold the columns used, in their order.
    fn logits(&self, table: &Table, job: &Job) -> Result<Vec<f64>>;

    /// The same for one row, bit for bit. It needs no thread pool.
    fn logit_of(&self, row: &[Value]) -> Result<f64>;

    fn scored(&self, batch: &Batch, job: &Job) -> Result<Scored> {
        let labels = self.classes().encode(batch.labels()?, false)?;
        let mut weights = batch.weights()?;
        weights.resize(labels.len(), 1.0);
        Ok(Scored { logits: self.logits(&batch.table, job)?, labels, weights })
    }
}
