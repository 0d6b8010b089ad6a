//! What a model's best choices would have earned, from a log of other choices with their propensities.
//!
//! It is the doubly robust estimate of Dudík, Langford and Li 2011, "Doubly Robust Policy Evaluation and Learning":
//! the model's own prediction for its best candidate, corrected by its errors wherever the log chose that one.

use serde::Serialize;

use crate::error::{Result, counted, ensure};

/// The standard errors on each side of a 95% interval.
const INTERVAL_ERRORS: f64 = 1.96;
/// The mean weight of a sound log is hardly ever this many standard errors from 1, though the weights are skewed.
const IMPLAUSIBLE_ERRORS: f64 = 5.0;
/// Propensities that were rounded may move the mean weight this far from 1, however long the log is.
const ROUNDING: f64 = 0.01;
/// A mean of fewer is too far from normal for its interval.
const LEAST_EFFECTIVE_DECISIONS: f64 = 30.0;

pub struct LoggedChoice {
    /// The row of the candidate that was chosen.
    pub row: usize,
    pub propensity: f64,
    pub reward: f64,
}

#[derive(Serialize)]
pub struct ChoiceSummary {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// The mean reward of the log's own choices.
    pub logged: f64,
    pub decisions: usize,
    /// How many decisions of equal weight would tell as much.
    pub effective_decisions: f64,
    /// In standard errors, how far the rewards follow the predictions more than those say. A model that has
    /// learned these very rewards has much of it.
    pub hindsight: f64,
}

struct Decision {
    /// The predictions for the model's best candidate, and for the logged one.
    best: f64,
    predicted: f64,
    reward: f64,
    /// The model's chance of the logged choice, over the log's.
    weight: f64,
}

/// A mean, with its standard error.
#[derive(Clone, Copy)]
struct Estimate {
    mean: f64,
    error: f64,
    count: f64,
}

impl Estimate {
    fn of(terms: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = terms.len() as f64;
        let mean = terms.clone().sum::<f64>() / count;
        Self { mean, error: terms.map(|term| (term - mean).powi(2)).sum::<f64>().sqrt() / count, count }
    }

    /// One end of its interval, had one term been further that way by `unseen`. Rare, large terms are often missing from a
    /// sample, and so from its spread. Fay and Feuer 1997 widen the interval of a weighted rate in the same way.
    fn end(self, errors: f64, unseen: f64) -> f64 {
        let shift = unseen / self.count;
        self.mean + shift + errors * self.error.hypot(shift)
    }
}

/// The highest prediction among a decision's candidates, and how many have it.
#[derive(Clone, Copy)]
struct Best {
    prediction: f64,
    ties: f64,
}

fn best_of_each(decisions: usize, of_rows: &[u32], predictions: &[f64]) -> Vec<Best> {
    let mut all = vec![Best { prediction: f64::NEG_INFINITY, ties: 0.0 }; decisions];
    for (&decision, &prediction) in of_rows.iter().zip(predictions) {
        let best = &mut all[decision as usize];
        if prediction > best.prediction {
            *best = Best { prediction, ties: 1.0 };
        } else if prediction == best.prediction {
            best.ties += 1.0;
        }
    }
    all
}

impl Decision {
    /// The model chooses evenly among the candidates that tie.
    fn new(best: Best, predicted: f64, choice: &LoggedChoice) -> Self {
        let chance = if predicted == best.prediction { best.ties.recip() } else { 0.0 };
        Self { best: best.prediction, predicted, reward: choice.reward, weight: chance / choice.propensity }
    }

    /// What a reward adds to the prediction for the best candidate.
    fn correction(&self, reward: f64) -> f64 {
        self.weight * (reward - self.predicted)
    }
}

fn extremes(numbers: impl Iterator<Item = f64>) -> [f64; 2] {
    numbers.fold([f64::INFINITY, f64::NEG_INFINITY], |[least, most], new| [least.min(new), most.max(new)])
}

/// Refuses weights that cannot support an estimate, and returns the effective decisions.
fn check_overlap(decisions: &[Decision]) -> Result<f64> {
    let weights = || decisions.iter().map(|decision| decision.weight);
    let [_, heaviest] = extremes(weights());
    let shares = || weights().filter(|&weight| weight > 0.0).map(|weight| weight / heaviest);
    let effective = shares().sum::<f64>().powi(2) / shares().map(|share| share * share).sum::<f64>().max(1.0);
    ensure!(
        effective >= LEAST_EFFECTIVE_DECISIONS,
        "too few effective decisions: the log chose the model's best candidate in {} of {}, which with their propensities \
         tell as much as {:.0} equal ones, and {LEAST_EFFECTIVE_DECISIONS} are needed; log more, or with a higher floor",
        counted(shares().count()),
        counted(decisions.len()),
        effective.floor()
    );
    // Where every best candidate had a chance, and the propensities are true, the weights' expected mean is 1.
    let weight = Estimate::of(weights());
    ensure!(
        weight.end(IMPLAUSIBLE_ERRORS, heaviest) >= 1.0 - ROUNDING,
        "too little overlap: by their propensities, the logged choices stand for only {:.0}% of the model's. In the other \
         decisions its best candidate had next to no chance, or the propensities are too high; log with a floor above 0",
        100.0 * weight.mean
    );
    ensure!(
        weight.end(-IMPLAUSIBLE_ERRORS, 0.0) <= 1.0 + ROUNDING,
        "the propensities are too low: by them, the logged choices stand for {:.0}% of the model's. Log the chance with \
         which each choice was drawn, and keep the decisions that earned nothing",
        100.0 * weight.mean
    );
    Ok(effective)
}

/// The covariance of the errors with the predictions, in its standard errors.
fn hindsight(decisions: &[Decision]) -> f64 {
    let error = |decision: &Decision| decision.reward - decision.predicted;
    let usual_error = Estimate::of(decisions.iter().map(error)).mean;
    let usual = Estimate::of(decisions.iter().map(|decision| decision.predicted)).mean;
    let product = |decision| (error(decision) - usual_error) * (decision.predicted - usual);
    let covariance = Estimate::of(decisions.iter().map(product));
    covariance.mean / covariance.error.max(f64::MIN_POSITIVE)
}

/// Each candidate has the number of its decision in `of_rows`, and a prediction. Each decision has one of the
/// `choices`. `are_classes` says that the rewards are 0 or 1.
pub fn choice_summary(
    of_rows: &[u32],
    predictions: &[f64],
    choices: &[LoggedChoice],
    are_classes: bool,
) -> Result<ChoiceSummary> {
    let count = choices.len();
    let is_own = |(number, choice): (u32, &LoggedChoice)| of_rows.get(choice.row) == Some(&number);
    ensure!(
        predictions.len() == of_rows.len()
            && of_rows.iter().all(|&number| (number as usize) < count)
            && (0..).zip(choices).all(is_own),
        "expected a prediction for each candidate, and a choice for each decision"
    );
    let decision =
        |(best, choice): (Best, &LoggedChoice)| Decision::new(best, predictions[choice.row], choice);
    let decisions =
        Vec::from_iter(best_of_each(count, of_rows, predictions).into_iter().zip(choices).map(decision));
    let effective_decisions = check_overlap(&decisions)?;

    let rewards = || decisions.iter().map(|decision| decision.reward);
    let value =
        Estimate::of(decisions.iter().map(|decision| decision.best + decision.correction(decision.reward)));
    let possible = if are_classes { [0.0, 1.0] } else { extremes(rewards()) };
    let corrections =
        decisions.iter().flat_map(|decision| possible.map(|reward| decision.correction(reward)));
    let [worst, best] = extremes(corrections.chain([0.0]));
    let bounded = |value: f64| if are_classes { value.clamp(0.0, 1.0) } else { value };
    Ok(ChoiceSummary {
        value: bounded(value.mean),
        low: bounded(value.end(-INTERVAL_ERRORS, worst)),
        high: bounded(value.end(INTERVAL_ERRORS, best)),
        logged: Estimate::of(rewards()).mean,
        decisions: count,
        effective_decisions,
        hindsight: hindsight(&decisions),
    })
}
