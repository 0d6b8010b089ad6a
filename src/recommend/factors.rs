//! What the fits of factor models share: their settings, their starting point, and the loop of ALS and NMF.

use std::ops::Range;

use serde::Deserialize;

use super::algorithm::*;
use super::log::{Interactions, Side};
use crate::data::Key;
use crate::error::{counted, ensure};
use crate::hash::{Purpose, combine, unit};

/// More are taken for a slip, which would exhaust the memory.
const MAX_FACTORS: usize = 1024;
/// An update starts near the optimum, so it runs this many times fewer iterations.
const UPDATE_SPEEDUP: usize = 4;

/// The settings that HPF, ALS and NMF share.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct FactorSettings {
    pub factors: usize,
    counts: Auto<CountTransform>,
    scale: f64,
    pub seed: u64,
}

impl FactorSettings {
    pub fn read<'a>(given: &'a Reader<'a>, factors: usize, counts: &str) -> Result<Self> {
        let factors = given.or("factors", factors).whole(1, 10u64.pow(15))? as usize;
        ensure!(
            factors <= MAX_FACTORS,
            "factors={factors} would need {} GiB of memory for a million users; the most is {MAX_FACTORS}",
            counted((factors as f64 * 4e6 / f64::from(1 << 30)).round() as usize)
        );
        Ok(Self {
            factors,
            counts: CountTransform::read(&given.or("counts", counts))?,
            scale: given.or("scale", 1.0).number(1e-9, 1e9)?,
            seed: given.seed()?,
        })
    }

    pub fn scaling(&self, pairs: &Pairs) -> Scaling {
        Scaling::choose(self.counts, self.scale as f32, pairs)
    }
}

/// Uniform numbers in a range that depend on the seed and each row's id, not on its place.
pub fn noise(keys: &[Key], factors: usize, range: Range<f32>, seed: u64) -> Result<Matrix> {
    let seed = Purpose::Start.seed(seed);
    Matrix::build(keys.len(), factors, |row, values| {
        let seed = combine(seed, keys[row]);
        for (factor, value) in (0..).zip(values) {
            *value = range.start + (range.end - range.start) * unit(combine(seed, factor));
        }
    })
}

/// Updating the users with the items fixed, and then the other way round.
#[derive(Clone, Copy, Serialize)]
pub struct Alternation {
    #[serde(flatten)]
    pub shared: FactorSettings,
    pub iterations: usize,
}

impl Alternation {
    pub fn iterations(&self, is_update: bool) -> usize {
        if is_update { self.iterations.div_ceil(UPDATE_SPEEDUP) } else { self.iterations }
    }

    /// Factors that `warm` lacks start as noise in the range `start`. `step` updates one side from the other.
    pub fn fit(
        &self,
        data: &Interactions,
        by_user: &Pairs,
        start: Range<f32>,
        warm: Option<WarmStart>,
        step: impl Fn(&mut Matrix, &Matrix, &Pairs) -> Result<()>,
        job: &Job,
    ) -> Result<Factors> {
        let FactorSettings { factors, seed, .. } = self.shared;
        let by_item = by_user.transposed(job)?;
        let start = |side: Side| noise(data.ids(side).keys()?, factors, start.clone(), side.seed(seed));
        let mut users = start(Side::Users)?;
        let mut items = start(Side::Items)?;
        if let Some(WarmStart { scorer, positions }) = warm {
            let old = scorer.require_factors()?;
            users.place(&old.users, positions.users.iter().copied());
            items.place(&old.items, positions.items.iter().copied());
        }
        for _ in 0..self.iterations(warm.is_some()) {
            step(&mut users, &items, by_user)?;
            step(&mut items, &users, &by_item)?;
            job.advance(1);
        }
        Ok(Factors::new(users, items))
    }
}
