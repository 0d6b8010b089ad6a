//! `Effects`: a posterior that learns on.

use super::blocks::Features;
use super::fitting::Goal;
use super::patterns::Patterns;
use super::posterior::Posterior;
use super::recent::Recent;
use super::training::{EffectsKind, EffectsRun};
use crate::archive::{Archive, Parts};
use crate::data::TableView;
use crate::error::Result;
use crate::features::{Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::sampling::TrainingRows;
use crate::predict::trainer::{RunOptions, Trainer, TrainingRun};
use crate::predict::{Detail, Scorer};
use crate::runtime::Job;

/// A block costs about as much a row as this many of a factorization machine's weights.
const BLOCK_WORK: usize = 64;
/// A column that has this many values, and whose recent rows all brought a new one, is a row id.
const ROW_ID_VALUES: usize = 1 << 21;

#[derive(Clone)]
pub struct Effects {
    pub posterior: Posterior,
    recent: Option<Recent>,
    /// Rows are kept for a review once the posterior has learned this many.
    keeps_rows_from: u64,
}

impl Effects {
    pub fn new(posterior: Posterior) -> Self {
        Self { posterior, recent: None, keeps_rows_from: 0 }
    }

    pub fn load(posterior: Posterior, archive: &Archive) -> Result<Self> {
        let mut effects = Self::new(posterior);
        if archive.has("keeps_rows_from") {
            [effects.keeps_rows_from] = archive.take_array("keeps_rows_from", |_| true)?;
        }
        if archive.has("recent") {
            effects.recent = Some(Recent::load(&archive.member("recent")?, &effects.posterior)?);
        }
        Ok(effects)
    }

    /// Returns the loss of the batch, each row scored without its own label.
    fn learn_batch(&mut self, batch: Patterns, job: &Job) -> Result<MeanLoss> {
        if self.recent.is_none() && self.posterior.rows >= self.keeps_rows_from {
            self.recent = Some(Recent::after(&self.posterior));
        }
        if let Some(recent) = &mut self.recent {
            let mut is_full = recent.fullness(&batch) >= 1.0;
            if is_full && recent.patterns.is_mostly_copies() {
                recent.patterns = recent.patterns.clone().merged()?;
                is_full = recent.fullness(&batch) >= 1.0;
            }
            if is_full || recent.is_due(batch.len()) || self.posterior.tables.is_empty() {
                return self.review(batch, is_full, job);
            }
        }
        let kept = self.recent.as_ref().map(|_| batch.clone());
        let observed = self.posterior.observe(batch, 0.0, self.posterior.rows, job)?;
        let pass = self.posterior.pass(&observed, job)?;
        if let Some((recent, batch)) = self.recent.as_mut().zip(kept) {
            recent.add(batch, &self.posterior, &pass);
        }
        Ok(self.posterior.keep(pass))
    }

    /// Fits the recent rows again, with a batch more. Nothing changes unless that succeeds.
    fn review(&mut self, batch: Patterns, is_full: bool, job: &Job) -> Result<MeanLoss> {
        let recent = self.recent.as_ref().expect("only recent rows are reviewed");
        let batch_rows = batch.len();
        let batch_weight = batch.weight();
        let mut patterns = recent.patterns.clone();
        patterns.append(batch);
        let patterns = patterns.merged()?;
        let distinct = patterns.len();
        let kept = (!is_full).then(|| patterns.clone());

        let undone = recent.undone(&self.posterior);
        let observed = undone.observe(patterns, 0.0, undone.rows, job)?;
        if observed.training.rows() == 0 {
            return Ok(MeanLoss::default());
        }
        let mut reviewed = undone.clone();
        let (_, loss) = reviewed.fit(&observed, Goal::Update, job)?;
        if let Some(patterns) = kept {
            self.recent = Some(recent.reviewed(patterns, batch_rows, &undone, &reviewed));
        } else {
            let mut groups_before = recent.groups_before().into_iter();
            reviewed.tables.retain(|table| {
                let before = groups_before.next().unwrap_or(0);
                let is_row_id = before >= ROW_ID_VALUES && table.sites.len() == before + distinct;
                !(is_row_id && table.prior.block.0.len() == 1)
            });
            // A long stream is then mostly learned in one pass.
            self.keeps_rows_from = reviewed.rows + reviewed.rows / 2;
            self.recent = None;
        }
        self.posterior = reviewed;
        Ok(MeanLoss { sum: loss.mean().unwrap_or(0.0) * batch_weight, weight: batch_weight })
    }
}

impl Scorer for Effects {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, &self.posterior.plan)?;
        let scores = self.posterior.scores_where(&encoded.rows, |field| encoded.varies(field), job)?;
        Ok(scores.into_iter().map(self.posterior.logit()).collect())
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        self.posterior.term_names(schema)
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        self.posterior.shares(&schema.encode_view(input, &self.posterior.plan)?.rows, job)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.posterior.save(parts, detail);
        if detail == Detail::Full {
            parts.put("keeps_rows_from", vec![self.keeps_rows_from]);
            if let Some(recent) = &self.recent {
                parts.nest("recent", recent.saved()?);
            }
        }
        Ok(())
    }
}

impl Trainer for Effects {
    fn scorer(&self) -> &dyn Scorer {
        self
    }

    fn into_run(self: Box<Self>, options: RunOptions) -> Result<Box<dyn TrainingRun>> {
        Ok(Box::new(EffectsRun::new(EffectsKind::Plain(*self), options.on_disk)))
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        let rows = schema.encode_view(input, &self.posterior.plan)?.rows;
        self.posterior.tables.iter().try_for_each(|table| table.prior.block.check(&rows, rows.rows))
    }

    fn work_per_row(&self, _: &Schema) -> usize {
        BLOCK_WORK * self.posterior.tables.len().max(1)
    }

    fn update(
        &mut self,
        input: &TrainingRows,
        _: Option<Shuffle>,
        loss: &mut MeanLoss,
        job: &Job,
    ) -> Result<()> {
        let batch = Patterns::of(&self.posterior.plan, input.schema, input.rows, |_| true, job)?;
        if batch.weight() > 0.0 {
            *loss += self.learn_batch(batch, job)?;
        }
        job.advance(input.count());
        Ok(())
    }

    fn merge(&mut self, changes: &[Archive], rows: usize, job: &Job) -> Result<()> {
        self.posterior.merge(changes, rows, job)
    }
}
