//! Patterns cut back into what the effects and the trees learn from: single events, in random order.

use std::iter::repeat_n;

use rand::{Rng, RngExt};
use rand_distr::{Binomial, Distribution};
use rayon::prelude::*;

use super::counting::EventCounter;
use super::outcome::{OUTCOMES_A_TASK, Outcome, class_of};
use super::patterns::DistinctPatterns;
use crate::error::Result;
use crate::memory::{reserve, with_capacity};
use crate::runtime::{Tasks, spans};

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
/// Stands for the mixture of an observation whose events all have one label.
const PURE: u32 = u32::MAX;

/// A label, with a weight in units of a typical event.
#[derive(Clone, Copy)]
pub struct WeightedLabel {
    pub label: f32,
    pub weight: f32,
}

/// One event, or where there are too many, a random part of a pattern's events.
#[derive(Clone, Copy)]
pub struct Observation {
    /// A row that has its pattern.
    pub row: u32,
    /// How many events it holds. Unlike their weight, that tells nothing of their labels.
    pub events: f32,
    /// The label of a random one of them, and the weight of all.
    pub drawn: WeightedLabel,
    /// Its place among the [`Mixtures`].
    mixture: u32,
}

/// The labels of the observations that have several.
#[derive(Default)]
pub struct Mixtures {
    labels: Vec<WeightedLabel>,
    ends: Vec<usize>,
}

impl Mixtures {
    pub fn labels_of<'a>(&'a self, observation: &'a Observation) -> &'a [WeightedLabel] {
        let place = observation.mixture as usize;
        match self.ends.get(place) {
            Some(&end) => &self.labels[self.ends[..place].last().copied().unwrap_or(0)..end],
            None => std::slice::from_ref(&observation.drawn),
        }
    }

    fn observation(
        &mut self,
        row: u32,
        events: f64,
        labels: &[WeightedLabel],
        random: &mut impl Rng,
    ) -> Observation {
        let events = events as f32;
        if let &[only] = labels {
            return Observation { row, events, drawn: only, mixture: PURE };
        }
        let weight = labels.iter().map(|part| f64::from(part.weight)).sum::<f64>() as f32;
        let mut left = weight * random.random::<f32>();
        let reaches = |part: &&WeightedLabel| {
            left -= part.weight;
            left < 0.0
        };
        let label = labels.iter().find(reaches).unwrap_or(&labels[0]).label;
        self.labels.extend(labels);
        self.ends.push(self.labels.len());
        Observation {
            row,
            events,
            drawn: WeightedLabel { label, weight },
            mixture: self.ends.len() as u32 - 1,
        }
    }
}

/// Some events of one label that go to one part of a pattern.
struct DealtEvents {
    part: usize,
    events: f64,
    weighted: WeightedLabel,
}

/// How patterns become observations.
pub struct PatternSplitter<'a> {
    pub counter: &'a EventCounter,
    /// What each class's weights are divided by.
    pub units: &'a [f64],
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

impl PatternSplitter<'_> {
    /// The patterns must be in random order.
    pub fn observations(
        &self,
        distinct: &DistinctPatterns,
        random: &mut impl Rng,
    ) -> Result<(Vec<Observation>, Mixtures)> {
        let outcomes = distinct.outcomes();
        let patterns = outcomes.count();
        // This is final for a pattern that is one event of one label, as most are.
        let of_first_label = |place: usize| Observation {
            row: distinct.rows[outcomes.starts[place] as usize],
            events: self.counter.pattern_events(outcomes.pattern(place)) as f32,
            drawn: self.share_of(&outcomes.pattern(place)[0], 1.0),
            mixture: PURE,
        };
        let mut observations = with_capacity(patterns + patterns / 8)?;
        (0..patterns).into_par_iter().map(of_first_label).append_to(&mut observations);
        let events_of = |some: &[Observation]| some.iter().map(|each| f64::from(each.events)).sum::<f64>();
        let events: f64 = observations.par_chunks(OUTCOMES_A_TASK).map(events_of).collect_vec().iter().sum();
        let most = CHEAP_OBSERVATIONS.min(MOST_OF_A_PATTERN * patterns).max(FEW_OF_A_PATTERN * patterns);
        let size = if events <= most as f64 {
            1.0
        } else {
            (events / (most - LEAST_PARTS * patterns) as f64).max(LEAST_PART_EVENTS)
        };
        reserve(&mut observations, (events as usize).min(most))?;
        let mut mixtures = Mixtures::default();
        let is_open = |&place: &usize| observations[place].events > 1.0 || outcomes.pattern(place).len() > 1;
        let open = spans(0..patterns, OUTCOMES_A_TASK)
            .into_par_iter()
            .map(|some| Vec::from_iter(some.filter(is_open)));
        for place in open.collect_vec().into_iter().flatten() {
            let (Observation { row, events, .. }, pattern) = (observations[place], outcomes.pattern(place));
            if events > 1.0 {
                self.split(row, pattern, size, random, &mut observations, &mut mixtures);
                // `split` appended its parts, and the last of them now takes the whole pattern's place.
                observations.swap_remove(place);
            } else {
                let labels =
                    Vec::from_iter(pattern.iter().map(|outcome| self.sampled(self.share_of(outcome, 1.0))));
                observations[place] = mixtures.observation(row, 1.0, &labels, random);
            }
        }
        // The first part of each pattern is in a random place already, and now the others get theirs.
        for place in patterns..observations.len() {
            observations.swap(place, random.random_range(0..=place));
        }
        if self.negative_rate < 1.0 {
            observations.retain(|observation| self.is_kept(observation, random));
        }
        let has_weight = |observation: &Observation| observation.drawn.weight > 0.0;
        if !observations.par_chunks(OUTCOMES_A_TASK).all_hold(|some| some.iter().all(has_weight)) {
            observations.retain(has_weight);
        }
        Ok((observations, mixtures))
    }

    fn share_of(&self, outcome: &Outcome, share: f64) -> WeightedLabel {
        let unit = self.units[class_of(outcome.label, self.units.len())];
        WeightedLabel { label: outcome.label, weight: (share * f64::from(outcome.weight) / unit) as f32 }
    }

    /// Appends the parts of a pattern, which have about `size` events each.
    fn split(
        &self,
        row: u32,
        pattern: &[Outcome],
        size: f64,
        random: &mut impl Rng,
        out: &mut Vec<Observation>,
        mixtures: &mut Mixtures,
    ) {
        let events = self.counter.pattern_events(pattern);
        let parts = (events / size).ceil().max(LEAST_PARTS as f64);
        if events <= parts {
            for outcome in pattern {
                let events = self.counter.events(outcome);
                let single =
                    mixtures.observation(row, 1.0, &[self.share_of(outcome, events.recip())], random);
                out.extend(repeat_n(single, events as usize));
            }
            return;
        }
        let mut dealt = Vec::new();
        pattern.iter().for_each(|outcome| self.deal(outcome, parts as usize, random, &mut dealt));
        dealt.sort_by_key(|some| some.part);
        let mut labels = Vec::new();
        for part in dealt.chunk_by(|a, b| a.part == b.part) {
            let events = part.iter().map(|some| some.events).sum();
            labels.clear();
            labels.extend(
                part.iter()
                    .map(|some| if events > 1.0 { self.sampled(some.weighted) } else { some.weighted }),
            );
            out.push(mixtures.observation(row, events, &labels, random));
        }
    }

    /// Gives each of an outcome's events to a random one of so many parts.
    fn deal(&self, outcome: &Outcome, parts: usize, random: &mut impl Rng, out: &mut Vec<DealtEvents>) {
        let all = self.counter.events(outcome);
        let dealt =
            |part, events: f64| DealtEvents { part, events, weighted: self.share_of(outcome, events / all) };
        if all < parts as f64 {
            return out.extend((0..all as usize).map(|_| dealt(random.random_range(0..parts), 1.0)));
        }
        let mut left = all;
        let of_part = |part| dealt(part, take_binomial(&mut left, ((parts - part) as f64).recip(), random));
        out.extend((0..parts).map(of_part).filter(|some| some.events > 0.0));
    }

    /// Of a negative weight that is more than a single event, its share is kept.
    fn sampled(&self, weighted: WeightedLabel) -> WeightedLabel {
        let share = if weighted.label == 0.0 { self.negative_rate } else { 1.0 };
        WeightedLabel { weight: share * weighted.weight, ..weighted }
    }

    /// A single negative event is kept by chance.
    fn is_kept(&self, observation: &Observation, random: &mut impl Rng) -> bool {
        let is_single = observation.events == 1.0 && observation.mixture == PURE;
        !is_single || observation.drawn.label != 0.0 || random.random::<f32>() < self.negative_rate
    }
}
