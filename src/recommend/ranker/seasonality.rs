//! Which items are in season, for a log in which too few users come back for the trees to fit it.
//!
//! An item's share of the next horizon's events is forecast as a mixture of its past shares under several
//! half-lives. That needs no user to come back. Its odds are then multiplied by that forecast over its share of all.

use serde::{Deserialize, Serialize};

use super::member::MemberLog;
use crate::error::Result;
use crate::recommend::log::{Horizons, Timeline, decay};
use crate::runtime::Job;

/// In horizons, each about four times the one before. Under the last, nothing decays.
const HALF_LIVES: [f64; 6] = [0.004, 0.016, 0.06, 0.25, 1.0, f64::INFINITY];
const LIFETIME: usize = HALF_LIVES.len() - 1;
/// Of expectation maximisation. Each is a pass over the items of the last horizons.
const ITERATIONS: usize = 50;
/// Jeffreys's prior: so many events are counted for each half-life, so that none is ever ruled out.
const PRIOR_EVENTS: f64 = 0.5;

type ByHalfLife = [f64; HALF_LIVES.len()];

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Seasonality {
    /// They add up to the share of a horizon's events that went to items which had events before it.
    weights: ByHalfLife,
}

/// Each item's shares of the events up to `now`.
fn shares(times: impl Iterator<Item = (u32, f64)>, items: usize, now: f64, horizon: f64) -> Vec<ByHalfLife> {
    let mut shares = vec![ByHalfLife::default(); items];
    let mut totals = ByHalfLife::default();
    for (item, time) in times {
        for (place, half_life) in HALF_LIVES.into_iter().enumerate() {
            let left = decay(time, now, half_life * horizon);
            shares[item as usize][place] += left;
            totals[place] += left;
        }
    }
    shares.into_iter().map(|sums| std::array::from_fn(|place| sums[place] / totals[place])).collect()
}

fn times(timeline: &Timeline) -> impl Iterator<Item = (u32, f64)> {
    timeline.events().iter().map(|event| (event.item, event.time))
}

impl Seasonality {
    /// By expectation maximisation, on the last horizons.
    pub fn fit(
        timeline: &Timeline,
        items: usize,
        horizons: &Horizons,
        length: f64,
        job: &Job,
    ) -> Result<Self> {
        // For each item and horizon in which it had events: how many, and its shares before.
        let mut outcomes: Vec<(f64, ByHalfLife)> = Vec::new();
        let mut total = PRIOR_EVENTS * HALF_LIVES.len() as f64;
        for horizon in horizons.each() {
            job.check()?;
            let past = times(timeline).filter(|&(_, time)| time <= horizon.start);
            let mut events = vec![0.0; items];
            times(timeline)
                .filter(|&(_, time)| horizon.holds(time))
                .for_each(|(item, _)| events[item as usize] += 1.0);
            total += events.iter().sum::<f64>();
            let by_item = events.into_iter().zip(shares(past, items, horizon.start, length));
            outcomes.extend(by_item.filter(|(events, shares)| *events > 0.0 && shares[LIFETIME] > 0.0));
        }
        let mut season = Self { weights: [1.0; HALF_LIVES.len()] };
        for _ in 0..ITERATIONS {
            let mut explained = [PRIOR_EVENTS; HALF_LIVES.len()];
            for (events, shares) in &outcomes {
                let each = events / season.forecast(shares);
                for place in 0..explained.len() {
                    explained[place] += each * season.weights[place] * shares[place];
                }
            }
            season.weights = explained.map(|events| events / total);
        }
        Ok(season)
    }

    pub fn is_sound(self) -> bool {
        self.weights.iter().all(|weight| (0.0..2.0).contains(weight)) && self.weights[LIFETIME] > 1e-30
    }

    fn forecast(&self, shares: &ByHalfLife) -> f64 {
        self.weights.iter().zip(shares).map(|(weight, share)| weight * share).sum()
    }

    /// What is added to each item's log-odds. That is 0 for one with no events.
    pub fn offsets(&self, log: &MemberLog) -> Option<Vec<f32>> {
        let timeline = log.data.timeline.as_ref()?;
        let offset = |shares: ByHalfLife| match shares[LIFETIME] {
            0.0 => 0.0,
            lifetime => (self.forecast(&shares) / lifetime).ln() as f32,
        };
        let shares = shares(times(timeline), log.items(), timeline.end, log.times?.horizon);
        Some(shares.into_iter().map(offset).collect())
    }
}
