//! Updating the users with the items fixed, and then the other way round, as ALS and NMF do.

use std::ops::Range;

use serde::Serialize;

use super::algorithm::WarmStart;
use super::factors::{FactorSettings, Factors, noise};
use super::log::{Interactions, Side};
use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::runtime::Job;

/// An update starts near the optimum, so it runs this many times fewer iterations.
const UPDATE_SPEEDUP: usize = 4;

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
        if let Some(WarmStart { scorer, positions }) = warm
            && let Some(old) = scorer.as_factor_model()
        {
            users.place(&old.factors()?.users, positions.users.iter().copied());
            items.place(&old.factors()?.items, positions.items.iter().copied());
        }
        for _ in 0..self.iterations(warm.is_some()) {
            step(&mut users, &items, by_user)?;
            step(&mut items, &users, &by_item)?;
            job.advance(1);
        }
        Ok(Factors::new(users, items))
    }
}
