//! Which items are in season, for a log in which too few users come back for the trees to fit it.
//!
//! An item's share of the next horizon's events is forecast as a mixture of its past shares under several
//! half-lives. That needs no user to come back. Its odds are then multiplied by that forecast over its share of all.

use serde::{Deserialize, Serialize};

use super::member::*;
use crate::recommend::log::{Horizons, decay};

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
fn shares<'a>(
    events: impl Iterator<Item = &'a Event>,
    items: usize,
    now: f64,
    horizon: f64,
) -> Vec<ByHalfLife> {
    let mut shares = vec![ByHalfLife::default(); items];
    let mut totals = ByHalfLife::default();
    for &Event { item, time, .. } in events {
        for (place, half_life) in HALF_LIVES.into_iter().enumerate() {
            let left = decay(time, now, half_life * horizon);
            shares[item as usize][place] += left;
            totals[place] += left;
        }
    }
    shares.into_iter().map(|sums| std::array::from_fn(|place| sums[place] / totals[place])).collect()
}

impl Seasonality {
    /// By expectation maximisation, on the last horizons. None without times.
    pub fn fit(log: &MemberLog, job: &Job) -> Result<Option<Self>> {
        let Some((timeline, times)) = log.data.timeline.as_ref().zip(log.times) else { return Ok(None) };
        // For each item and horizon in which it had events: how many, and its shares before.
        let mut outcomes: Vec<(f64, ByHalfLife)> = Vec::new();
        let mut total = PRIOR_EVENTS * HALF_LIVES.len() as f64;
        for horizon in Horizons::of(timeline).each() {
            job.check()?;
            let past = timeline.events().iter().filter(|event| event.time <= horizon.start);
            let held = timeline.events().iter().filter(|event| horizon.holds(event.time));
            let mut events = vec![0.0; log.items()];
            held.for_each(|event| events[event.item as usize] += 1.0);
            total += events.iter().sum::<f64>();
            let by_item = events.into_iter().zip(shares(past, log.items(), horizon.start, times.horizon));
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
        Ok(Some(season))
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
        let shares = shares(timeline.events().iter(), log.items(), timeline.end, log.times?.horizon);
        Some(shares.into_iter().map(offset).collect())
    }
}
