//! Taking, concatenating and sorting.
//!
//! Arrow's kernels have a copy for each pair of types, and are compiled unoptimised to keep the build short.
//! So the common types are done here, and only the others are left to those.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType};

use crate::error::Result;
use crate::simd::prefetch;

pub fn take(values: &dyn Array, positions: &[u32]) -> Result<ArrayRef> {
    take_or_null(values, &UInt32Array::from(positions.to_vec()))
}

/// A null position gives a null.
pub fn take_or_null(values: &dyn Array, positions: &UInt32Array) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Int32 => take_numbers(values.as_primitive::<Int32Type>(), positions),
        DataType::Int64 => take_numbers(values.as_primitive::<Int64Type>(), positions),
        DataType::Float64 => take_numbers(values.as_primitive::<Float64Type>(), positions),
        DataType::Utf8 => take_texts(values.as_string::<i32>(), positions)?,
        DataType::LargeUtf8 => take_texts(values.as_string::<i64>(), positions)?,
        _ => arrow_select::take::take(values, positions, None)?,
    })
}

fn taken_nulls(values: &dyn Array, positions: &UInt32Array) -> Option<NullBuffer> {
    let Some(nulls) = values.nulls() else { return positions.nulls().cloned() };
    Some(positions.iter().map(|position| position.is_some_and(|at| nulls.is_valid(at as usize))).collect())
}

/// The cache misses of a loop this short overlap.
fn take_numbers<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, positions: &UInt32Array) -> ArrayRef {
    let numbers = &values.values()[..];
    let taken =
        positions.iter().map(|position| position.map_or(Default::default(), |at| numbers[at as usize]));
    Arc::new(PrimitiveArray::<T>::new(Vec::from_iter(taken).into(), taken_nulls(values, positions)))
}

fn take_texts<O: OffsetSizeTrait>(
    values: &GenericStringArray<O>,
    positions: &UInt32Array,
) -> Result<ArrayRef> {
    /// How many texts ahead their bytes are fetched.
    const AHEAD: usize = 16;
    let texts =
        Vec::from_iter(positions.iter().map(|position| position.map_or("", |at| values.value(at as usize))));
    let size: usize = texts.iter().map(|text| text.len()).sum();
    O::from_usize(size).ok_or(ArrowError::OffsetOverflowError(size))?;
    let mut bytes = Vec::with_capacity(size);
    for (place, text) in texts.iter().enumerate() {
        prefetch(texts.get(place + AHEAD).unwrap_or(text).as_bytes(), 0);
        bytes.extend_from_slice(text.as_bytes());
    }
    let offsets = OffsetBuffer::<O>::from_lengths(texts.iter().map(|text| text.len()));
    Ok(Arc::new(GenericStringArray::try_new(offsets, bytes.into(), taken_nulls(values, positions))?))
}

/// One or more arrays of the same type, one after another.
pub fn concat(parts: &[ArrayRef]) -> Result<ArrayRef> {
    let parts = Vec::from_iter(parts.iter().map(Array::to_data));
    let rows = parts.iter().map(|part| part.len()).sum();
    let mut all = MutableArrayData::new(parts.iter().collect(), false, rows);
    parts.iter().enumerate().try_for_each(|(index, part)| all.try_extend(index, 0, part.len()))?;
    Ok(make_array(all.freeze()))
}

/// The positions of the values in ascending order. None may be null.
pub fn ascending_order(values: &dyn Array) -> Result<Vec<u32>> {
    fn by<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<u32> {
        let mut keyed = Vec::from_iter(keys.zip(0..));
        keyed.sort_unstable();
        keyed.into_iter().map(|(_, position)| position).collect()
    }
    /// Most comparisons are settled by the first bytes, as a number, with no need to follow a pointer.
    fn with_prefix(text: Option<&str>) -> (u64, &str) {
        let text = text.unwrap_or_default();
        (u64::from_be_bytes(std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))), text)
    }
    Ok(match values.data_type() {
        _ if values.is_empty() => Vec::new(),
        DataType::Int32 => by(values.as_primitive::<Int32Type>().values().iter().map(|&id| i64::from(id))),
        DataType::Int64 => by(values.as_primitive::<Int64Type>().values().iter().copied()),
        DataType::Utf8 => by(values.as_string::<i32>().iter().map(with_prefix)),
        DataType::LargeUtf8 => by(values.as_string::<i64>().iter().map(with_prefix)),
        _ => arrow_ord::sort::sort_to_indices(values, None, None)?.values().to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_common_types_give_what_arrows_kernels_do() {
        let numbers = [Some(7), None, Some(-3), Some(12), Some(0)];
        let texts = [Some("x"), None, Some("same prefix b"), Some("same prefix a"), Some("")];
        let arrays: [ArrayRef; 5] = [
            Arc::new(Int32Array::from_iter(numbers)),
            Arc::new(Int64Array::from_iter(numbers.map(|number| number.map(i64::from)))),
            Arc::new(Float64Array::from_iter(numbers.map(|number| number.map(f64::from)))),
            Arc::new(StringArray::from_iter(texts)),
            Arc::new(LargeStringArray::from_iter(texts)),
        ];
        let positions = UInt32Array::from(vec![Some(3), None, Some(0), Some(3), Some(1)]);
        for array in arrays {
            let (with_null, without) = (array.slice(1, 4), array.slice(2, 3));
            let taken = arrow_select::take::take(&with_null, &positions, None).unwrap();
            assert_eq!(&take_or_null(&with_null, &positions).unwrap(), &taken);
            let nulls = take_or_null(&array.slice(0, 0), &UInt32Array::new_null(2)).unwrap();
            assert_eq!((nulls.len(), nulls.null_count()), (2, 2));
            let both = arrow_select::concat::concat(&[&without, &with_null]).unwrap();
            assert_eq!(&concat(&[without.clone(), with_null]).unwrap(), &both);
            let order = arrow_ord::sort::sort_to_indices(&without, None, None).unwrap();
            assert_eq!(ascending_order(&without).unwrap(), order.values().to_vec());
        }
    }
}
