//! Anything that gives each row a score: a click model, a regressor, or one made of others.

use crate::data::{Batch, Classes, Column, Inputs, Table, TableView, Value};
use crate::error::Result;
use crate::loss::Loss;
use crate::metrics::Scored;
use crate::runtime::Job;

const MAX_LABEL: f64 = 1e15;

/// Rows hold the columns of `inputs().used`, in that order.
pub trait Predictor: Send + Sync {
    fn inputs(&self) -> &Inputs;

    /// None for a regressor.
    fn classes(&self) -> Option<&Classes>;

    /// Its [`Loss::mean`] turns a score into a probability or a prediction.
    fn loss(&self) -> Loss;

    /// Each row's score: for a click model, the logit of the positive class.
    fn scores(&self, table: &Table, job: &Job) -> Result<Vec<f64>>;

    /// The same, bit for bit, for the rows of one request. The work for their shared values is done once.
    fn score_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<f64>>;

    /// The score of a single row. It needs no thread pool.
    fn score_one(&self, row: &[Value]) -> Result<f64> {
        Ok(self.score_candidates(&TableView::of_row(row.iter().cloned()), &Job::default())?[0])
    }

    /// The labels as numbers. Only classes may be missing, which gives NaN.
    fn encode_labels(&self, labels: &Column, missing_allowed: bool) -> Result<Vec<f32>> {
        match self.classes() {
            Some(classes) => classes.encode(labels, missing_allowed),
            None => real_labels(self.loss(), labels),
        }
    }

    fn scored(&self, batch: &Batch, job: &Job) -> Result<Scored> {
        let labels = self.encode_labels(batch.labels()?, false)?;
        let mut weights = batch.weights()?;
        weights.resize(labels.len(), 1.0);
        Ok(Scored { loss: self.loss(), scores: self.scores(&batch.table, job)?, labels, weights })
    }
}

pub(super) fn real_labels(loss: Loss, labels: &Column) -> Result<Vec<f32>> {
    let lowest = if loss == Loss::Poisson { 0.0 } else { -MAX_LABEL };
    Ok(labels.numbers_within("label", lowest, MAX_LABEL)?.into_iter().map(|label| label as f32).collect())
}
