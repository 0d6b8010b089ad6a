//! Features of where items stand in sequences, and in the query's own. It proposes nothing.

use crate::recommend::log::{Aims, by_session};
use crate::recommend::ranker::links::{FAR, LAST, READINGS, read};
use crate::recommend::ranker::member::*;

/// Added to the divisor of a share, so that a few events cannot give a high one.
const PRIOR_EVENTS: f32 = 3.0;

#[derive(Clone, Copy, Default)]
struct ItemCounts {
    events: f32,
    /// The sessions that have it: at all, more than once, as their first item, and as their last.
    sessions: f32,
    repeats: f32,
    firsts: f32,
    lasts: f32,
}

#[derive(Clone)]
struct OrderMember {
    counts: Arc<[ItemCounts]>,
    /// Of an item.
    mean_events: f32,
    aims: Aims,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some((_, sequences)) = log.order() else { return Ok(None) };
    let mut counts = vec![ItemCounts::default(); log.items()];
    let mut items = Vec::new();
    for session in sequences.each().flat_map(|sequence| by_session(sequence.steps)) {
        counts[session[0].item as usize].firsts += 1.0;
        counts[session[session.len() - 1].item as usize].lasts += 1.0;
        items.clear();
        items.extend(session.iter().map(|step| step.item));
        items.sort_unstable();
        for same in items.chunk_by(|a, b| a == b) {
            let counts = &mut counts[same[0] as usize];
            counts.events += same.len() as f32;
            counts.sessions += 1.0;
            counts.repeats += f32::from(same.len() > 1);
        }
    }
    let mean_events = sequences.steps().len() as f32 / log.items() as f32;
    let member = OrderMember { counts: counts.into(), mean_events, aims: sequences.layout.aims.clone() };
    inputs.member(MemberKind::FeaturesOnly, 0.0, member)
}

impl Member for OrderMember {
    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let counts = |item: u32| &self.counts[item as usize];
        let share = |item: u32, part: f32| part / (counts(item).sessions + PRIOR_EVENTS);
        features.add("events", |item| counts(item).events / self.mean_events);
        features.add("repeat_share", |item| share(item, counts(item).repeats));
        features.add("first_share", |item| share(item, counts(item).firsts));
        features.add("last_share", |item| share(item, counts(item).lasts));

        let last_items = read(query.steps, &self.aims);
        let size = |item: u32| counts(item).events.ln_1p();
        let sizes = Vec::from_iter(features.items.iter().copied().map(size));
        for reading in [LAST, FAR] {
            let usual: f32 = last_items.iter().map(|read| read.weights[reading] * size(read.item)).sum();
            features.add_values(
                format_args!("events_over.{}", READINGS[reading]),
                sizes.iter().map(|size| size - usual),
            );
        }
        let steps = query.steps.len() as f32;
        features.add_constant("query_steps", steps);
        features.add_constant("query_distinct_share", query.items.len() as f32 / steps);
        features
            .add_constant("session_steps", by_session(query.steps).next_back().map_or(0, <[_]>::len) as f32);

        let place = |&item: &u32| last_items.iter().position(|read| read.item == item);
        let places = Vec::from_iter(features.items.iter().map(place));
        features
            .add_values("own_place", places.iter().map(|place| place.map_or(f32::NAN, |place| place as f32)));
        for (reading, way) in READINGS.iter().enumerate() {
            let weights =
                places.iter().map(|place| place.map_or(0.0, |place| last_items[place].weights[reading]));
            features.add_values(format_args!("own.{way}"), weights);
        }
        let own = self.own_counts(query);
        features.add("own_events", |item| query.items.binary_search(&item).map_or(0.0, |place| own[place]));
    }
}

impl OrderMember {
    /// The number of steps of each of a query's items.
    fn own_counts(&self, query: &Query) -> Vec<f32> {
        let mut counts = vec![0.0; query.items.len()];
        let places = query.steps.iter().filter_map(|step| query.items.binary_search(&step.item).ok());
        places.for_each(|place| counts[place] += 1.0);
        counts
    }
}
