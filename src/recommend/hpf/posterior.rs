//! HPF's priors, and its posterior: where a fit starts it, and how it is saved.

use serde::Deserialize;

use super::gammas::{GammaPrior, Gammas, START_NOISE, array_name};
use crate::data::Key;
use crate::recommend::algorithm::*;
use crate::recommend::factors::{FactorSettings, noise};
use crate::recommend::log::{Interactions, Side};

/// Below this, exp(digamma) of a shape is too small for the kernel's floats.
const LEAST_SHAPE: f64 = 0.03;

/// The priors have the names of the paper: a for users, c for items.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Hpf {
    #[serde(flatten)]
    pub shared: FactorSettings,
    hierarchical: bool,
    /// None leaves them to the stopping rule.
    pub iterations: Option<usize>,
    a: f64,
    a_prime: f64,
    b_prime: f64,
    c: f64,
    c_prime: f64,
    d_prime: f64,
}

pub struct HpfPosterior {
    pub users: Gammas,
    pub items: Gammas,
}

impl HpfPosterior {
    pub fn of(side: impl Fn(Side) -> Result<Gammas>) -> Result<Self> {
        Ok(Self { users: side(Side::Users)?, items: side(Side::Items)? })
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.users.save(parts, Side::Users);
        self.items.save(parts, Side::Items);
    }
}

fn median(values: &[f32]) -> f32 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f32::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

impl Hpf {
    pub fn read<'a>(given: &'a Reader<'a>) -> Result<Self> {
        Ok(Self {
            shared: FactorSettings::read(given, 100, "auto")?,
            hierarchical: given.or("hierarchical", true).flag()?,
            iterations: given.optional("iterations").map(|iterations| iterations.count()).transpose()?,
            a: given.or("a", 0.3).number(LEAST_SHAPE, 1e6)?,
            a_prime: given.or("a_prime", 0.3).number(1e-6, 1e6)?,
            b_prime: given.or("b_prime", 1.0).number(1e-6, 1e6)?,
            c: given.or("c", 0.3).number(LEAST_SHAPE, 1e6)?,
            c_prime: given.or("c_prime", 0.3).number(1e-6, 1e6)?,
            d_prime: given.or("d_prime", 1.0).number(1e-6, 1e6)?,
        })
    }

    pub fn prior(&self, side: Side) -> GammaPrior {
        GammaPrior {
            shape: side.pick(self.a, self.c) as f32,
            activity_shape: side.pick(self.a_prime, self.c_prime) as f32,
            activity_mean: side.pick(self.b_prime, self.d_prime) as f32,
            hierarchical: self.hierarchical,
        }
    }

    pub fn cold_start(&self, side: Side, keys: &[Key], job: &Job) -> Result<Gammas> {
        Gammas::start(self.prior(side), keys, self.shared.factors, side.seed(self.shared.seed), job)
    }

    /// The `old` rows as they were, at `places`; new rows at the prior, with the old rows' rates.
    pub fn warm_start(
        &self,
        side: Side,
        keys: &[Key],
        old: &Gammas,
        places: &[u32],
        job: &Job,
    ) -> Result<Gammas> {
        let shape = side.pick(self.a, self.c);
        let range = shape as f32..(shape + START_NOISE) as f32;
        let mut shapes = noise(keys, self.shared.factors, range, self.shared.seed)?;
        shapes.place(&old.shapes, places.iter().copied());
        let mut row_rates = vec![median(&old.row_rates); keys.len()];
        places.iter().zip(&old.row_rates).for_each(|(&place, &rate)| row_rates[place as usize] = rate);
        Gammas::restore(self.prior(side), shapes, row_rates, old.factor_rates.clone(), job)
    }

    pub fn load_side(&self, archive: &Archive, side: Side, rows: usize, job: &Job) -> Result<Gammas> {
        let shapes = Matrix::load(archive, &array_name(side, "shapes"), rows, self.shared.factors)?;
        let row_rates = archive.take(&array_name(side, "row_rates"))?;
        let factor_rates = archive.take(&array_name(side, "factor_rates"))?;
        Gammas::restore(self.prior(side), shapes, row_rates, factor_rates, job)
    }

    pub fn load_posterior(&self, archive: &Archive, data: &Interactions, job: &Job) -> Result<HpfPosterior> {
        HpfPosterior::of(|side| self.load_side(archive, side, data.ids(side).count(), job))
    }
}
