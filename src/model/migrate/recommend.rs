//! Recommenders of older formats.

use serde_json::{Value, json};

pub(super) fn migrate(fitted: &mut Value, version: u32) {
    if version < 2 {
        *fitted = from_first_format(fitted);
    }
    if let Some(fitted) = fitted.as_object_mut().filter(|_| version < 3) {
        // Values were taken as they came. The other new parts may be absent.
        fitted.insert("unit".into(), json!(1.0));
    }
}

/// Format 1 repeated the settings among the fitted parts, and wrote some structs as lists.
fn from_first_format(old: &Value) -> Value {
    let entries = old["history"].as_array().into_iter().flatten();
    let checks = Vec::from_iter(entries.filter(|entry| entry.get("iteration").is_some()));
    let record = json!({ "l2": old["history"][0]["l2"], "checks": checks });
    json!({ "roles": old["roles"], "rows": old["rows"], "counts": old["counts"], "record": record })
}
