//! A fitted boosted model, and its scores.

use super::features::{FeatureLayout, TreeFeatures};
use super::groups::GroupTable;
use super::trees::StackedTrees;
use crate::archive::{Archive, Parts, sound};
use crate::data::TableView;
use crate::error::Result;
use crate::features::Schema;
use crate::predict::effects::{Belief, Block, EffectsConfig, EncodedRows, Forecast, Posterior};
use crate::predict::scorer::{Detail, Scorer};
use crate::runtime::Job;

#[derive(Clone)]
pub struct BoostedModel {
    pub posterior: Posterior,
    pub features: TreeFeatures,
    pub trees: StackedTrees,
}

impl BoostedModel {
    /// With no features and no trees.
    pub(super) fn new(posterior: Posterior) -> Self {
        let features = TreeFeatures::none(posterior.config.outputs());
        Self { trees: StackedTrees::none(&posterior), features, posterior }
    }

    /// The final scores. `beliefs` are the posterior's for these rows.
    pub(super) fn boosted_scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Result<Vec<f32>> {
        let Self { posterior, features, trees } = self;
        if trees.change_no_score() {
            return Ok(posterior.scores(beliefs));
        }
        let scores = trees.standard_scores(posterior, features, &features.of_rows(posterior, rows, beliefs)?);
        Ok(scores
            .into_iter()
            .zip(posterior.score_scales().iter().cycle())
            .map(|(score, scale)| scale.finished(score))
            .collect())
    }

    /// For numbers, given each row's exposure.
    pub fn forecasts(&self, rows: &impl EncodedRows, exposures: &[f32], job: &Job) -> Result<Vec<Forecast>> {
        let Self { posterior, features, trees } = self;
        let values = features.of_rows(posterior, rows, &posterior.beliefs(rows, job)?)?;
        Ok(trees.forecasts(posterior, features, &values, exposures))
    }

    pub(super) fn load(config: EffectsConfig, archive: &Archive, detail: Detail) -> Result<Self> {
        let posterior = Posterior::load(config, archive, detail)?;
        let layout: FeatureLayout = archive.take_json("tree_features")?;
        let blocks: Vec<Block> = archive.take_json("tallied")?;
        sound("tree_features", layout.is_sound(&posterior))?;
        sound("tallied", blocks.iter().all(|block| posterior.is_sound(block)))?;
        let table = |(place, block)| {
            GroupTable::load(block, layout.averaged.len(), archive, &format!("tallied.{place}"), detail)
        };
        let groups = blocks.into_iter().enumerate().map(table).collect::<Result<_>>()?;
        let features = TreeFeatures { layout, groups };
        Ok(Self {
            trees: StackedTrees::load(archive, posterior.config.outputs(), features.width())?,
            posterior,
            features,
        })
    }
}

impl Scorer for BoostedModel {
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

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        let TreeFeatures { layout, groups } = &self.features;
        parts.put_json("tree_features", layout);
        parts.put_json("tallied", &Vec::from_iter(groups.iter().map(|table| &table.block)));
        for (place, table) in groups.iter().enumerate() {
            table.save(parts, &format!("tallied.{place}"), detail);
        }
        self.trees.save(parts);
        self.posterior.save(parts, detail)
    }
}
