//! The figures that judge a classifier or a regressor.

use super::classes::{macro_average, ratio};
use super::scored::Scored;
use crate::loss::Loss;

/// Each metric by its name in the manual. It is None where labels that are all the same cannot give it.
type Summary = Vec<(&'static str, Option<f64>)>;

/// The log loss of always predicting the classes' own rates.
fn entropy(rates: impl IntoIterator<Item = f64>) -> f64 {
    rates.into_iter().filter(|&rate| rate > 0.0).map(|rate| -rate * rate.ln()).sum()
}

impl Scored {
    pub fn summary(&self) -> Summary {
        match (self.loss.has_classes(), self.outputs()) {
            (false, _) => self.of_numbers(),
            (true, 1) => self.of_two_classes(),
            (true, _) => self.of_many_classes(),
        }
    }

    fn mean_label(&self) -> f64 {
        self.weighted_mean(|row| self.labels[row])
    }

    fn calibration(&self, mean_label: f64) -> Option<f64> {
        ratio(self.weighted_mean(|row| self.prediction(row)), mean_label)
    }

    fn of_two_classes(&self) -> Summary {
        let (loss, rate) = (self.mean_loss(), self.mean_label());
        let areas = self.positive_curve().areas(|row| self.weights[row]);
        vec![
            (self.loss.metric(), Some(loss)),
            ("auc", areas.auc),
            ("average_precision", areas.average_precision),
            ("normalized_entropy", ratio(loss, entropy([rate, 1.0 - rate]))),
            ("accuracy", Some(self.weighted_mean(|row| self.hit(row)))),
            ("calibration", self.calibration(rate)),
            ("positive_rate", Some(rate)),
        ]
    }

    fn of_many_classes(&self) -> Summary {
        let (loss, classes) = (self.mean_loss(), self.by_class());
        vec![
            (self.loss.metric(), Some(loss)),
            ("auc", macro_average(classes.iter().map(|class| class.auc))),
            ("average_precision", macro_average(classes.iter().map(|class| class.average_precision))),
            ("normalized_entropy", ratio(loss, entropy(classes.iter().map(|class| class.rate)))),
            ("accuracy", Some(self.weighted_mean(|row| self.hit(row)))),
            ("balanced_accuracy", macro_average(classes.iter().map(|class| class.recall))),
        ]
    }

    fn of_numbers(&self) -> Summary {
        let mean = self.mean_label();
        let squared_error = self.weighted_mean(|row| self.error(row).powi(2));
        let variance = self.weighted_mean(|row| (mean - self.labels[row]).powi(2));
        let mut metrics = vec![
            ("rmse", Some(squared_error.sqrt())),
            ("mae", Some(self.weighted_mean(|row| self.error(row).abs()))),
            ("r2", ratio(squared_error, variance).map(|unexplained| 1.0 - unexplained)),
        ];
        // The squared error is there already, as its root.
        metrics.extend((self.loss != Loss::Squared).then(|| (self.loss.metric(), Some(self.mean_loss()))));
        metrics.extend([("calibration", self.calibration(mean)), ("mean", Some(mean))]);
        metrics
    }
}
