//! Telling rows that were sorted by a feature from a log in time order.

use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use crate::data::{Column, Table, arrays};
use crate::features::{ColumnKind, ColumnSpec, Schema};

/// Fewer rows, or fewer values, may be in order by chance or because a log changed.
const MIN_ROWS: usize = 50;
const MIN_VALUES: usize = 3;
/// From here on, fractions may be seconds since 1970.
const MIN_EPOCH: f64 = 1e9;
/// Words in the name of a column of fractions that counts time.
const TIME_WORDS: [&str; 9] = ["time", "date", "day", "hour", "minute", "second", "week", "month", "year"];

fn are_in_order<T: PartialOrd>(values: &[T]) -> bool {
    let is_monotone = values.is_sorted() || values.iter().rev().is_sorted();
    is_monotone && values.chunk_by(T::eq).count() >= MIN_VALUES
}

impl ColumnSpec {
    /// If the column's values are in order, whether they may count time.
    fn may_be_sorted_times(&self, column: &Column) -> Option<bool> {
        column.has_scalars().then_some(())?;
        let rows = 0..column.rows();
        if self.date_format.is_some() {
            return are_in_order(&column.instants(rows).ok()?).then_some(true);
        } else if let Ok(mut numbers) = column.numbers(rows.clone()) {
            numbers.retain(|number| !number.is_nan());
            let name = self.name.to_lowercase();
            let may_count_time = numbers.iter().all(|number| number.fract() == 0.0 || *number > MIN_EPOCH)
                || TIME_WORDS.iter().any(|word| name.contains(word));
            return are_in_order(&numbers).then_some(may_count_time);
        }
        let texts = arrays::cast(column.chunks().first()?, &DataType::LargeUtf8).ok()?;
        let texts = Vec::from_iter(texts.as_string::<i64>().iter().flatten());
        // Row ids and periods such as 2026-W01 follow the clock.
        let may_count_time =
            self.is_unique || texts.first()?.starts_with(|first: char| first.is_ascii_digit());
        (matches!(self.kind, ColumnKind::Categorical) && are_in_order(&texts)).then_some(may_count_time)
    }
}

impl Schema {
    /// Whether rows from all over a table, in one chunk, are sorted by some column, and by none that may be time.
    pub fn is_sorted_by_a_feature(&self, sample: &Table) -> bool {
        let columns = self.columns.iter().zip(&sample.columns);
        let sorted = Vec::from_iter(columns.filter_map(|(spec, column)| spec.may_be_sorted_times(column)));
        sample.rows >= MIN_ROWS && !sorted.is_empty() && !sorted.contains(&true)
    }
}
