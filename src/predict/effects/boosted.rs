//! Effects, corrected by trees.

use serde::{Deserialize, Serialize};

use super::blocks::{Block, Features};
use super::posterior::Posterior;
use super::propagation::Belief;
use super::tallies::Tallied;
use super::training::{EffectsKind, EffectsRun};
use crate::archive::{Archive, Parts, sound};
use crate::data::TableView;
use crate::data::key::MISSING;
use crate::error::{Error, Result};
use crate::features::{FieldKind, Numbering, Schema, Shuffle, amount_of};
use crate::loss::MeanLoss;
use crate::predict::sampling::TrainingRows;
use crate::predict::trainer::{RunOptions, Trainer, TrainingRun};
use crate::predict::{Detail, Scorer};
use crate::runtime::Job;
use crate::trees::Forest;

/// The features that come before the amounts: the logit of the effects, and the variance of their score.
pub const SCORE_FEATURES: usize = 2;

/// What the trees' first features and their start are made from.
#[derive(Clone, Deserialize, Serialize)]
pub struct Stack {
    /// The fields whose numbers are features.
    pub amounts: Vec<usize>,
    /// The mean label.
    pub rate: f32,
    /// The trees start this far from the logit of that rate toward the effects'.
    pub slope: f32,
}

impl Stack {
    const NO_TREES: Self = Self { amounts: Vec::new(), rate: 0.5, slope: 1.0 };
}

#[derive(Clone)]
pub struct BoostedEffects {
    pub posterior: Posterior,
    pub stack: Stack,
    /// Each gives two more features: a count, and a mean.
    pub tallied: Vec<Tallied>,
    pub forest: Forest,
}

impl Posterior {
    /// A row's number in a field, or NaN.
    pub fn amount(&self, rows: &impl Features, row: usize, field: usize) -> f32 {
        let span = rows.span(row, field);
        match self.plan.fields[field].kind {
            _ if span.is_empty() => f32::NAN,
            FieldKind::Linear if rows.id(field, span.start) == self.plan.id(field, MISSING) => f32::NAN,
            FieldKind::Linear => rows.value(field, span.start),
            _ => amount_of(rows.id(field, span.start) as u32),
        }
    }
}

impl BoostedEffects {
    /// With no trees.
    pub fn new(posterior: Posterior) -> Self {
        Self { posterior, stack: Stack::NO_TREES, tallied: Vec::new(), forest: Forest::default() }
    }

    pub fn drop_trees(&mut self) {
        self.stack = Stack::NO_TREES;
        self.tallied.clear();
        self.forest = Forest::default();
    }

    pub fn base_logit(&self) -> f32 {
        (self.stack.rate / (1.0 - self.stack.rate)).ln() + self.posterior.offset()
    }

    /// The number of the feature that is the count of one of the `tallied`. Its mean is the next.
    pub fn count_feature(&self, place: usize) -> usize {
        SCORE_FEATURES + self.stack.amounts.len() + 2 * place
    }

    pub fn width(&self) -> usize {
        self.count_feature(self.tallied.len())
    }

    /// The trees' features, row after row.
    pub fn features(&self, rows: &impl Features, scores: &[Belief]) -> Vec<f32> {
        let width = self.width();
        let logit = self.posterior.logit();
        let mut features = vec![0.0; rows.rows() * width];
        for (row, (features, &score)) in features.chunks_mut(width).zip(scores).enumerate() {
            features[0] = logit(score);
            features[1] = score.variance;
            for (feature, &field) in features[SCORE_FEATURES..].iter_mut().zip(&self.stack.amounts) {
                *feature = self.posterior.amount(rows, row, field);
            }
        }
        for (place, tallied) in (self.count_feature(0)..).step_by(2).zip(&self.tallied) {
            tallied.each_row(rows, self.stack.rate, |row, statistics| {
                features[row * width + place] = statistics.count;
                features[row * width + place + 1] = statistics.mean;
            });
        }
        features
    }

    pub fn logits(&self, rows: &impl Features, scores: &[Belief]) -> Vec<f32> {
        let features = self.features(rows, scores);
        let intercept = (1.0 - self.stack.slope) * self.base_logit();
        let start = |features: &[f32]| self.stack.slope * features[0] + intercept;
        let mut logits = Vec::from_iter(features.chunks(self.width()).map(start));
        self.forest.score(&features, self.width(), &mut logits);
        logits
    }

    pub fn load(posterior: Posterior, archive: &Archive) -> Result<Self> {
        let stack: Stack = archive.take_json("stack")?;
        let blocks: Vec<Block> = archive.take_json("tallied")?;
        sound("stack", stack.amounts.iter().all(|&field| field < posterior.plan.fields.len()))?;
        sound("tallied", blocks.iter().all(|block| posterior.is_sound(block)))?;
        let tallied = blocks
            .into_iter()
            .enumerate()
            .map(|(place, block)| Tallied::load(block, archive, &format!("tallied.{place}")));
        let mut model =
            Self { tallied: tallied.collect::<Result<_>>()?, posterior, stack, forest: Forest::default() };
        model.forest = Forest::load(archive, model.width())?;
        Ok(model)
    }
}

impl Scorer for BoostedEffects {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, &self.posterior.plan)?;
        let scores = self.posterior.scores_where(&encoded.rows, |field| encoded.varies(field), job)?;
        Ok(self.logits(&encoded.rows, &scores))
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        [self.posterior.term_names(schema), vec!["(trees)".to_owned()]].concat()
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let of_effects =
            self.posterior.shares(&schema.encode_view(input, &self.posterior.plan)?.rows, job)?;
        let logits = self.score(schema, input, job)?;
        let mut shares = Vec::new();
        for (parts, logit) in of_effects.chunks(of_effects.len() / logits.len()).zip(logits) {
            shares.extend(parts);
            shares.push(logit - parts.iter().sum::<f32>());
        }
        Ok(shares)
    }

    /// It never learns more, so it is always compact.
    fn save<'a>(&'a self, parts: &mut Parts<'a>, _: Detail) -> Result<()> {
        parts.put_json("stack", &self.stack);
        parts.put_json("tallied", &Vec::from_iter(self.tallied.iter().map(|tallied| &tallied.block)));
        for (place, tallied) in self.tallied.iter().enumerate() {
            tallied.save(parts, &format!("tallied.{place}"));
        }
        self.forest.save(parts);
        self.posterior.save(parts, Detail::Compact);
        Ok(())
    }
}

fn learns_at_once() -> Error {
    Error::Unsupported("BoostedEffects learns all its rows at once; fit it again, or use Effects".into())
}

impl Trainer for BoostedEffects {
    fn scorer(&self) -> &dyn Scorer {
        self
    }

    fn into_run(self: Box<Self>, _: RunOptions) -> Result<Box<dyn TrainingRun>> {
        Ok(Box::new(EffectsRun::new(EffectsKind::Boosted(*self), false)))
    }

    fn check(&self, _: &Schema, _: &TableView) -> Result<()> {
        Err(learns_at_once())
    }

    fn work_per_row(&self, _: &Schema) -> usize {
        self.posterior.tables.len().max(1)
    }

    fn update(&mut self, _: &TrainingRows, _: Option<Shuffle>, _: &mut MeanLoss, _: &Job) -> Result<()> {
        Err(learns_at_once())
    }
}
