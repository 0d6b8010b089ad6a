//! Putting summed values on a model's scale.

use serde::{Deserialize, Serialize};

use super::Histories;
use super::timeline::{Event, decayed};
use crate::data::Pairs;
use crate::error::{Result, invalid};
use crate::settings::{Auto, Given, Span};

/// Keep every kernel's sums and ratios inside the range of a float.
const LEAST: f32 = 1e-15;
const MOST: f32 = 1e15;

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Counts {
    Raw,
    Binary,
    Log,
}

impl Counts {
    pub(super) fn read(given: &Given) -> Result<Auto<Self>> {
        given.choice(&[Auto::Auto, Auto::Given(Self::Raw), Auto::Given(Self::Binary), Auto::Given(Self::Log)])
    }

    /// Takes logarithms where the values are far more spread than a Poisson's.
    pub(super) fn fitting(pairs: &Pairs) -> Self {
        let mean = pairs.sum(|value| value) / pairs.count() as f64;
        let mean_square = pairs.sum(|value| value * value) / pairs.count() as f64;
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

#[derive(Clone, Copy)]
struct Decay {
    half_life: f64,
    now: f64,
    /// Brings the total back to what it is with no decay, so that priors and penalties keep their weight.
    boost: f64,
}

/// The counts and the scale are fixed at the first fit.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub counts: Counts,
    scale: f32,
    decay: Option<Decay>,
}

impl Scaling {
    pub const NONE: Self = Self::new(Counts::Raw, 1.0);

    pub const fn new(counts: Counts, scale: f32) -> Self {
        Self { counts, scale, decay: None }
    }

    pub fn with_counts(self, counts: Counts) -> Self {
        Self { counts, ..self }
    }

    pub(super) fn half_life(self) -> Option<f64> {
        self.decay.map(|decay| decay.half_life)
    }

    /// With events that fade from the latest of `data` back.
    pub fn fading(self, data: Histories, half_life: Option<&Span>) -> Result<Self> {
        let Some(half_life) = half_life else { return Ok(self) };
        let timeline =
            data.timeline.ok_or_else(|| invalid!("half_life needs the column of times; name it in time="))?;
        Ok(self.fading_by(data, half_life.on(timeline.clock)?, timeline.end()))
    }

    pub(super) fn fading_by(self, data: Histories, half_life: f64, now: f64) -> Self {
        let total = |decay| Self { decay, ..self }.apply(data).sum(|value| value);
        let plain = Decay { half_life, now, boost: 1.0 };
        Self { decay: Some(Decay { boost: total(None) / total(Some(plain)), ..plain }), ..self }
    }

    /// A pair's count as it was at its last event, faded since then.
    fn faded(self, events: &[Event], Decay { half_life, now, boost }: Decay) -> f32 {
        let last = events[events.len() - 1].time;
        let then = events.iter().map(|event| f64::from(event.value) * decayed(event.time, last, half_life));
        (f64::from(self.counts.of(then.sum::<f64>() as f32)) * decayed(last, now, half_life) * boost) as f32
    }

    pub fn apply(self, data: Histories) -> Pairs {
        let scaled = |count: f32| (self.scale * count).clamp(LEAST, MOST);
        match self.decay.zip(data.timeline) {
            Some((decay, timeline)) => {
                timeline.pairs(data.pairs.columns, |events| scaled(self.faded(events, decay)))
            }
            None => data.pairs.filter_map(|pair| Some(scaled(self.counts.of(pair.value)))),
        }
    }
}
