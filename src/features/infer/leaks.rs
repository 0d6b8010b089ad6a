//! Columns that give the label away.

use std::collections::{HashMap, HashSet};

use crate::data::{Classes, Column, Key, Table};
use crate::runtime::Job;

/// The rows that are looked at. More would see leaks of a rarer class, and slow every fit.
const CHECKED_ROWS: usize = 2000;
/// With fewer rows, or fewer of a class, an honest column may seem to leak by chance.
const MIN_ROWS: usize = 500;
const MIN_OF_A_CLASS: usize = 10;

/// Warns of a column whose values each go with one class, or whose numbers part the classes.
pub fn warn_of_leaks(table: &Table, labels: &Column, classes: &Classes, job: &Job) {
    let sample = labels.sample(CHECKED_ROWS).and_then(|labels| classes.encode(&labels, true));
    // Faulty labels are refused later, with their row.
    let Some(labels) = sample.ok().filter(|labels| labels.len() >= MIN_ROWS) else { return };
    let columns = table.columns.iter().filter(|column| column.has_scalars());
    for column in columns.filter_map(|column| column.sample(CHECKED_ROWS).ok()) {
        let keys = column.keys(0..column.rows()).ok();
        let Some(repeats) = keys.and_then(|keys| agreeing_repeats(&keys, &labels, classes.count())) else {
            continue;
        };
        if are_enough(repeats) || parts_the_classes(&column, &labels) {
            job.warn(format!(
                "column '{}' alone gives the label away; drop it, unless it is known before the label is",
                column.name
            ));
        }
    }
}

/// Whether two or more classes have enough rows to tell.
fn are_enough(counts: impl IntoIterator<Item = usize>) -> bool {
    counts.into_iter().filter(|&count| count >= MIN_OF_A_CLASS).count() >= 2
}

/// For each class, the rows whose value was seen before; None if any value goes with two.
fn agreeing_repeats(keys: &[Key], labels: &[f32], classes: usize) -> Option<Vec<usize>> {
    let mut label_of: HashMap<Key, f32> = HashMap::new();
    let mut repeats = vec![0; classes];
    for (&key, &label) in keys.iter().zip(labels).filter(|(_, label)| !label.is_nan()) {
        match label_of.insert(key, label) {
            Some(before) if before != label => return None,
            Some(_) => repeats[label as usize] += 1,
            None => {}
        }
    }
    Some(repeats)
}

/// Whether each class has a range of the numbers to itself. Missing counts as the lowest.
fn parts_the_classes(column: &Column, labels: &[f32]) -> bool {
    let numbers = column.numbers(0..column.rows()).unwrap_or_default();
    let rows = numbers.iter().zip(labels).filter(|(_, label)| !label.is_nan());
    let mut rows =
        Vec::from_iter(rows.map(|(number, &label)| (number.max(f64::NEG_INFINITY), label as usize)));
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let runs = Vec::from_iter(rows.chunk_by(|a, b| a.1 == b.1));
    let are_apart = runs.windows(2).all(|pair| pair[0][pair[0].len() - 1].0 < pair[1][0].0);
    let classes = HashSet::<usize>::from_iter(runs.iter().map(|run| run[0].1));
    are_apart && classes.len() == runs.len() && are_enough(runs.iter().map(|run| run.len()))
}
