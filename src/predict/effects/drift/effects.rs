//! The fading effects of a posterior, and what they add to rows' scores.

use serde::{Deserialize, Serialize};

use super::chronology::Chronology;
use super::filter::{FadingBlock, FadingRates, OutputFilter};
use super::group::{Bearing, ByLifetime, FadingEffects};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::features::FieldKind;
use crate::math::Direction;
use crate::memory::zeroed;
use crate::predict::effects::inference::{Belief, is_sound_variance};
use crate::predict::effects::table::{EffectTable, RowEffect};
use crate::predict::effects::{Block, EffectsConfig, EncodedRows};

/// Each costs about three lasting blocks. Those with most evidence come first.
const MOST_FADING_BLOCKS: usize = 24;
/// An amount's fine bins have too few rows each to show a drift, and its coarse ones do.
const MOST_FADING_BINS: usize = 16;

#[derive(Clone)]
pub struct Drift {
    /// The field of the rows' times.
    pub field: usize,
    pub chronology: Chronology,
    /// The places of the lasting blocks whose groups also have fading effects, the bias first.
    pub places: Vec<usize>,
    pub outputs: Vec<OutputFilter>,
}

/// One row's effects in one block that fades, and one output.
pub struct FadingRow {
    /// Among the lasting blocks.
    pub place: usize,
    /// The row's first group, with the sum of all its lasting effects.
    pub lasting: RowEffect,
    pub bearing: Bearing,
}

impl FadingRow {
    pub fn whole(&self) -> RowEffect {
        let mut effect = self.lasting.effect;
        effect.add(self.bearing.added(), 1.0);
        RowEffect { effect: Belief { variance: effect.variance.max(0.0), ..effect }, ..self.lasting }
    }
}

#[derive(Serialize)]
pub struct FadingSummary {
    pub lifetime: f64,
    pub variance: f64,
}

/// All but the effects, as it is saved.
#[derive(Deserialize, Serialize)]
struct SavedDrift {
    chronology: Chronology,
    places: Vec<usize>,
    /// For each output and block: its standard deviations, and AdaGrad's sums.
    variances: Vec<Vec<[ByLifetime; 2]>>,
}

fn may_fade(config: &EffectsConfig, block: &Block) -> bool {
    block.only_variable().is_some_and(|variable| {
        let is_coarse = variable.bin_count().is_none_or(|bins| bins <= MOST_FADING_BINS);
        let is_grouped = !variable.is_trend()
            && !matches!(config.fields[variable.field].kind, FieldKind::Words | FieldKind::Linear);
        is_coarse && is_grouped && block.direction(config) == Direction::Any
    })
}

impl Drift {
    /// For fitted tables, with nothing learned.
    pub fn new(
        config: &EffectsConfig,
        tables: &[EffectTable],
        field: usize,
        chronology: Chronology,
        resolution: f32,
    ) -> Self {
        let mut places =
            Vec::from_iter((1..tables.len()).filter(|&place| may_fade(config, &tables[place].prior.block)));
        places.sort_by(|&a, &b| tables[b].prior.gain.total_cmp(&tables[a].prior.gain));
        places.insert(0, 0);
        places.truncate(MOST_FADING_BLOCKS);
        let outputs = vec![OutputFilter::new(places.len(), resolution); config.outputs()];
        Self { field, chronology, places, outputs }
    }

    /// A row with a list in a block has the effects of its first group.
    pub fn each_row(
        &self,
        tables: &[EffectTable],
        rows: &impl EncodedRows,
        mut visit: impl FnMut(FadingRow),
    ) -> Result<()> {
        let (fading_rates, outputs) = (FadingRates::of(&self.chronology), self.outputs.len());
        let times = Vec::from_iter((0..rows.rows()).map(|row| rows.time(row, self.field)));
        let mut firsts: Vec<Option<RowEffect>> = Vec::new();
        for (block, &place) in self.places.iter().enumerate() {
            firsts.clear();
            firsts.resize(rows.rows() * outputs, None);
            tables[place].each_effect(rows, 0..rows.rows(), |found| {
                let first = firsts[found.row * outputs + found.output].get_or_insert(RowEffect {
                    effect: Belief::default(),
                    value: 1.0,
                    ..found
                });
                first.effect.add(found.effect, found.value);
            })?;
            for &lasting in firsts.iter().flatten() {
                let RowEffect { row, output, group, effect, .. } = lasting;
                let fading = &self.outputs[output].blocks[block];
                let bearing = fading.bearing_at(group as usize, times[row], fading_rates, effect.variance);
                visit(FadingRow { place, lasting, bearing });
            }
        }
        Ok(())
    }

    /// Those of the lasting block at a place, averaged over the outputs and multiplied by `factor`.
    pub fn summaries(&self, place: usize, factor: f64) -> Vec<FadingSummary> {
        let Some(block) = self.places.iter().position(|&fading| fading == place) else { return Vec::new() };
        let summary = |(life, lifetime): (usize, f64)| {
            let sum: f64 = self
                .outputs
                .iter()
                .map(|filter| f64::from(filter.blocks[block].deviations[life]).powi(2))
                .sum();
            FadingSummary { lifetime, variance: factor * sum / self.outputs.len() as f64 }
        };
        self.chronology.lifetimes().into_iter().enumerate().map(summary).collect()
    }

    /// For more classes. The first two share what one output knew, with opposite signs.
    pub fn widened(&self, classes: usize) -> Self {
        let mut outputs = self.outputs.clone();
        if let [only] = &mut outputs[..] {
            let second = only.clone();
            only.blocks.iter_mut().flat_map(|block| &mut block.effects).for_each(FadingEffects::negate);
            outputs.push(second);
        }
        outputs.resize(classes, OutputFilter::new(self.places.len(), 1.0));
        Self { outputs, chronology: self.chronology.clone(), places: self.places.clone(), ..*self }
    }

    pub fn saved(&self) -> Parts<'_> {
        let mut parts = Parts::default();
        let of_output = |filter: &OutputFilter| {
            filter.blocks.iter().map(|block| [block.deviations, block.squares]).collect()
        };
        let variances = self.outputs.iter().map(of_output).collect();
        parts.put_json(
            "state",
            &SavedDrift { chronology: self.chronology.clone(), places: self.places.clone(), variances },
        );
        for (output, filter) in self.outputs.iter().enumerate() {
            for (place, block) in filter.blocks.iter().enumerate() {
                parts.put::<f32>(&format!("{output}.{place}.effects"), bytemuck::cast_slice(&block.effects));
                parts.put(&format!("{output}.{place}.seen"), &block.seen);
            }
        }
        parts
    }

    pub fn load(
        archive: &Archive,
        config: &EffectsConfig,
        tables: usize,
        field: usize,
        resolution: f32,
    ) -> Result<Self> {
        let SavedDrift { chronology, places, variances } = archive.take_json("state")?;
        let is_whole = variances.len() == config.outputs()
            && variances.iter().all(|blocks| blocks.len() == places.len());
        sound("state", is_whole && chronology.is_sound() && places.iter().all(|&place| place < tables))?;
        let block = |name: String, [deviations, squares]: [ByLifetime; 2]| {
            let seen: Vec<f64> = archive.take(&format!("{name}.seen"))?;
            let mut effects: Vec<FadingEffects> = zeroed(seen.len())?;
            archive.read_into::<f32>(
                &format!("{name}.effects"),
                0,
                bytemuck::cast_slice_mut(&mut effects),
            )?;
            let are_sound = deviations.iter().all(|deviation| is_sound_variance(deviation * deviation))
                && squares.iter().all(|sum| (0.0..1e37).contains(sum));
            sound(
                &name,
                are_sound
                    && seen.iter().all(|time| time.is_finite())
                    && effects.iter().all(FadingEffects::is_sound),
            )?;
            Ok(FadingBlock { deviations, squares, effects, seen })
        };
        let filter = |(output, blocks): (usize, Vec<_>)| {
            let blocks = blocks
                .into_iter()
                .enumerate()
                .map(|(place, numbers)| block(format!("{output}.{place}"), numbers));
            Ok(OutputFilter::of(blocks.collect::<Result<_>>()?, resolution))
        };
        Ok(Self {
            field,
            chronology,
            places,
            outputs: variances.into_iter().enumerate().map(filter).collect::<Result<_>>()?,
        })
    }
}
