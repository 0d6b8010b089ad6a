//! More than two classes: a row has a score for each, and their softmax is its probabilities.

use super::Loss;
use crate::math::MAX_LOGIT;

/// How many scores a row has. A regressor has no classes, and two classes share one logit.
pub fn outputs(classes: usize) -> usize {
    if classes > 2 { classes } else { 1 }
}

/// Each score less the largest. It is clipped as a logit is, so that no probability is exactly 0.
fn below_largest(scores: &[f64]) -> impl Fn(f64) -> f64 + use<> {
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    move |score| (score - largest).clamp(-f64::from(MAX_LOGIT), 0.0)
}

/// Turns one row's scores into its probabilities.
pub fn softmax(scores: &mut [f64]) {
    let gap = below_largest(scores);
    scores.iter_mut().for_each(|score| *score = gap(*score).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|share| *share /= total);
}

/// The log loss of one row, whose label is the class at that place among its scores.
pub fn softmax_loss(scores: &[f64], class: usize) -> f64 {
    let gap = below_largest(scores);
    scores.iter().map(|&score| gap(score).exp()).sum::<f64>().ln() - gap(scores[class])
}

impl Loss {
    /// Turns scores, `outputs` for each row, into predictions: expected labels, or probabilities.
    pub fn means(self, mut scores: Vec<f64>, outputs: usize) -> Vec<f64> {
        if outputs > 1 {
            scores.chunks_mut(outputs).for_each(softmax);
        } else {
            let link = self.link();
            scores.iter_mut().for_each(|score| *score = link.mean(*score));
        }
        scores
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loss_is_that_of_the_probabilities_at_any_scale() {
        for scores in [[0.3, -1.0, 2.0], [1e6, -1e6, 0.0]] {
            let chances = Loss::Logistic.means(scores.to_vec(), 3);
            assert!((chances.iter().sum::<f64>() - 1.0).abs() < 1e-12);
            for (class, chance) in chances.iter().enumerate() {
                assert!((softmax_loss(&scores, class) + chance.ln()).abs() < 1e-12);
            }
        }
    }
}
