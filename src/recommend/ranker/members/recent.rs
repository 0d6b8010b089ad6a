//! `Neighbors`, learned from and applied to events that decay.

use crate::recommend::neighbors::{ItemWeights, NEIGHBORS};
use crate::recommend::ranker::member::*;

#[derive(Clone)]
struct RecentMember {
    weights: Arc<ItemWeights>,
    half_life: f64,
    sums: Accumulator,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some(half_life) = log.half_life() else { return Ok(None) };
    let weights = match inputs.source {
        MemberSource::Load { archive, .. } => ItemWeights::load(archive, "recent_links", log.items())?,
        _ => ItemWeights::fit(&log.binary_pairs(Some(half_life)), NEIGHBORS, inputs.job)?,
    };
    let member = RecentMember { weights: Arc::new(weights), half_life, sums: Accumulator::new(log.items()) };
    inputs.member(MemberKind::CoOccurrence, 1.0, member)
}

impl Member for RecentMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.sums.set_to_rows(&self.weights.matrix, query.items, &query.recency(Some(self.half_life)));
        best_new(&self.sums, PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        self.sums.get_all(items)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.weights.matrix.save(parts, "recent_links");
    }
}
