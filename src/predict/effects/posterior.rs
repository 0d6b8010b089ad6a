//! The fitted effects, and the scores that they give.

use super::blocks::{Block, Features};
use super::dispersion::WeightScale;
use super::normal::logit_of_probit;
use super::plan::Plan;
use super::propagation::{BIAS_VARIANCE, Belief, VARIANCES};
use super::table::{Prior, Table};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::predict::Detail;
use crate::runtime::Job;

#[derive(Clone)]
pub struct Posterior {
    pub plan: Plan,
    /// The bias first; none before the first rows.
    pub tables: Vec<Table>,
    pub scale: WeightScale,
    /// The observations learned, and how many of them the variances were last learned from.
    pub rows: u64,
    pub rows_at_variances: u64,
}

impl Posterior {
    pub fn new(plan: Plan) -> Self {
        Self { plan, tables: Vec::new(), scale: WeightScale::UNSET, rows: 0, rows_at_variances: 0 }
    }

    /// Added to every logit. The effects are learned from events that weigh alike in both classes, and this
    /// makes up for their real weights, and for the negatives that were sampled away.
    pub fn offset(&self) -> f32 {
        self.plan.negative_rate.ln() + self.scale.odds.ln() as f32
    }

    /// What turns a belief about a score into the logit of the positive class.
    pub fn logit(&self) -> impl Fn(Belief) -> f32 + Copy + Sync + use<> {
        let offset = self.offset();
        move |score| logit_of_probit(score.probit()) + offset
    }

    /// The belief about each row's score.
    pub fn scores(&self, rows: &impl Features, job: &Job) -> Result<Vec<Belief>> {
        self.scores_where(rows, |_| true, job)
    }

    /// The same, where a block with no field that `varies` is looked up once.
    pub fn scores_where(
        &self,
        rows: &impl Features,
        varies: impl Fn(usize) -> bool,
        job: &Job,
    ) -> Result<Vec<Belief>> {
        let count = rows.rows();
        let mut scores = vec![Belief::default(); count];
        for table in self.tables.iter().filter(|_| count > 0) {
            job.check()?;
            if table.prior.block.0.iter().any(|part| varies(part.field)) {
                table.each_effect(rows, 0..count, |row, _, value, effect| scores[row].add(effect, value))?;
            } else {
                let add_to_all =
                    |_, _, value, effect| scores.iter_mut().for_each(|score| score.add(effect, value));
                table.each_effect(rows, 0..1, add_to_all)?;
            }
        }
        Ok(scores)
    }

    pub fn is_sound(&self, block: &Block) -> bool {
        block.0.len() <= 64 && block.0.iter().all(|part| part.field < self.plan.fields.len())
    }

    /// All but the effects themselves.
    pub fn save_form(&self, parts: &mut Parts) {
        parts.put_json("blocks", &Vec::from_iter(self.tables.iter().map(|table| &table.prior)));
        parts.put_json("weight_scale", &self.scale);
    }

    /// Sets the scale, and returns the priors.
    pub fn load_form(&mut self, archive: &Archive) -> Result<Vec<Prior>> {
        if archive.has("weight_scale") {
            self.scale = archive.take_json("weight_scale")?;
            sound("weight_scale", self.scale.is_sound())?;
        }
        let priors: Vec<Prior> = archive.take_json("blocks")?;
        for (place, Prior { block, variance, .. }) in priors.iter().enumerate() {
            let is_bounded = (VARIANCES.start..=BIAS_VARIANCE).contains(variance);
            sound(
                &format!("block.{place}"),
                is_bounded && self.is_sound(block) && block.0.is_empty() == (place == 0),
            )?;
        }
        Ok(priors)
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) {
        self.save_form(parts);
        parts.put("rows", vec![self.rows, self.rows_at_variances]);
        for (place, table) in self.tables.iter().enumerate() {
            table.save(parts, &format!("block.{place}"), detail);
        }
    }

    pub fn load(plan: Plan, archive: &Archive, compact: bool) -> Result<Self> {
        let [rows, rows_at_variances] = archive.take_array("rows", |rows: u64| rows < 1 << 56)?;
        let mut posterior = Self { rows, rows_at_variances, ..Self::new(plan) };
        for (place, prior) in posterior.load_form(archive)?.into_iter().enumerate() {
            posterior.tables.push(Table::load(prior, archive, &format!("block.{place}"), compact)?);
        }
        Ok(posterior)
    }
}
