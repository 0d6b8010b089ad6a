//! One fit of either effects model, from rows in memory or from a stream.

use std::any::Any;

use super::blocks::Features;
use super::boosted::BoostedEffects;
use super::columns::Columns;
use super::fitting::{Goal, SAMPLE_ROWS};
use super::learning::{Observed, observe};
use super::model::Effects;
use super::patterns::Patterns;
use super::posterior::Posterior;
use super::spool::Spool;
use crate::archive::Parts;
use crate::data::WINDOW;
use crate::error::Result;
use crate::features::Shuffle;
use crate::loss::MeanLoss;
use crate::predict::Scorer;
use crate::predict::sampling::TrainingRows;
use crate::predict::stopping::ValidationMetrics;
use crate::predict::trainer::{Trainer, TrainingRun};
use crate::runtime::Job;

/// A stream with no more patterns than this is fitted just as its table would be.
const ROWS_IN_MEMORY: usize = 2 * WINDOW;
/// The patterns of a longer stream that are learned at a time. A field of so many stays in the cache.
const STEP_ROWS: usize = WINDOW / 2;

#[derive(Default)]
struct EffectsRows {
    may_spool: bool,
    training: Patterns,
    spool: Option<Spool>,
    /// The share of the training events that is held out, and the rows that are given for validation.
    held_share: f32,
    validation: Patterns,
    held: Vec<Columns>,
}

/// The posterior of either effects model.
pub fn posterior_of(scorer: &dyn Scorer) -> Option<&Posterior> {
    let scorer = scorer as &dyn Any;
    let of_boosted = || scorer.downcast_ref::<BoostedEffects>().map(|boosted| &boosted.posterior);
    scorer.downcast_ref::<Effects>().map(|effects| &effects.posterior).or_else(of_boosted)
}

impl EffectsRows {
    fn keep(&mut self, patterns: Patterns, fields: usize, job: &Job) -> Result<()> {
        self.training.append(patterns);
        if self.may_spool && self.spool.is_none() && self.training.len() >= WINDOW {
            self.spool = Some(Spool::new(fields)?);
        }
        match &mut self.spool {
            Some(spool) => spool.push(std::mem::take(&mut self.training), job),
            None => Ok(()),
        }
    }

    /// The first observations choose the blocks. Any later ones are learned in one pass.
    fn learn(&mut self, posterior: &mut Posterior, observed: Observed, job: &Job) -> Result<MeanLoss> {
        let loss = match observed.training.rows() {
            0 => MeanLoss::default(),
            _ if posterior.tables.is_empty() => posterior.fit(&observed, Goal::Effects, job)?.1,
            _ => posterior.pass(&observed, job).map(|pass| posterior.keep(pass))?,
        };
        self.held.push(observed.held);
        Ok(loss)
    }

    fn learn_spooled(&mut self, posterior: &mut Posterior, mut spool: Spool, job: &Job) -> Result<MeanLoss> {
        let plan = posterior.plan.clone();
        let share = self.held_share;
        let mut needed = vec![true; plan.fields.len()];
        // Bins and variances need fewer rows than a search does.
        let mut first =
            spool.read_next(if plan.searches { SAMPLE_ROWS * 7 / 8 } else { STEP_ROWS }, &needed, job)?;
        let is_small = first.len() as f64 <= ROWS_IN_MEMORY as f64 * spool.share_read();
        while is_small && spool.share_read() < 1.0 {
            first.append(spool.read_next(WINDOW, &needed, job)?);
        }
        let mut ready = Some(posterior.observe(first, share, posterior.rows, job)?);
        let mut loss = MeanLoss::default();
        for stream in 1.. {
            let Some(observed) = ready else { break };
            // A pass takes one thread, so the others meanwhile prepare the next rows.
            let scale = Some(observed.scale);
            let prepare = || {
                let patterns = spool.read_next(STEP_ROWS, &needed, job)?;
                (!patterns.is_empty())
                    .then(|| observe(&plan, scale, patterns, share, stream, job))
                    .transpose()
            };
            let (learned, prepared) = rayon::join(|| self.learn(posterior, observed, job), prepare);
            loss += learned?;
            ready = prepared?;
            needed.fill(posterior.tables.is_empty());
            posterior
                .tables
                .iter()
                .flat_map(|table| &table.prior.block.0)
                .for_each(|part| needed[part.field] = true);
        }
        Ok(loss)
    }

    fn fit_boosted(&mut self, model: &mut BoostedEffects, job: &Job) -> Result<MeanLoss> {
        let observed =
            model.posterior.observe(std::mem::take(&mut self.training), self.held_share, 0, job)?;
        if observed.training.rows() == 0 {
            return Ok(MeanLoss::default());
        }
        let (fitted, loss) = model.posterior.fit(&observed, Goal::Trees, job)?;
        self.held.push(observed.held);
        self.observe_validation(&model.posterior, job)?;
        model.add_trees(&observed.training, fitted, &self.held, job).map(|()| loss)
    }

    fn observe_validation(&mut self, posterior: &Posterior, job: &Job) -> Result<()> {
        let patterns = std::mem::take(&mut self.validation);
        // Its weights may be on another scale than those of the training rows.
        let scale = Some(posterior.scale.restarted());
        self.held.push(observe(&posterior.plan, scale, patterns, 0.0, 0, job)?.training);
        self.held.retain(|columns| columns.rows() > 0);
        Ok(())
    }
}

pub enum EffectsKind {
    Plain(Effects),
    Boosted(BoostedEffects),
}

impl EffectsKind {
    fn posterior(&self) -> &Posterior {
        match self {
            Self::Plain(model) => &model.posterior,
            Self::Boosted(model) => &model.posterior,
        }
    }
}

pub struct EffectsRun {
    model: EffectsKind,
    rows: EffectsRows,
}

impl EffectsRun {
    pub fn new(model: EffectsKind, may_spool: bool) -> Self {
        Self { model, rows: EffectsRows { may_spool, ..EffectsRows::default() } }
    }
}

impl TrainingRun for EffectsRun {
    fn trainer(&self) -> &dyn Trainer {
        match &self.model {
            EffectsKind::Plain(model) => model,
            EffectsKind::Boosted(model) => model,
        }
    }

    fn add(&mut self, input: &TrainingRows, job: &Job) -> Result<()> {
        let plan = &self.model.posterior().plan;
        self.rows.held_share = input.sampling.validation_share;
        self.rows.keep(
            Patterns::of(plan, input.schema, input.rows, |_| true, job)?,
            plan.fields.len(),
            job,
        )?;
        job.advance(input.count());
        Ok(())
    }

    fn add_known(&mut self, input: &TrainingRows, job: &Job) -> Result<()> {
        let plan = &self.model.posterior().plan;
        let held = input.targets(0..input.count()).is_held;
        if input.sampling.validation_share > 0.0 {
            self.rows.validation.append(Patterns::of(plan, input.schema, input.rows, |row| held[row], job)?);
        }
        if input.sampling.validation_share < 1.0 {
            self.rows.training.append(Patterns::of(plan, input.schema, input.rows, |row| !held[row], job)?);
        }
        Ok(())
    }

    fn epoch(&mut self, _: Option<Shuffle>, job: &Job) -> Result<MeanLoss> {
        let rows = &mut self.rows;
        let posterior = match &mut self.model {
            EffectsKind::Boosted(model) => return rows.fit_boosted(model, job),
            EffectsKind::Plain(model) => &mut model.posterior,
        };
        if let Some(spool) = rows.spool.take() {
            return rows.learn_spooled(posterior, spool, job);
        }
        let observed =
            posterior.observe(std::mem::take(&mut rows.training), rows.held_share, posterior.rows, job)?;
        rows.learn(posterior, observed, job)
    }

    fn validate(&mut self, job: &Job) -> Result<ValidationMetrics> {
        let posterior = self.model.posterior();
        self.rows.observe_validation(posterior, job)?;
        let mut loss = MeanLoss::default();
        for columns in &self.rows.held {
            let scores = posterior.scores(columns, job)?;
            loss += columns.loss(&match &self.model {
                EffectsKind::Plain(_) => scores.iter().copied().map(posterior.logit()).collect(),
                EffectsKind::Boosted(model) => model.logits(columns, &scores),
            });
        }
        Ok(ValidationMetrics { loss, auc: None })
    }

    fn finish(self: Box<Self>) -> Box<dyn Trainer> {
        match self.model {
            EffectsKind::Plain(model) => Box::new(model),
            EffectsKind::Boosted(model) => Box::new(model),
        }
    }

    fn epoch_with_changes(
        &mut self,
        shuffle: Option<Shuffle>,
        job: &Job,
    ) -> Result<(MeanLoss, Parts<'static>)> {
        let before = self.model.posterior().clone();
        Ok((self.epoch(shuffle, job)?, self.model.posterior().changes_since(&before)?))
    }
}
