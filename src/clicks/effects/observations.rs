//! Patterns cut back into what the effects and the trees learn from: single events, in random order.

use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use rand_distr::{Binomial, Distribution};

use super::dispersion::Dispersion;
use super::patterns::Distinct;
use crate::error::Result;
use crate::memory::with_capacity;

/// The observations that cost too little to be worth merging, and the most that one pattern needs.
const CHEAP_OBSERVATIONS: usize = 1 << 19;
const MOST_OF_A_PATTERN: usize = 1 << 12;

/// One event, or where there are too many, a random part of a pattern's events.
#[derive(Clone, Copy)]
pub struct Observation {
    /// A row that has its pattern.
    pub row: u32,
    /// Its weight in each class, in units of a typical event.
    pub weights: [f32; 2],
    /// How many events it holds. Unlike their weight, that tells nothing of their labels.
    pub events: f32,
}

/// How patterns become observations.
pub struct Splitting {
    pub dispersion: Dispersion,
    /// What each class's weights are divided by.
    pub units: [f64; 2],
    /// The share of the negative events that is kept.
    pub negative_rate: f32,
}

/// Takes each of the events that are `left` with this chance.
fn deal(left: &mut f64, chance: f64, random: &mut impl Rng) -> f64 {
    /// Beyond this a float does not count, and chance hardly matters.
    const MOST_TRIALS: f64 = 1e15;
    let binomial = Binomial::new(*left as u64, chance).ok().filter(|_| *left < MOST_TRIALS);
    let dealt = binomial.map_or(*left * chance, |binomial| binomial.sample(random) as f64);
    *left -= dealt;
    dealt
}

impl Splitting {
    pub fn observations(&self, distinct: &Distinct, random: &mut impl Rng) -> Result<Vec<Observation>> {
        let patterns = distinct.rows.len();
        let events = || distinct.outcomes.iter().map(|&outcome| self.dispersion.events(outcome));
        let all: f64 = events().flatten().sum();
        // A pattern of several events gives at least two observations, so that a cross can show that they agree.
        let spare = CHEAP_OBSERVATIONS.min(MOST_OF_A_PATTERN * patterns).max(3 * patterns) - 2 * patterns;
        let size = if all <= (spare + 2 * patterns) as f64 { 1.0 } else { (all / spare as f64).max(4.0) };
        let mut observations = with_capacity((all as usize).min(spare + 2 * patterns))?;
        for ((&row, outcome), events) in distinct.rows.iter().zip(&distinct.outcomes).zip(events()) {
            let weights = [0, 1].map(|class| outcome.weights()[class] / self.units[class]);
            let mut push = |weights: [f64; 2], events: f64| {
                observations.push(Observation {
                    row,
                    weights: weights.map(|weight| weight as f32),
                    events: events as f32,
                });
            };
            let count = events[0] + events[1];
            if count == 1.0 {
                push(weights, 1.0);
                continue;
            }
            let each = [0, 1].map(|class| weights[class] / events[class].max(1.0));
            let parts = (count / size).ceil().max(2.0);
            if count <= parts {
                (0..events[0] as usize).for_each(|_| push([each[0], 0.0], 1.0));
                (0..events[1] as usize).for_each(|_| push([0.0, each[1]], 1.0));
            } else {
                let mut left = events;
                for parts_left in (1..=parts as usize).rev() {
                    let dealt =
                        [0, 1].map(|class| deal(&mut left[class], (parts_left as f64).recip(), random));
                    push([dealt[0] * each[0], dealt[1] * each[1]], dealt[0] + dealt[1]);
                }
            }
        }
        if self.negative_rate < 1.0 {
            observations.iter_mut().for_each(|observation| self.sample(observation, random));
        }
        observations.retain(|observation| observation.weights != [0.0; 2]);
        observations.shuffle(random);
        Ok(observations)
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
