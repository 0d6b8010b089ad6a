//! Checks of training columns: numbers that cannot be read, and leaks of the label.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use regex_lite::Regex;

use super::sample::{keys_at, spread_rows};
use crate::data::{Classes, Column, Key, Table, arrays};
use crate::error::{Result, invalid};
use crate::runtime::Job;

const CHECKED_ROWS: usize = 2000;
/// Fewer rows say too little.
const MIN_ROWS: usize = 500;
const MIN_OF_A_CLASS: usize = 10;

/// Refuses text that is about to be taken for ids, and is numbers whose commas may be of either kind.
pub(super) fn no_decimal_commas(column: &Column) -> Result<()> {
    if !arrays::plain_type(&column.data_type).is_string() {
        return Ok(());
    }
    let first_rows = Vec::from_iter(0..column.rows().min(CHECKED_ROWS) as u32);
    let cells = arrays::cast(&column.take(&first_rows)?, &DataType::LargeUtf8)?;
    let cells = || cells.as_string::<i64>().iter().flatten();
    let Some(example) = cells().find(|cell| cell.contains(',')) else { return Ok(()) };
    let number = Regex::new(r"^-?\d[\d.]*(,\d+)*(\.\d+)?$").expect("the pattern is valid");
    if cells().all(|cell| number.is_match(cell)) {
        return Err(invalid!(
            "column '{}' holds numbers written like '{example}'; read decimal commas with decimal=\",\", \
             remove thousands separators, or name the column in categorical= if these are ids",
            column.name
        ));
    }
    Ok(())
}

/// Columns that give the class away: each of their values goes with one class, or one number parts the two.
pub fn warn_of_leaks(table: &Table, labels: &Column, classes: &Classes, job: &Job) {
    let rows = spread_rows(table.rows, CHECKED_ROWS);
    let sample = labels.take(&rows).and_then(|labels| classes.encode(&Column::of("", labels), true));
    // Faulty labels are refused later, with their row.
    let Some(labels) = sample.ok().filter(|labels| labels.len() >= MIN_ROWS) else { return };
    for column in &table.columns {
        let Some(repeats) = keys_at(column, &rows).and_then(|keys| agreeing_repeats(&keys, &labels)) else {
            continue;
        };
        if repeats.iter().all(|&count| count >= MIN_OF_A_CLASS) || parts_the_classes(column, &rows, &labels) {
            job.warn(format!(
                "column '{}' alone gives the label away; drop it, unless it is known before the label is",
                column.name
            ));
        }
    }
}

/// For each class, the rows whose value was seen before; None if any value goes with both.
fn agreeing_repeats(keys: &[Key], labels: &[f32]) -> Option<[usize; 2]> {
    let mut label_of: HashMap<Key, f32> = HashMap::new();
    let mut repeats = [0; 2];
    for (&key, &label) in keys.iter().zip(labels).filter(|(_, label)| !label.is_nan()) {
        match label_of.insert(key, label) {
            Some(before) if before != label => return None,
            Some(_) => repeats[label as usize] += 1,
            None => {}
        }
    }
    Some(repeats)
}

/// Whether all the numbers of one class lie above those of the other. Missing counts as the lowest.
fn parts_the_classes(column: &Column, rows: &[u32], labels: &[f32]) -> bool {
    let numbers = column.take(rows).and_then(|cells| Column::of("", cells).numbers(0..rows.len()));
    let of_class = |class: f32| {
        let own = numbers.iter().flatten().zip(labels).filter(|(_, label)| **label == class);
        let mut own = Vec::from_iter(own.map(|(number, _)| number.max(f64::NEG_INFINITY)));
        own.sort_by(f64::total_cmp);
        own
    };
    let [negative, positive] = [0.0, 1.0].map(of_class);
    let are_apart = negative.last() < positive.first() || positive.last() < negative.first();
    negative.len().min(positive.len()) >= MIN_OF_A_CLASS && are_apart
}
