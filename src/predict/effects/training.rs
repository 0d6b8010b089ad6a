//! The trainer of `Effects`: one fit, from rows in memory or from a stream, and `partial_fit`.

use super::collecting::CollectedRows;
use super::encoded::EncodedRows;
use super::events::{PatternRows, PreparedRows, Spool, prepare};
use super::posterior::Posterior;
use super::selection::{FitUse, SEARCHED_ROWS};
use super::updating::UpdateState;
use crate::archive::{Archive, Parts};
use crate::data::{TableView, WINDOW};
use crate::error::Result;
use crate::features::{Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::sampling::TrainingRows;
use crate::predict::scorer::{Detail, Scorer};
use crate::predict::stopping::ValidationMetrics;
use crate::predict::trainer::{RunOptions, Trainer, TrainingRun};
use crate::runtime::Job;

/// A block costs about as much a row as this many of a factorization machine's weights.
const BLOCK_WORK: usize = 64;
/// A stream with no more patterns than this is fitted just as its table would be. More would take more memory.
const PATTERNS_IN_MEMORY: usize = 2 * WINDOW;
/// The patterns of a longer stream that are learned at a time. A field of so many stays in the cache.
const STEP_PATTERNS: usize = WINDOW / 2;

#[derive(Clone)]
pub struct EffectsTrainer {
    pub posterior: Posterior,
    pub updates: UpdateState,
}

impl Trainer for EffectsTrainer {
    fn scorer(&self) -> &dyn Scorer {
        &self.posterior
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.posterior.save(parts, detail)?;
        if detail == Detail::Full { self.updates.save(parts) } else { Ok(()) }
    }

    fn into_run(self: Box<Self>, options: RunOptions) -> Result<Box<dyn TrainingRun>> {
        Ok(Box::new(EffectsRun {
            trainer: *self,
            rows: CollectedRows::default(),
            may_spool: options.on_disk,
            spool: None,
        }))
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        let rows = schema.encode_view(input, &self.posterior.config)?.rows;
        self.posterior.blocks().try_for_each(|block| block.check(&rows, rows.rows))
    }

    fn work_per_row(&self, _: &Schema) -> usize {
        BLOCK_WORK * self.posterior.tables.len().max(1)
    }

    fn update(
        &mut self,
        rows: &TrainingRows,
        _: Option<Shuffle>,
        loss: &mut MeanLoss,
        job: &Job,
    ) -> Result<()> {
        let batch = PatternRows::of(&self.posterior.config, rows.schema, rows.rows, &|_| true, job)?;
        if batch.weight() > 0.0 {
            *loss += self.updates.learn(&mut self.posterior, batch, job)?;
        }
        job.advance(rows.count());
        Ok(())
    }

    fn merge(&mut self, changes: &[Archive], rows: usize, job: &Job) -> Result<()> {
        self.posterior.merge(changes, rows, job)
    }
}

struct EffectsRun {
    trainer: EffectsTrainer,
    rows: CollectedRows,
    may_spool: bool,
    /// It takes all the training rows, once they have filled a window.
    spool: Option<Spool>,
}

impl EffectsRun {
    /// The first observations choose the blocks. Any later ones are learned in one pass.
    fn learn(&mut self, prepared: PreparedRows, job: &Job) -> Result<MeanLoss> {
        let posterior = &mut self.trainer.posterior;
        let loss = if prepared.training.rows() == 0 {
            MeanLoss::default()
        } else if posterior.is_blank() {
            posterior.fit(&prepared, FitUse::Final, job)?.1
        } else {
            let pass = posterior.online_pass(&prepared, job)?;
            posterior.store(pass)
        };
        self.rows.held.push(prepared.held);
        Ok(loss)
    }

    fn learn_spooled(&mut self, mut spool: Spool, job: &Job) -> Result<MeanLoss> {
        let config = self.trainer.posterior.config.clone();
        let held_share = self.rows.held_share;
        let mut is_needed = vec![true; config.fields.len()];
        // The last bucket overshoots, so it asks for less than a search can use. Bins and variances alone need fewer.
        let wanted = if config.searches_crosses { SEARCHED_ROWS * 7 / 8 } else { STEP_PATTERNS };
        let mut first = spool.read_next(wanted, &is_needed, job)?;
        // Buckets are of about equal size, so these tell the size of the whole stream.
        let fits_in_memory = first.len() as f64 <= PATTERNS_IN_MEMORY as f64 * spool.share_read();
        while fits_in_memory && spool.share_read() < 1.0 {
            first.append(spool.read_next(WINDOW, &is_needed, job)?);
        }
        let mut next = Some(self.trainer.posterior.prepare(first, held_share, job)?);
        let mut loss = MeanLoss::default();
        for step in 1.. {
            let Some(prepared) = next else { break };
            // A pass takes one thread, so the others meanwhile prepare the next rows.
            let weight_scale = Some(prepared.weight_scale);
            let prepare_next = || {
                let patterns = spool.read_next(STEP_PATTERNS, &is_needed, job)?;
                (!patterns.is_empty())
                    .then(|| prepare(&config, weight_scale, patterns, held_share, step, job))
                    .transpose()
            };
            let (learned, prepared) = rayon::join(|| self.learn(prepared, job), prepare_next);
            loss += learned?;
            next = prepared?;
            // All fields are needed until the blocks are chosen, and then only theirs.
            is_needed.fill(self.trainer.posterior.is_blank());
            self.trainer
                .posterior
                .blocks()
                .flat_map(|block| block.fields())
                .for_each(|field| is_needed[field] = true);
        }
        Ok(loss)
    }
}

impl TrainingRun for EffectsRun {
    fn trainer(&self) -> &dyn Trainer {
        &self.trainer
    }

    fn add(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        let config = &self.trainer.posterior.config;
        self.rows.add(config, rows, job)?;
        if self.may_spool && self.spool.is_none() && self.rows.training.len() >= WINDOW {
            self.spool = Some(Spool::new(config.fields.len())?);
        }
        match &mut self.spool {
            Some(spool) => spool.push(std::mem::take(&mut self.rows.training), job),
            None => Ok(()),
        }
    }

    fn add_known(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.rows.add_split(&self.trainer.posterior.config, rows, job)
    }

    /// The only one, which makes all its passes.
    fn epoch(&mut self, _: Option<Shuffle>, job: &Job) -> Result<MeanLoss> {
        if let Some(spool) = self.spool.take() {
            return self.learn_spooled(spool, job);
        }
        let patterns = std::mem::take(&mut self.rows.training);
        self.learn(self.trainer.posterior.prepare(patterns, self.rows.held_share, job)?, job)
    }

    fn validate(&mut self, job: &Job) -> Result<ValidationMetrics> {
        let posterior = &self.trainer.posterior;
        self.rows.validate(posterior, |rows| Ok(posterior.scores(&posterior.beliefs(rows, job)?)), job)
    }

    fn finish(self: Box<Self>) -> Box<dyn Trainer> {
        Box::new(self.trainer)
    }

    fn epoch_with_changes(&mut self, _: Option<Shuffle>, job: &Job) -> Result<(MeanLoss, Parts<'static>)> {
        let before = self.trainer.posterior.clone();
        let loss = self.epoch(None, job)?;
        Ok((loss, self.trainer.posterior.changes_since(&before)))
    }
}
