//! Columns that give the label away.

use std::collections::HashMap;

use crate::data::{Classes, Column, Key, Table};
use crate::runtime::Job;

/// The rows that are looked at. More would see leaks of a rarer class, and slow every fit.
const CHECKED_ROWS: usize = 2000;
/// With fewer rows, or fewer of a class, an honest column may seem to leak by chance.
const MIN_ROWS: usize = 500;
const MIN_OF_A_CLASS: usize = 10;

/// Warns of a column whose values each go with one class, or in which one number parts the two.
pub fn warn_of_leaks(table: &Table, labels: &Column, classes: &Classes, job: &Job) {
    let sample = labels.sample(CHECKED_ROWS).and_then(|labels| classes.encode(&labels, true));
    // Faulty labels are refused later, with their row.
    let Some(labels) = sample.ok().filter(|labels| labels.len() >= MIN_ROWS) else { return };
    let columns = table.columns.iter().filter(|column| column.has_scalars());
    for column in columns.filter_map(|column| column.sample(CHECKED_ROWS).ok()) {
        let keys = column.keys(0..column.rows()).ok();
        let Some(repeats) = keys.and_then(|keys| agreeing_repeats(&keys, &labels)) else { continue };
        if repeats.iter().all(|&count| count >= MIN_OF_A_CLASS) || parts_the_classes(&column, &labels) {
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
fn parts_the_classes(column: &Column, labels: &[f32]) -> bool {
    let numbers = column.numbers(0..column.rows());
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
