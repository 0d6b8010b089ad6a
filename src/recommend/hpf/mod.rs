//! Hierarchical Poisson factorization, by variational inference.

mod bound;
pub mod cluster;
mod gammas;
mod inference;
mod posterior;
mod replicate;

use std::any::Any;

pub use gammas::{Gammas, Prior};
pub use inference::Check;
pub use posterior::{Hpf, Posterior};
pub use replicate::Replicate;
use serde::Serialize;

use super::Settings;
use super::factors::{Factoring, Side};
use crate::error::{Error, Result};
use crate::settings::Arguments;

/// Below this, exp(digamma) of a shape is too small for the kernel's floats.
const LEAST_SHAPE: f64 = 0.03;

/// The priors have the names of the paper: a for users, c for items.
#[derive(Clone, Copy, Serialize)]
struct HpfRecipe {
    #[serde(flatten)]
    factoring: Factoring,
    hierarchical: bool,
    iterations: Option<usize>,
    a: f64,
    a_prime: f64,
    b_prime: f64,
    c: f64,
    c_prime: f64,
    d_prime: f64,
}

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("HPF", arguments, |given| {
        Ok(HpfRecipe {
            factoring: Factoring::read(given, 100, "auto")?,
            hierarchical: given.or("hierarchical", true).flag()?,
            iterations: given.optional("iterations").map(|iterations| iterations.count()).transpose()?,
            a: given.or("a", 0.3).number(LEAST_SHAPE, 1e6)?,
            a_prime: given.or("a_prime", 0.3).number(1e-6, 1e6)?,
            b_prime: given.or("b_prime", 1.0).number(1e-6, 1e6)?,
            c: given.or("c", 0.3).number(LEAST_SHAPE, 1e6)?,
            c_prime: given.or("c_prime", 0.3).number(1e-6, 1e6)?,
            d_prime: given.or("d_prime", 1.0).number(1e-6, 1e6)?,
        })
    })
}

fn not_hpf() -> Error {
    Error::Unsupported("only HPF has a posterior".into())
}

impl HpfRecipe {
    fn of(settings: &Settings) -> Result<Self> {
        (&*settings.recipe as &dyn Any).downcast_ref().copied().ok_or_else(not_hpf)
    }

    fn shape(&self, side: Side) -> f64 {
        match side {
            Side::Users => self.a,
            Side::Items => self.c,
        }
    }

    fn prior(&self, side: Side) -> Prior {
        let (activity_shape, activity_mean) = match side {
            Side::Users => (self.a_prime, self.b_prime),
            Side::Items => (self.c_prime, self.d_prime),
        };
        Prior {
            shape: self.shape(side) as f32,
            activity_shape: activity_shape as f32,
            activity_mean: activity_mean as f32,
            hierarchical: self.hierarchical,
        }
    }
}
