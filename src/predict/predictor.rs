//! Anything that gives each row a score: a click model, a regressor, or one made of others.

use super::choosing::{Choice, check_request, incumbent, odds};
use super::labels::{read_exposures, read_numbers};
use crate::data::{Batch, Classes, Inputs, Labelled, Table, TableView, Value};
use crate::error::{Error, Result, ensure};
use crate::loss::{Link, Loss, outputs};
use crate::metrics::Scored;
use crate::runtime::Job;

pub(super) fn no_quantiles() -> Error {
    Error::Unsupported("only EffectsRegressor and BoostedEffectsRegressor have quantiles".into())
}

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
        ensure!(self.outputs() == 1, "a row has a score for each class; call score_candidates");
        Ok(self.score_candidates(&TableView::of_row(row.iter().cloned()), &Job::default())?[0])
    }

    /// For each candidate, the standard deviation of its true score: less that of the candidate `against`, or else less
    /// the context's part. Only the effects models know it, and only where a row has one score.
    fn deviations(&self, candidates: &TableView, against: Option<usize>, job: &Job) -> Result<Vec<f64>>;

    /// Refuses a model whose highest score is not known to be the best.
    fn check_has_best(&self) -> Result<()> {
        let Some(classes) = self.classes() else { return Ok(()) };
        let count = classes.count();
        ensure!(
            count == 2,
            "a model of {count} classes cannot choose, since none is the best; fit it on a yes or no, or on a number"
        );
        ensure!(
            classes.are_no_and_yes(),
            "the model's two classes are words that do not say which is the best; fit it on true and false, or on 1 and 0"
        );
        Ok(())
    }

    /// Draws one candidate: mostly that of the highest score, and others as far as they may truly be better.
    /// The share `floor` of the choices is made evenly. The chances do not depend on the seed. It needs no thread pool.
    fn choose(&self, candidates: &TableView, floor: f64, seed: u64, job: &Job) -> Result<Choice> {
        check_request(candidates.rows, floor)?;
        self.check_has_best()?;
        let scores = self.score_candidates(candidates, job)?;
        let incumbent = incumbent(&scores, &self.deviations(candidates, None, job)?);
        let deviations = self.deviations(candidates, Some(incumbent), job)?;
        let weight = |(score, deviation): (&f64, f64)| odds(score - scores[incumbent], deviation);
        Ok(Choice::draw(&Vec::from_iter(scores.iter().zip(deviations).map(weight)), floor, seed))
    }

    /// Each row's expected label in its exposure, or the probabilities that its scores stand for.
    fn predictions(&self, batch: &Batch, job: &Job) -> Result<Vec<f64>> {
        let exposures = read_exposures(self.loss(), batch)?;
        let mut means = self.loss().means(self.scores(&batch.table, job)?, self.outputs());
        means.iter_mut().zip(exposures).for_each(|(mean, exposure)| *mean *= exposure);
        Ok(means)
    }

    /// For each row, the label below which it falls with the chance of each level. `exposures` may be empty.
    fn label_quantiles(&self, _: &Table, _levels: &[f64], _exposures: &[f64], _: &Job) -> Result<Vec<f64>> {
        Err(no_quantiles())
    }

    /// Test rows with their scores, which include their exposures.
    fn scored(&self, batch: &Batch, job: &Job) -> Result<Scored> {
        scored_rows(self.loss(), self.classes(), batch, self.scores(&batch.table, job)?)
    }
}

/// Test rows, from their scores for an exposure of 1.
pub fn scored_rows(
    loss: Loss,
    classes: Option<&Classes>,
    batch: &Batch,
    mut scores: Vec<f64>,
) -> Result<Scored> {
    let Labelled { labels, mut weights, exposures, .. } = match classes {
        Some(classes) => Labelled {
            table: batch.table.clone(),
            labels: classes.places_of(batch.labels()?)?.into_iter().map(f64::from).collect(),
            weights: batch.weights()?,
            exposures: read_exposures(loss, batch)?,
        },
        None => read_numbers(loss, batch)?,
    };
    weights.resize(labels.len(), 1.0);
    // A row with no exposure has no weight, and keeps a finite score.
    for (score, exposure) in scores.iter_mut().zip(exposures).filter(|(_, exposure)| *exposure > 0.0) {
        *score += exposure.ln();
    }
    Ok(Scored { loss, scores, labels, weights })
}
