//! Demographic filtering: what the users have whose side features are like those of a query's user.

use crate::recommend::log::SideFeatures;
use crate::recommend::ranker::member::*;
use crate::recommend::ranker::tfidf::{FEATURE_COLUMNS, ITEMS_A_TOKEN, tfidf};
use crate::runtime::ObjectPool;

/// Added to the divisor of a share, so that a token that few users have cannot give a high one.
const PRIOR_USERS: f32 = 10.0;

#[derive(Clone)]
struct PeersMember {
    features: Arc<SideFeatures>,
    /// Each user's.
    vectors: Arc<Pairs>,
    /// For each token, the items that its users have most, with the share of them who do.
    favourites: Arc<Pairs>,
    sums: Accumulator,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some(features) = log.data.users.features.clone().map(Arc::new) else { return Ok(None) };
    let vectors = Arc::new(tfidf(&features));
    let by_token = vectors.transposed(inputs.job)?;
    let pairs = log.binary_pairs(log.half_life());
    let spare = ObjectPool::default();
    let favourites = Arc::new(Pairs::from_rows(by_token.rows(), log.items(), |token| {
        let active = by_token.row(token).iter().filter(|&&user| !pairs.row(user as usize).is_empty());
        let each = (active.clone().count() as f32 + PRIOR_USERS).recip();
        let best = |shares: &mut Accumulator| {
            shares.clear();
            active.for_each(|&user| shares.add_row(&pairs, user, each));
            let items = shares.best(ITEMS_A_TOKEN, |_, share| share, |_| true);
            items.into_iter().map(|item| (item, shares.get(item))).collect()
        };
        spare.lend(|| Accumulator::new(log.items()), best)
    }));
    let member = PeersMember { features, vectors, favourites, sums: Accumulator::new(log.items()) };
    inputs.member(MemberKind::SideFeatures, 0.5, member)
}

impl Member for PeersMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.sums.clear();
        for (token, weight) in query.user.into_iter().flat_map(|user| self.vectors.entries_of(user)) {
            self.sums.add_row(&self.favourites, token, weight);
        }
        best_new(&self.sums, PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        self.sums.get_all(items)
    }

    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        for column in self.features.table.quantities().take(FEATURE_COLUMNS) {
            let value = query.user.map_or(f32::NAN, |user| self.features.number(column, user));
            features.add_constant(format_args!("value.{}", column.name), value);
        }
    }
}
