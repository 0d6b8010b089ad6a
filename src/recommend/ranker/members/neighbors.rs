//! `Neighbors`, with each pair counted once, whatever its age. It also explains, and finds similar items.

use crate::recommend::neighbors::{ItemWeights, NEIGHBORS};
use crate::recommend::ranker::member::*;

#[derive(Clone)]
pub struct NeighborsMember {
    pub weights: Arc<ItemWeights>,
    sums: Accumulator,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let weights = match inputs.source {
        MemberSource::Load { archive, .. } => ItemWeights::load(archive, "links", log.items())?,
        _ => ItemWeights::fit(&log.binary_pairs(None), NEIGHBORS, inputs.job)?,
    };
    let member = NeighborsMember { weights: Arc::new(weights), sums: Accumulator::new(log.items()) };
    inputs.member(MemberKind::CoOccurrence, if log.times.is_some() { 0.5 } else { 1.0 }, member)
}

impl Member for NeighborsMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.sums.set_to_rows(&self.weights.matrix, query.items, &query.recency(None));
        best_new(&self.sums, PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        self.sums.get_all(items)
    }

    fn reasons(&self, query: &Query, item: u32) -> Vec<(u32, f32)> {
        self.weights.terms(query.items.iter().map(|&source| (source, 1.0)), item)
    }

    fn similar_items(&self, item: u32, job: &Job) -> Result<Vec<(u32, f32)>> {
        self.weights.similar(item, job)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.weights.matrix.save(parts, "links");
    }
}
