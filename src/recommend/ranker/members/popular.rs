//! The most popular items, and features of each item's popularity and trend.

use std::array::from_fn;

use super::repeats::{is_repeated, repeat_share};
use crate::rank::{Slots, by_falling};
use crate::recommend::log::Timeline;
use crate::recommend::ranker::counts::{Cell, top_items, weight_at};
use crate::recommend::ranker::member::*;

/// It proposes from so many items. A query that has had most of them has better evidence than popularity.
const TOP_ITEMS: usize = 200;
/// In horizons. Older items age with the log, which says nothing of them.
const MAX_AGE: f32 = 3.0;
/// The half-lives, in horizons, under which an item's users are counted: from a burst to nearly the whole log.
const TREND_HALF_LIVES: [f64; 4] = [0.1, 0.35, 1.0, 10.0];
/// The place of the one under which they are its popularity.
const POPULARITY: usize = 1;
/// Added to the two sides of a rise, so that an item with few users has about that of a steady one: a tenth.
const PRIOR_BURST_USERS: f32 = 0.3;
const PRIOR_USERS: f32 = 3.0;
/// An item's fresh sums are its new users under each half-life, and here all of them.
const FRESH_USERS: usize = TREND_HALF_LIVES.len();

type FadedUsers = [f32; TREND_HALF_LIVES.len()];

#[derive(Clone, Copy, Default)]
struct ItemTrend {
    /// Its users under each half-life, with 1 for the average item.
    users: FadedUsers,
    /// Its users under the shortest half-life, over those under one horizon.
    rise: f32,
    /// The share of its users who had it again.
    repeat_share: f32,
    /// The horizons since its first event, and since its last.
    age: f32,
    idle: f32,
}

#[derive(Clone)]
pub struct PopularMember {
    log: Arc<MemberLog>,
    /// Each item's; empty without times.
    trends: Arc<[ItemTrend]>,
    /// The users of the average item.
    means: FadedUsers,
    settled_top: Arc<[u32]>,
    top: Vec<u32>,
    fresh: Slots<Cell>,
    /// What the fresh events add to the means.
    fresh_means: FadedUsers,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log.clone();
    let timed = log.times.zip(log.data.timeline.as_ref());
    let (trends, means) =
        timed.map(|(times, timeline)| item_trends(times, timeline, &log.item_users)).unwrap_or_default();
    let popularity = match timed {
        Some(_) => Vec::from_iter(trends.iter().map(|trend| trend.users[POPULARITY])),
        None => log.item_users.iter().map(|&users| users as f32).collect(),
    };
    let settled_top = by_falling(&popularity).into_iter().take(TOP_ITEMS).collect();
    // What sells now is evidence that the other members lack. What has always sold is not.
    let weight = if log.times.is_some() { 1.0 } else { 0.05 };
    let member = PopularMember {
        log,
        trends: trends.into(),
        means,
        settled_top,
        top: Vec::new(),
        fresh: Slots::new(0),
        fresh_means: FadedUsers::default(),
    };
    inputs.member(MemberKind::Popularity, weight, member)
}

/// Each item's at the end of the log, and the users of the average one. `item_users` has the number of users of each.
fn item_trends(times: TimeScales, timeline: &Timeline, item_users: &[u32]) -> (Vec<ItemTrend>, FadedUsers) {
    let now = timeline.end;
    let mut trends =
        vec![ItemTrend { age: f32::NAN, idle: f32::NAN, ..Default::default() }; item_users.len()];
    let mut repeated = vec![0; trends.len()];
    for events in (0..timeline.users()).flat_map(|user| timeline.by_pair(user)) {
        let item = events[0].item as usize;
        let trend = &mut trends[item];
        for (users, half_life) in trend.users.iter_mut().zip(TREND_HALF_LIVES) {
            *users += times.count(events, half_life, now).min(1.0);
        }
        trend.age = trend.age.max(times.age(&events[0], now));
        trend.idle = trend.idle.min(times.age(&events[events.len() - 1], now));
        repeated[item] += usize::from(is_repeated(events));
    }
    let total = |place: usize| trends.iter().map(|trend| f64::from(trend.users[place])).sum::<f64>();
    let means = from_fn(|place| (total(place) / trends.len() as f64) as f32);
    for ((trend, repeated), &users) in trends.iter_mut().zip(repeated).zip(item_users) {
        let [burst, _, one_horizon, _] = trend.users;
        trend.rise = (burst + PRIOR_BURST_USERS) / (one_horizon + PRIOR_USERS);
        trend.repeat_share = repeat_share(repeated, users as usize);
        trend.users.iter_mut().zip(means).for_each(|(users, mean)| *users /= mean);
    }
    (trends, means)
}

impl PopularMember {
    /// An item's, with the fresh ones.
    pub fn users(&self, item: u32) -> f32 {
        self.log.item_users.get(item as usize).map_or(0.0, |&users| users as f32)
            + self.fresh.get(item).map_or(0.0, |sums| sums[FRESH_USERS])
    }

    /// An item's users under one half-life, with 1 for the average item.
    fn faded_users(&self, item: u32, place: usize) -> f32 {
        let settled = self.trends.get(item as usize).map_or(0.0, |trend| trend.users[place]);
        let mean = self.means[place] + self.fresh_means[place];
        settled * (self.means[place] / mean) + self.fresh.get(item).map_or(0.0, |sums| sums[place] / mean)
    }

    fn popularity(&self, item: u32) -> f32 {
        if self.log.times.is_some() { self.faded_users(item, POPULARITY) } else { self.users(item) }
    }
}

impl Member for PopularMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        let count =
            if self.log.times.is_some() || query.items.is_empty() { PROPOSALS } else { FEW_PROPOSALS };
        self.top.iter().copied().filter(|&item| !query.has(item)).take(count).collect()
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| self.popularity(item)).collect()
    }

    /// Sizes are over their means, which differ between the examples and the whole log.
    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let pairs = &self.log.data.pairs;
        let users = |item: u32| self.users(item);
        let mean_users = pairs.count() as f32 / pairs.columns as f32;
        let length = query.items.len() as f32;
        let usual_log_users = query.items.iter().map(|&item| users(item).ln_1p()).sum::<f32>() / length;
        features.add_constant("query_length", length * pairs.rows() as f32 / pairs.count() as f32);
        features.add("users", |item| users(item) / mean_users);
        features.add("users_over_usual", |item| users(item).ln_1p() - usual_log_users);
        if self.log.times.is_some() {
            let unseen = ItemTrend { rise: PRIOR_BURST_USERS / PRIOR_USERS, ..ItemTrend::default() };
            let trend = |item: u32| self.trends.get(item as usize).unwrap_or(&unseen);
            for (place, half_life) in TREND_HALF_LIVES.iter().enumerate() {
                features.add(format_args!("users.{half_life}"), |item| self.faded_users(item, place));
            }
            features.add("rise", |item| trend(item).rise);
            features.add("repeat_share", |item| trend(item).repeat_share);
            features.add("age", |item| trend(item).age.clamp(0.0, MAX_AGE));
            features.add("idle", |item| self.fresh.get(item).map_or(trend(item).idle, |_| 0.0));
        }
    }

    fn is_live(&self) -> bool {
        true
    }

    fn count(&self, event: &FreshEvent, counts: &mut FreshCounts) {
        let mut sums = Cell::default();
        sums[FRESH_USERS] = 1.0;
        if let Some(times) = self.log.times {
            let weight = |half_life| weight_at(self.log.data.end(), event.time, half_life * times.horizon);
            sums[..FRESH_USERS].copy_from_slice(&TREND_HALF_LIVES.map(weight));
        }
        if event.is_new_pair {
            counts.add(event.item, sums);
        }
    }

    fn follow(&mut self, fresh: Fresh) {
        fresh.fill(&mut self.fresh, |_, sums| sums);
        self.fresh_means = from_fn(|place| fresh.counts.total[place] / self.log.items() as f32);
        self.top = top_items(&self.settled_top, &self.fresh, TOP_ITEMS, |item| self.popularity(item));
    }
}
