//! Reading the columns of a table of side features as tokens and numbers.

use std::sync::Arc;

use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::side_features::{SideTable, Tokenization};
use crate::data::{Column, Key, arrays, time};
use crate::error::Result;
use crate::runtime::Job;

/// Floats that are whole and below this may be ids: pandas makes floats of integers with gaps.
const LARGEST_FLOAT_ID: f64 = 1e7;
const NANOSECONDS_A_DAY: f64 = 86_400e9;

fn keys_of(column: &Column) -> Result<Vec<Key>> {
    column.keys(0..column.rows())
}

fn word_keys(text: &str) -> Vec<Key> {
    let text = text.to_lowercase();
    let words = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    keys_of(&Column::of("word", Arc::new(StringArray::from_iter_values(words)))).expect("any text has a key")
}

impl SideTable {
    /// A column of the `earlier` table is read as it was there, of which a few new rows could not tell.
    pub(super) fn read(columns: &[Column], rows: usize, earlier: &Self, job: &Job) -> Result<Self> {
        let mut table = Self { rows, ..Self::default() };
        for column in columns {
            job.check()?;
            table.add(column, earlier)?;
        }
        Ok(table)
    }

    fn add_lists(&mut self, column: &Column) -> Result<()> {
        let mut rows = Vec::new();
        for (items, lists) in column.lists() {
            let keys = keys_of(&items)?;
            rows.extend(lists.into_iter().map(|list| keys[list.unwrap_or_default()].to_vec()));
        }
        self.add_tokens(&column.name, Tokenization::Values, rows);
        Ok(())
    }

    fn add_words(&mut self, column: &Column, had_words: bool) -> Result<()> {
        let texts = arrays::cast(&column.take(&Vec::from_iter(0..self.rows as u32))?, &DataType::LargeUtf8)?;
        let texts = texts.as_string::<i64>();
        if had_words || texts.iter().flatten().any(|text| text.trim().contains([' ', '|', ','])) {
            let words = texts.iter().map(|text| word_keys(text.unwrap_or_default()));
            self.add_tokens(&column.name, Tokenization::Words, words);
        }
        Ok(())
    }

    /// Whole numbers are read both as ids and as quantities, and text both whole and by its words.
    fn add(&mut self, column: &Column, earlier: &Self) -> Result<()> {
        let name = &column.name;
        let was_category = earlier.column(name, Tokenization::Values).is_some();
        let is_quantity = !was_category
            && (earlier.column(name, Tokenization::Bins).is_some() || column.holds_quantities());
        let kind = column.value_type();
        let rows = 0..self.rows;
        if column.item_type().is_some() {
            return self.add_lists(column);
        } else if time::is_instant(&kind) || (!was_category && column.holds_times()?) {
            let days = |instant: Option<i128>| {
                instant.map_or(f64::NAN, |instant| instant as f64 / NANOSECONDS_A_DAY)
            };
            self.add_quantity(name, column.instants(rows)?.into_iter().map(days).collect());
            return Ok(());
        } else if kind.is_numeric() || is_quantity {
            let numbers = column.numbers(rows)?;
            let are_whole = numbers
                .iter()
                .all(|number| number.is_nan() || (number.fract() == 0.0 && number.abs() < LARGEST_FLOAT_ID));
            self.add_quantity(name, numbers);
            if is_quantity || (!are_whole && !kind.is_integer() && !was_category) {
                return Ok(());
            }
        } else if kind.is_string() {
            self.add_words(column, earlier.column(name, Tokenization::Words).is_some())?;
        }
        let keys = keys_of(column)?.into_iter().map(|key| vec![key]);
        self.add_tokens(&column.name, Tokenization::Values, keys);
        Ok(())
    }
}
