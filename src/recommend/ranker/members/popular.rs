//! The most popular items, and features of each item's popularity and trend.

use crate::rank::by_falling;
use crate::recommend::ranker::member::*;
use crate::recommend::ranker::trends::TREND_HALF_LIVES;

/// It proposes from so many items. A query that has had most of them has better evidence than popularity.
const TOP_ITEMS: usize = 200;
/// In horizons. Older items age with the log, which says nothing of them.
const MAX_AGE: f32 = 3.0;

#[derive(Clone)]
struct PopularMember {
    log: Arc<MemberLog>,
    popularity: Arc<[f32]>,
    top: Vec<u32>,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log.clone();
    let popularity = log.popularity();
    let top = by_falling(&popularity).into_iter().take(TOP_ITEMS).collect();
    // What sells now is evidence that the other members lack. What has always sold is not.
    let weight = if log.times.is_some() { 1.0 } else { 0.05 };
    inputs.member(MemberKind::Popularity, weight, PopularMember { log, popularity: popularity.into(), top })
}

impl Member for PopularMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        let count =
            if self.log.times.is_some() || query.items.is_empty() { PROPOSALS } else { FEW_PROPOSALS };
        self.top.iter().copied().filter(|&item| !query.has(item)).take(count).collect()
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| self.popularity[item as usize]).collect()
    }

    /// Sizes are over their means, which differ between the examples and the whole log.
    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let pairs = &self.log.data.pairs;
        let users = |item: u32| self.log.item_users[item as usize] as f32;
        let mean_users = pairs.count() as f32 / pairs.columns as f32;
        let length = query.items.len() as f32;
        let usual_log_users = query.items.iter().map(|&item| users(item).ln_1p()).sum::<f32>() / length;
        features.add_constant("query_length", length * pairs.rows() as f32 / pairs.count() as f32);
        features.add("users", |item| users(item) / mean_users);
        features.add("users_over_usual", |item| users(item).ln_1p() - usual_log_users);
        if self.log.times.is_some() {
            let trend = |item: u32| &self.log.trends[item as usize];
            for (place, half_life) in TREND_HALF_LIVES.iter().enumerate() {
                features.add(format_args!("users.{half_life}"), |item| trend(item).users[place]);
            }
            features.add("rise", |item| trend(item).rise);
            features.add("repeat_share", |item| trend(item).repeat_share);
            features.add("age", |item| trend(item).age.clamp(0.0, MAX_AGE));
            features.add("idle", |item| trend(item).idle);
        }
    }
}
