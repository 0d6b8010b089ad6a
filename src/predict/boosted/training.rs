//! The trainer of the boosted models.

use super::groups::Period;
use super::inputs::choose_features;
use super::model::BoostedModel;
use super::replaying::groups_come_and_go;
use super::trees::StackedTrees;
use super::updating::Renewal;
use crate::archive::{Archive, Parts};
use crate::data::TableView;
use crate::error::{Error, Result};
use crate::features::{Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::effects::{
    Belief, EffectsConfig, EffectsModel, EffectsRun, EncodedRows, FitRows, FitUse, FoundDrift, HeldEvents,
    KeptRows, PatternRows, Posterior, learn_or_refit,
};
use crate::predict::{Detail, MergedScans, RunOptions, Scorer, Trainer, TrainingRows, TrainingRun};
use crate::runtime::Job;

/// Where fading effects save less of the loss than this, trees gain more from folds than from the rows' order.
const STRONG_DRIFT: f64 = 0.004;

#[derive(Clone)]
pub struct BoostedEffects {
    model: BoostedModel,
    kept: Option<KeptRows>,
    /// None if it was saved without what it takes to learn more.
    renewal: Option<Renewal>,
}

fn cannot_learn() -> Error {
    Error::Unsupported(
        "this model was saved without the sums that it needs to learn more; fit it again".into(),
    )
}

impl Trainer for BoostedEffects {
    fn scorer(&self) -> &dyn Scorer {
        &self.model
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        let Some(renewal) = self.renewal.as_ref().filter(|_| detail == Detail::Full) else {
            return self.model.save(parts, Detail::Compact);
        };
        renewal.save(parts);
        KeptRows::save(&self.kept, parts)?;
        self.model.save(parts, detail)
    }

    fn into_run(self: Box<Self>, options: RunOptions) -> Result<Box<dyn TrainingRun>> {
        Ok(EffectsRun::start(*self, options))
    }

    /// The trees know nothing of the new classes, so the effects stand alone until new ones are fitted.
    fn add_classes(&mut self, classes: usize) -> Result<()> {
        let posterior = self.model.posterior.widened(classes)?;
        self.model.features.layout.widen(classes);
        self.model.trees = StackedTrees::none(&posterior);
        self.renewal = Some(Renewal::after(posterior.learned));
        self.model.posterior = posterior;
        self.kept.iter_mut().for_each(KeptRows::expire);
        Ok(())
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        self.model.posterior.check(schema, input)
    }

    fn check_learns(&self) -> Result<()> {
        self.renewal.as_ref().map(drop).ok_or_else(cannot_learn)
    }

    fn work_per_row(&self, _: &Schema) -> usize {
        2 * self.model.posterior.work_per_row()
    }

    fn update(
        &mut self,
        rows: &TrainingRows,
        _: Option<Shuffle>,
        loss: &mut MeanLoss,
        job: &Job,
    ) -> Result<()> {
        self.learn_rows(rows, learn_or_refit, loss, job)
    }

    fn merge_scans(&mut self, scans: &[Archive], job: &Job) -> Result<MergedScans> {
        let (rows, last) = self.sampled_rows(scans, job)?;
        self.kept = None;
        Ok(MergedScans { loss: self.model.learn_sample(&rows, job)?.loss, last_sampled: Some(last) })
    }

    fn merge(&mut self, changes: &[Archive], _: usize, job: &Job) -> Result<()> {
        self.model.merge(changes, job)
    }

    fn finish_rounds(&mut self, scans: &[Archive], job: &Job) -> Result<()> {
        let (rows, _) = self.sampled_rows(scans, job)?;
        self.model.fit_trees_to_sample(&rows, job)?;
        self.renewal = Some(Renewal::after(self.model.posterior.learned));
        Ok(())
    }
}

impl EffectsModel for BoostedEffects {
    fn new(posterior: Posterior) -> Self {
        Self {
            model: BoostedModel::new(posterior),
            kept: Some(KeptRows::default()),
            renewal: Some(Renewal::default()),
        }
    }

    fn load(config: EffectsConfig, archive: &Archive, _: Detail) -> Result<Self> {
        let learns = archive.has("renewal");
        let model = BoostedModel::load(config, archive, if learns { Detail::Full } else { Detail::Compact })?;
        let renewal = learns.then(|| Renewal::load(archive, &model)).transpose()?;
        Ok(Self { kept: KeptRows::load(archive, &model.posterior.config)?, renewal, model })
    }

    fn most_first_rows(config: &EffectsConfig) -> usize {
        config.most_kept_rows()
    }

    fn posterior(&self) -> &Posterior {
        &self.model.posterior
    }

    /// The loss is that of the effects.
    fn learn(&mut self, rows: &mut FitRows, holdout: &mut HeldEvents, job: &Job) -> Result<MeanLoss> {
        let model = &mut self.model;
        if !model.posterior.is_blank() {
            let mut loss = model.learn_step(&rows.first, job)?;
            loss += model.learn_steps(rows, job)?;
            return Ok(loss);
        }
        let (fitted, mut loss) = model.posterior.fit(&rows.first, FitUse::Trees, job)?;
        let drift = model.posterior.find_drift(rows, job)?;
        let drifts_strongly = drift.as_ref().is_some_and(|found| found.gain >= STRONG_DRIFT);
        let (features, groupings) = choose_features(&model.posterior, &fitted, rows, drifts_strongly, job)?;
        model.features = features;
        let needs_replay = |found: &FoundDrift| {
            drifts_strongly || rows.has_later_rows() || groups_come_and_go(&groupings, &found.order)
        };
        match drift {
            Some(found) if needs_replay(&found) => {
                drop((fitted, groupings));
                model.posterior = found.rewound;
                loss = model.replay(rows, job)?;
            }
            drift => {
                loss += model.fit_in_folds(fitted, &groupings, rows, holdout, job)?;
                if let Some(found) = drift.filter(|found| found.gain > 0.0) {
                    model.posterior = found.rewound;
                    loss = model.posterior.learn_steps(rows, job)?;
                }
            }
        }
        self.renewal = Some(Renewal::after(self.model.posterior.learned));
        Ok(loss)
    }

    fn learn_batch_once(&mut self, batch: PatternRows, job: &Job) -> Result<MeanLoss> {
        let renewal = self.renewal.as_mut().ok_or_else(cannot_learn)?;
        let rows = self.model.posterior.next_batch(batch, job)?;
        let all = [Period { rows: 0..rows.training.rows(), every: Some(1) }];
        let loss = self.model.learn_noting(&rows, &all, renewal, job)?;
        // A model that keeps its rows is fitted afresh instead.
        if self.kept.is_none() && renewal.is_due(self.model.posterior.learned) {
            self.model.renew_trees(renewal, job)?;
        }
        Ok(loss)
    }

    fn start_round(&mut self) {
        self.model.features.groups.iter_mut().for_each(|table| *table = table.emptied());
    }

    fn changes_since(&self, before: &Posterior) -> Parts<'static> {
        self.model.changes_since(before)
    }

    fn kept_rows(&mut self) -> &mut Option<KeptRows> {
        &mut self.kept
    }

    fn scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Result<Vec<f32>> {
        self.model.boosted_scores(rows, beliefs)
    }
}
