//! Click models and regressors of older formats.

use serde_json::{Map, Value, json};

use crate::archive::Archive;

pub(super) fn migrate(fitted: &mut Value, archive: &mut Archive) {
    let version = archive.version;
    if version < 3 {
        complete_effects(archive);
        complete_trees(archive);
    }
    if version < 2 {
        *fitted = from_first_format(fitted);
    }
    if let Some(fitted) = fitted.as_object_mut().filter(|_| version < 3) {
        fitted.insert(
            "weight_sums".into(),
            json!({ "totals": [0.0, 0.0], "events": [0.0, 0.0], "mean_exposure": 1.0 }),
        );
        fitted.insert("label_origin".into(), json!(0.0));
        // Its labels so far are unknown, so a regressor keeps its scale.
        fitted.insert("moments".into(), Value::Null);
    }
    if version < 3
        && let Some(schema) = fitted.get_mut("schema").and_then(Value::as_object_mut)
    {
        schema.insert("id_bits".into(), 32.into());
        if let Some(rules) = schema.get_mut("text_rules").filter(|rules| **rules == "current") {
            *rules = json!("second_format");
        }
        let columns = schema.get_mut("columns").and_then(Value::as_array_mut).into_iter().flatten();
        columns.filter_map(Value::as_object_mut).for_each(complete_column);
    }
}

fn supply_json(archive: &mut Archive, name: &str, value: Value) {
    archive.supply(name, value.to_string().as_bytes());
}

/// The effects models had two classes, and took weights as they came.
fn complete_effects(archive: &mut Archive) {
    let Ok(blocks) = archive.take_json::<Vec<Value>>("blocks") else { return };
    let prior = |old: &Value| json!({ "block": old["block"], "variances": [old["variance"]], "direction": "any", "gain": old["gain"] });
    supply_json(archive, "priors", blocks.iter().map(prior).collect());
    let weights = json!({ "odds": [1, 1], "weight": 0, "weighted_units": 0 });
    let excess = json!({ "weight": 0, "learned": 0, "squares": 0, "cut": 0, "largest_cut": 0 });
    let labels = json!({ "centre": 0, "unit": 1, "exposure": 1, "dispersion": 1, "first_dispersion": 1, "excess": excess });
    supply_json(archive, "scales", json!({ "weights": weights, "labels": labels }));
    archive.supply::<f32>("residuals", &[]);
}

/// `BoostedEffects` had one forest, and no text.
fn complete_trees(archive: &mut Archive) {
    let Ok(stack) = archive.take_json::<Value>("stack") else { return };
    let layout = json!({ "mean_labels": [stack["rate"]], "amounts": stack["amounts"], "averaged": [0], "texts": [], "has_drift": false });
    supply_json(archive, "tree_features", layout);
    archive.supply("effects_shares", &Vec::from_iter(stack["slope"].as_f64().map(|share| share as f32)));
    supply_json(archive, "tree_limits", json!([true, 1, []]));
    archive.supply::<f32>("spread.residuals", &[]);
    for part in ["nodes", "ends"] {
        if let Ok(words) = archive.take::<u32>(&format!("trees.{part}")) {
            archive.supply(&format!("trees.0.{part}"), &words);
        }
        archive.supply::<u32>(&format!("spread.{part}"), &[]);
    }
}

/// Numbers were read as they came, and times in UTC, and no later row changed that.
fn complete_column(column: &mut Map<String, Value>) {
    let is_time = column.get("kind").is_some_and(|kind| kind == "time");
    let parts = [
        ("origin", json!(0.0)),
        ("unit", json!(1.0)),
        ("zone", json!([])),
        ("date_format", if is_time { json!({ "order": null }) } else { Value::Null }),
        ("bin_numbers", json!([])),
        ("is_unique", json!(false)),
        ("direction", json!("any")),
        ("review", Value::Null),
    ];
    column.extend(parts.map(|(name, value)| (name.to_owned(), value)));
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
        "objective": { "link": "logistic", "negative_share": 1.0, "offset": 0.0, "spread": 1.0 },
        "history": { "epochs": old["history"], "best_epoch": old["best_epoch"] },
    })
}
