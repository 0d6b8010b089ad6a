//! Encoders of older formats.

use serde_json::{Map, Value, json};

use crate::archive::Archive;

pub(super) fn migrate(fitted: &mut Value, archive: &mut Archive) {
    if archive.version < 2 {
        *fitted = from_first_format(fitted);
    }
    if let Some(design) =
        fitted.get_mut("design").and_then(Value::as_object_mut).filter(|_| archive.version < 3)
    {
        from_second_format(design, archive);
    }
}

fn from_second_format(design: &mut Map<String, Value>, archive: &mut Archive) {
    // They keep their answers. Each aggregator reads just the flags that it has.
    design.insert("smooths_by_events".to_owned(), false.into());
    design.insert("shifts_short_windows".to_owned(), false.into());
    design.insert("classes".to_owned(), 0.into());
    design.insert("readings".to_owned(), json!({ "rules": "second_format", "formats": [] }));
    // An output was an object like `{"mean": block}`.
    for output in design.get_mut("outputs").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((statistic, blocks)) = output.as_object().and_then(|entries| entries.iter().next()) {
            let levels = if statistic == "hierarchy" { blocks.clone() } else { json!([blocks]) };
            *output = json!({ "statistic": statistic, "levels": levels });
        }
    }
    // A history knew neither its weights nor its last calls. These are taken for complete, and to need what it serves.
    if let Ok([_, _, low, high]) = archive.take_array::<u64, 4>("served", |_| true) {
        archive.supply("recent", &[low, high, low, high, 2000, 0]);
        archive.supply::<u64>("digests", &[]);
        archive.supply("grain", &[0.0f64; 2]);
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
