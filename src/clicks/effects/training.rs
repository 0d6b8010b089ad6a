//! The rows of a fit of effects.

use std::any::Any;

use super::boosted::BoostedEffects;
use super::posterior::Effects;
use crate::clicks::ClickModel;
use crate::clicks::learner::encode_known;
use crate::clicks::sampling::{Sampled, Sampling};
use crate::clicks::stopping::Validated;
use crate::clicks::trainer::Trainer;
use crate::data::Labelled;
use crate::error::Result;
use crate::features::Rows;
use crate::metrics::Loss;
use crate::runtime::Job;

#[derive(Default)]
pub struct EffectsTrainer {
    training: Vec<Rows>,
    validation: Vec<Rows>,
}

impl EffectsTrainer {
    fn keep(&mut self, model: &ClickModel, input: &Sampled, job: &Job) -> Result<()> {
        for block in encode_known(&model.any_effects()?.plan, &model.schema, input, job)? {
            self.training.extend(Some(block.training).filter(|rows| rows.rows > 0));
            self.validation.extend(Some(block.validation).filter(|rows| rows.rows > 0));
        }
        Ok(())
    }
}

impl Trainer for EffectsTrainer {
    fn add(&mut self, model: &mut ClickModel, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()> {
        self.keep(model, &Sampled { rows, sampling: model.sampling(share) }, job)?;
        model.rows_seen += rows.table.rows;
        Ok(())
    }

    fn add_known(&mut self, model: &ClickModel, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()> {
        let sampling = Sampling { first_row: rows.table.first_row, ..model.sampling(share) };
        self.keep(model, &Sampled { rows, sampling }, job)
    }

    fn epoch(&mut self, model: &mut ClickModel, job: &Job) -> Result<Loss> {
        let training = std::mem::take(&mut self.training);
        let scorer = &mut *model.scorer as &mut dyn Any;
        match scorer.downcast_mut::<BoostedEffects>() {
            Some(boosted) => boosted.fit(training, &self.validation, job),
            None => scorer.downcast_mut::<Effects>().expect("it is one or the other").fit(training, job),
        }
    }

    fn validate(&mut self, model: &ClickModel, job: &Job) -> Result<Validated> {
        let mut loss = Loss::default();
        let effects = model.any_effects()?;
        for rows in &self.validation {
            let logits =
                Vec::from_iter(effects.scores(rows, job)?.into_iter().map(|score| effects.logit(score)));
            loss.add(&logits, &rows.labels, &rows.weights);
        }
        Ok(Validated { loss, auc: None })
    }
}
