//! Click models and regressors of older formats.

use serde_json::{Value, json};

use crate::clicks::Objective;

pub(super) fn migrate(fitted: &mut Value, version: u32) {
    if version < 2 {
        *fitted = from_first_format(fitted);
    }
    if version < 3
        && let Some(schema) = fitted.get_mut("schema").and_then(Value::as_object_mut)
    {
        schema.insert("id_bits".into(), 32.into());
        schema.insert("datings".into(), json!([]));
        if let Some(rules) = schema.get_mut("text_rules").filter(|rules| **rules == "current") {
            *rules = json!("second_format");
        }
    }
}

/// Format 1 repeated the settings among the fitted parts, and wrote some structs as lists.
fn from_first_format(old: &Value) -> Value {
    let crosses = old.pointer("/layout/family/ftrl/crosses").cloned().unwrap_or(json!([]));
    json!({
        "inputs": old["inputs"],
        "schema": {
            "columns": old["layout"]["columns"],
            "crosses": crosses,
            "text_rules": "first_format",
            "is_open_ended": false,
        },
        // Sampled negatives were learned weighted up, with no offset.
        "objective": Objective::of_clicks(1.0),
        "history": { "epochs": old["history"], "best_epoch": old["best_epoch"] },
    })
}
