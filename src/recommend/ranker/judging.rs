//! Fitting the trees, and keeping them only if no member alone does clearly better on held-out users.

use rayon::prelude::*;

use super::examples::{Examples, KEPT_NEGATIVES, List};
use super::members::{ByMember, Member};
use super::view::weighted;
use crate::error::Result;
use crate::hash::combine;
use crate::loss::Loss;
use crate::runtime::{Job, in_order};
use crate::trees::{self, BinnedFeature, BoostingParams, Forest, TreeParams};

/// With fewer hidden pairs found than this, trees would learn noise.
pub const LEAST_HITS: usize = 300;
const FOLDS: u64 = 5;
const BAGS: u64 = 2;
const BINS: usize = 63;
const BOOSTING: BoostingParams = BoostingParams {
    tree: TreeParams { leaves: 16, depth: 8, l2: 20.0, least_hessian: 10.0, rate: 0.1 },
    feature_share: 0.4,
    most_trees: 200,
    patience: 15,
    rival: f64::INFINITY,
    seed: 0,
};

/// What scores the candidates.
pub enum Judge {
    Trees {
        forest: Forest,
        bias: f32,
    },
    /// A sum of the members' scores.
    Weights(ByMember),
}

/// How early a list's new hits come, under some scores.
fn gain(examples: &Examples, list: &List, score: impl Fn(usize) -> f32) -> f64 {
    let new = || list.rows.clone().filter(|&row| !examples.rows[row].is_own);
    let misses = Vec::from_iter(new().filter(|&row| !examples.rows[row].is_hit).map(&score));
    let discount = |hit: f32| {
        let ahead = misses.iter().filter(|&&miss| miss >= hit).count() as f64 / f64::from(KEPT_NEGATIVES);
        (2.0 + ahead).log2().recip()
    };
    new().filter(|&row| examples.rows[row].is_hit).map(|row| discount(score(row))).sum::<f64>()
        / list.hidden as f64
}

/// By how many standard errors the gains of `other` exceed those of `own`.
fn lead(own: &[f64], other: &[f64]) -> f64 {
    let differences = own.iter().zip(other).map(|(own, other)| other - own);
    differences.clone().sum::<f64>()
        / (differences.map(|difference| difference * difference).sum::<f64>() + 1e-12).sqrt()
}

/// The weights of one member, with just enough of popularity to order the items that it leaves tied.
fn alone(member: Member) -> ByMember {
    const TIE_BREAKING: f32 = 1e-3;
    let mut weights = ByMember::default();
    weights[Member::Popular as usize] = TIE_BREAKING;
    weights[member as usize] = 1.0;
    weights
}

/// The sum of the members, or one of them, if it clearly beats the `gains` on these lists.
fn better_weights(examples: &Examples, lists: &[&List], gains: &[f64], mixed: ByMember) -> Option<ByMember> {
    const CLEAR_LEAD: f64 = 2.0;
    let members = Member::ALL.into_iter().filter(|&member| mixed[member as usize] > 0.0);
    let rivals =
        members.map(alone).chain([mixed]).map(|weights| (weights, gains_of(examples, lists, &weights)));
    let better = rivals.filter(|(_, theirs)| lead(gains, theirs) > CLEAR_LEAD);
    better.max_by(|a, b| a.1.iter().sum::<f64>().total_cmp(&b.1.iter().sum())).map(|(weights, _)| weights)
}

fn gains_of(examples: &Examples, lists: &[&List], weights: &ByMember) -> Vec<f64> {
    lists
        .par_iter()
        .map(|list| gain(examples, list, |row| weighted(&examples.rows[row].scaled, weights)))
        .collect()
}

/// A value for each row, from its list.
fn by_row<T: Clone>(examples: &Examples, value: impl Fn(&List) -> T) -> Vec<T> {
    examples.lists.iter().flat_map(|list| std::iter::repeat_n(value(list), list.rows.len())).collect()
}

/// `mixed` has the members' usual weights.
pub fn judge(examples: &Examples, mixed: ByMember, seed: u64, job: &Job) -> Result<Judge> {
    let hits = examples.hits();
    if hits < LEAST_HITS || hits == examples.rows.len() {
        let lists = Vec::from_iter(&examples.lists);
        let better = better_weights(examples, &lists, &gains_of(examples, &lists, &mixed), mixed);
        return Ok(Judge::Weights(better.unwrap_or(mixed)));
    }
    let count = examples.rows.len();
    let width = examples.features.len() / count;
    let column = |feature: usize| Vec::from_iter(examples.features[feature..].iter().step_by(width).copied());
    let binned: Vec<BinnedFeature> =
        (0..width).into_par_iter().map(|feature| BinnedFeature::new(&column(feature), BINS)).collect();
    let features = Vec::from_iter(&binned);
    let labels = Vec::from_iter(examples.rows.iter().map(|row| f32::from(row.is_hit)));
    // Rankings are judged user by user, so a user with many events must not outweigh the others.
    let weights = by_row(examples, |list| (list.hidden as f32).sqrt().recip());
    let odds = (hits as f32 / (count - hits) as f32).ln();
    let boosted = in_order((0..BAGS as usize).into_par_iter().map(|bag| {
        let boosting = BoostingParams { seed: combine(seed, bag as u64), ..BOOSTING };
        let is_held = by_row(examples, |list| list.draw % FOLDS == bag as u64);
        let rows = trees::TrainingSet {
            loss: Loss::Logistic,
            features: &features,
            labels: &labels,
            weights: &weights,
            is_held: &is_held,
        };
        boosting.run(&rows, (0..width).collect(), vec![odds; count], job)
    }))?;

    let mut forest = Forest::default();
    let mut held = Vec::new();
    let mut gains = Vec::new();
    for (bag, boosted) in (0..).zip(&boosted) {
        forest.absorb(&boosted.forest, (BAGS as f32).recip());
        let mut logits = &boosted.held_scores[..];
        for list in examples.lists.iter().filter(|list| list.draw % FOLDS == bag) {
            let own = logits.split_off(..list.rows.len()).expect("each held row has a logit");
            gains.push(gain(examples, list, |row| own[row - list.rows.start]));
            held.push(list);
        }
    }
    Ok(match better_weights(examples, &held, &gains, mixed) {
        Some(weights) => Judge::Weights(weights),
        None if forest.count() == 0 => Judge::Weights(mixed),
        None => Judge::Trees { forest, bias: odds + KEPT_NEGATIVES.ln() },
    })
}

#[cfg(test)]
mod tests {
    use super::super::examples::Row;
    use super::*;
    use crate::hash::unit;

    /// Lists in which only ALS knows the hits, and the trees see what `feature` makes of them.
    fn judged(lists: usize, feature: impl Fn(bool, f32) -> f32) -> Judge {
        let mut examples = Examples::default();
        for list in 0..lists {
            for row in 10 * list..10 * list + 10 {
                let draw = |stream: u64| unit(combine(stream, row as u64));
                let is_hit = draw(0) < 0.2;
                let score =
                    |member| if member == Member::Als { f32::from(is_hit) } else { draw(1 + member as u64) };
                examples.rows.push(Row { is_hit, is_own: false, scaled: Member::ALL.map(score) });
                examples.features.push(feature(is_hit, draw(99)));
            }
            examples.lists.push(List { draw: list as u64, hidden: 2, rows: 10 * list..10 * list + 10 });
        }
        judge(&examples, [1.0; 9], 0, &Job::default()).unwrap()
    }

    #[test]
    fn the_best_member_stands_in_for_trees_that_lose_to_it_or_lack_examples() {
        let is_als = |judge| matches!(judge, Judge::Weights(weights) if weights == alone(Member::Als));
        assert!(matches!(judged(2000, |is_hit, _| is_hit.into()), Judge::Trees { .. }));
        assert!(is_als(judged(2000, |is_hit, noise| f32::from(is_hit) + 3.0 * noise)));
        assert!(is_als(judged(60, |is_hit, _| is_hit.into())));
    }
}
