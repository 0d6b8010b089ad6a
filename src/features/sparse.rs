//! Features from lists of (field, index, value): libffm and libsvm rows, and scipy's matrices.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int32Type, Int64Type};

use super::{ColumnKind, FieldFeatures, MAX_QUANTITY};
use crate::data::lists::Lists;
use crate::data::{Column, Key};
use crate::error::Result;
use crate::formats::sparse_text::{MAX_FIELD, MAX_INDEX};

/// An entry's place among the column's fields, its key and its value; None if it adds nothing.
#[inline(always)]
pub(super) fn feature(
    kind: &ColumnKind,
    field: Option<i64>,
    index: i64,
    value: f32,
) -> std::result::Result<Option<(usize, Key, f32)>, &'static str> {
    if !value.is_finite() {
        return Err("a value is NaN or infinity; replace it with a finite number");
    } else if index as u64 > MAX_INDEX || field.is_some_and(|field| field as u64 > MAX_FIELD) {
        return Err("a field or an index is negative or too large");
    }
    let key = field.map_or(1 << 63, |field| (field as u64) << 48) | index as u64;
    let place = if let ColumnKind::Fields(_) = kind { field.unwrap_or(index) as usize } else { 0 };
    Ok((value != 0.0 && place < kind.fields()).then_some((
        place,
        key,
        value.clamp(-MAX_QUANTITY, MAX_QUANTITY),
    )))
}

pub(super) fn extract(kind: &ColumnKind, column: &Column, rows: Range<usize>) -> Result<Vec<FieldFeatures>> {
    let unusable = || column.refuse_type("sparse features", "pass the same kind of input as in fit");
    let mut fields: Vec<FieldFeatures> = (0..kind.fields()).map(|_| FieldFeatures::default()).collect();
    for (start, piece) in column.pieces(rows.clone()) {
        let Lists { items, rows: lists } = Lists::of(&piece).ok_or_else(unusable)?;
        if items.is_empty() {
            lists.iter().for_each(|_| fields.iter_mut().for_each(FieldFeatures::end_row));
            continue;
        }
        let part = |name| items.as_struct_opt()?.column_by_name(name).filter(|part| part.null_count() == 0);
        let indices =
            part("index").and_then(|part| part.as_primitive_opt::<Int64Type>()).ok_or_else(unusable)?;
        let values =
            part("value").and_then(|part| part.as_primitive_opt::<Float32Type>()).ok_or_else(unusable)?;
        let places = part("field")
            .map(|part| part.as_primitive_opt::<Int32Type>().ok_or_else(unusable))
            .transpose()?;
        let indices = &indices.values()[..];
        let values = &values.values()[..];
        let places = places.map(|all| &all.values()[..]);
        for (row, list) in lists.into_iter().enumerate() {
            for at in list.unwrap_or_default() {
                let found = feature(kind, places.map(|places| places[at].into()), indices[at], values[at]);
                if let Some((place, key, value)) =
                    found.map_err(|problem| column.refuse(start + row, problem))?
                {
                    fields[place].keys.keys.push(key);
                    fields[place].values.push(value);
                }
            }
            fields.iter_mut().for_each(FieldFeatures::end_row);
        }
    }
    fields.iter_mut().for_each(FieldFeatures::simplify);
    Ok(fields)
}
