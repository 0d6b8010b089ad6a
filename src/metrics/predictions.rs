//! Scores for another library's predictions, so that they are judged as a model's are.

use crate::error::{Result, ensure};
use crate::loss::{Link, Loss};

/// Its square still fits a float.
const MAX_PREDICTION: f64 = 1e30;
/// How far from 1 a row's probabilities may sum. Those that were rounded for a file pass.
const SUM_TOLERANCE: f64 = 0.01;

/// The score for each row's expected label.
pub fn scores_of_means(loss: Loss, means: &[f64]) -> Result<Vec<f64>> {
    let link = loss.link();
    let range = match link {
        Link::Identity => "-1e30 to 1e30",
        Link::Log => "0 to 1e30, or else be measured by loss='squared'",
        Link::Logit => "0 to 1; pass probabilities, not logits, or for a regressor's numbers loss='squared'",
    };
    let score_of = |(row, &mean): (usize, &f64)| {
        let score = link.score(mean);
        ensure!(
            mean.abs() <= MAX_PREDICTION && !score.is_nan(),
            "the prediction for row {row} is {mean:?}, and must be from {range}"
        );
        Ok(score)
    };
    means.iter().enumerate().map(score_of).collect()
}

/// The scores for rows that have a probability for each of two or more `classes`.
pub fn scores_of_probabilities(probabilities: &[f64], classes: usize) -> Result<Vec<f64>> {
    ensure!(classes >= 2, "expected the probabilities of two or more classes");
    for (row, chances) in probabilities.chunks(classes).enumerate() {
        for chance in chances {
            ensure!(
                (0.0..=1.0).contains(chance),
                "row {row} has the probability {chance:?}, which must be from 0 to 1; pass probabilities, not logits"
            );
        }
        let sum: f64 = chances.iter().sum();
        ensure!(
            (sum - 1.0).abs() <= SUM_TOLERANCE,
            "the probabilities of row {row} sum to {sum:.4}, not 1; pass a column for every class, and divide \
             each row by its sum"
        );
    }
    Ok(match classes {
        2 => probabilities.chunks_exact(2).map(|pair| Link::Logit.score(pair[1])).collect(),
        _ => probabilities.iter().map(|chance| chance.ln()).collect(),
    })
}
