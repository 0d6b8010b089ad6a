//! Encoders of older formats.

use serde_json::{Value, json};

pub(super) fn migrate(fitted: &mut Value, version: u32) {
    if version < 2 {
        *fitted = from_first_format(fitted);
    }
    if let Some(design) = fitted.get_mut("design").and_then(Value::as_object_mut).filter(|_| version < 3) {
        // They keep their answers. Each engine reads just the flags that it has.
        design.insert("smooths_by_events".to_owned(), false.into());
        design.insert("shifts_short_windows".to_owned(), false.into());
        design.insert("readings".to_owned(), json!({ "rules": "second_format", "datings": [] }));
    }
}

/// Format 1 repeated the settings among the fitted parts, and wrote some structs as lists.
fn from_first_format(old: &Value) -> Value {
    let plan = &old["plan"];
    let tagged = |output: &Value| json!({ output[0].as_str().unwrap_or_default(): output[1] });
    let outputs = plan["outputs"].as_array().map(|outputs| Vec::from_iter(outputs.iter().map(tagged)));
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
