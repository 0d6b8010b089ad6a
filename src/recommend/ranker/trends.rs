//! What the times of the events say of each item.

use serde::{Deserialize, Serialize};

use crate::recommend::log::{Event, Timeline, decay};

/// The half-lives, in horizons, under which an item's users are counted: from a burst to nearly the whole log.
pub const TREND_HALF_LIVES: [f64; 4] = [0.1, 0.35, 1.0, 10.0];
/// Added to the divisor of a share of repeats, so that a few pairs cannot give a high one.
const PRIOR_PAIRS: f32 = 5.0;
/// Likewise for a rise: an item with few users has about that of a steady one, which is a tenth.
const PRIOR_USERS: f32 = 3.0;
const PRIOR_BURST_USERS: f32 = 0.3;

/// The lengths of time that suit a log.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct TimeScales {
    /// How far ahead the trees learned to look. Features measure time in this unit.
    pub horizon: f64,
    /// That of the members for which events decay.
    pub half_life: f64,
}

#[derive(Clone, Copy, Default)]
pub struct ItemTrend {
    /// Its users under each half-life, with 1 for the average item.
    pub users: [f32; TREND_HALF_LIVES.len()],
    /// Its users under the shortest half-life, over those under one horizon.
    pub rise: f32,
    /// The share of its users who had it again.
    pub repeat_share: f32,
    /// The horizons since its first event, and since its last.
    pub age: f32,
    pub idle: f32,
}

impl ItemTrend {
    /// Those of about the last third of a horizon.
    pub fn recent_users(&self) -> f32 {
        self.users[1]
    }
}

/// Whether a pair has events at two times.
pub fn is_repeated(events: &[Event]) -> bool {
    events[0].time < events[events.len() - 1].time
}

pub fn repeat_share(repeated: usize, pairs: usize) -> f32 {
    repeated as f32 / (pairs as f32 + PRIOR_PAIRS)
}

impl TimeScales {
    /// In horizons.
    pub fn age(self, event: &Event, now: f64) -> f32 {
        ((now - event.time).max(0.0) / self.horizon).min(1e30) as f32
    }

    /// The number of events, decayed under a half-life in horizons.
    pub fn count(self, events: &[Event], half_life: f64, now: f64) -> f32 {
        events.iter().map(|event| decay(event.time, now, half_life * self.horizon)).sum::<f64>() as f32
    }

    /// Each item's, at the end of the log. `item_users` has the number of users of each.
    pub fn trends(self, timeline: &Timeline, item_users: &[u32]) -> Vec<ItemTrend> {
        let now = timeline.end;
        let mut trends =
            vec![ItemTrend { age: f32::NAN, idle: f32::NAN, ..Default::default() }; item_users.len()];
        let mut repeated = vec![0; trends.len()];
        for events in (0..timeline.users()).flat_map(|user| timeline.by_pair(user)) {
            let item = events[0].item as usize;
            let trend = &mut trends[item];
            for (users, half_life) in trend.users.iter_mut().zip(TREND_HALF_LIVES) {
                *users += self.count(events, half_life, now).min(1.0);
            }
            trend.age = trend.age.max(self.age(&events[0], now));
            trend.idle = trend.idle.min(self.age(&events[events.len() - 1], now));
            repeated[item] += usize::from(is_repeated(events));
        }
        let total = |place: usize| trends.iter().map(|trend| f64::from(trend.users[place])).sum::<f64>();
        let means =
            Vec::from_iter((0..TREND_HALF_LIVES.len()).map(|place| total(place) / trends.len() as f64));
        for ((trend, repeated), &users) in trends.iter_mut().zip(repeated).zip(item_users) {
            let [burst, _, one_horizon, _] = trend.users;
            trend.rise = (burst + PRIOR_BURST_USERS) / (one_horizon + PRIOR_USERS);
            trend.repeat_share = repeat_share(repeated, users as usize);
            trend.users.iter_mut().zip(&means).for_each(|(users, &mean)| *users /= mean as f32);
        }
        trends
    }
}
