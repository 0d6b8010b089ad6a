//! Whether a column of text can become numbers without losing anything.

use arrow_array::cast::AsArray;
use arrow_array::{Array, GenericStringArray};
use xxhash_rust::xxh3::xxh3_64;

use crate::data::key::is_plain_whole;
use crate::data::{Column, Interner, arrays};

/// A float tells all numbers of so many digits apart.
const SAFE_DIGITS: usize = 15;
/// No float needs more digits than these.
const FLOAT_DIGITS: usize = 17;
/// The distinct fractions whose spelling is remembered. More would catch rarer clashes, at 16 bytes each.
const REMEMBERED: usize = 1 << 16;

/// The kinds of text cell. A column is of the last kind that any of its cells is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextType {
    #[default]
    Empty,
    /// `7`
    Whole,
    /// `7.0` or `1e5`: whole in value, but perhaps an id that a cast would change.
    Number,
    /// `7.5`
    Fraction,
    Text,
}

/// Follows one column through any number of batches.
#[derive(Default)]
pub struct TypeInference {
    widest: TextType,
    /// Whether floats would round a cell.
    floats_lose: bool,
    /// Whether floats would merge two cells, as `17.1` and `17.10`.
    floats_merge: bool,
    /// The bits of the first distinct fractions, and the hash of the text of each.
    fractions: Interner,
    spellings: Vec<u64>,
}

/// A scan with no branches, for the commonest column that is not plainly text.
fn has_only_short_counting_numbers(array: &GenericStringArray<i32>) -> bool {
    let ends = array.value_offsets();
    let data = array.value_data();
    let digits = data.get(ends[0] as usize..ends[array.len()] as usize).unwrap_or(b"-");
    let is_odd = |(&start, &end): (&i32, &i32)| {
        let length = end.wrapping_sub(start);
        (length > SAFE_DIGITS as i32) | ((length > 1) & (data.get(start as usize) == Some(&b'0')))
    };
    digits.iter().fold(true, |all, byte| all & byte.is_ascii_digit())
        && !ends.iter().zip(&ends[1..]).fold(false, |any, cell| any | is_odd(cell))
}

fn significant_digits(numeral: &str) -> String {
    let mantissa = numeral.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

/// Whether a long numeral has digits that its float does not. Small numbers of up to 17 digits are
/// floats as programs print them, and are spared the slow check.
fn is_rounded(numeral: &str, number: f64) -> bool {
    let is_printed_float =
        number.abs() < 1e5 && numeral.trim_start_matches(['-', '0', '.']).len() <= FLOAT_DIGITS + 1;
    if numeral.len() <= SAFE_DIGITS || is_printed_float {
        return false;
    }
    let digits = significant_digits(numeral);
    let as_long = format!("{number:.*e}", digits.len().saturating_sub(1));
    digits != significant_digits(&as_long) && digits != significant_digits(&format!("{number:e}"))
}

impl TypeInference {
    pub fn of(column: &Column) -> TextType {
        let mut inference = Self::default();
        inference.add(column);
        inference.text_type()
    }

    pub fn text_type(&self) -> TextType {
        if self.floats_merge { TextType::Text } else { self.type_if_merged() }
    }

    /// The type, where two ways to write one number may become one.
    pub(super) fn type_if_merged(&self) -> TextType {
        if self.floats_lose && self.widest > TextType::Whole { TextType::Text } else { self.widest }
    }

    pub fn add(&mut self, column: &Column) {
        for (_, piece) in column.pieces(0..column.rows()) {
            if self.widest >= TextType::Whole
                && piece.as_string_opt().is_some_and(has_only_short_counting_numbers)
            {
                continue;
            }
            let Some(cell) = arrays::bytes(&piece).filter(|_| piece.data_type().is_string()) else {
                return self.widest = TextType::Text;
            };
            for cell in (0..piece.len()).filter_map(cell).filter(|cell| !cell.is_empty()) {
                if self.text_type() == TextType::Text {
                    return;
                }
                self.add_cell(cell);
            }
        }
    }

    #[inline]
    pub(super) fn add_cell(&mut self, cell: &[u8]) {
        self.widest = self.note(cell).max(self.widest);
    }

    fn note(&mut self, cell: &[u8]) -> TextType {
        let is_whole = is_plain_whole(cell);
        if is_whole && (cell.len() <= SAFE_DIGITS || self.floats_lose) {
            return TextType::Whole;
        }
        let cell = str::from_utf8(cell).unwrap_or_default();
        let is_numeral =
            matches!(cell.trim_start_matches('-').as_bytes(), [b'1'..=b'9' | b'.', ..] | [b'0', b'.', ..]);
        let number = cell.parse::<f64>().unwrap_or(f64::NAN);
        if is_whole {
            self.floats_lose |= number.abs() >= 2f64.powi(53);
            return TextType::Whole;
        } else if !is_numeral || !number.is_finite() {
            return TextType::Text;
        }
        self.floats_lose |= is_rounded(cell, number);
        if number.fract() == 0.0 {
            return TextType::Number;
        }
        let spelling = xxh3_64(cell.as_bytes());
        let place = self.fractions.finder()(number.to_bits());
        if let Some(&known) = self.spellings.get(place as usize) {
            self.floats_merge |= known != spelling;
        } else if self.spellings.len() < REMEMBERED {
            self.fractions.insert(number.to_bits());
            self.spellings.push(spelling);
        }
        TextType::Fraction
    }
}
