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
use crate::data::{Labelled, WINDOW};
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::predict::sampling::{Sampled, Sampling};
use crate::predict::stopping::Validated;
use crate::predict::trainer::Trainer;
use crate::predict::{SinglePredictor, Scorer};
use crate::runtime::Job;

/// A stream with no more patterns than this is fitted just as its table would be.
const ROWS_IN_MEMORY: usize = 2 * WINDOW;
/// The patterns of a longer stream that are learned at a time. A field of so many stays in the cache.
const STEP_ROWS: usize = WINDOW / 2;

#[derive(Default)]
pub struct EffectsTrainer {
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

const OTHER_KIND: &str = "only the recipes of effects make this trainer";

impl EffectsTrainer {
    pub fn new(may_spool: bool) -> Self {
        Self { may_spool, ..Self::default() }
    }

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

impl Trainer for EffectsTrainer {
    fn add(&mut self, model: &mut SinglePredictor, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()> {
        let plan = &posterior_of(&*model.scorer).expect(OTHER_KIND).plan;
        self.held_share = share;
        self.keep(Patterns::of(plan, &model.schema, rows, |_| true, job)?, plan.fields.len(), job)?;
        model.rows_seen += rows.table.rows;
        job.advance(rows.table.rows);
        Ok(())
    }

    fn add_known(&mut self, model: &SinglePredictor, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()> {
        let plan = &posterior_of(&*model.scorer).expect(OTHER_KIND).plan;
        let sampling = Sampling { first_row: rows.table.first_row, ..model.sampling(share) };
        let held = Sampled { rows, sampling }.roles(0..rows.table.rows).held;
        if share > 0.0 {
            self.validation.append(Patterns::of(plan, &model.schema, rows, |row| held[row], job)?);
        }
        if share < 1.0 {
            self.training.append(Patterns::of(plan, &model.schema, rows, |row| !held[row], job)?);
        }
        Ok(())
    }

    fn epoch(&mut self, model: &mut SinglePredictor, job: &Job) -> Result<MeanLoss> {
        let scorer = &mut *model.scorer as &mut dyn Any;
        if let Some(boosted) = scorer.downcast_mut::<BoostedEffects>() {
            return self.fit_boosted(boosted, job);
        }
        let posterior = &mut scorer.downcast_mut::<Effects>().expect(OTHER_KIND).posterior;
        if let Some(spool) = self.spool.take() {
            return self.learn_spooled(posterior, spool, job);
        }
        let observed =
            posterior.observe(std::mem::take(&mut self.training), self.held_share, posterior.rows, job)?;
        self.learn(posterior, observed, job)
    }

    fn validate(&mut self, model: &SinglePredictor, job: &Job) -> Result<Validated> {
        let posterior = posterior_of(&*model.scorer).expect(OTHER_KIND);
        let boosted = (&*model.scorer as &dyn Any).downcast_ref::<BoostedEffects>();
        self.observe_validation(posterior, job)?;
        let mut loss = MeanLoss::default();
        for columns in &self.held {
            let scores = posterior.scores(columns, job)?;
            let of_effects = || scores.iter().copied().map(posterior.logit()).collect();
            loss +=
                columns.loss(&boosted.map_or_else(of_effects, |boosted| boosted.logits(columns, &scores)));
        }
        Ok(Validated { loss, auc: None })
    }
}
