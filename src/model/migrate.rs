//! Bringing the description of an older file up to today's format. The arrays have never changed.
//!
//! A part that a damaged file lacks becomes null here, and is refused when it is read.

use serde_json::{Value, json};

use super::Settings;
use super::file::Manifest;
use crate::clicks::Objective;

pub(super) fn migrate(manifest: &mut Manifest, settings: &Settings, version: u32) {
    if version < 2 {
        manifest.fitted = from_first_format(&manifest.fitted, settings);
    }
}

/// Format 1 repeated the settings among the fitted parts, and wrote some structs as lists.
fn from_first_format(old: &Value, settings: &Settings) -> Value {
    match settings {
        Settings::Clicks(_) => {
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
        Settings::Encoder(_) => {
            let plan = &old["plan"];
            let tagged = |output: &Value| json!({ output[0].as_str().unwrap_or_default(): output[1] });
            let outputs =
                plan["outputs"].as_array().map(|outputs| Vec::from_iter(outputs.iter().map(tagged)));
            let design = json!({
                "outputs": outputs,
                "unique": plan["unique"],
                "smoothing": plan["smoothing"],
                "midpoint": plan["midpoint"],
                "two_values": "classes",
                "lists": [],
            });
            json!({ "inputs": old["inputs"], "design": design })
        }
        Settings::Recommender(_) => {
            let entries = old["history"].as_array().into_iter().flatten();
            let checks = Vec::from_iter(entries.filter(|entry| entry.get("iteration").is_some()));
            let record = json!({ "l2": old["history"][0]["l2"], "checks": checks });
            json!({ "roles": old["roles"], "rows": old["rows"], "counts": old["counts"], "record": record })
        }
        Settings::Average(_) | Settings::Chain(_) | Settings::Blend(_) => Value::Null,
    }
}
