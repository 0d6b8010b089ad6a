//! Anything that gives each row a score: a click model, a regressor, or one made of others.

use crate::data::{Batch, Classes, Column, Inputs, Table, TableView, Value};
use crate::error::Result;
use crate::loss::{LabelDomain, Link, Loss, outputs};
use crate::metrics::Scored;
use crate::runtime::Job;

/// The square of a label must fit a 32-bit float, with room for sums.
const MAX_LABEL: f64 = 1e15;

/// Rows hold the columns of `inputs().used`, in that order.
pub trait Predictor: Send + Sync {
    fn inputs(&self) -> &Inputs;

    /// None for a regressor.
    fn classes(&self) -> Option<&Classes>;

    fn loss(&self) -> Loss;

    /// Its [`Link::mean`] turns a score into a probability or a prediction.
    fn link(&self) -> Link {
        self.loss().link()
    }

    /// How many scores a row has: one, or with more than two classes one for each.
    fn outputs(&self) -> usize {
        outputs(self.classes().map_or(0, Classes::count))
    }

    /// The scores, row after row: for two classes the logit of the second, and for more one for each, in their order.
    fn scores(&self, table: &Table, job: &Job) -> Result<Vec<f64>>;

    /// The same, bit for bit, for the rows of one request. The work for their shared values is done once.
    fn score_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<f64>>;

    /// The score of a single row. It needs no thread pool.
    fn score_one(&self, row: &[Value]) -> Result<f64> {
        Ok(self.score_candidates(&TableView::of_row(row.iter().cloned()), &Job::default())?[0])
    }

    fn scored(&self, batch: &Batch, job: &Job) -> Result<Scored> {
        let labels = encode_labels(self.loss(), self.classes(), batch.labels()?, false)?;
        let mut weights = batch.weights()?;
        weights.resize(labels.len(), 1.0);
        Ok(Scored { loss: self.loss(), scores: self.scores(&batch.table, job)?, labels, weights })
    }
}

/// The labels as numbers. Only classes may be missing, which gives NaN.
pub fn encode_labels(
    loss: Loss,
    classes: Option<&Classes>,
    labels: &Column,
    missing_allowed: bool,
) -> Result<Vec<f32>> {
    match loss.labels() {
        LabelDomain::Classes => classes.expect("this loss has classes").encode(labels, missing_allowed),
        LabelDomain::Numbers { least } => {
            let numbers = labels.numbers_within("label", least.max(-MAX_LABEL), MAX_LABEL)?;
            Ok(numbers.into_iter().map(|label| label as f32).collect())
        }
    }
}
