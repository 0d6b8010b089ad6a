//! A fitted `BoostedEffects`.
//!
//! Each output's standard score is `share · effects + (1 − share) · base + forest`, where the base is the score of
//! the mean label.

use super::features::{FeatureLayout, TreeFeatures};
use super::groups::GroupTable;
use super::spread::factor_of;
use crate::archive::{Archive, Parts, sound};
use crate::data::TableView;
use crate::error::Result;
use crate::features::Schema;
use crate::predict::effects::{Belief, Block, EffectsConfig, EncodedRows, Forecast, Posterior};
use crate::predict::scorer::{Detail, Scorer};
use crate::runtime::Job;
use crate::trees::Forest;

#[derive(Clone)]
pub struct BoostedEffects {
    /// Its residuals are in the spreads of this model.
    pub posterior: Posterior,
    pub features: TreeFeatures,
    /// For each output.
    pub effects_shares: Vec<f32>,
    pub forests: Vec<Forest>,
    /// For numbers: what corrects the effects' spread.
    pub spread: Forest,
}

impl BoostedEffects {
    /// Row after row, given the rows' `features`.
    fn standard_scores(&self, features: &[f32]) -> Vec<f32> {
        let width = self.features.width();
        let scales = self.posterior.score_scales();
        let base = |output: usize| {
            self.features.layout.base_score(&self.posterior.config, output) + scales[output].sampling_offset
        };
        let of_base = Vec::from_iter(
            self.effects_shares.iter().enumerate().map(|(output, share)| (1.0 - share) * base(output)),
        );
        let mut scores = Vec::with_capacity(features.len() / width * scales.len());
        for features in features.chunks(width) {
            scores.extend(
                (0..scales.len())
                    .map(|output| self.effects_shares[output] * features[output] + of_base[output]),
            );
        }
        Forest::score_each(&self.forests, features, width, &mut scores);
        scores
    }

    /// The final scores. `beliefs` are the posterior's for these rows.
    pub(super) fn boosted_scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Result<Vec<f32>> {
        let scores = self.standard_scores(&self.features.of_rows(&self.posterior, rows, beliefs)?);
        Ok(scores
            .into_iter()
            .zip(self.posterior.score_scales().iter().cycle())
            .map(|(score, scale)| scale.finished(score))
            .collect())
    }

    /// For numbers, given each row's exposure.
    pub fn forecasts(&self, rows: &impl EncodedRows, exposures: &[f32], job: &Job) -> Result<Vec<Forecast>> {
        let scale = self.posterior.score_scales()[0];
        let beliefs = self.posterior.beliefs(rows, job)?;
        let features = self.features.of_rows(&self.posterior, rows, &beliefs)?;
        let scores = self.standard_scores(&features);
        let mut spreads = vec![0.0; scores.len()];
        self.spread.score(&features, self.features.width(), &mut spreads);
        let forecast = |row: usize| {
            let Forecast { mean, spread } =
                scale.forecast(scores[row], beliefs[row].variance, exposures[row]);
            Forecast { mean, spread: spread * factor_of(spreads[row]) }
        };
        Ok((0..scores.len()).map(forecast).collect())
    }

    pub(super) fn load_compact(config: EffectsConfig, archive: &Archive) -> Result<Self> {
        let outputs = config.outputs();
        let posterior = Posterior::load(config, archive, Detail::Compact)?;
        let layout: FeatureLayout = archive.take_json("tree_features")?;
        let blocks: Vec<Block> = archive.take_json("tallied")?;
        sound("tree_features", layout.is_sound(&posterior))?;
        sound("tallied", blocks.iter().all(|block| posterior.is_sound(block)))?;
        let table = |(place, block)| {
            GroupTable::load(block, layout.averaged.len(), archive, &format!("tallied.{place}"))
        };
        let groups = blocks.into_iter().enumerate().map(table).collect::<Result<_>>()?;
        let features = TreeFeatures { layout, groups };
        let forest = |name: &str| Forest::load(archive, name, features.width());
        Ok(Self {
            effects_shares: archive.take_checked("effects_shares", outputs, f32::is_finite)?,
            forests: (0..outputs).map(|output| forest(&format!("trees.{output}"))).collect::<Result<_>>()?,
            spread: forest("spread")?,
            posterior,
            features,
        })
    }
}

impl Scorer for BoostedEffects {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, &self.posterior.config)?;
        let beliefs = self.posterior.beliefs_where(&encoded, &|field| encoded.varies(field), job)?;
        self.boosted_scores(&encoded, &beliefs)
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        [self.posterior.term_names(schema), vec!["(trees)".to_owned()]].concat()
    }

    /// The effects' own terms, and then all that the trees change as one more.
    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let of_effects = self.posterior.explain(schema, input, job)?;
        let scores = self.score(schema, input, job)?;
        let mut terms = Vec::new();
        for (of_row, score) in of_effects.chunks(of_effects.len() / scores.len()).zip(scores) {
            terms.extend(of_row);
            terms.push(score - of_row.iter().sum::<f32>());
        }
        Ok(terms)
    }

    /// It never learns more, so it is always compact.
    fn save<'a>(&'a self, parts: &mut Parts<'a>, _: Detail) -> Result<()> {
        let TreeFeatures { layout, groups } = &self.features;
        parts.put_json("tree_features", layout);
        parts.put_json("tallied", &Vec::from_iter(groups.iter().map(|table| &table.block)));
        for (place, table) in groups.iter().enumerate() {
            table.save(parts, &format!("tallied.{place}"));
        }
        parts.put("effects_shares", &self.effects_shares);
        for (output, forest) in self.forests.iter().enumerate() {
            forest.save(parts, &format!("trees.{output}"));
        }
        self.spread.save(parts, "spread");
        self.posterior.save(parts, Detail::Compact)
    }
}
