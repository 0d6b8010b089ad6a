//! Content-based filtering: items whose side features are like those of a query's items.

use std::collections::HashMap;

use crate::data::Key;
use crate::recommend::log::SideFeatures;
use crate::recommend::ranker::member::*;
use crate::recommend::ranker::tfidf::{FEATURE_COLUMNS, ITEMS_A_TOKEN, tfidf};

/// Items are looked up by so many of a profile's strongest tokens. More would find a few more, and take longer.
const LOOKUP_TOKENS: usize = 48;

#[derive(Clone)]
struct ContentMember {
    features: Arc<SideFeatures>,
    /// Each item's.
    vectors: Arc<Pairs>,
    /// Two inverted indexes: each token's most popular items, and some of those that have no events.
    postings: Arc<[Pairs; 2]>,
    half_life: Option<f64>,
    /// The sum of the vectors of the query's items.
    profile: Accumulator,
    found: Accumulator,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some(features) = log.data.items.features.clone().map(Arc::new) else { return Ok(None) };
    let vectors = Arc::new(tfidf(&features));
    let by_token = vectors.transposed(inputs.job)?;
    let users = |item: u32| log.item_users[item as usize];
    let postings = [false, true].map(|is_cold| {
        Pairs::from_rows(by_token.rows(), by_token.columns, |token| {
            let items = by_token.entries_of(token as u32).filter(|&(item, _)| (users(item) == 0) == is_cold);
            let mut items = Vec::from_iter(items);
            items.sort_by(|a, b| users(b.0).cmp(&users(a.0)).then(b.1.total_cmp(&a.1)));
            items.truncate(ITEMS_A_TOKEN);
            items
        })
    });
    let [profile, found] = [vectors.columns, log.items()].map(Accumulator::new);
    let member = ContentMember {
        features,
        vectors,
        postings: postings.into(),
        half_life: log.half_life(),
        profile,
        found,
    };
    inputs.member(MemberKind::SideFeatures, 0.5, member)
}

impl ContentMember {
    fn dot(&self, profile: &Accumulator, item: u32) -> f32 {
        self.vectors.entries_of(item).map(|(token, weight)| weight * profile.get(token)).sum()
    }

    /// Each of `others`, with its cosine with `item`.
    fn cosines(&self, item: u32, others: &[u32]) -> Vec<(u32, f32)> {
        let mut vector = Accumulator::new(self.vectors.columns);
        vector.add_row(&self.vectors, item, 1.0);
        others.iter().map(|&other| (other, self.dot(&vector, other))).collect()
    }
}

impl Member for ContentMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.profile.set_to_rows(&self.vectors, query.items, &query.recency(self.half_life));
        let mut proposals = Vec::new();
        for postings in &*self.postings {
            let has_items = |token: u32| !postings.row(token as usize).is_empty();
            let mut tokens = self.profile.best(LOOKUP_TOKENS, |_, weight| weight, has_items);
            tokens.sort_unstable();
            self.found.set_to_rows(postings, &tokens, &self.profile.get_all(&tokens));
            proposals.extend(best_new(&self.found, FEW_PROPOSALS, query));
        }
        proposals
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| self.dot(&self.profile, item)).collect()
    }

    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let side = &self.features;
        let recency = query.recency(self.half_life);
        let total: f32 = recency.iter().sum();
        // The share of the query's items that are in the candidate's category, or in the best of them.
        for column in side.table.categories().take(FEATURE_COLUMNS) {
            let mut shares: HashMap<Key, f32> = HashMap::new();
            for (&item, weight) in query.items.iter().zip(&recency) {
                side.tokens(column, item)
                    .iter()
                    .for_each(|&key| *shares.entry(key).or_default() += weight / total);
            }
            let share = |key| shares.get(key).copied().unwrap_or(0.0);
            let best_share = |item| side.tokens(column, item).iter().map(share).fold(f32::NAN, f32::max);
            features.add(format_args!("share.{}", column.name), best_share);
        }
        for column in side.table.quantities().take(FEATURE_COLUMNS) {
            let number = |item: u32| side.number(column, item);
            let mut own =
                Vec::from_iter(query.items.iter().map(|&item| number(item)).filter(|own| !own.is_nan()));
            own.sort_unstable_by(f32::total_cmp);
            let median = own.get(own.len() / 2).copied().unwrap_or(f32::NAN);
            features.add(format_args!("value.{}", column.name), number);
            features.add(format_args!("over_median.{}", column.name), |item| number(item) - median);
        }
    }

    fn reasons(&mut self, query: &Query, item: u32) -> Vec<(u32, f32)> {
        self.cosines(item, query.items).into_iter().filter(|&(_, cosine)| cosine > 0.0).collect()
    }

    fn similar_items(&self, item: u32, _: &Job) -> Result<Vec<(u32, f32)>> {
        let mut others = Vec::new();
        for &token in self.vectors.row(item as usize) {
            others.extend(self.postings.iter().flat_map(|postings| postings.row(token as usize)));
        }
        others.sort_unstable();
        others.dedup();
        Ok(self.cosines(item, &others))
    }
}
