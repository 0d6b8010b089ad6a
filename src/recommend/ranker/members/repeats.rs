//! Features of a query's own events, from which the trees learn what is had again. It proposes nothing.

use crate::recommend::ranker::member::*;

/// In horizons.
const HALF_LIVES: [f64; 3] = [0.5, 2.0, REPEAT_HALF_LIFE];
/// Added to the divisor of a rate, so that one recent event does not give the highest.
const PRIOR_VISITS: f32 = 2.0;
/// Likewise for a share of repeats, so that a few pairs cannot give a high one.
const PRIOR_PAIRS: f32 = 5.0;

#[derive(Clone)]
struct RepeatsMember {
    log: Arc<MemberLog>,
    times: TimeScales,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let Some(times) = inputs.log.times else { return Ok(None) };
    inputs.member(MemberKind::FeaturesOnly, 0.0, RepeatsMember { log: inputs.log.clone(), times })
}

/// Whether a pair has events at two times.
pub fn is_repeated(events: &[Event]) -> bool {
    events[0].time < events[events.len() - 1].time
}

pub fn repeat_share(repeated: usize, pairs: usize) -> f32 {
    repeated as f32 / (pairs as f32 + PRIOR_PAIRS)
}

impl Member for RepeatsMember {
    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let age = |event: &Event| self.times.age(event, query.time);
        let events = Vec::from_iter(query.events_by_item());
        let places = Vec::from_iter(features.items.iter().map(|item| query.items.binary_search(item).ok()));
        // From a function of a place among the query's items. It is missing for an item that the query has not had.
        let own = |feature: &dyn Fn(usize) -> f32| {
            Vec::from_iter(places.iter().map(|place| place.map_or(f32::NAN, feature))).into_iter()
        };
        for half_life in HALF_LIVES {
            let counts =
                Vec::from_iter(events.iter().map(|events| self.times.count(events, half_life, query.time)));
            features.add_values(format_args!("count.{half_life}"), own(&|place| counts[place]));
            features.add_constant(format_args!("query_count.{half_life}"), counts.iter().sum());
        }
        let counts = self.log.repeat_counts(query);
        let highest = counts.iter().copied().fold(0.0, f32::max);
        features.add_values("relative_count", own(&|place| counts[place] / highest));
        features.add_values("events", own(&|place| events[place].len() as f32));
        features.add_values("value", own(&|place| events[place].iter().map(|event| event.value).sum()));

        // A visit is the events of one time.
        let mut visit_ages = Vec::from_iter(query.events.iter().map(age));
        visit_ages.sort_unstable_by(f32::total_cmp);
        visit_ages.dedup();
        let visits_since = |event: &Event| {
            let age = age(event);
            visit_ages.partition_point(|&visit| visit < age) as f32
        };
        let last = |place: usize| &events[place][events[place].len() - 1];
        let rate =
            |place: usize| events[place].len() as f32 / (visits_since(&events[place][0]) + PRIOR_VISITS);
        features.add_values("idle", own(&|place| age(last(place))));
        features.add_values("visits_since", own(&|place| visits_since(last(place))));
        features.add_values("events_a_visit", own(&rate));
        features.add_constant("query_idle", visit_ages.first().copied().unwrap_or(f32::NAN));
        let repeated = events.iter().filter(|events| is_repeated(events)).count();
        features.add_constant("query_repeat_share", repeat_share(repeated, events.len()));
    }
}
