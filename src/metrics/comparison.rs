//! Whether one model beats another by more than chance, by the Poisson bootstrap.

use rayon::prelude::*;

use super::classes::{macro_average, ratio};
use super::roc::RocCurve;
use super::scored::Scored;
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

/// A metric of one model, with all the work done that does not depend on the rows' weights.
enum PreparedMetric {
    Mean(Vec<f64>),
    RootOfMean(Vec<f64>),
    MeanAuc(Vec<RocCurve>),
}

impl PreparedMetric {
    /// `total` is the sum of the weights.
    fn weighed(&self, weights: &[f64], total: f64) -> Option<f64> {
        let mean = |terms: &[f64]| ratio(terms.iter().zip(weights).map(|(a, b)| a * b).sum(), total);
        match self {
            Self::Mean(terms) => mean(terms),
            Self::RootOfMean(terms) => mean(terms).map(f64::sqrt),
            Self::MeanAuc(curves) => {
                macro_average(curves.iter().map(|curve| curve.areas(|row| weights[row]).auc))
            }
        }
    }
}

impl Scored {
    /// The metrics that are compared, by name.
    fn prepared_metrics(&self) -> [(&'static str, PreparedMetric); 3] {
        let each_row = |term: &dyn Fn(usize) -> f64| Vec::from_iter((0..self.rows()).map(term));
        let loss = (self.loss.metric(), PreparedMetric::Mean(each_row(&|row| self.row_loss(row))));
        if self.loss.has_classes() {
            let accuracy = PreparedMetric::Mean(each_row(&|row| self.hit(row)));
            return [loss, ("auc", PreparedMetric::MeanAuc(self.curves())), ("accuracy", accuracy)];
        }
        let rmse = PreparedMetric::RootOfMean(each_row(&|row| self.error(row).powi(2)));
        let mae = PreparedMetric::Mean(each_row(&|row| self.error(row).abs()));
        [loss, ("rmse", rmse), ("mae", mae)]
    }

    /// Each replicate draws every row a Poisson number of times, the same for both models.
    pub fn compared_with(&self, other: &Self, job: &Job) -> Result<Vec<NamedFigure>> {
        ensure!(self.loss == other.loss, "the two models must have the same loss");
        ensure!(
            self.labels == other.labels,
            "the two models must score the same rows, with the same classes in the same order"
        );
        let (ours, theirs) = (self.prepared_metrics(), other.prepared_metrics());
        let differences = |weights: &[f64]| {
            let total = weights.iter().sum();
            let difference = |((_, ours), (_, theirs)): (&(_, PreparedMetric), &(_, PreparedMetric))| {
                Some(ours.weighed(weights, total)? - theirs.weighed(weights, total)?)
            };
            Vec::from_iter(ours.iter().zip(&theirs).map(difference))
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
        let of_metric =
            |place: usize| replicates.iter().filter_map(|differences| differences[place]).collect();
        let figures =
            |(place, (metric, _)): (usize, &(&str, _))| with_interval(metric, found[place], of_metric(place));
        Ok(ours.iter().enumerate().flat_map(figures).collect())
    }
}
