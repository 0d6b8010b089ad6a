//! Factor models of who has had what: HPF, NMF and ALS.

pub mod als;
mod bound;
mod counts;
mod gammas;
pub mod nmf;
mod pass;
mod replicate;

pub use bound::{elbo, poisson_terms};
pub use counts::{Counts, hold_out, rescale};
pub use gammas::{Gammas, Prior};
pub use replicate::replicate;

use crate::data::{Key, Matrix};
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};

/// Uniform numbers from `low` to `high` that depend on the seed and each row's id, not on its place.
pub fn noise(keys: &[Key], factors: usize, (low, high): (f32, f32), seed: u64) -> Result<Matrix> {
    let seed = Purpose::Start.seed(seed);
    Matrix::build(keys.len(), factors, |row, values| {
        let seed = combine(seed, keys[row]);
        (0..)
            .zip(values)
            .for_each(|(factor, value)| *value = low + (high - low) * unit(combine(seed, factor)));
    })
}
