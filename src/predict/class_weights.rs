//! The setting `class_weight`.

use serde::Serialize;
use serde_json::{Value, json};

use crate::data::{Classes, Key, Keys, Scalar, arrays};
use crate::error::{Result, ensure, invalid};
use crate::settings::{Argument, NamedArgument};

/// Times the largest weight of a row, it still fits a 32-bit float.
const MAX_FACTOR: f64 = 1e9;
const FORMS: &str = "None, 'balanced', or a dict from label to weight";

#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ClassWeight {
    /// Each class gets half of all the weight.
    Balanced,
    /// Labels with their factors. They are pairs, since the keys of JSON can only be text.
    #[serde(untagged)]
    ByLabel(Vec<(Value, f64)>),
}

fn key_of(label: &Value) -> Option<Key> {
    let scalar = match label {
        Value::Bool(flag) => Scalar::Whole((*flag).into()),
        Value::String(text) => Scalar::Text(text.as_bytes()),
        _ => label.as_i64().map(Scalar::Whole).or(label.as_f64().map(Scalar::Float))?,
    };
    Keys::default().key_of(scalar).ok()
}

impl ClassWeight {
    pub fn read(given: &NamedArgument) -> Result<Self> {
        let entry = |pair: &Argument| {
            let Argument::List(pair) = pair else { return Err(given.wrong_type(FORMS)) };
            let [label, factor] = &pair[..] else { return Err(given.wrong_type(FORMS)) };
            let saved = match label {
                Argument::Flag(flag) => json!(flag),
                Argument::Whole(number) => json!(*number as i64),
                Argument::Number(number) => json!(number),
                Argument::Text(text) => json!(text),
                _ => return Err(given.part("a label in class_weight", label).wrong_type("text or a number")),
            };
            Ok((saved, given.part(&format!("the class_weight of {label}"), factor).number(0.0, MAX_FACTOR)?))
        };
        match &*given.value {
            Argument::Text(word) if word == "balanced" => Ok(Self::Balanced),
            Argument::Text(_) => Err(invalid!("class_weight must be {FORMS}, not {}", given.value)),
            Argument::List(pairs) => pairs.iter().map(entry).collect::<Result<_>>().map(Self::ByLabel),
            _ => Err(given.wrong_type(FORMS)),
        }
    }

    /// What the weights of each class are multiplied by, where they sum to `totals`.
    pub fn factors(&self, classes: &Classes, totals: [f64; 2]) -> Result<[f64; 2]> {
        let Self::ByLabel(entries) = self else {
            let half = (totals[0] + totals[1]) / 2.0;
            return Ok(totals.map(|total| if total > 0.0 { half / total } else { 1.0 }));
        };
        let keys = arrays::keys(classes.values())?;
        let mut factors = [1.0; 2];
        for (label, factor) in entries {
            let class = keys.iter().position(|&key| Some(key) == key_of(label)).ok_or_else(|| {
                let (label, known) = (Argument::from(label.clone()), arrays::listed(classes.values(), 2));
                invalid!("class_weight names the label {label}, and the classes are {known}; use those")
            })?;
            factors[class] = *factor;
        }
        ensure!(factors != [0.0; 2], "class_weight is 0 for both classes, so no row is left to train on");
        Ok(factors)
    }
}
