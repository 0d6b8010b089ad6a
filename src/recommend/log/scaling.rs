//! Putting summed values on a model's scale.

use serde::{Deserialize, Serialize};

use super::query::{Queries, Query};
use super::timeline::{Event, decay};
use crate::data::Pairs;
use crate::error::Result;
use crate::settings::{Auto, NamedArgument};

/// Keep every kernel's sums and ratios inside the range of a float.
const LEAST: f32 = 1e-15;
const MOST: f32 = 1e15;
/// Values whose variance is over so many times their mean are too spread for a Poisson, whose two are equal.
const OVERDISPERSION: f64 = 10.0;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CountTransform {
    Raw,
    Binary,
    Log,
}

impl CountTransform {
    pub fn read(given: &NamedArgument) -> Result<Auto<Self>> {
        given.choice(&[Auto::Auto, Auto::Fixed(Self::Raw), Auto::Fixed(Self::Binary), Auto::Fixed(Self::Log)])
    }

    fn suited_to(pairs: &Pairs, unit: f32) -> Self {
        let unit = f64::from(unit);
        let mean = pairs.sum(|value| value / unit) / pairs.count() as f64;
        let mean_square = pairs.sum(|value| (value / unit).powi(2)) / pairs.count() as f64;
        if mean_square - mean * mean > OVERDISPERSION * mean { Self::Log } else { Self::Raw }
    }

    fn of(self, value: f32) -> f32 {
        match self {
            Self::Raw => value,
            Self::Binary => 1.0,
            Self::Log => (f64::from(value).ln_1p() * std::f64::consts::LOG2_E) as f32,
        }
    }
}

/// The value that stands for one event. That is 1 for counts and ratings; but priors, penalties and
/// logarithms that suit those would not suit amounts in cents, or shares of a total.
fn unit_of(pairs: &Pairs) -> f32 {
    /// The top of the usual scale of ratings, so that a log of just the best ratings keeps its values.
    const LARGEST_LEAST: f32 = 5.0;
    /// Half a star.
    const SMALLEST_MEDIAN: f32 = 0.5;
    /// The least value is taken at this quantile, so that a few odd rows do not decide it.
    const ONE_IN: usize = 1000;
    /// About the most values that are looked at.
    const SAMPLE: usize = 1 << 16;
    let mut values = Vec::from_iter(pairs.values.iter().copied().step_by(1 + pairs.count() / SAMPLE));
    let count = values.len();
    let mut ranked = |place: usize| *values.select_nth_unstable_by(place, f32::total_cmp).1;
    match (ranked(count / ONE_IN), ranked(count / 2)) {
        (least, _) if least > LARGEST_LEAST => least,
        (_, median) if median < SMALLEST_MEDIAN => median,
        _ => 1.0,
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Decay {
    half_life: f64,
    /// Brings the total back to what it is with no decay, so that priors and penalties keep their weight.
    boost: f64,
}

/// Values are divided by `unit`, put on the scale of `counts`, decayed, and multiplied by `scale`.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Scaling {
    pub counts: CountTransform,
    pub unit: f32,
    pub scale: f32,
    pub decay: Option<Decay>,
}

impl Scaling {
    pub fn new(counts: CountTransform, unit: f32) -> Self {
        Self { counts, unit, scale: 1.0, decay: None }
    }

    /// For these pairs. Values that are asked for raw, or with a scale, stay in their own unit.
    pub fn choose(counts: Auto<CountTransform>, scale: f32, pairs: &Pairs) -> Self {
        let is_as_given = counts.fixed() == Some(CountTransform::Raw) || scale != 1.0;
        let unit = if is_as_given { 1.0 } else { unit_of(pairs) };
        let counts = counts.fixed().unwrap_or_else(|| CountTransform::suited_to(pairs, unit));
        Self { counts, unit, scale, decay: None }
    }

    /// Whether a model that was fitted under one scaling is a good start for a fit under the other.
    pub fn is_like(self, other: Self) -> bool {
        self.counts == other.counts && (0.5..=2.0).contains(&(self.unit / other.unit))
    }

    fn count(self, value: f32) -> f32 {
        self.counts.of((value / self.unit).min(f32::MAX))
    }

    pub fn half_life(self) -> Option<f64> {
        self.decay.map(|decay| decay.half_life)
    }

    /// With events that decay, if the training log has times and there is a half-life.
    pub fn decaying(self, train: Queries, half_life: Option<f64>) -> Self {
        let Some(half_life) = half_life.filter(|_| train.timeline.is_some()) else { return self };
        let total = |decay| Self { decay, ..self }.apply(train).sum(|value| value);
        let boost = total(None) / total(Some(Decay { half_life, boost: 1.0 }));
        Self { decay: Some(Decay { half_life, boost }), ..self }
    }

    fn scaled(self, count: f32) -> f32 {
        (self.scale * count).clamp(LEAST, MOST)
    }

    /// A pair's count as it was at its last event, decayed from then until `now`.
    fn decayed_count(self, events: &[Event], now: f64, Decay { half_life, boost }: Decay) -> f32 {
        let last = events[events.len() - 1].time.min(now);
        let then = events.iter().map(|event| f64::from(event.value) * decay(event.time, last, half_life));
        (f64::from(self.count(then.sum::<f64>() as f32)) * decay(last, now, half_life) * boost) as f32
    }

    /// Each item of a query, with its scaled value.
    pub fn of_query(self, query: &Query) -> Vec<(u32, f32)> {
        let items = query.items.iter().copied();
        match self.decay.filter(|_| !query.events.is_empty()) {
            Some(decay) => {
                let value = |events| self.scaled(self.decayed_count(events, query.time, decay));
                items.zip(query.events_by_item().map(value)).collect()
            }
            None => items.zip(query.values.iter().map(|&value| self.scaled(self.count(value)))).collect(),
        }
    }

    pub fn apply(self, queries: Queries) -> Pairs {
        let pairs = queries.pairs;
        match self.decay {
            Some(_) => {
                Pairs::from_rows(pairs.rows(), pairs.columns, |row| self.of_query(&queries.get(row as u32)))
            }
            None => pairs.filter_map(|pair| Some(self.scaled(self.count(pair.value)))),
        }
    }
}
