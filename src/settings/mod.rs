//! From a model's keyword arguments to settings that cannot be invalid.
//!
//! Each model has a struct of settings that only its `read` builds, so every range is stated once,
//! whether the arguments come from Python, from Rust or from a file.

mod argument;
mod reader;
mod span;

pub use argument::{Argument, Arguments};
pub use reader::{NamedArgument, Reader};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use span::{Clock, Span, written};

use crate::error::{Result, ensure};

/// A column, by its name or its position.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Position(i64),
}

impl std::fmt::Display for Name {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(out),
            Self::Position(position) => position.fmt(out),
        }
    }
}

/// A setting that is given, or else worked out from the data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Auto<T> {
    Auto,
    #[serde(untagged)]
    Fixed(T),
}

impl<T> Auto<T> {
    pub fn fixed(self) -> Option<T> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }
}

/// Checked settings as they are shown, compared and saved.
#[derive(Clone, Debug)]
pub struct Description {
    pub kind: &'static str,
    pub values: Map<String, Value>,
    /// The columns that the settings name.
    pub columns: Vec<Name>,
}

impl Description {
    /// Refuses to go on learning with settings other than these.
    pub fn check_unchanged(&self, now: &Self) -> Result<()> {
        let changed = now.values.iter().filter(|(name, value)| self.values.get(*name) != Some(value));
        let names: Vec<&str> = changed.map(|(name, _)| name.as_str()).collect();
        ensure!(
            names.is_empty(),
            "{} changed since the last fit; set it back, or call fit to start again",
            names.join(", ")
        );
        Ok(())
    }
}

/// How the members of an `Average` or a `Blend` are weighed.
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
