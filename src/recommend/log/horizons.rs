//! The lengths of time that suit a log. A *horizon* is the time that a fixed share of its events take.

use super::timeline::Timeline;
use crate::runtime::SharedSorts;

/// The share of the events in one horizon. More gives a `Ranker` more examples, and its members less to learn from.
const HORIZON_EVENTS: f64 = 0.12;
/// Each costs a `Ranker` one more fit of its members.
pub const MOST_HORIZONS: usize = 3;
/// Of a length that is given. A short one has few events, so it may take many to teach the trees.
const MOST_GIVEN_HORIZONS: usize = 16;
/// The half-life unless one is given, in horizons: about the time that the later half of the events took.
const HALF_LIFE: f64 = 4.0;
/// A horizon that is so many times as long as the median one holds a gap in the log.
const GAP: f64 = 4.0;

/// The last few horizons of a log.
pub struct Horizons {
    /// Their ends, latest first, and then the start of the earliest. Ties are never split.
    cuts: Vec<f64>,
}

/// The events after `start`, up to `end`.
#[derive(Clone, Copy)]
pub struct Horizon {
    pub start: f64,
    pub end: f64,
}

impl Horizon {
    pub fn holds(self, time: f64) -> bool {
        self.start < time && time <= self.end
    }
}

impl Horizons {
    pub fn of(timeline: &Timeline) -> Self {
        Self::by_share(timeline.events().iter().map(|event| event.time), timeline.end, HORIZON_EVENTS)
    }

    /// Each holds a `share` of the events, which are at these `times`, and up to `end`.
    pub fn by_share(times: impl Iterator<Item = f64>, end: f64, share: f64) -> Self {
        let mut times = Vec::from_iter(times.filter(|&time| time <= end));
        times.shared_sort_by(f64::total_cmp);
        let step = (share * times.len() as f64).ceil() as usize;
        let mut cuts = Vec::new();
        let mut before = times.len();
        while before > 0 && cuts.len() <= MOST_HORIZONS {
            cuts.push(times[before - 1]);
            let first_hidden = times[before.saturating_sub(step)];
            before = times.partition_point(|&time| time < first_hidden);
        }
        Self { cuts }
    }

    /// Each has this `length`. All but the latest leave half of the events before them.
    pub fn by_length(timeline: &Timeline, length: f64) -> Self {
        let events = timeline.events();
        let leaves_enough = |&(nth, cut): &(usize, f64)| {
            let before = events.iter().filter(|event| event.time <= cut).count();
            if nth <= 1 { before > 0 } else { 2 * before >= events.len() }
        };
        let cuts = (0..=MOST_GIVEN_HORIZONS).map(|nth| (nth, timeline.end - nth as f64 * length));
        Self { cuts: cuts.take_while(leaves_enough).map(|(_, cut)| cut).collect() }
    }

    /// The latest first.
    pub fn each(&self) -> impl Iterator<Item = Horizon> {
        self.cuts.windows(2).map(|ends| Horizon { start: ends[1], end: ends[0] })
    }

    /// Their mean length, without gaps; none if all the events have one time.
    pub fn length(&self) -> Option<f64> {
        let mut lengths = Vec::from_iter(self.each().map(|horizon| horizon.end - horizon.start));
        lengths.sort_unstable_by(f64::total_cmp);
        let median = lengths[lengths.len().checked_sub(1)? / 2];
        lengths.retain(|&length| length <= GAP * median);
        Some(lengths.iter().sum::<f64>() / lengths.len() as f64)
    }

    pub fn half_life(&self) -> Option<f64> {
        self.length().map(|length| HALF_LIFE * length)
    }
}
