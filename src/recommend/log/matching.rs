//! Telling when two tables write the same ids differently, as in `7` and `007`.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::ids::Side;
use crate::data::arrays;
use crate::error::{Result, ensure, invalid};

/// One or two ids may differ from others by just their case or their zeros, and truly be others.
const LEAST_RESPELT: usize = 3;

/// Each id without its case, the spaces around it and its leading zeros; none if they are no text or numbers.
fn simplified(ids: &ArrayRef) -> Vec<String> {
    let simplified = |text: &str| text.trim().trim_end_matches(".0").trim_start_matches('0').to_lowercase();
    let texts = arrays::cast(ids, &DataType::LargeUtf8);
    texts.iter().flat_map(|texts| texts.as_string::<i64>().iter().flatten().map(simplified)).collect()
}

/// Refuses a `table` that shares no id with the events, or whose other ids are mostly theirs, written otherwise.
pub fn check_spelling(
    side: Side,
    table: &str,
    shares_any: bool,
    only_in_table: &ArrayRef,
    only_in_events: &ArrayRef,
) -> Result<()> {
    const CURE: &str = "write the ids alike in both";
    let side = side.pick("user", "item");
    let fewer = only_in_table.len().min(only_in_events.len());
    ensure!(
        shares_any || fewer == 0,
        "no {side} of {table} has events in training: it has ids like {}, and the events have {}; {CURE}",
        arrays::shown(only_in_table, 0),
        arrays::shown(only_in_events, 0)
    );
    if fewer == 0 || !(only_in_table.data_type().is_string() || only_in_events.data_type().is_string()) {
        return Ok(());
    }
    let places: HashMap<String, usize> = simplified(only_in_table).into_iter().zip(0..).collect();
    let theirs = simplified(only_in_events);
    let respelt =
        Vec::from_iter(theirs.iter().zip(0..).filter_map(|(id, nth)| Some((*places.get(id)?, nth))));
    match respelt[..] {
        [(in_table, in_events), ..] if respelt.len() >= LEAST_RESPELT.max(fewer / 2) => Err(invalid!(
            "{table} has the {side} {} where the events in training have {}, and so for {} {side}s; {CURE}",
            arrays::shown(only_in_table, in_table),
            arrays::shown(only_in_events, in_events),
            respelt.len()
        )),
        _ => Ok(()),
    }
}
