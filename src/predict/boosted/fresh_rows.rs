//! The latest rows, each with the features that it had before it was learned.
//!
//! Those have seen neither its label nor any later one, so trees can learn from them with no folds.

use rayon::prelude::*;

use super::features::TreeFeatures;
use super::forests::{BagRows, TreeRows};
use super::groups::OutputLabels;
use super::trees::StackedTrees;
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::predict::effects::{GivenNumber, Posterior};
use crate::runtime::{Job, Tasks, in_order};

/// With fewer rows, no holdout could tell whether trees help.
pub const LEAST_ROWS: usize = 200;
/// More rows, or values of features, would help the trees little. They are saved with the model.
const MOST_ROWS: usize = 1 << 17;
const MOST_VALUES: usize = 1 << 23;
/// The rows are cut by time into so many parts, each too long to share its luck with the next. The bags hold out every
/// third in turn, so that no one season judges the trees.
const PARTS: usize = 24;
const BAGS: usize = 3;

#[derive(Clone, Default)]
pub struct FreshRows {
    /// Row after row: the values of the features, and the label of each output.
    values: Vec<f32>,
    labels: Vec<f32>,
    weights: Vec<f32>,
    numbers: Vec<GivenNumber>,
}

impl FreshRows {
    pub fn capacity(features: &TreeFeatures) -> usize {
        MOST_ROWS.min(MOST_VALUES / features.width()).max(LEAST_ROWS)
    }

    pub fn count(&self) -> usize {
        self.weights.len()
    }

    /// `labels` has those of each output.
    pub fn push(
        &mut self,
        features: &TreeFeatures,
        values: &[f32],
        labels: &[OutputLabels],
        numbers: &[GivenNumber],
    ) {
        let weights = labels[0].weights;
        self.values.extend(values);
        self.labels
            .extend((0..weights.len()).flat_map(|row| labels.iter().map(move |output| output.labels[row])));
        self.weights.extend(weights);
        self.numbers.extend(numbers);
        // A quarter more is dropped, so that the others seldom move.
        let capacity = Self::capacity(features);
        let dropped = if self.count() > capacity { self.count() - capacity * 3 / 4 } else { 0 };
        self.values.drain(..dropped * features.width());
        self.labels.drain(..dropped * labels.len());
        self.weights.drain(..dropped);
        self.numbers.drain(..dropped.min(self.numbers.len()));
    }

    pub fn trees(
        &self,
        posterior: &Posterior,
        features: &TreeFeatures,
        are_in_time: bool,
        job: &Job,
    ) -> Result<StackedTrees> {
        if self.count() < LEAST_ROWS {
            return Ok(StackedTrees::none(posterior));
        }
        let outputs = posterior.config.outputs();
        let column = |all: &[f32], place: usize, width: usize| {
            Vec::from_iter(all.iter().skip(place).step_by(width).copied())
        };
        let values_of = |place: usize| column(&self.values, place, features.width());
        let rows = TreeRows {
            posterior,
            features,
            list: features.list(),
            labels: (0..outputs).map(|output| column(&self.labels, output, outputs)).collect(),
            weights: self.weights.iter().map(|weight| weight / posterior.scales.labels.dispersion).collect(),
            numbers: self.numbers.clone(),
            are_in_time,
        };
        let binned = rows
            .list
            .par_iter()
            .enumerate()
            .map(|(place, &feature)| rows.binned(feature, &values_of(place)))
            .collect_vec();
        let binned = &Vec::from_iter(&binned);
        let scores = &Vec::from_iter((0..outputs).map(values_of));
        let variances = &values_of(features.variance_place());
        let bags = in_order((0..BAGS).into_par_iter().with_max_len(1).map(|bag| {
            let is_held = &Vec::from_iter(
                (0..self.count()).rev().map(|to_come| to_come * PARTS / self.count() % BAGS == bag),
            );
            rows.fit_bag(bag, &BagRows { features: binned, is_held, scores, variances }, job)
        }))?;
        StackedTrees::of(&rows, &bags, binned, job)
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.put("fresh.values", &self.values);
        parts.put("fresh.labels", &self.labels);
        parts.put("fresh.weights", &self.weights);
        parts.put::<f32>("fresh.numbers", bytemuck::cast_slice(&self.numbers));
    }

    pub fn load(archive: &Archive, posterior: &Posterior, features: &TreeFeatures) -> Result<Self> {
        let weights: Vec<f32> = archive.take("fresh.weights")?;
        sound("fresh.weights", weights.iter().all(|weight| (0.0..1e30).contains(weight)))?;
        let rows = weights.len();
        let floats =
            if posterior.config.loss.has_classes() { 0 } else { size_of::<GivenNumber>() / size_of::<f32>() };
        Ok(Self {
            values: archive.take_checked("fresh.values", rows * features.width(), |_| true)?,
            labels: archive.take_checked(
                "fresh.labels",
                rows * posterior.config.outputs(),
                f32::is_finite,
            )?,
            numbers: bytemuck::cast_slice(&archive.take_checked(
                "fresh.numbers",
                rows * floats,
                f32::is_finite,
            )?)
            .to_vec(),
            weights,
        })
    }
}
