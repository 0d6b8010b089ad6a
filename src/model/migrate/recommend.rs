//! Recommenders of older formats.

use serde_json::{Value, json};

use crate::archive::Archive;
use crate::error::Result;

pub(super) fn migrate(fitted: &mut Value, kind: &str, archive: &Archive) -> Result<()> {
    if archive.version < 2 {
        *fitted = from_first_format(fitted);
    }
    if archive.version < 3 {
        *fitted = from_second_format(fitted, kind, archive)?;
    }
    Ok(())
}

/// Format 1 repeated the settings among the fitted parts, and wrote some structs as lists.
fn from_first_format(old: &Value) -> Value {
    let entries = old["history"].as_array().into_iter().flatten();
    let checks = Vec::from_iter(entries.filter(|entry| entry.get("iteration").is_some()));
    let record = json!({ "l2": old["history"][0]["l2"], "checks": checks });
    json!({ "roles": old["roles"], "rows": old["rows"], "counts": old["counts"], "record": record })
}

/// Format 2 took values as they came, trusted every time, and filled a list in the order of the ids.
fn from_second_format(old: &Value, kind: &str, archive: &Archive) -> Result<Value> {
    // An event is two words, of which the first is its time.
    let times = archive.take::<u64>("events").unwrap_or_default().into_iter().step_by(2).map(f64::from_bits);
    let scorer = match kind {
        "Ranker" => second_format_ranker(archive)?,
        "Neighbors" => json!({ "fills_by_popularity": false }),
        _ => old["record"].clone(),
    };
    Ok(json!({
        "columns": old["roles"], "rows": old["rows"], "counts": old["counts"], "unit": 1.0,
        "end": times.reduce(f64::max), "first_pairs": archive.length::<u32>("pairs.items")?, "scorer": scorer,
    }))
}

/// Format 2 knew members and features by their positions, and did not calibrate its scores.
fn second_format_ranker(archive: &Archive) -> Result<Value> {
    let old: Value = archive.take_json("lesson")?;
    let has_times = !old["pace"].is_null();
    let schema = |name: &str| archive.has(name).then(|| archive.member(name)?.take_json::<Value>("layout"));
    let items = schema("item_features").transpose()?;
    let users = schema("user_features").transpose()?;
    // Each member, whether the model has it, and its weights without and with times.
    let members = [
        ("neighbors", true, [1.0, 0.5]),
        ("recent", has_times, [1.0; 2]),
        ("latest", has_times, [0.25; 2]),
        ("walk", true, [1.0, 0.25]),
        ("spectral", true, [1.0, 0.25]),
        ("als", true, [1.0; 2]),
        ("popular", true, [0.05, 1.0]),
        ("content", items.is_some(), [0.5; 2]),
        ("peers", users.is_some(), [0.5; 2]),
        ("repeats", has_times, [0.0; 2]),
    ];
    let mut listed = Vec::new();
    let mut weights = Vec::new();
    let mut features = Vec::from(["fused.score", "fused.rank"].map(String::from));
    for (place, (name, _, usual)) in members.into_iter().enumerate().filter(|(_, member)| member.1) {
        let usual = usual[usize::from(has_times)];
        listed.push(json!({ "name": name, "weight": usual }));
        weights.push(old["weights"][place].as_f64().unwrap_or(usual));
        let own = match name {
            "repeats" => "",
            "popular" => "score rank",
            _ => "score rank raw_score",
        };
        features.extend(own.split_whitespace().map(|feature| format!("{name}.{feature}")));
    }
    features.extend(FEATURES.split_whitespace().map(String::from));
    features.extend(TIME_FEATURES.split_whitespace().filter(|_| has_times).map(String::from));
    let [items, users] = [items, users].map(Option::unwrap_or_default);
    let categories = items["labels"].as_array().into_iter().flatten().filter(|column| column[1] == "values");
    features.extend(names(categories.map(|column| &column[0])).map(|name| format!("content.share.{name}")));
    for name in names(items["amounts"].as_array().into_iter().flatten()) {
        features.extend([format!("content.value.{name}"), format!("content.over_median.{name}")]);
    }
    features.extend(
        names(users["amounts"].as_array().into_iter().flatten()).map(|name| format!("peers.value.{name}")),
    );
    let trees = old["weights"].is_null().then(|| json!({ "features": features, "bias": old["bias"] }));
    Ok(json!({
        "members": listed, "times": old["pace"],
        "reranker": { "trees": trees, "weights": weights, "ranks_repeats": old["knows_repeats"] },
    }))
}

const FEATURES: &str =
    "walk.full_score als.cosine spectral.cosine popular.query_length popular.users popular.users_over_usual";
const TIME_FEATURES: &str = "popular.users.0.1 popular.users.0.35 popular.users.1 popular.users.10 popular.rise
    popular.repeat_share popular.age popular.idle repeats.count.0.5 repeats.query_count.0.5 repeats.count.2
    repeats.query_count.2 repeats.count.8 repeats.query_count.8 repeats.relative_count repeats.events repeats.value
    repeats.idle repeats.visits_since repeats.events_a_visit repeats.query_idle repeats.query_repeat_share";

/// Those of the side features' columns that the trees read.
fn names<'a>(columns: impl Iterator<Item = &'a Value>) -> impl Iterator<Item = &'a str> {
    columns.filter_map(Value::as_str).take(16)
}
