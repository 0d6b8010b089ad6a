//! The few rows of a column that decide how it is read.

use crate::data::key::MISSING;
use crate::data::{Column, Key};
use crate::error::Result;

/// The first rows, which kinds and bins are found from. More would give finer quantiles, and take longer to sort.
pub const SAMPLE_ROWS: usize = 100_000;

/// A column itself, or the items of its lists.
pub(super) fn values_in(column: &Column) -> Vec<Column> {
    if column.has_scalars() { vec![column.clone()] } else { column.lists().map(|(items, _)| items).collect() }
}

/// The finite numbers of a column's first rows, or of their items, ascending.
pub(super) fn sorted_numbers(column: &Column) -> Result<Vec<f64>> {
    let parts = values_in(&column.head(SAMPLE_ROWS));
    let numbers = parts.iter().map(|part| part.numbers(0..part.rows())).collect::<Result<Vec<_>>>()?;
    Ok(sorted_finite(numbers.concat()))
}

pub(super) fn sorted_finite(mut numbers: Vec<f64>) -> Vec<f64> {
    numbers.retain(|number| number.is_finite());
    numbers.sort_unstable_by(f64::total_cmp);
    numbers
}

/// The keys of the first `most` values that are not missing.
pub(super) fn first_keys(column: &Column, most: usize) -> Result<Vec<Key>> {
    let rows = column.rows().min(SAMPLE_ROWS);
    let mut keys = Vec::new();
    for start in (0..rows).step_by(most) {
        keys.extend(column.keys(start..rows.min(start + most))?.into_iter().filter(|&key| key != MISSING));
        if keys.len() >= most {
            break;
        }
    }
    keys.truncate(most);
    Ok(keys)
}

/// The share of some values that are distinct; NaN if there are none.
pub(super) fn distinct_share(values: impl IntoIterator<Item = u64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.chunk_by(u64::eq).count() as f64 / values.len() as f64
}
