//! The numbers of a column.

use std::collections::HashSet;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, downcast_integer_array};
use arrow_schema::DataType;

use super::scalar::ParsedNumber;
use super::text_type::{TextType, TypeInference};
use crate::data::Column;
use crate::error::Result;

/// The first rows, which tell quantities from ids. More would catch rarer fractions, and slow every fit on text.
const SAMPLE_ROWS: usize = 10_000;
/// A column whose first so many cells are mostly words is not looked at further.
const FIRST_CELLS: usize = 64;
/// More distinct fractions than versions or section numbers come in.
const MANY_VALUES: usize = 200;
/// Among many fractions, up to one cell in so many may be a word that is a mistake.
const CELLS_PER_WORD: usize = 10;

/// Appends the numbers of an array of integers or floats; None for any other.
fn push_at_once(array: &dyn Array, out: &mut Vec<f64>) -> Option<()> {
    let first = out.len();
    downcast_integer_array! {
        array => out.extend(array.values().iter().map(|&value| value as f64)),
        DataType::Float64 => out.extend_from_slice(array.as_primitive::<Float64Type>().values()),
        _ => out.extend(array.as_primitive_opt::<Float32Type>()?.values().iter().map(|&value| f64::from(value))),
    }
    for (index, _) in array.nulls().into_iter().flatten().enumerate().filter(|(_, valid)| !valid) {
        out[first + index] = f64::NAN;
    }
    Some(())
}

impl Column {
    pub fn numbers(&self, rows: Range<usize>) -> Result<Vec<f64>> {
        self.expect_numbers()?;
        let mut numbers = Vec::with_capacity(rows.len());
        for (start, piece) in self.pieces(rows) {
            if push_at_once(&piece, &mut numbers).is_none() {
                let rows = start..start + piece.len();
                self.each_scalar(rows, |value| value.number().map(|number| numbers.push(number)))?;
            }
        }
        Ok(numbers)
    }

    /// Refuses a type that holds no numbers, not even as text.
    pub fn expect_numbers(&self) -> Result<()> {
        match self.plain_type() {
            DataType::Boolean | DataType::Null => Ok(()),
            kind if kind.is_numeric() || kind.is_string() => Ok(()),
            _ => Err(self.refuse_type("a number", "cast it to floats")),
        }
    }

    /// Whether a column of text holds quantities: numbers of which some have fractions, a currency sign or a
    /// percent sign, beside words for missing. [`Self::numbers`] reads them, and names any other word among them.
    pub fn holds_quantities(&self) -> bool {
        let head = self.head(SAMPLE_ROWS);
        let cells = || head.texts();
        // Nearly every column of ids ends at one of these two.
        let words = cells().take(FIRST_CELLS).filter(|cell| ParsedNumber::read(cell).is_err()).count();
        let is_id =
            |cell: &[u8]| cell.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
        if 2 * words > FIRST_CELLS || cells().all(is_id) {
            return false;
        }
        let mut numerals = TypeInference::default();
        let mut distinct = HashSet::new();
        let (mut amounts, mut words, mut has_units) = (0, 0, false);
        for cell in cells() {
            match ParsedNumber::read(cell) {
                Err(_) => words += 1,
                Ok(amount) if !amount.number.is_finite() => {}
                Ok(amount) => {
                    amounts += 1;
                    has_units |= amount.is_formatted;
                    distinct.insert(amount.number.to_bits());
                    if !amount.is_formatted {
                        numerals.add_cell(cell.trim_ascii().strip_prefix(b"+").unwrap_or(cell.trim_ascii()));
                    }
                }
            }
        }
        let has_many = distinct.len() > MANY_VALUES;
        let text_type = if has_many { numerals.type_if_merged() } else { numerals.text_type() };
        (has_units || text_type == TextType::Fraction)
            && (words == 0 || has_many && words * CELLS_PER_WORD <= amounts)
    }
}
