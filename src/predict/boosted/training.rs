//! One fit of `BoostedEffects`. It holds all its rows in memory, and learns no more afterwards.

use rayon::prelude::*;

use super::bagging::{Bagger, BaggingInput, MOST_ROWS};
use super::features::TreeFeatures;
use super::groups::{GroupTable, mean_label};
use super::inputs::{amount_fields, group_sums};
use super::model::BoostedEffects;
use super::stacking::StackingWeights;
use crate::archive::Archive;
use crate::data::TableView;
use crate::error::{Error, Result};
use crate::features::{Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::effects::{
    Belief, EffectsConfig, EffectsModel, EffectsRun, EncodedRows, FitUse, FittedBlocks, HeldEvents,
    Observations, Posterior, PreparedRows,
};
use crate::predict::{Detail, RunOptions, Scorer, Trainer, TrainingRows, TrainingRun};
use crate::runtime::{Job, Tasks};
use crate::simd::LANES;
use crate::trees::Forest;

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
        groups: groups.par_iter().map(|sums| GroupTable::new(sums, mean_label)).collect_vec(),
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
        Ok(EffectsRun::start(*self, false))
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

impl EffectsModel for BoostedEffects {
    fn new(posterior: Posterior) -> Self {
        Self { posterior, features: TreeFeatures::NONE, effects_share: 1.0, forest: Forest::default() }
    }

    fn load(config: EffectsConfig, archive: &Archive, _: Detail) -> Result<Self> {
        Self::load_compact(config, archive)
    }

    fn posterior(&self) -> &Posterior {
        &self.posterior
    }

    /// The loss is that of the effects.
    fn learn(&mut self, rows: &PreparedRows, holdout: &mut HeldEvents, job: &Job) -> Result<MeanLoss> {
        let (fitted, loss) = self.posterior.fit(rows, FitUse::Trees, job)?;
        if rows.training.rows() >= LEAST_ROWS {
            let validation = holdout.observations(&self.posterior, job)?;
            add_trees(self, fitted, &rows.training, validation, job)?;
        }
        Ok(loss)
    }

    fn scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Vec<f32> {
        self.boosted_scores(rows, beliefs)
    }
}
