//! Columns read as quantities, where NaN stands for missing.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, GenericStringArray, OffsetSizeTrait, downcast_integer_array};
use arrow_schema::DataType;

use super::keying::{decimal_texts, decode, view_bytes};
use super::{Column, Scalar};
use crate::error::Result;

/// What databases, spreadsheets and people write for a missing number, in small letters.
pub const MISSING_WORDS: [&str; 24] = [
    "", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "(null)", "none", "nil", "\\n", "missing",
    "unknown", "?", ".", "-", "--", "–", "—", "#n/a", "#div/0!", "#value!", "#num!",
];
/// Those whose countries put commas between thousands, so that `$1,200` has one meaning.
const CURRENCIES_WITH_POINTS: [&str; 9] = ["$", "US$", "£", "¥", "₹", "₩", "USD", "GBP", "JPY"];
const OTHER_CURRENCIES: [&str; 7] = ["€", "R$", "₽", "₺", "EUR", "CHF", "zł"];

pub(super) fn is_missing_word(text: &[u8]) -> bool {
    MISSING_WORDS.iter().any(|word| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

/// A number as it stands in text.
pub(super) struct Amount {
    pub number: f64,
    /// Whether it has a currency sign, a percent sign or thousands separators.
    pub is_formatted: bool,
}

/// The text without one of `units` at either end.
fn without_unit<'a>(text: &'a str, units: &[&str]) -> Option<&'a str> {
    units.iter().find_map(|unit| text.strip_prefix(unit).or_else(|| text.strip_suffix(unit))).map(str::trim)
}

/// Whether a number is negative, and the rest. Accountants put negative ones in brackets.
fn without_sign(text: &str) -> (bool, &str) {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix(['-', '−']).or_else(bracketed) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Digits, in which commas are read only where they cannot be decimal ones.
fn unsigned(text: &str, commas_are_thousands: bool) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte)).then_some(())?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let groups = Vec::from_iter(whole.split(',').map(str::len));
    let is_grouped = (1..=3).contains(&groups[0]) && groups[1..].iter().all(|&digits| digits == 3);
    let is_clear = commas_are_thousands || !fraction.is_empty() || groups.len() > 2;
    (groups.len() == 1 || is_grouped && is_clear)
        .then(|| format!("{}.{fraction}", whole.replace(',', "")).parse().ok())?
}

/// Reads `-$1,200.50`, `1.200,50 €` and `12%`, which is 0.12.
fn formatted(text: &str) -> Option<f64> {
    let (is_negative, text) = without_sign(text);
    let percents = text.strip_suffix('%').map(str::trim);
    let other = without_unit(text, &OTHER_CURRENCIES);
    let with_points = without_unit(text, &CURRENCIES_WITH_POINTS);
    let inside = percents.or(other).or(with_points);
    // Brackets and signs alone may as well be an area code.
    (inside.is_some() || text.contains(['.', ','])).then_some(())?;
    let (is_negative_inside, digits) = inside.map_or((false, text), without_sign);
    // Beside a unit, a last comma with one or two digits after it can only be a decimal one.
    let decimals = digits.rsplit_once(',').filter(|(_, cents)| inside.is_some() && cents.len() <= 2);
    let pointed = decimals.map(|(whole, cents)| format!("{}.{cents}", whole.replace('.', ",")));
    let size = unsigned(pointed.as_deref().unwrap_or(digits), with_points.is_some())?
        / if percents.is_some() { 100.0 } else { 1.0 };
    Some(if is_negative || is_negative_inside { -size } else { size })
}

impl Amount {
    /// The amount, or what is wrong with the text.
    pub fn read(bytes: &[u8]) -> std::result::Result<Self, String> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim();
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        let number = match text.parse() {
            Ok(number) => number,
            Err(_) if is_missing_word(text.as_bytes()) => f64::NAN,
            Err(_) if is("true") || is("false") => f64::from(is("true")),
            Err(_) => {
                let number = formatted(text).ok_or_else(|| no_number(text))?;
                return Ok(Self { number, is_formatted: true });
            }
        };
        Ok(Self { number, is_formatted: false })
    }
}

fn no_number(text: &str) -> String {
    let cure = match text.contains(',') {
        true => ": remove thousands separators, or read decimal commas with decimal=\",\"",
        false => "; correct it, or filter the row out",
    };
    format!("'{text}' is not a number{cure}")
}

fn parse(text: &[u8]) -> std::result::Result<f64, String> {
    Amount::read(text).map(|amount| amount.number)
}

impl Scalar<'_> {
    pub fn number(self) -> std::result::Result<f64, String> {
        match self {
            Self::Missing => Ok(f64::NAN),
            Self::Whole(number) => Ok(number as f64),
            Self::Float(number) => Ok(number),
            Self::Text(text) => parse(text),
        }
    }
}

type Cells<'a> = Box<dyn Iterator<Item = Option<&'a [u8]>> + 'a>;

/// The cells of a text array, as bytes: whoever made it may not have checked that they are UTF-8.
pub(super) fn texts(array: &dyn Array) -> Option<Cells<'_>> {
    fn between<'a, O: OffsetSizeTrait>(array: &'a GenericStringArray<O>) -> Cells<'a> {
        let cell = |(row, ends): (usize, &[O])| {
            array.is_valid(row).then(|| &array.value_data()[ends[0].as_usize()..ends[1].as_usize()])
        };
        Box::new(array.value_offsets().windows(2).enumerate().map(cell))
    }
    let viewed = move |row| array.is_valid(row).then(|| view_bytes(array.as_string_view(), row));
    match array.data_type() {
        DataType::Utf8 => Some(between(array.as_string::<i32>())),
        DataType::LargeUtf8 => Some(between(array.as_string::<i64>())),
        DataType::Utf8View => Some(Box::new((0..array.len()).map(viewed))),
        _ => None,
    }
}

impl Column {
    pub fn numbers(&self, rows: Range<usize>) -> Result<Vec<f64>> {
        let mut numbers = Vec::with_capacity(rows.len());
        for (start, piece) in self.pieces(rows) {
            self.push_numbers(&piece, &|index| start + index, &mut numbers)?;
        }
        Ok(numbers)
    }

    /// Appends the numbers of `array`, a part of this column whose rows `row_of` tells.
    pub fn push_numbers(
        &self,
        array: &dyn Array,
        row_of: &dyn Fn(usize) -> usize,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        let unusable = || self.refuse_type("a number", "cast it to floats");
        let mut push_texts = |texts: &mut dyn Iterator<Item = Option<&[u8]>>| {
            texts.enumerate().try_for_each(|(index, text)| {
                out.push(
                    parse(text.unwrap_or_default()).map_err(|problem| self.refuse(row_of(index), problem))?,
                );
                Ok(())
            })
        };
        if let Some(mut texts) = texts(array) {
            return push_texts(&mut texts);
        } else if let Some(texts) = decimal_texts(array) {
            return push_texts(&mut texts.iter().map(|text| text.as_ref().map(String::as_bytes)));
        }
        let first = out.len();
        downcast_integer_array! {
            array => out.extend(array.values().iter().map(|&value| value as f64)),
            DataType::Float64 => out.extend_from_slice(array.as_primitive::<Float64Type>().values()),
            DataType::Float32 => out.extend(array.as_primitive::<Float32Type>().values().iter().map(|&x| f64::from(x))),
            DataType::Boolean => out.extend(array.as_boolean().values().iter().map(f64::from)),
            DataType::Null => out.resize(first + array.len(), f64::NAN),
            DataType::Dictionary(..) => self.push_numbers(&decode(array).ok_or_else(unusable)?, row_of, out)?,
            _ => return Err(unusable()),
        }
        for (index, _) in array.nulls().into_iter().flatten().enumerate().filter(|(_, valid)| !valid) {
            out[first + index] = f64::NAN;
        }
        Ok(())
    }
}
