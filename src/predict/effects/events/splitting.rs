//! Patterns cut back into what the effects and the trees learn from: single events, in random order.

use std::iter::repeat_n;

use rand::{Rng, RngExt};
use rand_distr::{Binomial, Distribution};
use rayon::prelude::*;

use super::counting::EventCounter;
use super::outcome::Outcome;
use super::patterns::DistinctPatterns;
use crate::error::Result;
use crate::memory::{reserve, with_capacity};
use crate::runtime::Tasks;

/// So many observations take under a second, so up to here merging events is not worth its error.
const CHEAP_OBSERVATIONS: usize = 1 << 19;
/// With so many observations of the average pattern, all folds of the trees look alike, and more would add nothing.
const MOST_OF_A_PATTERN: usize = 1 << 12;
/// However large the table, merging would save little while a pattern has no more events than this on average.
const FEW_OF_A_PATTERN: usize = 3;
/// A pattern of several events gives at least two observations, so that a cross can show that they agree.
const LEAST_PARTS: usize = 2;
/// A part of several events needs Newton's method, which does not pay for fewer than this.
const LEAST_PART_EVENTS: f64 = 4.0;

/// One event, or where there are too many, a random part of a pattern's events.
#[derive(Clone, Copy)]
pub struct Observation {
    /// A row that has its pattern.
    pub row: u32,
    /// Its weight in each class, in units of a typical event.
    weights: [f32; 2],
    /// How many events it holds. Unlike their weight, that tells nothing of their labels.
    pub events: f32,
}

impl Observation {
    fn new(row: u32, weights: [f64; 2], events: f64) -> Self {
        Self { row, weights: weights.map(|weight| weight as f32), events: events as f32 }
    }

    pub fn weight(&self) -> f32 {
        self.weights[0] + self.weights[1]
    }

    /// The positive share of its weight.
    pub fn label(&self) -> f32 {
        self.weights[1] / self.weight()
    }
}

/// How patterns become observations.
pub struct PatternSplitter {
    pub counter: EventCounter,
    /// What each class's weights are divided by.
    pub units: [f64; 2],
    /// The share of the negative events that is kept.
    pub negative_rate: f32,
}

/// Takes each of the events that are `left` with this chance.
fn take_binomial(left: &mut f64, chance: f64, random: &mut impl Rng) -> f64 {
    /// Beyond this a float does not count, and chance hardly matters.
    const MOST_TRIALS: f64 = 1e15;
    let binomial = Binomial::new(*left as u64, chance).ok().filter(|_| *left < MOST_TRIALS);
    let taken = binomial.map_or(*left * chance, |binomial| binomial.sample(random) as f64);
    *left -= taken;
    taken
}

impl PatternSplitter {
    /// The patterns must be in random order.
    pub fn observations(
        &self,
        distinct: &DistinctPatterns,
        random: &mut impl Rng,
    ) -> Result<Vec<Observation>> {
        let patterns = distinct.rows.len();
        let whole = |(&row, &outcome): (&u32, &Outcome)| {
            let [negatives, positives] = self.counter.events(outcome);
            Observation::new(row, self.weights(outcome), negatives + positives)
        };
        let mut observations = with_capacity(patterns + patterns / 8)?;
        distinct.rows.par_iter().zip(&distinct.outcomes).map(whole).append_to(&mut observations);
        let events: f64 = observations.iter().map(|observation| f64::from(observation.events)).sum();
        let most = CHEAP_OBSERVATIONS.min(MOST_OF_A_PATTERN * patterns).max(FEW_OF_A_PATTERN * patterns);
        let size = if events <= most as f64 {
            1.0
        } else {
            (events / (most - LEAST_PARTS * patterns) as f64).max(LEAST_PART_EVENTS)
        };
        reserve(&mut observations, (events as usize).min(most))?;
        for (place, (&row, &outcome)) in distinct.rows.iter().zip(&distinct.outcomes).enumerate() {
            if observations[place].events > 1.0 {
                self.split(row, outcome, size, random, &mut observations);
                // `split` appended its parts, and the last of them now takes the whole pattern's place.
                observations.swap_remove(place);
            }
        }
        // The first part of each pattern is in a random place already, and now the others get theirs.
        for place in patterns..observations.len() {
            observations.swap(place, random.random_range(0..=place));
        }
        if self.negative_rate < 1.0 {
            observations.iter_mut().for_each(|observation| self.sample(observation, random));
        }
        observations.retain(|observation| observation.weights != [0.0; 2]);
        Ok(observations)
    }

    fn weights(&self, outcome: Outcome) -> [f64; 2] {
        [0, 1].map(|class| outcome.weights()[class] / self.units[class])
    }

    /// Appends the parts of a pattern, which have about `size` events each.
    fn split(
        &self,
        row: u32,
        outcome: Outcome,
        size: f64,
        random: &mut impl Rng,
        out: &mut Vec<Observation>,
    ) {
        let mut left = self.counter.events(outcome);
        let each = [0, 1].map(|class| self.weights(outcome)[class] / left[class].max(1.0));
        let events = left[0] + left[1];
        let parts = (events / size).ceil().max(LEAST_PARTS as f64);
        if events <= parts {
            out.extend(repeat_n(Observation::new(row, [each[0], 0.0], 1.0), left[0] as usize));
            out.extend(repeat_n(Observation::new(row, [0.0, each[1]], 1.0), left[1] as usize));
            return;
        }
        for parts_left in (1..=parts as usize).rev() {
            let taken =
                [0, 1].map(|class| take_binomial(&mut left[class], (parts_left as f64).recip(), random));
            out.push(Observation::new(row, [taken[0] * each[0], taken[1] * each[1]], taken[0] + taken[1]));
        }
    }

    /// Keeps a single negative event by chance, and of any other negative weight its share.
    fn sample(&self, observation: &mut Observation, random: &mut impl Rng) {
        let is_single = observation.events == 1.0 && observation.weights[1] == 0.0;
        observation.weights[0] *= if is_single {
            f32::from(random.random::<f32>() < self.negative_rate)
        } else {
            self.negative_rate
        };
    }
}
