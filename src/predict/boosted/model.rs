//! A fitted `BoostedEffects`.
//!
//! Its score is `share · effects + (1 − share) · base + forest`, where the base is the score of the mean label.
//! Both it and the effects' score include the posterior's offset.

use serde::{Deserialize, Serialize};

use super::features::{SCORE, TreeFeatures};
use super::groups::GroupTable;
use crate::archive::{Archive, Parts, sound};
use crate::data::TableView;
use crate::error::Result;
use crate::features::Schema;
use crate::predict::effects::{Belief, Block, EffectsConfig, EncodedRows, Posterior};
use crate::predict::scorer::{Detail, Scorer};
use crate::runtime::Job;
use crate::trees::Forest;

#[derive(Clone)]
pub struct BoostedEffects {
    pub posterior: Posterior,
    pub features: TreeFeatures,
    pub effects_share: f32,
    pub forest: Forest,
}

/// The model's few numbers, as they are saved.
#[derive(Deserialize, Serialize)]
struct SavedStack {
    amounts: Vec<usize>,
    #[serde(rename = "rate")]
    mean_label: f32,
    #[serde(rename = "slope")]
    effects_share: f32,
}

impl BoostedEffects {
    /// `beliefs` are the posterior's for these rows.
    pub(super) fn boosted_scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Vec<f32> {
        let width = self.features.width();
        let features = self.features.of_rows(&self.posterior, rows, beliefs);
        let base = self.features.base_score(&self.posterior.config) + self.posterior.latent_to_score().offset;
        let start =
            |features: &[f32]| self.effects_share * features[SCORE] + (1.0 - self.effects_share) * base;
        let mut scores = Vec::from_iter(features.chunks(width).map(start));
        self.forest.score(&features, width, &mut scores);
        scores
    }

    pub(super) fn load_compact(config: EffectsConfig, archive: &Archive) -> Result<Self> {
        let posterior = Posterior::load(config, archive, Detail::Compact)?;
        let SavedStack { amounts, mean_label, effects_share } = archive.take_json("stack")?;
        let blocks: Vec<Block> = archive.take_json("tallied")?;
        sound("stack", amounts.iter().all(|&field| field < posterior.config.fields.len()))?;
        sound("tallied", blocks.iter().all(|block| posterior.is_sound(block)))?;
        let table = |(place, block)| GroupTable::load(block, archive, &format!("tallied.{place}"));
        let groups = blocks.into_iter().enumerate().map(table).collect::<Result<_>>()?;
        let features = TreeFeatures { amounts, groups, mean_label };
        Ok(Self { forest: Forest::load(archive, features.width())?, posterior, features, effects_share })
    }
}

impl Scorer for BoostedEffects {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, &self.posterior.config)?;
        let beliefs = self.posterior.beliefs_where(&encoded, &|field| encoded.varies(field), job)?;
        Ok(self.boosted_scores(&encoded, &beliefs))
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
        let TreeFeatures { amounts, groups, mean_label } = &self.features;
        parts.put_json(
            "stack",
            &SavedStack {
                amounts: amounts.clone(),
                mean_label: *mean_label,
                effects_share: self.effects_share,
            },
        );
        parts.put_json("tallied", &Vec::from_iter(groups.iter().map(|table| &table.block)));
        for (place, table) in groups.iter().enumerate() {
            table.save(parts, &format!("tallied.{place}"));
        }
        self.forest.save(parts);
        self.posterior.save(parts, Detail::Compact)
    }
}
