//! What the times of the events say of each item.

use serde::{Deserialize, Serialize};

use crate::recommend::timeline::{Event, Timeline, decayed};

/// The half-lives, in horizons, under which an item's users are counted, and a user's own events.
pub const SALES_HALF_LIVES: [f64; 4] = [0.1, 0.35, 1.0, 10.0];
pub const OWN_HALF_LIVES: [f64; 3] = [0.5, 2.0, 8.0];
/// Shrinks the share of repeats among few pairs.
const PRIOR_PAIRS: f32 = 5.0;

/// The lengths of time that suit a log.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Pace {
    /// How far ahead the trees learned to look.
    pub horizon: f64,
    /// That of the members that see events fade.
    pub half_life: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Trend {
    /// Its users under each half-life, with 1 for the average item.
    pub sales: [f32; SALES_HALF_LIVES.len()],
    /// Its latest sales against its recent ones.
    pub rise: f32,
    /// The share of its users who had it again.
    pub repeats: f32,
    /// The horizons since its first event, and since its last.
    pub age: f32,
    pub idle: f32,
}

pub struct Trends {
    pub pace: Pace,
    pub now: f64,
    pub items: Vec<Trend>,
}

/// Whether a pair has events at two times.
pub fn is_repeated(events: &[Event]) -> bool {
    events[0].time < events[events.len() - 1].time
}

pub fn share_of_repeats(repeated: usize, pairs: usize) -> f32 {
    repeated as f32 / (pairs as f32 + PRIOR_PAIRS)
}

impl Trends {
    pub fn new(timeline: &Timeline, users_by_item: &[u32], users: usize, pace: Pace) -> Self {
        let now = timeline.end;
        let blank = Trend { age: f32::NAN, idle: f32::NAN, ..Trend::default() };
        let mut trends = Self { pace, now, items: Vec::new() };
        let mut items = vec![blank; users_by_item.len()];
        let mut repeated = vec![0; items.len()];
        for events in (0..users).flat_map(|user| timeline.by_pair(user)) {
            let item = events[0].item as usize;
            let trend = &mut items[item];
            for (sales, half_life) in trend.sales.iter_mut().zip(SALES_HALF_LIVES) {
                *sales += trends.count(events, half_life).min(1.0);
            }
            trend.age = trend.age.max(trends.age(&events[0]));
            trend.idle = trend.idle.min(trends.age(&events[events.len() - 1]));
            repeated[item] += usize::from(is_repeated(events));
        }
        let mean = |place: usize| {
            items.iter().map(|trend| f64::from(trend.sales[place])).sum::<f64>() / items.len() as f64
        };
        let means: [f64; SALES_HALF_LIVES.len()] = std::array::from_fn(mean);
        for ((trend, repeated), &users) in items.iter_mut().zip(repeated).zip(users_by_item) {
            let [latest, _, recent, _] = trend.sales;
            trend.rise = (latest + 0.3) / (recent + 3.0);
            trend.repeats = share_of_repeats(repeated, users as usize);
            trend.sales.iter_mut().zip(means).for_each(|(sales, mean)| *sales /= mean as f32);
        }
        trends.items = items;
        trends
    }

    /// In horizons.
    pub fn age(&self, event: &Event) -> f32 {
        ((self.now - event.time).max(0.0) / self.pace.horizon).min(1e30) as f32
    }

    /// The number of events, under a half-life in horizons.
    pub fn count(&self, events: &[Event], half_life: f64) -> f32 {
        events.iter().map(|event| decayed(event.time, self.now, half_life * self.pace.horizon)).sum::<f64>()
            as f32
    }
}
