//! The setting `class_weight`.

use serde::Serialize;
use serde_json::{Value, json};

use crate::data::{Classes, Keys, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::settings::{Argument, NamedArgument};

/// Times the largest weight of a row, it still fits a 32-bit float.
const MAX_FACTOR: f64 = 1e9;
const FORMS: &str = "None, 'balanced', or a dict from label to weight";

#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ClassWeight {
    /// Each class gets an equal share of all the weight.
    Balanced,
    /// Labels with their factors. They are pairs, since the keys of JSON can only be text.
    #[serde(untagged)]
    ByLabel(Vec<(Value, f64)>),
}

fn code_of(label: &Value, classes: &Classes) -> Option<usize> {
    let scalar = match label {
        Value::Bool(flag) => Scalar::Whole((*flag).into()),
        Value::String(text) => Scalar::Text(text.as_bytes()),
        _ => label.as_i64().map(Scalar::Whole).or(label.as_f64().map(Scalar::Float))?,
    };
    classes.code_of(Keys::default().key_of(scalar).ok()?)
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

    /// What the weights of each class, by its code, are multiplied by, where they sum to `totals`.
    pub fn factors(&self, classes: &Classes, totals: &[f64]) -> Vec<f64> {
        let mut factors = vec![1.0; classes.count()];
        match self {
            Self::Balanced => {
                let share = totals.iter().sum::<f64>() / classes.count() as f64;
                for (factor, &total) in factors.iter_mut().zip(totals).filter(|(_, total)| **total > 0.0) {
                    *factor = share / total;
                }
            }
            Self::ByLabel(entries) => {
                for (code, factor) in
                    entries.iter().filter_map(|(label, factor)| Some((code_of(label, classes)?, factor)))
                {
                    factors[code] = *factor;
                }
            }
        }
        factors
    }

    /// Refuses a label that is no class, and factors that leave no rows.
    pub fn check(&self, classes: &Classes) -> Result<()> {
        let Self::ByLabel(entries) = self else { return Ok(()) };
        for (label, _) in entries {
            ensure!(
                code_of(label, classes).is_some(),
                "class_weight names the label {}, and the classes are {}; use those, or give partial_fit classes=",
                Argument::from(label.clone()),
                classes.listed()
            );
        }
        ensure!(
            self.factors(classes, &[]).iter().any(|&factor| factor > 0.0),
            "class_weight is 0 for {} classes, so no row is left to train on",
            if classes.count() == 2 { "both" } else { "all" }
        );
        Ok(())
    }
}
