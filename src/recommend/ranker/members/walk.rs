//! A random walk from a query's items to their users, and on to those users' items. It is RP3β: Paudel et al.,
//! "Updatable, Accurate, Diverse, and Scalable Recommendations for Interactive Applications" (2017).

use crate::data::Pair;
use crate::hash::{combine, unit};
use crate::recommend::ranker::member::*;
use crate::simd::prefetch_all;

/// A step from an item, and a step to one, count its number of users to these powers. The second is the paper's
/// −β. Nearer 0, the popular items would lead every list.
const FROM_POWER: f32 = -0.7;
const TO_POWER: f32 = -0.3;
/// An item with more users than this is walked through a sample of them, and the last step goes on from just the
/// nearest users. Both trade the walk's precision for a bound on a query's time.
const MOST_USERS: f32 = 500.0;
const NEAREST_USERS: usize = 150;

#[derive(Clone)]
struct WalkMember {
    /// With each value over its user's total, and made up for the users who were not sampled.
    by_item: Arc<Pairs>,
    /// With each value damped by its item's popularity.
    by_user: Arc<Pairs>,
    /// What brings a sum over an item's sampled users to its score.
    item_scales: Arc<[f32]>,
    half_life: Option<f64>,
    /// The weight of each user reached, and the score of each item by the nearest of them.
    users: Accumulator,
    items: Accumulator,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let pairs = log.binary_pairs(log.half_life());
    inputs.job.check()?;
    let user_totals = pairs.row_sums();
    let item_totals = pairs.column_sums();
    let powers = |power| Vec::from_iter(item_totals.iter().map(|total| total.max(1.0).powf(power)));
    let from = powers(FROM_POWER);
    let to = powers(TO_POWER);
    let shares = Vec::from_iter(log.item_users.iter().map(|&users| (MOST_USERS / users as f32).min(1.0)));
    let sampled = pairs.filter_map(|Pair { row, column, value }| {
        let share = shares[column as usize];
        let step = value * from[column as usize] / (share * user_totals[row as usize].max(1.0));
        (share == 1.0 || unit(combine(column.into(), row.into())) < share).then_some(step)
    });
    let member = WalkMember {
        by_item: sampled.transposed(inputs.job)?.into(),
        by_user: pairs.filter_map(|pair| Some(pair.value * to[pair.column as usize])).into(),
        item_scales: to.iter().zip(shares).map(|(to, share)| to / share).collect(),
        half_life: log.half_life(),
        users: Accumulator::new(pairs.rows()),
        items: Accumulator::new(pairs.columns),
    };
    inputs.member(MemberKind::CoOccurrence, if log.times.is_some() { 0.25 } else { 1.0 }, member)
}

impl Member for WalkMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.users.set_to_rows(&self.by_item, query.items, &query.recency(self.half_life));
        let mut nearest = self.users.best(NEAREST_USERS, |_, weight| weight, |_| true);
        nearest.sort_unstable();
        self.items.set_to_rows(&self.by_user, &nearest, &self.users.get_all(&nearest));
        best_new(&self.items, PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        self.items.get_all(items)
    }

    /// For the candidates alone it can afford the score by all the users reached.
    fn add_features(&self, _: &Query, scores: MemberScores, features: &mut FeatureMatrix) {
        let users_of = |item: u32| self.by_item.row(item as usize);
        features.items.iter().for_each(|&item| prefetch_all(users_of(item)));
        features.add("full_score", |item| {
            let sum: f32 = users_of(item).iter().map(|&user| self.users.get(user)).sum();
            sum * self.item_scales[item as usize] / scores.scale
        });
    }
}
