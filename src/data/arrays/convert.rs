//! Casts, and reading the cells of any array of text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayAccessor, ArrayRef, LargeStringArray, MapArray, StructArray, UInt32Array, new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::select::{concat, take_or_null};
use crate::error::{Error, Result};

/// A cast that refuses what it cannot convert, where Arrow's default makes it null.
pub fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The same type with no dictionary and no views.
pub fn plain_type(kind: &DataType) -> DataType {
    match kind {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        _ => kind.clone(),
    }
}

pub fn plain(values: &dyn Array) -> Result<ArrayRef> {
    match values.as_any_dictionary_opt() {
        Some(dictionary) if dictionary.values().is_empty() => {
            Ok(new_null_array(&plain_type(values.data_type()), values.len()))
        }
        Some(dictionary) => {
            let codes = dictionary.normalized_keys().into_iter().map(|code| code as u32);
            plain(&take_or_null(
                dictionary.values(),
                &UInt32Array::new(codes.collect(), values.nulls().cloned()),
            )?)
        }
        None if values.data_type() == &DataType::Utf8View => {
            Ok(Arc::new(LargeStringArray::from_iter(values.as_string_view())))
        }
        None if plain_type(values.data_type()) == *values.data_type() => Ok(values.slice(0, values.len())),
        None => cast(values, &plain_type(values.data_type())),
    }
}

/// Plain arrays one after another, in a type that holds them all.
pub fn joined(parts: &[ArrayRef]) -> Result<ArrayRef> {
    let mut types = Vec::from_iter(parts.iter().map(Array::data_type).filter(|kind| !kind.is_null()));
    types.dedup();
    let common = match types[..] {
        [] => DataType::Null,
        [only] => only.clone(),
        _ if types.iter().all(|kind| kind.is_integer()) => DataType::Int64,
        _ if types.iter().all(|kind| kind.is_numeric()) => DataType::Float64,
        _ if types.iter().all(|kind| kind.is_string()) => DataType::LargeUtf8,
        [first, second, ..] => {
            let problem = format!("the parts of the input differ in type ({first} and {second})");
            return Err(Error::Unsupported(problem + "; cast them alike"));
        }
    };
    let parts = parts.iter().map(|part| cast(part, &common)).collect::<Result<Vec<_>>>()?;
    if parts.is_empty() { Ok(new_null_array(&common, 0)) } else { concat(&parts) }
}

/// Maps from the items of all of them, and the offsets that cut those.
pub fn maps(
    keys: ArrayRef,
    values: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let key = Field::new("key", keys.data_type().clone(), keys.is_nullable());
    let fields = Fields::from(vec![key, Field::new("value", values.data_type().clone(), true)]);
    let entries = Field::new_struct("entries", fields.clone(), false);
    let pairs = StructArray::try_new(fields, vec![keys, values], None)?;
    Ok(Arc::new(MapArray::try_new(entries.into(), offsets, pairs, nulls, false)?))
}

/// A function from a row to its bytes, or None where it is null.
type BytesAt<'a> = Box<dyn Fn(usize) -> Option<&'a [u8]> + 'a>;

/// The cells of an array of text or bytes, in any layout.
pub fn bytes(array: &dyn Array) -> Option<BytesAt<'_>> {
    fn of<'a, T: AsRef<[u8]> + ?Sized + 'a>(array: impl ArrayAccessor<Item = &'a T> + 'a) -> BytesAt<'a> {
        Box::new(move |row| array.is_valid(row).then(|| array.value(row).as_ref()))
    }
    Some(match array.data_type() {
        DataType::Utf8 => of(array.as_string::<i32>()),
        DataType::LargeUtf8 => of(array.as_string::<i64>()),
        DataType::Utf8View => of(array.as_string_view()),
        DataType::Binary => of(array.as_binary::<i32>()),
        DataType::LargeBinary => of(array.as_binary::<i64>()),
        DataType::BinaryView => of(array.as_binary_view()),
        DataType::FixedSizeBinary(_) => of(array.as_fixed_size_binary()),
        _ => {
            let dictionary = array.as_any_dictionary_opt()?;
            let value = bytes(dictionary.values())?;
            let codes =
                if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
            let nulls = array.nulls();
            Box::new(move |row| {
                value(*codes.get(row)?).filter(|_| nulls.is_none_or(|nulls| nulls.is_valid(row)))
            })
        }
    })
}

/// A decimal without the zeros that end its fraction.
pub fn shortest_decimal(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

/// The type that a rarer one is read as, so that no kernel need know it.
fn read_type(kind: &DataType) -> DataType {
    use DataType::*;
    let read =
        |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(read_type(field.data_type())));
    match kind {
        Float16 => Float32,
        RunEndEncoded(_, values) => read_type(values.data_type()),
        List(item) => List(read(item)),
        LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            LargeList(read(item))
        }
        Map(entries, is_sorted) => Map(read(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(read).collect()),
        Dictionary(_, values) if values.is_nested() || read_type(values) != **values => read_type(values),
        _ => kind.clone(),
    }
}

/// The chunks in a type that is read, and that type. None if theirs is one, or if they are broken, which
/// validation reports.
pub fn readable(kind: &DataType, chunks: &[ArrayRef]) -> Option<(DataType, Vec<ArrayRef>)> {
    let wanted = Some(read_type(kind)).filter(|wanted| wanted != kind)?;
    let converted = |chunk: &ArrayRef| {
        chunk.to_data().validate_full().ok()?;
        cast(chunk, &wanted).ok()
    };
    let chunks = chunks.iter().map(converted).collect::<Option<_>>()?;
    Some((wanted, chunks))
}
