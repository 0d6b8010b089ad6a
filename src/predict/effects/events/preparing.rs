//! From patterns to observations.

use rand::Rng;
use rayon::prelude::*;

use super::counting::{CountingRule, EventCounter};
use super::drawn::DrawnRows;
use super::labels::LabelReader;
use super::observations::Draw;
use super::patterns::{DistinctPatterns, PatternRows};
use super::prepared::PreparedRows;
use super::scales::Scales;
use super::splitting::{Observation, PatternSplitter};
use crate::error::Result;
use crate::hash::Purpose;
use crate::predict::effects::EffectsConfig;
use crate::runtime::{Job, Tasks, join};

/// Row ids are taken to hide copies if, without them, the rows come to less than this share of the events.
/// A few copies do little harm, and may be chance.
const SHARE_LEFT_BY_COPIES: f64 = 0.8;

/// The distinct patterns, and how to count their events. A row id that was given after a join makes copies
/// differ, so the first rows are also tried without it.
fn count_events(
    config: &EffectsConfig,
    patterns: &PatternRows,
    are_first: bool,
    salt: u64,
) -> Result<(DistinctPatterns, EventCounter)> {
    let distinct = patterns.distinct(config, salt)?;
    let counter = EventCounter::of(distinct.outcomes());
    if are_first && let Some(fewer) = patterns.distinct_but_for_row_ids(config, salt)? {
        let of_fewer = EventCounter::of(fewer.outcomes());
        let share_left = of_fewer.all_events(fewer.outcomes()) / counter.all_events(distinct.outcomes());
        // Uneven weights make fewer events of any rows that are merged, copies or not.
        if of_fewer.rule != CountingRule::Rows && share_left < SHARE_LEFT_BY_COPIES {
            return Ok((fewer, of_fewer));
        }
    }
    Ok((distinct, counter))
}

/// `scales` are those of the rows before these, if there were any. Each `shuffle` gives another random order.
pub fn draw(
    config: &EffectsConfig,
    scales: Option<Scales>,
    mut patterns: PatternRows,
    held_share: f32,
    shuffle: u64,
) -> Result<DrawnRows> {
    let mut random = Purpose::Shuffle.generator(config.seed, shuffle);
    let (distinct, counter) = count_events(config, &patterns, scales.is_none(), random.next_u64())?;
    let mut scales = scales.unwrap_or_else(|| Scales::of_first(config.loss, distinct.outcomes(), &counter));
    scales.weights.include(distinct.outcomes(), &counter);
    let units = &scales.weights.units();
    let splitter = PatternSplitter { counter: &counter, units, negative_rate: config.negative_rate };
    let (observations, mixtures) = splitter.observations(&distinct, &mut random)?;
    drop(distinct);

    let (held, training) = observations.split_at((held_share * observations.len() as f32) as usize);
    let reader = LabelReader { config, mixtures: &mixtures, scale: scales.labels, units };
    let draw_of = |list: &[Observation]| {
        let (labels, rows) = join(
            || reader.read(list, |row| patterns.exposure(row)),
            || list.par_iter().map(|each| each.row).collect_vec(),
        );
        Draw { rows, labels }
    };
    let [training, held] = [training, held].map(draw_of);
    patterns.keep_only_features();
    Ok(DrawnRows { patterns, training, held, scales })
}

/// Likewise, with their features.
pub fn prepare(
    config: &EffectsConfig,
    scales: Option<Scales>,
    patterns: PatternRows,
    held_share: f32,
    shuffle: u64,
    job: &Job,
) -> Result<PreparedRows> {
    draw(config, scales, patterns, held_share, shuffle)?.gathered(config, job)
}
