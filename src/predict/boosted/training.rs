//! One fit of `BoostedEffects`. It holds all its rows in memory, and learns no more afterwards.

use rayon::prelude::*;

use super::bagging::{Bagger, BaggingInput};
use super::features::{FeatureLayout, TreeFeatures};
use super::groups::{GroupTable, OutputLabels};
use super::inputs::{amount_fields, group_sums, text_blocks};
use super::model::BoostedEffects;
use super::spread::fit_spread;
use super::stacking::StackingWeights;
use crate::archive::Archive;
use crate::data::TableView;
use crate::error::{Error, Result, ensure};
use crate::features::{Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::effects::{
    Belief, EffectsConfig, EffectsModel, EffectsRun, EncodedRows, FitUse, FittedBlocks, HeldEvents,
    Observations, Posterior, PreparedRows,
};
use crate::predict::{Detail, RunOptions, Scorer, Trainer, TrainingRows, TrainingRun};
use crate::runtime::{Job, Tasks, in_order};
use crate::trees::Forest;

/// With fewer rows, no holdout could tell whether trees help.
const LEAST_ROWS: usize = 200;
/// So many of the commonest classes have their groups' means, and show their scores to the others' trees.
const MOST_AVERAGED: usize = 12;

fn cannot_update() -> Error {
    Error::Unsupported("BoostedEffects learns all its rows at once; fit it again, or use Effects".into())
}

/// Gives a model whose effects are fitted its trees, where those lower the held-out loss.
fn add_trees(
    model: &mut BoostedEffects,
    fitted: &FittedBlocks,
    observations: &Observations,
    validation: &[Observations],
    job: &Job,
) -> Result<()> {
    let posterior = &model.posterior;
    let config = &posterior.config;
    let labels_of = |output| OutputLabels::of(observations, &fitted.outliers, output, observations.rows());
    let mean_label = |output| labels_of(output).mean(config.loss.link());
    let layout = FeatureLayout {
        mean_labels: (0..config.outputs()).into_par_iter().map(mean_label).collect_vec(),
        amounts: amount_fields(config, observations),
        averaged: observations
            .labels
            .commonest_outputs(config.outputs())
            .into_iter()
            .take(MOST_AVERAGED)
            .collect(),
        texts: text_blocks(posterior),
    };
    let averaged = &Vec::from_iter(layout.averaged.iter().map(|&output| labels_of(output)));
    let groups = &group_sums(config, observations, fitted, averaged, job)?;
    let levels = layout.mean_levels(posterior);
    let features = TreeFeatures {
        layout,
        groups: in_order(groups.par_iter().map(|sums| GroupTable::new(sums, &levels)))?,
    };
    let input = BaggingInput {
        posterior,
        fit: &fitted.fit,
        outliers: &fitted.outliers,
        observations,
        features: &features,
        groups,
        averaged,
    };
    let bagger = Bagger::new(input, validation, job)?;
    let bags = bagger.fit_bags(job)?;

    let mut residuals = None;
    for output in 0..config.outputs() {
        let own = Vec::from_iter(bags.iter().map(|bag| &bag.outputs[output]));
        let weights = StackingWeights::best(config.loss, &own, bagger.has_independent);
        model.effects_shares[output] = weights.effects_share(bagger.head_start());
        model.forests[output] = weights.forest(&own);
        if let Some((forest, sample)) = fit_spread(posterior, &bagger, &bags, weights, job)? {
            model.spread = forest;
            residuals = Some(sample);
        }
    }
    if let Some(sample) = residuals {
        model.posterior.residuals = sample;
    }
    if model.forests.iter().chain([&model.spread]).any(|forest| forest.count() > 0) {
        model.features = features;
    } else {
        // The shares are those of the mean label, which the base scores must keep.
        model.features.layout.mean_labels = features.layout.mean_labels;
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

    /// This comes only while a fit collects its rows.
    fn add_classes(&mut self, classes: usize) -> Result<()> {
        ensure!(self.posterior.is_blank(), "{}", cannot_update());
        *self = Self::new(self.posterior.widened(classes)?);
        Ok(())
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
        let outputs = posterior.config.outputs();
        Self {
            posterior,
            features: TreeFeatures::none(outputs),
            effects_shares: vec![1.0; outputs],
            forests: vec![Forest::default(); outputs],
            spread: Forest::default(),
        }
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
            add_trees(self, &fitted, &rows.training, validation, job)?;
        }
        Ok(loss)
    }

    fn scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Result<Vec<f32>> {
        self.boosted_scores(rows, beliefs)
    }
}
