//! One fit of `BoostedEffects`. It holds all its rows in memory, and learns no more afterwards.

use rayon::prelude::*;

use super::bagging::{Bagger, BaggingInput, MOST_ROWS};
use super::features::TreeFeatures;
use super::groups::{GroupTable, mean_label};
use super::inputs::{amount_fields, group_sums};
use super::model::BoostedEffects;
use super::stacking::StackingWeights;
use crate::data::TableView;
use crate::error::{Error, Result};
use crate::features::{Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::effects::collecting::CollectedRows;
use crate::predict::effects::encoded::EncodedRows;
use crate::predict::effects::events::Observations;
use crate::predict::effects::selection::{FitUse, FittedBlocks};
use crate::predict::sampling::TrainingRows;
use crate::predict::scorer::Scorer;
use crate::predict::stopping::ValidationMetrics;
use crate::predict::trainer::{RunOptions, Trainer, TrainingRun};
use crate::runtime::Job;
use crate::simd::LANES;

/// With fewer rows, no holdout could tell whether trees help.
const LEAST_ROWS: usize = 200;

fn cannot_update() -> Error {
    Error::Unsupported("BoostedEffects learns all its rows at once; fit it again, or use Effects".into())
}

/// Gives a model whose effects are fitted its trees, if those lower the held-out loss.
fn add_trees(
    model: &mut BoostedEffects,
    mut fitted: FittedBlocks,
    observations: &Observations,
    validation: &[Observations],
    job: &Job,
) -> Result<()> {
    let posterior = &model.posterior;
    if observations.rows() > MOST_ROWS {
        // This frees the messages of the other rows.
        fitted.propagation = fitted.propagation.first_tiles(MOST_ROWS / LANES)?;
    }
    let groups = group_sums(&posterior.config, observations, &fitted, job)?;
    let mean_label = mean_label(observations);
    let features = TreeFeatures {
        amounts: amount_fields(&posterior.config, observations),
        groups: groups.par_iter().map(|sums| GroupTable::new(sums, mean_label)).collect(),
        mean_label,
    };
    let input = BaggingInput {
        posterior,
        propagation: &fitted.propagation,
        observations,
        features: &features,
        groups: &groups,
    };
    let bagger = Bagger::new(input, validation, job)?;
    let bags = bagger.fit_bags(job)?;
    if let Some(weights) = StackingWeights::best(posterior.config.loss, &bags, bagger.has_independent) {
        model.features = features;
        model.effects_share = weights.effects_share();
        model.forest = weights.forest(&bags);
    }
    Ok(())
}

impl Trainer for BoostedEffects {
    fn scorer(&self) -> &dyn Scorer {
        self
    }

    fn into_run(self: Box<Self>, _: RunOptions) -> Result<Box<dyn TrainingRun>> {
        Ok(Box::new(BoostedRun { model: *self, rows: CollectedRows::default() }))
    }

    fn check(&self, _: &Schema, _: &TableView) -> Result<()> {
        Err(cannot_update())
    }

    fn work_per_row(&self, _: &Schema) -> usize {
        1
    }

    fn update(&mut self, _: &TrainingRows, _: Option<Shuffle>, _: &mut MeanLoss, _: &Job) -> Result<()> {
        Err(cannot_update())
    }
}

struct BoostedRun {
    model: BoostedEffects,
    rows: CollectedRows,
}

impl TrainingRun for BoostedRun {
    fn trainer(&self) -> &dyn Trainer {
        &self.model
    }

    fn add(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.rows.add(&self.model.posterior.config, rows, job)
    }

    fn add_known(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.rows.add_split(&self.model.posterior.config, rows, job)
    }

    /// The only one. Its loss is that of the effects.
    fn epoch(&mut self, _: Option<Shuffle>, job: &Job) -> Result<MeanLoss> {
        let patterns = std::mem::take(&mut self.rows.training);
        let prepared = self.model.posterior.prepare(patterns, self.rows.held_share, job)?;
        if prepared.training.rows() == 0 {
            return Ok(MeanLoss::default());
        }
        let (fitted, loss) = self.model.posterior.fit(&prepared, FitUse::Trees, job)?;
        self.rows.held.push(prepared.held);
        if prepared.training.rows() >= LEAST_ROWS {
            let validation = self.rows.validation(&self.model.posterior, job)?;
            add_trees(&mut self.model, fitted, &prepared.training, validation, job)?;
        }
        Ok(loss)
    }

    fn validate(&mut self, job: &Job) -> Result<ValidationMetrics> {
        let posterior = &self.model.posterior;
        self.rows.validate(posterior, |rows| Ok(self.model.scores(rows, &posterior.beliefs(rows, job)?)), job)
    }

    fn finish(self: Box<Self>) -> Box<dyn Trainer> {
        Box::new(self.model)
    }
}
