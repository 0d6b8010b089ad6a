//! The fitted effects of all blocks, and the scores that they give.

use super::block::Block;
use super::config::EffectsConfig;
use super::encoded::EncodedRows;
use super::events::WeightScale;
use super::inference::{Belief, is_sound_variance};
use super::table::{BlockPrior, EffectTable};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::loss::Link;
use crate::predict::scorer::Detail;
use crate::runtime::Job;

/// A file that counts more rows is damaged, and its sums might overflow.
pub const MAX_ROWS: u64 = 1 << 56;
/// Likewise for a block's variables, which are visited by recursion.
const MAX_VARIABLES: usize = 64;

#[derive(Clone)]
pub struct Posterior {
    pub config: EffectsConfig,
    /// The bias first; none before the first rows.
    pub tables: Vec<EffectTable>,
    pub weight_scale: WeightScale,
    /// The observations learned, and how many there were when the variances were last learned.
    pub learned: u64,
    pub learned_at_variances: u64,
}

/// Turns a latent score into the score that the loss takes: for clicks, a probit into a logit.
#[derive(Clone, Copy)]
pub struct LatentToScore {
    pub link: Link,
    /// The effects are learned from events that weigh alike in both classes. This makes up for their real
    /// weights, and for the negatives that were sampled away.
    pub offset: f32,
}

impl LatentToScore {
    pub fn of_latent(self, latent: f32) -> f32 {
        self.link.score_of_latent(latent) + self.offset
    }

    /// The score of the expected label.
    pub fn of_belief(self, belief: Belief) -> f32 {
        self.of_latent(self.link.marginal_latent(belief.mean, belief.variance))
    }
}

impl Posterior {
    pub fn new(config: EffectsConfig) -> Self {
        Self {
            config,
            tables: Vec::new(),
            weight_scale: WeightScale::new(1.0),
            learned: 0,
            learned_at_variances: 0,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.tables.iter().map(|table| &table.prior.block)
    }

    pub fn latent_to_score(&self) -> LatentToScore {
        let offset = self.config.negative_rate.ln() + self.weight_scale.odds.ln() as f32;
        LatentToScore { link: self.config.loss.link(), offset }
    }

    /// The belief about each row's latent score.
    pub fn beliefs(&self, rows: &impl EncodedRows, job: &Job) -> Result<Vec<Belief>> {
        self.beliefs_where(rows, &|_| true, job)
    }

    /// The same for rows that may share values: a block with no field that `varies` is looked up once.
    pub fn beliefs_where(
        &self,
        rows: &impl EncodedRows,
        varies: &dyn Fn(usize) -> bool,
        job: &Job,
    ) -> Result<Vec<Belief>> {
        let count = rows.rows();
        let mut beliefs = vec![Belief::default(); count];
        for table in self.tables.iter().filter(|_| count > 0) {
            job.check()?;
            if table.prior.block.fields().any(varies) {
                table
                    .each_effect(rows, 0..count, |found| beliefs[found.row].add(found.effect, found.value))?;
            } else {
                table.each_effect(rows, 0..1, |found| {
                    beliefs.iter_mut().for_each(|belief| belief.add(found.effect, found.value))
                })?;
            }
        }
        Ok(beliefs)
    }

    pub fn scores(&self, beliefs: &[Belief]) -> Vec<f32> {
        let to_score = self.latent_to_score();
        beliefs.iter().map(|&belief| to_score.of_belief(belief)).collect()
    }

    pub fn is_sound(&self, block: &Block) -> bool {
        block.variables.len() <= MAX_VARIABLES && block.fields().all(|field| field < self.config.fields.len())
    }

    /// Saves all but the effects themselves.
    pub fn save_priors(&self, parts: &mut Parts) {
        parts.put_json("blocks", &Vec::from_iter(self.tables.iter().map(|table| &table.prior)));
        parts.put_json("weight_scale", &self.weight_scale);
    }

    /// Sets the weight scale, and returns the priors.
    pub fn load_priors(&mut self, archive: &Archive) -> Result<Vec<BlockPrior>> {
        self.weight_scale = archive.take_json("weight_scale")?;
        sound("weight_scale", self.weight_scale.is_sound())?;
        let priors: Vec<BlockPrior> = archive.take_json("blocks")?;
        for (place, BlockPrior { block, variance, .. }) in priors.iter().enumerate() {
            let is_only_first_the_bias = block.variables.is_empty() == (place == 0);
            sound(
                &format!("block.{place}"),
                is_sound_variance(*variance) && self.is_sound(block) && is_only_first_the_bias,
            )?;
        }
        Ok(priors)
    }

    pub fn load(config: EffectsConfig, archive: &Archive, detail: Detail) -> Result<Self> {
        let [learned, learned_at_variances] = archive.take_array("rows", |rows: u64| rows < MAX_ROWS)?;
        let mut posterior = Self { learned, learned_at_variances, ..Self::new(config) };
        for (place, prior) in posterior.load_priors(archive)?.into_iter().enumerate() {
            posterior.tables.push(EffectTable::load(prior, archive, &format!("block.{place}"), detail)?);
        }
        Ok(posterior)
    }
}
