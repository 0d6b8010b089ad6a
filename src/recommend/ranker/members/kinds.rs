//! Kinds of event. Each is one more popularity, and one more reading of the query. The score is the popularity of the
//! wanted kinds.

use super::neighbors::NeighborsMember;
use crate::rank::by_falling;
use crate::recommend::log::{Kind, Step, decay};
use crate::recommend::neighbors::ItemWeights;
use crate::recommend::ranker::member::*;

/// In horizons, or windows: what is wanted now, and what is wanted for long.
const HALF_LIVES: [f64; 2] = [0.5, 4.0];
/// Added to the divisor of a kind's share of an item's events, so that a few cannot give a high one.
const PRIOR_EVENTS: f32 = 5.0;
/// A kind is read from a query's last so many steps of it.
const STEPS_READ: usize = 50;
/// It proposes from so many items.
const TOP_ITEMS: usize = 200;

/// Of each item, the events of one kind.
struct KindCounts {
    kind: Kind,
    /// Under each half-life, over those of the average item.
    faded: Vec<[f32; HALF_LIVES.len()]>,
    /// Their share of all its events.
    shares: Vec<f32>,
}

#[derive(Clone)]
struct KindsMember {
    counts: Arc<[KindCounts]>,
    wanted: Arc<[f32]>,
    top: Arc<[u32]>,
    neighbors: Arc<ItemWeights>,
    /// For each kind, the sum of the neighbours of the query's items of that kind.
    sums: Vec<Accumulator>,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some((plan, sequences)) = log.sequences().filter(|(plan, _)| !plan.kinds.is_empty()) else {
        return Ok(None);
    };
    let Some(neighbors) = find_member::<NeighborsMember>(inputs.earlier) else { return Ok(None) };
    let unit = log.time_unit().unwrap_or(f64::INFINITY);
    let faded =
        |step: &Step| HALF_LIVES.map(|half_life| decay(step.time, sequences.end, half_life * unit) as f32);
    let mut events = vec![0.0; log.items()];
    let mut wanted = vec![0.0; log.items()];
    for step in sequences.steps() {
        events[step.item as usize] += 1.0;
        wanted[step.item as usize] += f32::from(sequences.layout.aims.is_wanted(step.kind)) * faded(step)[0];
    }
    let count = |&kind: &Kind| {
        let mut counts =
            KindCounts { kind, faded: vec![[0.0; 2]; log.items()], shares: vec![0.0; log.items()] };
        let steps = sequences.steps().iter().filter(|step| step.kind == kind);
        let total = |nth: usize| steps.clone().map(|step| f64::from(faded(step)[nth])).sum::<f64>();
        let means = [0, 1].map(|nth| ((total(nth) + 1.0) / log.items() as f64) as f32);
        for step in steps {
            let item = step.item as usize;
            let weights = faded(step);
            counts.faded[item] = [0, 1].map(|nth| counts.faded[item][nth] + weights[nth] / means[nth]);
            counts.shares[item] += (events[item] + PRIOR_EVENTS).recip();
        }
        counts
    };
    let member = KindsMember {
        counts: plan.kinds.iter().map(count).collect(),
        top: by_falling(&wanted).into_iter().take(TOP_ITEMS).collect(),
        wanted: wanted.into(),
        neighbors: neighbors.weights.clone(),
        sums: vec![Accumulator::new(log.items()); plan.kinds.len()],
    };
    inputs.member(MemberKind::Popularity, if unit.is_finite() { 1.0 } else { 0.05 }, member)
}

impl Member for KindsMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        for (counts, sums) in self.counts.iter().zip(&mut self.sums) {
            let steps = query.steps.iter().rev().filter(|step| step.kind == counts.kind).take(STEPS_READ);
            let mut items = Vec::from_iter(steps.map(|step| step.item));
            items.sort_unstable();
            items.dedup();
            sums.set_to_rows(&self.neighbors.matrix, &items, &vec![1.0; items.len()]);
        }
        self.top.iter().copied().filter(|&item| !query.has(item)).take(FEW_PROPOSALS).collect()
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| self.wanted[item as usize]).collect()
    }

    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        for (KindCounts { kind, faded, shares }, sums) in self.counts.iter().zip(&self.sums) {
            for (nth, half_life) in HALF_LIVES.iter().enumerate() {
                features.add(format_args!("{kind:x}.events.{half_life}"), |item| faded[item as usize][nth]);
            }
            features.add(format_args!("{kind:x}.share"), |item| shares[item as usize]);
            features.add(format_args!("{kind:x}.neighbors"), |item| sums.get(item));

            // The item of each of the query's steps of this kind, and how many steps came after it.
            let steps = query.steps.iter().rev().zip(0u32..).filter(|(step, _)| step.kind == *kind);
            let mut own = Vec::from_iter(steps.map(|(step, back)| (step.item, back)));
            own.sort_unstable();
            let of_item = |item: u32| {
                let from = &own[own.partition_point(|&(other, _)| other < item)..];
                &from[..from.partition_point(|&(other, _)| other == item)]
            };
            let steps_since = |item: u32| of_item(item).first().map_or(f32::NAN, |&(_, back)| back as f32);
            features.add(format_args!("{kind:x}.own_events"), |item| of_item(item).len() as f32);
            features.add(format_args!("{kind:x}.steps_since"), steps_since);
            features.add_constant(
                format_args!("{kind:x}.query_share"),
                own.len() as f32 / query.steps.len() as f32,
            );
        }
    }
}
