//! The settings of an `Average` or a `Blend`.

use serde::Serialize;

use super::{Arguments, Description, NamedArgument, Reader, Span};
use crate::error::{Result, ensure};

#[derive(Clone, Debug)]
pub struct EnsembleSettings {
    pub description: Description,
    weights: Option<Vec<f64>>,
}

impl EnsembleSettings {
    pub fn read(kind: &'static str, arguments: &Arguments) -> Result<Self> {
        #[derive(Serialize)]
        struct Values {
            weights: Option<Vec<f64>>,
            seed: u64,
            /// A blend hands it to its members.
            #[serde(skip_serializing_if = "Option::is_none")]
            half_life: Option<Option<Span>>,
        }
        let given = Reader::new(kind, arguments);
        let each_weight =
            |weights: NamedArgument| weights.each("a weight", |weight| weight.number(0.0, 1e12));
        let values = Values {
            weights: given.optional("weights").map(each_weight).transpose()?,
            seed: given.seed()?,
            half_life: (kind == "Blend").then(|| given.half_life()).transpose()?,
        };
        Ok(Self { description: given.describe(&values)?, weights: values.weights })
    }

    /// Each member's share of the whole.
    pub fn shares(&self, members: usize) -> Result<Vec<f64>> {
        let weights = self.weights.clone().unwrap_or_else(|| vec![1.0; members]);
        let total: f64 = weights.iter().sum();
        ensure!(
            weights.len() == members && total > 0.0,
            "weights must have one number for each of the {members} models, not all 0"
        );
        Ok(weights.into_iter().map(|weight| weight / total).collect())
    }
}
