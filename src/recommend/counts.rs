//! Putting summed values on a model's scale.

use serde::{Deserialize, Serialize};

use super::Histories;
use super::timeline::{Event, decayed};
use crate::data::Pairs;
use crate::error::Result;
use crate::settings::{Auto, NamedArgument};

/// Keep every kernel's sums and ratios inside the range of a float.
const LEAST: f32 = 1e-15;
const MOST: f32 = 1e15;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Counts {
    Raw,
    Binary,
    Log,
}

impl Counts {
    pub(super) fn read(given: &NamedArgument) -> Result<Auto<Self>> {
        given.choice(&[Auto::Auto, Auto::Fixed(Self::Raw), Auto::Fixed(Self::Binary), Auto::Fixed(Self::Log)])
    }

    /// Takes logarithms where the values are far more spread than a Poisson's.
    fn fitting(pairs: &Pairs, unit: f32) -> Self {
        let unit = f64::from(unit);
        let mean = pairs.sum(|value| value / unit) / pairs.count() as f64;
        let mean_square = pairs.sum(|value| (value / unit).powi(2)) / pairs.count() as f64;
        if mean_square - mean * mean > 10.0 * mean { Self::Log } else { Self::Raw }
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

#[derive(Clone, Copy)]
struct Decay {
    half_life: f64,
    now: f64,
    /// Brings the total back to what it is with no decay, so that priors and penalties keep their weight.
    boost: f64,
}

/// Values are divided by `unit`, put on the scale of `counts`, faded, and multiplied by `scale`.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub counts: Counts,
    pub unit: f32,
    scale: f32,
    decay: Option<Decay>,
}

impl Scaling {
    pub const NONE: Self = Self::new(Counts::Raw, 1.0);

    pub const fn new(counts: Counts, scale: f32) -> Self {
        Self { counts, unit: 1.0, scale, decay: None }
    }

    pub fn with_counts(self, counts: Counts, unit: f32) -> Self {
        Self { counts, unit, ..self }
    }

    /// For these pairs. Values that are asked for raw, or with a scale, stay in their own unit.
    pub(super) fn choose(counts: Auto<Counts>, scale: f32, pairs: &Pairs) -> Self {
        let unit = if counts.fixed() == Some(Counts::Raw) || scale != 1.0 { 1.0 } else { unit_of(pairs) };
        Self { unit, ..Self::new(counts.fixed().unwrap_or_else(|| Counts::fitting(pairs, unit)), scale) }
    }

    /// Whether a model that was fitted under one scaling is a good start for a fit under the other.
    pub(super) fn is_like(self, other: Self) -> bool {
        self.counts == other.counts && (0.5..=2.0).contains(&(self.unit / other.unit))
    }

    fn count(self, value: f32) -> f32 {
        self.counts.of((value / self.unit).min(f32::MAX))
    }

    pub fn half_life(self) -> Option<f64> {
        self.decay.map(|decay| decay.half_life)
    }

    /// With events that fade from the end of `data` back, if it has times and there is a half-life.
    pub(super) fn fading(self, data: Histories, half_life: Option<f64>) -> Self {
        let Some((timeline, half_life)) = data.timeline.zip(half_life) else { return self };
        let total = |decay| Self { decay, ..self }.apply(data).sum(|value| value);
        let plain = Decay { half_life, now: timeline.end, boost: 1.0 };
        Self { decay: Some(Decay { boost: total(None) / total(Some(plain)), ..plain }), ..self }
    }

    /// A pair's count as it was at its last event, faded since then.
    fn faded(self, events: &[Event], Decay { half_life, now, boost }: Decay) -> f32 {
        let last = events[events.len() - 1].time.min(now);
        let then = events.iter().map(|event| f64::from(event.value) * decayed(event.time, last, half_life));
        (f64::from(self.count(then.sum::<f64>() as f32)) * decayed(last, now, half_life) * boost) as f32
    }

    pub fn apply(self, data: Histories) -> Pairs {
        let scaled = |count: f32| (self.scale * count).clamp(LEAST, MOST);
        match self.decay.zip(data.timeline) {
            Some((decay, timeline)) => {
                timeline.pairs(data.pairs.columns, |events| scaled(self.faded(events, decay)))
            }
            None => data.pairs.filter_map(|pair| Some(scaled(self.count(pair.value)))),
        }
    }
}
