//! Whether one model beats another by more than chance, by the Poisson bootstrap.

use rayon::prelude::*;

use super::roc::RocCurve;
use super::summary::Scored;
use crate::error::{Result, ensure};
use crate::hash::{Purpose, combine, unit};
use crate::runtime::{Job, in_order};

/// Ten then lie beyond each end of the interval. More would steady its ends, and each costs a pass over the rows.
const REPLICATES: usize = 400;
/// The chances of a Poisson number of mean 1 being at most 0, 1, 2 and so on.
const POISSON: [f32; 8] =
    [0.367_879, 0.735_759, 0.919_699, 0.981_012, 0.996_34, 0.999_406, 0.999_917, 0.999_99];

/// A number by its name in the manual, such as `auc_difference_low`. None if the rows cannot give it.
type NamedFigure = (String, Option<f64>);

/// A metric's difference between two models, and the ends of its 95% interval.
fn with_interval(metric: &str, estimate: Option<f64>, mut replicates: Vec<f64>) -> [NamedFigure; 3] {
    replicates.sort_by(f64::total_cmp);
    // 2.5% on each side.
    let tail = replicates.len() / 40;
    let (low, high) = (replicates.get(tail).copied(), replicates.iter().nth_back(tail).copied());
    [("", estimate), ("_low", low), ("_high", high)]
        .map(|(end, value)| (format!("{metric}_difference{end}"), value))
}

impl Scored {
    /// Each replicate draws every row a Poisson number of times, the same for both models.
    pub fn compared_with(&self, other: &Self, job: &Job) -> Result<Vec<NamedFigure>> {
        ensure!(self.loss == other.loss, "the two models must have the same loss");
        ensure!(
            self.labels == other.labels,
            "the two models must score the same rows, with the same positive class"
        );
        let rows = self.labels.len();
        let losses = Vec::from_iter((0..rows).map(|row| self.row_loss(row) - other.row_loss(row)));
        let curves = self
            .loss
            .has_classes()
            .then(|| [self, other].map(|scored| RocCurve::of(&scored.scores, &scored.labels)));
        let differences = |weights: &[f64]| {
            let total: f64 = weights.iter().sum();
            let auc = |curve: &RocCurve| curve.areas(|row| weights[row]).auc;
            let loss =
                (total > 0.0).then(|| losses.iter().zip(weights).map(|(a, b)| a * b).sum::<f64>() / total);
            [loss, curves.as_ref().and_then(|[ours, theirs]| Some(auc(ours)? - auc(theirs)?))]
        };
        let replicates = in_order((0..REPLICATES).into_par_iter().map(|replicate| {
            job.check()?;
            let seed = Purpose::Replicate.seed(replicate as u64);
            let drawn = |(row, weight): (u64, &f64)| {
                let chance = unit(combine(seed, row));
                weight * POISSON.iter().filter(|&&below| below <= chance).count() as f64
            };
            Ok(differences(&Vec::from_iter((0..).zip(&self.weights).map(drawn))))
        }))?;
        let found = differences(&self.weights);
        let metrics = [self.loss.metric()].into_iter().chain(self.loss.has_classes().then_some("auc"));
        let of_metric =
            |place: usize| replicates.iter().filter_map(|differences| differences[place]).collect();
        Ok(metrics
            .enumerate()
            .flat_map(|(place, metric)| with_interval(metric, found[place], of_metric(place)))
            .collect())
    }
}
