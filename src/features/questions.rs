//! Speaking up where a column is about to be read in a way that its owner can hardly mean.

use std::collections::{HashMap, HashSet};

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use regex_lite::Regex;

use super::choosing::sorted_numbers;
use crate::data::key::{self, MISSING};
use crate::data::{Classes, Column, Key, Keys, Table, values};
use crate::error::{Result, invalid};
use crate::runtime::Job;

const QUESTIONED_ROWS: usize = 2000;
/// Fewer rows say too little.
const MIN_ROWS: usize = 500;
const MIN_OF_A_CLASS: usize = 10;
/// A first step of 0.1 on a weight of such a value already saturates the score.
const LARGE: f64 = 100.0;
/// Whole numbers in this range, in some unit from seconds to nanoseconds, are the years 2001 to 2100.
const UNIX_SECONDS: std::ops::Range<i64> = 1_000_000_000..4_100_000_000;

/// Text that is about to be taken for ids, and looks like quantities.
pub fn quantities(column: &Column, job: &Job) -> Result<()> {
    if !values::plain_type(&column.data_type).is_string() {
        return Ok(());
    }
    let first_rows = Vec::from_iter(0..column.rows().min(QUESTIONED_ROWS) as u32);
    let cells = values::cast(&column.take(&first_rows)?, &DataType::LargeUtf8)?;
    let cells: Vec<&str> = cells.as_string::<i64>().iter().flatten().collect();
    if !cells.iter().any(|cell| cell.contains([',', '.', '$', '€', '£', '¥', '%'])) {
        return Ok(());
    }
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is valid");
    let number = pattern(r"^-?\d[\d.]*(,\d+)*(\.\d+)?$");
    let quantity = pattern(r"^-?(\d+[.,]\d*[1-9]\d*|[$€£¥] ?-?\d[\d.,]*|\d[\d.,]* ?[$€£¥%])$");
    let name = &column.name;
    let no_number = cells.iter().find(|cell| !number.is_match(cell));
    if let (Some(example), None) = (cells.iter().find(|cell| cell.contains(',')), no_number) {
        return Err(invalid!(
            "column '{name}' holds numbers written like '{example}'; read decimal commas with decimal=\",\", \
             remove thousands separators, or name the column in categorical= if these are ids"
        ));
    }
    let quantities = Vec::from_iter(cells.iter().filter(|cell| quantity.is_match(cell)));
    if 4 * quantities.len() > cells.len() {
        let cause = no_number.map_or("is text, or has cells that floats would change".to_owned(), |cell| {
            format!("holds '{cell}'")
        });
        job.warn(format!(
            "column '{name}' holds numbers such as {}, but is taken for ids because it {cause}; if these are \
             quantities, remove any units and name it in binned=, and if not, name it in categorical=",
            quantities[0]
        ));
    }
    Ok(())
}

/// A column whose values multiply a weight.
pub fn scale(column: &Column, job: &Job) -> Result<()> {
    let numbers = sorted_numbers(column)?;
    let mean_square = numbers.iter().map(|number| number * number).sum::<f64>() / numbers.len() as f64;
    if mean_square.sqrt() > LARGE {
        job.warn(format!(
            "column '{}' is in numeric= with values of about {:.0e}, which will swamp the score; scale it \
             to about 1, or name it in binned=",
            column.name,
            mean_square.sqrt()
        ));
    }
    Ok(())
}

/// Floats that are taken for ids on the word of a few rows.
pub fn whole_so_far(column: &Column, job: &Job) {
    job.warn(format!(
        "column '{}' is taken for ids, since its few values so far are whole; name it in binned= if it is a \
         quantity, or in categorical= if not",
        column.name
    ));
}

/// The keys of rows from all over a column that holds single values.
fn spread_keys(column: &Column, rows: &[u32]) -> Option<Vec<Key>> {
    let mut keys = Keys::default();
    (column.item_type().is_none() && !column.is_map()).then_some(())?;
    keys.push_array(&column.take(rows).ok()?).ok().map(|()| keys.keys)
}

fn spread_rows(rows: usize, most: usize) -> Vec<u32> {
    (0..rows as u32).step_by(rows.div_ceil(most).max(1)).collect()
}

/// Ids that never come again: row numbers, and timestamps.
pub fn row_ids(column: &Column, job: &Job) -> Result<()> {
    const ROWS: usize = 1 << 14;
    let first_rows = |most: usize| Vec::from_iter(0..column.rows().min(most) as u32);
    let distinct_share = |keys: &[Key]| HashSet::<&Key>::from_iter(keys).len() as f64 / keys.len() as f64;
    let Some(keys) = spread_keys(column, &spread_rows(column.rows(), MIN_ROWS * 2)) else { return Ok(()) };
    if keys.len() < MIN_ROWS || distinct_share(&keys) < 0.5 {
        return Ok(());
    }
    let is_unix_time = |unit: i64| {
        keys.iter().all(|&key| key::as_whole(key).is_some_and(|ticks| UNIX_SECONDS.contains(&(ticks / unit))))
    };
    let is_dated = keys.iter().all(|&key| key == MISSING || key::is_instant(key));
    let name = &column.name;
    if is_dated || [1, 1000, 1_000_000, 1_000_000_000].into_iter().any(is_unix_time) && keys.is_sorted() {
        job.warn(format!(
            "column '{name}' holds times, and each is taken for an id that will not come again; drop it, or \
             use Effects, which reads the hour and the weekday; name it in categorical= to keep it as it is"
        ));
    } else if distinct_share(&keys) == 1.0
        && spread_keys(column, &first_rows(ROWS)).is_some_and(|keys| distinct_share(&keys) == 1.0)
    {
        job.warn(format!(
            "column '{name}' has a new value in every row, like a row id, so it can only be memorised; drop \
             it, name it in binned= if it is a quantity, or in categorical= to keep it"
        ));
    }
    Ok(())
}

/// Columns that give the class away: each of their values goes with one class, or one number parts the two.
pub fn leaks(table: &Table, labels: &Column, classes: &Classes, job: &Job) {
    let rows = spread_rows(table.rows, QUESTIONED_ROWS);
    let sample = labels.take(&rows).and_then(|labels| classes.encode(&Column::of("", labels), true));
    // Faulty labels are refused later, with their row.
    let Some(labels) = sample.ok().filter(|labels| labels.len() >= MIN_ROWS) else { return };
    for column in &table.columns {
        let Some(repeats) = spread_keys(column, &rows).and_then(|keys| agreeing_repeats(&keys, &labels))
        else {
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
