//! The weighted mean of several classifiers' scores.

use super::members::{AsPredictor, ColumnUnion};
use crate::data::{Classes, Inputs, Table, TableView};
use crate::error::{Error, Result};
use crate::loss::Loss;
use crate::predict::Predictor;
use crate::runtime::Job;
use crate::settings::EnsembleSettings;

pub(super) struct AverageMember<M> {
    pub model: M,
    share: f64,
    /// Where its columns are among all the members'.
    places: Vec<usize>,
}

pub struct Average<M> {
    pub(super) settings: EnsembleSettings,
    pub(super) members: Vec<AverageMember<M>>,
    inputs: Inputs,
    classes: Classes,
}

impl<M: AsPredictor> Average<M> {
    /// The models must have the same classes. They may use different columns.
    pub fn new(settings: EnsembleSettings, models: Vec<M>) -> Result<Self> {
        let no_regressors = || Error::Unsupported("an Average takes click models, and no regressors".into());
        let shares = settings.shares(models.len())?;
        let first = models[0].as_predictor()?;
        let classes = first.classes().cloned().ok_or_else(no_regressors)?;
        let first_inputs = first.inputs().clone();
        let mut columns = ColumnUnion::default();
        let mut members = Vec::new();
        for (model, share) in models.into_iter().zip(shares) {
            let predictor = model.as_predictor()?;
            classes.check_same(predictor.classes().ok_or_else(no_regressors)?)?;
            members.push(AverageMember { places: columns.places(&predictor.inputs().used), model, share });
        }
        let inputs = Inputs { names: columns.names.clone(), used: columns.names, ..first_inputs };
        Ok(Self { settings, members, inputs, classes })
    }

    /// The weighted sums of the logits that `score` gets from each member, given the places of its columns.
    fn mean(
        &self,
        rows: usize,
        score: impl Fn(&dyn Predictor, &[usize]) -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let mut sums = vec![0.0; rows * self.outputs()];
        for AverageMember { model, share, places } in &self.members {
            let logits = score(model.as_predictor()?, places)?;
            sums.iter_mut().zip(logits).for_each(|(sum, logit)| *sum += share * logit);
        }
        Ok(sums)
    }
}

impl<M: AsPredictor> Predictor for Average<M> {
    fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    fn classes(&self) -> Option<&Classes> {
        Some(&self.classes)
    }

    fn loss(&self) -> Loss {
        Loss::Logistic
    }

    fn scores(&self, table: &Table, job: &Job) -> Result<Vec<f64>> {
        table.expect_columns(self.inputs.used.len())?;
        let logits =
            self.mean(table.rows, |model, places| model.scores(&table.select(places), &job.silent()));
        logits.inspect(|_| job.advance(table.rows))
    }

    fn score_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<f64>> {
        self.inputs.expect(candidates.columns.len())?;
        self.mean(candidates.rows, |model, places| model.score_candidates(&candidates.select(places), job))
    }

    /// The members have learned the same rows, so their errors are taken to go together.
    fn deviations(&self, candidates: &TableView, against: Option<usize>, job: &Job) -> Result<Vec<f64>> {
        self.inputs.expect(candidates.columns.len())?;
        self.mean(candidates.rows, |model, places| model.deviations(&candidates.select(places), against, job))
    }
}
