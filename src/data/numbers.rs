//! Columns read as quantities, where NaN stands for missing.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, GenericStringArray, OffsetSizeTrait, downcast_integer_array};
use arrow_schema::DataType;

use super::keying::{decimal_texts, decode, view_bytes};
use super::{Column, Scalar};
use crate::error::Result;

const MISSING_WORDS: [&str; 7] = ["", "na", "n/a", "nan", "null", "none", "\\n"];

/// A number from text, or what is wrong with the text.
fn parse(text: &[u8]) -> std::result::Result<f64, String> {
    let text = String::from_utf8_lossy(text);
    let text = text.trim();
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    match text.parse() {
        Ok(number) => Ok(number),
        Err(_) if MISSING_WORDS.into_iter().any(is) => Ok(f64::NAN),
        Err(_) if is("true") || is("false") => Ok(f64::from(is("true"))),
        Err(_) if text.contains(',') => Err(format!(
            "'{text}' is not a number: remove thousands separators, or read decimal commas with decimal=\",\""
        )),
        Err(_) => Err(format!("'{text}' is not a number; correct it, or filter the row out")),
    }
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
