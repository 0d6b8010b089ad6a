//! The settings of an `Average` or a `Blend`.

use serde_json::json;

use super::{Arguments, Description, NamedArgument, Reader};
use crate::error::{Result, ensure};

#[derive(Clone, Debug)]
pub struct EnsembleSettings {
    pub description: Description,
    weights: Option<Vec<f64>>,
}

impl EnsembleSettings {
    pub fn read(kind: &'static str, arguments: &Arguments) -> Result<Self> {
        let given = Reader::new(kind, arguments);
        let each_weight =
            |weights: NamedArgument| weights.each("a weight", |weight| weight.number(0.0, 1e12));
        let weights = given.optional("weights").map(each_weight).transpose()?;
        let shared = json!({ "weights": weights, "seed": given.seed()? });
        // A blend hands it to its members.
        let own = if kind == "Blend" { json!({ "half_life": given.half_life()? }) } else { json!({}) };
        Ok(Self { description: given.describe_both(&shared, &own)?, weights })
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
