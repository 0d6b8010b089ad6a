//! The weighted mean of several click models' logits.

use super::Model;
use super::sources::Sources;
use crate::data::{Classes, Inputs, Table, TableView};
use crate::error::{Error, Result};
use crate::loss::Loss;
use crate::predict::Predictor;
use crate::runtime::Job;
use crate::settings::EnsembleSettings;

struct Member {
    model: Model,
    share: f64,
    /// Where its columns are among all the members'.
    places: Vec<usize>,
}

pub struct Average {
    pub(super) weighing: EnsembleSettings,
    members: Vec<Member>,
    inputs: Inputs,
    classes: Classes,
}

impl Average {
    /// The models must have the same classes. They may use different columns.
    pub fn new(weighing: EnsembleSettings, models: Vec<Model>) -> Result<Self> {
        let shares = weighing.shares(models.len())?;
        let first = models[0].predictor()?;
        let classes = first.classes().cloned().ok_or_else(no_regressors)?;
        let like = first.inputs().clone();
        let mut sources = Sources::default();
        let mut members = Vec::new();
        for (model, share) in models.into_iter().zip(shares) {
            classes.check_same(model.predictor()?.classes().ok_or_else(no_regressors)?)?;
            members.push(Member { places: sources.places(&model.predictor()?.inputs().used), model, share });
        }
        let inputs = Inputs { names: sources.names.clone(), used: sources.names, ..like };
        Ok(Self { weighing, members, inputs, classes })
    }

    /// The weighted sums of the logits that `score` gets from each member, given the places of its columns.
    fn mean(
        &self,
        rows: usize,
        score: impl Fn(&dyn Predictor, &[usize]) -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let mut sums = vec![0.0; rows];
        for Member { model, share, places } in &self.members {
            sums.iter_mut()
                .zip(score(model.predictor()?, places)?)
                .for_each(|(sum, logit)| *sum += share * logit);
        }
        Ok(sums)
    }

    pub(super) fn members(&self) -> Vec<Model> {
        self.members.iter().map(|member| member.model.clone()).collect()
    }
}

impl Predictor for Average {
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
}

fn no_regressors() -> Error {
    Error::Unsupported("an Average takes click models, and no regressors".into())
}
