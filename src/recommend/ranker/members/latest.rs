//! The weights of the member `neighbors`, applied to a query's last few items.

use super::neighbors::NeighborsMember;
use crate::recommend::neighbors::ItemWeights;
use crate::recommend::ranker::member::*;

/// What is left of an item's weight for each later item. Less would follow the very last one alone.
const DECAY: f32 = 0.7;
/// Earlier items would weigh under half a percent.
const ITEMS: usize = 16;

#[derive(Clone)]
struct LatestMember {
    weights: Arc<ItemWeights>,
    sums: Accumulator,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let neighbors = find_member::<NeighborsMember>(inputs.earlier);
    let Some(neighbors) = neighbors.filter(|_| inputs.log.times.is_some()) else { return Ok(None) };
    let member =
        LatestMember { weights: neighbors.weights.clone(), sums: Accumulator::new(inputs.log.items()) };
    inputs.member(MemberKind::CoOccurrence, 0.25, member)
}

impl Member for LatestMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        let mut last_events = Vec::from_iter(query.events_by_item().map(|events| events[events.len() - 1]));
        last_events.sort_by(|a, b| b.time.total_cmp(&a.time));
        self.sums.clear();
        let mut later = 0;
        for at_one_time in last_events.chunk_by(|a, b| a.time == b.time) {
            for event in at_one_time {
                self.sums.add_row(&self.weights.matrix, event.item, DECAY.powi(later as i32));
            }
            later += at_one_time.len();
            if later >= ITEMS {
                break;
            }
        }
        best_new(&self.sums, FEW_PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        self.sums.get_all(items)
    }
}
