//! The fading effects of a posterior, and what they add to rows' scores.

use serde::{Deserialize, Serialize};

use super::chronology::Chronology;
use super::filter::{FadingRates, OutputFilter};
use super::group::{ByLifetime, FadingEffects, FourGroups, QUARTERS, filled_quarters, quarters};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::features::FieldKind;
use crate::math::Direction;
use crate::memory::zeroed;
use crate::predict::effects::inference::{Belief, is_sound_variance};
use crate::predict::effects::table::{EffectTable, RowEffect};
use crate::predict::effects::{Block, EffectsConfig, EncodedRows};
use crate::simd::*;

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
    /// What the fading ones add to that. Its variance may be negative.
    pub added: Belief,
}

impl FadingRow {
    pub fn whole(&self) -> RowEffect {
        let mut effect = self.lasting.effect;
        effect.add(self.added, 1.0);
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
    priors: Vec<Vec<[ByLifetime; 2]>>,
}

fn may_fade(config: &EffectsConfig, block: &Block) -> bool {
    block.only_variable().is_some_and(|variable| {
        let is_coarse = variable.bin_count().is_none_or(|bins| bins <= MOST_FADING_BINS);
        let is_grouped = !variable.is_trend()
            && !matches!(config.fields[variable.field].kind, FieldKind::Words | FieldKind::Linear);
        is_coarse && is_grouped && block.direction(config) == Direction::Any
    })
}

/// Appends what a block's fading effects add to some rows' `lasting` ones, all of one output. An unknown group has the prior's.
fn add_fading(
    filter: &OutputFilter,
    block: usize,
    rates: FadingRates,
    times: &[f64],
    lasting: &[RowEffect],
    added: &mut Vec<Belief>,
) {
    let (effects, [deviations, _]) = (&filter.effects[block], filter.prior(block));
    vectorised!(simd => for (chunk, rows) in lasting.chunks(QUARTERS).enumerate() {
        for coming in lasting.iter().skip((chunk + 2) * QUARTERS).take(QUARTERS) {
            prefetch(bytemuck::cast_slice::<_, Line>(effects), 2 * coming.group as usize);
            prefetch(bytemuck::cast_slice::<_, Line>(effects), 2 * coming.group as usize + 1);
        }
        let mut groups = [&FadingEffects::PRIOR; QUARTERS];
        let [mut gaps, mut variances] = [[0.0; QUARTERS]; 2];
        for (nth, row) in (0..QUARTERS).zip(rows) {
            groups[nth] = effects.get(row.group as usize).unwrap_or(&FadingEffects::PRIOR);
            gaps[nth] = rates.gap(groups[nth], times[row.row]);
            variances[nth] = row.effect.variance;
        }
        let (deviations, variances) = (quarters(simd, [deviations; QUARTERS]), filled_quarters(simd, variances));
        let bearings = FourGroups::of(simd, groups).bearings(deviations, rates.kept(simd, gaps), variances);
        for nth in 0..rows.len() {
            added.push(bearings.added_by(nth));
        }
    });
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
        let mut by_output =
            Vec::from_iter((0..outputs).map(|_| Vec::<RowEffect>::with_capacity(rows.rows())));
        let mut added = Vec::with_capacity(rows.rows());
        for (block, &place) in self.places.iter().enumerate() {
            by_output.iter_mut().for_each(Vec::clear);
            tables[place].each_effect(rows, 0..rows.rows(), |found| {
                let lasting = &mut by_output[found.output];
                match lasting.last_mut().filter(|last| last.row == found.row) {
                    Some(first) => first.effect.add(found.effect, found.value),
                    None => lasting.push(RowEffect {
                        effect: found.effect.times(found.value),
                        value: 1.0,
                        ..found
                    }),
                }
            })?;
            for (filter, lasting) in self.outputs.iter().zip(&by_output) {
                added.clear();
                add_fading(filter, block, fading_rates, &times, lasting, &mut added);
                lasting
                    .iter()
                    .zip(&added)
                    .for_each(|(&lasting, &added)| visit(FadingRow { place, lasting, added }));
            }
        }
        Ok(())
    }

    /// Those of the lasting block at a place, averaged over the outputs and multiplied by `factor`.
    pub fn summaries(&self, place: usize, factor: f64) -> Vec<FadingSummary> {
        let Some(block) = self.places.iter().position(|&fading| fading == place) else { return Vec::new() };
        let summary = |(life, lifetime): (usize, f64)| {
            let sum: f64 =
                self.outputs.iter().map(|filter| f64::from(filter.prior(block)[0][life]).powi(2)).sum();
            FadingSummary { lifetime, variance: factor * sum / self.outputs.len() as f64 }
        };
        self.chronology.lifetimes().into_iter().enumerate().map(summary).collect()
    }

    /// For more classes. The first two share what one output knew, with opposite signs.
    pub fn widened(&self, classes: usize) -> Self {
        let mut outputs = self.outputs.clone();
        if let [only] = &mut outputs[..] {
            let second = only.clone();
            only.effects.iter_mut().flatten().for_each(FadingEffects::negate);
            outputs.push(second);
        }
        outputs.resize(classes, OutputFilter::new(self.places.len(), 1.0));
        Self { outputs, chronology: self.chronology.clone(), places: self.places.clone(), ..*self }
    }

    pub fn saved(&self) -> Parts<'_> {
        let mut parts = Parts::default();
        let of_output =
            |filter: &OutputFilter| (0..self.places.len()).map(|block| filter.prior(block)).collect();
        let priors = self.outputs.iter().map(of_output).collect();
        parts.put_json(
            "state",
            &SavedDrift { chronology: self.chronology.clone(), places: self.places.clone(), priors },
        );
        for (output, filter) in self.outputs.iter().enumerate() {
            for (place, effects) in filter.effects.iter().enumerate() {
                parts.put::<u64>(&format!("{output}.{place}.effects"), bytemuck::cast_slice(effects));
            }
            parts.put(
                &format!("{output}.groups"),
                Vec::from_iter(filter.effects.iter().map(|all| all.len() as u64)),
            );
        }
        parts
    }

    pub fn load(
        archive: &Archive,
        config: &EffectsConfig,
        tables: &[EffectTable],
        field: usize,
        resolution: f32,
    ) -> Result<Self> {
        let SavedDrift { chronology, places, priors } = archive.take_json("state")?;
        let is_whole =
            priors.len() == config.outputs() && priors.iter().all(|blocks| blocks.len() == places.len());
        let are_known = places.first() == Some(&0) && places.iter().all(|&place| place < tables.len());
        sound("state", is_whole && are_known && chronology.is_sound())?;
        let filter = |(output, priors): (usize, Vec<[ByLifetime; 2]>)| {
            let mut filter = OutputFilter::new(places.len(), resolution);
            let counts: Vec<u64> =
                archive.take_checked(&format!("{output}.groups"), places.len(), |_| true)?;
            for (block, ([deviations, squares], count)) in priors.into_iter().zip(counts).enumerate() {
                let name = format!("{output}.{block}.effects");
                let are_sound = deviations.iter().all(|deviation| is_sound_variance(deviation * deviation))
                    && squares.iter().all(|sum| (0.0..1e37).contains(sum));
                sound(&name, are_sound && count <= tables[places[block]].group_count() as u64)?;
                let mut effects: Vec<FadingEffects> = zeroed(count as usize)?;
                archive.read_into::<u64>(&name, 0, bytemuck::cast_slice_mut(&mut effects))?;
                sound(&name, effects.iter().all(FadingEffects::is_sound))?;
                filter.set_prior(block, [deviations, squares]);
                filter.effects[block] = effects;
            }
            Ok(filter)
        };
        let outputs = priors.into_iter().enumerate().map(filter).collect::<Result<_>>()?;
        Ok(Self { field, chronology, places, outputs })
    }
}
