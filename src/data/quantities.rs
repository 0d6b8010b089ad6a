//! Telling text that holds quantities from text that holds ids.

use std::collections::HashSet;

use super::numbers::{Amount, texts};
use super::{Column, TextType, TypeInference, arrays};

/// The first rows, which decide.
const SAMPLE_ROWS: usize = 10_000;
/// A column whose first so many cells are mostly words is not looked at further.
const GLANCE_ROWS: usize = 64;
/// More distinct fractions than versions or section numbers come in.
const MANY_VALUES: usize = 200;
/// Among many fractions, up to one cell in so many may be a word that is a mistake.
const CELLS_PER_WORD: usize = 10;

impl Column {
    /// Whether a column of text holds quantities: numbers of which some have fractions, a currency sign or a
    /// percent sign, beside words for missing. [`Self::numbers`] reads them, and names any other word among them.
    pub fn holds_quantities(&self) -> bool {
        if !arrays::plain_type(&self.data_type).is_string() {
            return false;
        }
        let pieces = self.pieces(0..self.rows().min(SAMPLE_ROWS));
        let pieces = Vec::from_iter(pieces.filter_map(|(_, piece)| arrays::plain(&piece).ok()));
        let cells = || pieces.iter().filter_map(|piece| texts(piece)).flatten().flatten();
        // Nearly every column of ids ends at one of these two.
        if 2 * cells().take(GLANCE_ROWS).filter(|cell| Amount::read(cell).is_err()).count() > GLANCE_ROWS {
            return false;
        }
        if cells().all(|cell| cell.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))) {
            return false;
        }
        let mut numerals = TypeInference::default();
        let mut distinct = HashSet::new();
        let (mut amounts, mut words, mut has_units) = (0, 0, false);
        for cell in cells() {
            match Amount::read(cell) {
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
        let spelling = if has_many { numerals.spelling_if_merged() } else { numerals.spelling() };
        (has_units || spelling == TextType::Fraction)
            && (words == 0 || has_many && words * CELLS_PER_WORD <= amounts)
    }
}
