//! The few rows of a column that decide how it is read.

use crate::data::key::MISSING;
use crate::data::lists::Lists;
use crate::data::{Column, Key, Keys};
use crate::error::Result;

/// The first rows, which kinds and bins are found from.
pub const SAMPLE_ROWS: usize = 100_000;

/// At most `most` rows, evenly spaced.
pub(super) fn spread_rows(rows: usize, most: usize) -> Vec<u32> {
    (0..rows as u32).step_by(rows.div_ceil(most).max(1)).collect()
}

pub(super) fn head(column: &Column) -> Column {
    column.slice(0..column.rows().min(SAMPLE_ROWS))
}

pub(super) fn has_single_values(column: &Column) -> bool {
    column.item_type().is_none() && !column.is_map()
}

/// The finite numbers of a column's first rows, ascending.
pub fn sorted_numbers(column: &Column) -> Result<Vec<f64>> {
    let mut numbers = Vec::new();
    for (start, piece) in column.pieces(0..column.rows().min(SAMPLE_ROWS)) {
        match Lists::of(&piece) {
            Some(lists) => {
                column.push_numbers(&lists.items, &|item| start + lists.row_of(item), &mut numbers)?
            }
            None => column.push_numbers(&piece, &|row| start + row, &mut numbers)?,
        }
    }
    Ok(sorted_finite(numbers))
}

pub(super) fn sorted_finite(mut numbers: Vec<f64>) -> Vec<f64> {
    numbers.retain(|number| number.is_finite());
    numbers.sort_unstable_by(f64::total_cmp);
    numbers
}

/// The keys of some rows, which ascend, unless the column has lists or values that are no ids.
pub(super) fn keys_at(column: &Column, rows: &[u32]) -> Option<Vec<Key>> {
    let mut keys = Keys::default();
    has_single_values(column).then_some(())?;
    keys.push_array(&column.take(rows).ok()?).ok().map(|()| keys.keys)
}

/// The keys of the first `most` values that are not missing.
pub(super) fn first_keys(column: &Column, most: usize) -> Result<Vec<Key>> {
    let mut keys = Keys::default();
    for start in (0..column.rows()).step_by(most) {
        column.push_keys(start..column.rows().min(start + most), &mut keys)?;
        keys.keys.retain(|&key| key != MISSING);
        if keys.keys.len() >= most {
            break;
        }
    }
    keys.keys.truncate(most);
    Ok(keys.keys)
}

/// The share of some values that are distinct; NaN if there are none.
pub(super) fn distinct_share(values: impl IntoIterator<Item = u64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.chunk_by(u64::eq).count() as f64 / values.len() as f64
}
