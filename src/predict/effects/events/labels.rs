//! The labels and weights of observations, as the effects and the trees learn them.

use rayon::prelude::*;

use super::outcome::class_of;
use super::scales::{Excess, LabelScale};
use super::splitting::{Mixtures, Observation};
use crate::data::{TASK_ROWS, picked};
use crate::loss::{Link, Loss, MeanLoss, softmax_loss};
use crate::predict::effects::config::EffectsConfig;
use crate::runtime::Tasks;

/// The share of an observation's weight that is in a class.
#[derive(Clone, Copy)]
struct ClassShare {
    row: u32,
    class: u32,
    share: f32,
}

/// An event as the user gave it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct GivenNumber {
    pub label: f32,
    pub exposure: f32,
    pub weight: f32,
}

#[derive(Clone, Default)]
pub struct ObservedLabels {
    /// With one output, each observation's mean label, which is standard.
    means: Vec<f32>,
    /// With more, by row.
    shares: Vec<ClassShare>,
    /// In typical events, times the exposure in typical ones.
    pub weights: Vec<f32>,
    /// See [`Observation::events`].
    pub events: Vec<f32>,
    /// For numbers, one event of each observation, with the weight of all.
    pub numbers: Vec<GivenNumber>,
    /// For each class, what turns the weights back into the user's.
    users_units: Vec<f64>,
}

/// What turns observations into their labels.
pub struct LabelReader<'a> {
    pub config: &'a EffectsConfig,
    pub mixtures: &'a Mixtures,
    pub scale: LabelScale,
    /// See [`super::scales::WeightScale::units`].
    pub units: &'a [f64],
}

impl LabelReader<'_> {
    /// `exposure_of` takes an observation's row.
    pub fn read(&self, list: &[Observation], exposure_of: impl Fn(u32) -> f32) -> ObservedLabels {
        let each = || list.par_iter().with_min_len(TASK_ROWS);
        let mut all = ObservedLabels {
            weights: each().map(|observation| observation.drawn.weight).collect_vec(),
            events: each().map(|observation| observation.events).collect_vec(),
            users_units: self.units.to_vec(),
            ..ObservedLabels::default()
        };
        all.users_units[0] /= f64::from(self.config.negative_rate);
        let mean = |observation: &Observation| {
            let labels = self.mixtures.labels_of(observation).iter();
            labels
                .map(|part| f64::from(part.label) * f64::from(part.weight / observation.drawn.weight))
                .sum::<f64>()
        };
        if self.config.outputs() > 1 {
            for (row, observation) in (0..).zip(list) {
                all.shares.extend(self.mixtures.labels_of(observation).iter().map(|part| ClassShare {
                    row,
                    class: class_of(part.label, self.units.len()) as u32,
                    share: part.weight / observation.drawn.weight,
                }));
            }
        } else if self.config.loss.has_classes() {
            all.means = each().map(|observation| mean(observation).min(1.0) as f32).collect_vec();
        } else {
            for (observation, weight) in list.iter().zip(&mut all.weights) {
                let exposure = exposure_of(observation.row);
                all.numbers.push(GivenNumber { label: observation.drawn.label, exposure, weight: *weight });
                all.means.push(self.scale.standard(mean(observation), exposure));
                *weight *= (f64::from(exposure) / self.scale.exposure) as f32;
            }
        }
        all
    }
}

impl ObservedLabels {
    pub fn select(&self, rows: &[u32]) -> Self {
        let shares_of = |(place, &row): (u32, &u32)| {
            let own = &self.shares_of_first(row as usize + 1)[self.shares_of_first(row as usize).len()..];
            own.iter().map(move |&share| ClassShare { row: place, ..share })
        };
        Self {
            means: picked(&self.means, rows),
            shares: (0..).zip(rows).flat_map(shares_of).collect(),
            weights: picked(&self.weights, rows),
            events: picked(&self.events, rows),
            numbers: picked(&self.numbers, rows),
            users_units: self.users_units.clone(),
        }
    }

    fn shares_of_first(&self, rows: usize) -> &[ClassShare] {
        &self.shares[..self.shares.partition_point(|share| (share.row as usize) < rows)]
    }

    /// What an output learns from the first `rows`. With several, that is its class's share of each weight.
    pub fn of_output(&self, output: usize, rows: usize) -> Vec<f32> {
        if self.shares.is_empty() {
            return self.means[..rows].to_vec();
        }
        let mut labels = vec![0.0; rows];
        for share in self.shares_of_first(rows).iter().filter(|share| share.class as usize == output) {
            labels[share.row as usize] = (labels[share.row as usize] + share.share).min(1.0);
        }
        labels
    }

    /// For numbers, given that of the earlier rows, and those of these that were learned with other labels.
    pub fn excess(&self, before: Excess, outliers: impl Iterator<Item = (usize, f32)>) -> Excess {
        let mut learned = self.means.clone();
        outliers.for_each(|(row, label)| learned[row] = label);
        before.with(&self.means, &learned, &self.weights)
    }

    /// The outputs by the falling weight of their classes.
    pub fn commonest_outputs(&self, outputs: usize) -> Vec<usize> {
        let mut totals = vec![0.0; outputs];
        for share in &self.shares {
            totals[share.class as usize] += f64::from(share.share * self.weights[share.row as usize]);
        }
        let mut order = Vec::from_iter(0..outputs);
        order.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
        order
    }

    /// The loss of the first observations under these final scores, by the user's labels and weights.
    pub fn mean_loss(&self, config: &EffectsConfig, scale: LabelScale, scores: &[f32]) -> MeanLoss {
        match (config.outputs(), config.loss.link()) {
            (1, Link::Logit) => self.loss_of_two_classes(config.loss, scores),
            (1, _) => self.loss_of_numbers(config.loss, scale, scores),
            (outputs, _) => self.loss_of_classes(outputs, scores),
        }
    }

    fn loss_of_two_classes(&self, loss: Loss, scores: &[f32]) -> MeanLoss {
        let mut mean = MeanLoss::default();
        for (class, &unit) in [0.0, 1.0].into_iter().zip(&self.users_units) {
            let in_class = |(label, weight): (&f32, &f32)| weight * (1.0 - (label - class).abs());
            let weights = Vec::from_iter(self.means[..scores.len()].iter().zip(&self.weights).map(in_class));
            let mut of_class = MeanLoss::default();
            loss.add_rows(&mut of_class, scores, &vec![class; scores.len()], &weights);
            mean += of_class.times(unit);
        }
        mean
    }

    fn loss_of_numbers(&self, loss: Loss, scale: LabelScale, scores: &[f32]) -> MeanLoss {
        let mut mean = MeanLoss::default();
        for ((&score, &standard), given) in scores.iter().zip(&self.means).zip(&self.numbers) {
            let rate = scale.centre + scale.unit * f64::from(standard);
            let sum = f64::from(given.exposure) * loss.value(score.into(), rate as f32);
            mean += MeanLoss { sum, weight: 1.0 }.times(given.weight.into());
        }
        mean.times(self.users_units[0])
    }

    fn loss_of_classes(&self, outputs: usize, scores: &[f32]) -> MeanLoss {
        let mut mean = MeanLoss::default();
        let mut of_row = Vec::new();
        for &ClassShare { row, class, share } in self.shares_of_first(scores.len() / outputs) {
            let (row, class) = (row as usize, class as usize);
            of_row.clear();
            of_row.extend(scores[row * outputs..][..outputs].iter().copied().map(f64::from));
            let weight = f64::from(share * self.weights[row]) * self.users_units[class];
            mean += MeanLoss { sum: softmax_loss(&of_row, class), weight: 1.0 }.times(weight);
        }
        mean
    }
}
