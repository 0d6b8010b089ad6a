//! The fitted effects of all blocks, and the scores that they give.

use std::f64::consts::SQRT_2;

use super::block::Block;
use super::config::EffectsConfig;
use super::drift::Drift;
use super::encoded::EncodedRows;
use super::events::{Excess, PatternRows, Scales};
use super::inference::{
    BIAS_VARIANCE, Belief, Likelihood, Site, is_sound_variance, outlier_limit, resolution,
};
use super::quantiles::ResidualSample;
use super::score_scale::ScoreScale;
use super::table::{BlockPrior, EffectTable, RowEffect};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::normal::quantile;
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
    /// With a time, once it has tables.
    pub drift: Option<Drift>,
    pub scales: Scales,
    /// For numbers: those of the latest observations.
    pub residuals: ResidualSample,
    /// The observations learned, and how many there were when the variances were last learned.
    pub learned: u64,
    pub learned_at_variances: u64,
}

impl Posterior {
    pub fn new(config: EffectsConfig) -> Self {
        Self {
            scales: Scales::blank(config.weight_classes()),
            config,
            tables: Vec::new(),
            drift: None,
            residuals: ResidualSample::default(),
            learned: 0,
            learned_at_variances: 0,
        }
    }

    /// The same blocks and variances, with no rows and no drift. The variances stand until it has twice the rows again.
    pub fn emptied(&self) -> Self {
        let mut scales = self.scales.clone();
        scales.labels.excess = Excess::NONE;
        Self {
            tables: self.tables.iter().map(|table| EffectTable::blank(table.prior.clone())).collect(),
            scales,
            learned_at_variances: self.learned_at_variances,
            ..Self::new(self.config.clone())
        }
    }

    /// Whether one number of a batch would double the variance of all so far.
    pub fn is_outgrown_by(&self, batch: &PatternRows) -> bool {
        let (loss, labels) = (self.config.loss, self.scales.labels);
        !loss.has_classes()
            && batch.farthest(loss, labels) > f64::from(labels.first_dispersion) * self.learned as f64
    }

    pub fn is_blank(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.tables.iter().map(|table| &table.prior.block)
    }

    /// Those of the blocks that do not fade, with their places. The drift visits the others.
    pub fn lasting_tables(&self) -> impl Iterator<Item = (usize, &EffectTable)> {
        let fading = self.drift.as_ref().map_or(&[][..], |drift| &drift.places);
        self.tables.iter().enumerate().filter(|(place, _)| !fading.contains(place))
    }

    /// For so many rows more.
    pub fn likelihood(&self, dispersion: f32, rows: usize) -> Likelihood {
        Likelihood {
            loss: self.config.loss,
            dispersion,
            outlier_limit: outlier_limit(self.learned_at_variances.max(self.learned + rows as u64)),
        }
    }

    /// One for each output.
    pub fn score_scales(&self) -> Vec<ScoreScale> {
        (0..self.config.outputs()).map(|output| ScoreScale::new(&self.config, &self.scales, output)).collect()
    }

    /// The belief about each row's latent score in each output, row after row.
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
        let outputs = self.config.outputs();
        let mut beliefs = vec![Belief::default(); count * outputs];
        for (_, table) in self.lasting_tables().filter(|_| count > 0) {
            job.check()?;
            if table.prior.block.fields().any(varies) {
                table.each_effect(rows, 0..count, |found| {
                    beliefs[found.row * outputs + found.output].add(found.effect, found.value)
                })?;
            } else {
                table.each_effect(rows, 0..1, |found| {
                    beliefs
                        .chunks_mut(outputs)
                        .for_each(|row| row[found.output].add(found.effect, found.value))
                })?;
            }
        }
        if let Some(drift) = &self.drift {
            drift.each_row(&self.tables, rows, |found| {
                let RowEffect { row, output, effect, .. } = found.whole();
                beliefs[row * outputs + output].add(effect, 1.0)
            })?;
        }
        Ok(beliefs)
    }

    pub fn scores(&self, beliefs: &[Belief]) -> Vec<f32> {
        beliefs
            .iter()
            .zip(self.score_scales().iter().cycle())
            .map(|(&belief, scale)| scale.of_belief(belief))
            .collect()
    }

    /// The posterior for more classes. The new ones start as rare as their absence so far makes them.
    pub fn widened(&self, classes: usize) -> Result<Self> {
        let known = self.config.classes;
        let config = EffectsConfig { classes, ..self.config.clone() };
        config.check()?;
        let mut scales = self.scales.clone();
        scales.weights.odds.resize(classes, 1.0);
        let mut tables =
            self.tables.iter().map(|table| table.widened(classes)).collect::<Result<Vec<_>>>()?;
        if let Some(bias) = tables.first_mut() {
            // Under this variance, Φ(mean / √2) is the rule of succession.
            let mean = (SQRT_2 * quantile((self.learned as f64 + 2.0).recip())).max(-10.0) as f32;
            let rare = Site::giving(Belief { mean, variance: 1.0 }, BIAS_VARIANCE);
            bias.sites.iter_mut().skip(known).for_each(|site| *site = rare);
        }
        let drift = self.drift.as_ref().map(|drift| drift.widened(classes));
        Ok(Self { config, tables, drift, scales, residuals: ResidualSample::default(), ..*self })
    }

    pub fn is_sound(&self, block: &Block) -> bool {
        block.variables.len() <= MAX_VARIABLES && block.fields().all(|field| field < self.config.fields.len())
    }

    pub fn are_sound(&self, variances: &[f32]) -> bool {
        variances.len() == self.config.outputs() && variances.iter().copied().all(is_sound_variance)
    }

    /// Saves all but the effects themselves.
    pub(super) fn save_priors(&self, parts: &mut Parts) {
        parts.put_json("priors", &Vec::from_iter(self.tables.iter().map(|table| &table.prior)));
        parts.put_json("scales", &self.scales);
    }

    /// Sets the scales, and returns the priors.
    fn load_priors(&mut self, archive: &Archive) -> Result<Vec<BlockPrior>> {
        self.scales = archive.take_json("scales")?;
        sound("scales", self.scales.is_sound(self.config.weight_classes()))?;
        let priors: Vec<BlockPrior> = archive.take_json("priors")?;
        for (place, BlockPrior { block, variances, .. }) in priors.iter().enumerate() {
            let is_only_first_the_bias = block.variables.is_empty() == (place == 0);
            sound(
                &format!("block.{place}"),
                self.are_sound(variances) && self.is_sound(block) && is_only_first_the_bias,
            )?;
        }
        Ok(priors)
    }

    pub fn load(config: EffectsConfig, archive: &Archive, detail: Detail) -> Result<Self> {
        let [learned, learned_at_variances] = archive.take_array("rows", |rows: u64| rows < MAX_ROWS)?;
        let mut posterior = Self { learned, learned_at_variances, ..Self::new(config) };
        posterior.residuals.extend_from(archive, "residuals")?;
        for (place, prior) in posterior.load_priors(archive)?.into_iter().enumerate() {
            posterior.tables.push(EffectTable::load(prior, archive, &format!("block.{place}"), detail)?);
        }
        if let Some(field) = posterior.config.time_field().filter(|_| !posterior.is_blank()) {
            let Self { config, tables, scales, .. } = &posterior;
            let resolution = resolution(scales.labels.dispersion);
            posterior.drift =
                Some(Drift::load(&archive.member("drift")?, config, tables, field, resolution)?);
        }
        Ok(posterior)
    }
}
