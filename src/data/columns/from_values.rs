//! Single values as Arrow columns that mean the same.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::{
    ArrayRef, Float32Array, Float64Array, Int32Array, Int64Array, LargeListArray, LargeStringArray,
    NullArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;

use super::Column;
use crate::data::{Entry, Value, arrays};
use crate::error::{Result, invalid};

/// Whole numbers below this are exact as floats.
const EXACT: u64 = 1 << 53;

fn entries(entries: &[Entry]) -> Result<ArrayRef> {
    let mut parts: Vec<(&str, ArrayRef)> = vec![
        ("index", Arc::new(Int64Array::from_iter_values(entries.iter().map(|entry| entry.index)))),
        ("value", Arc::new(Float32Array::from_iter_values(entries.iter().map(|entry| entry.value)))),
    ];
    if entries.iter().any(|entry| entry.field.is_some()) {
        let field = |entry: &Entry| entry.field.and_then(|field| field.try_into().ok()).unwrap_or(-1);
        parts.push(("field", Arc::new(Int32Array::from_iter_values(entries.iter().map(field)))));
    }
    Ok(Arc::new(StructArray::try_from(parts)?))
}

/// A cell that is no list is a list of itself.
fn lists(cells: &[&Value]) -> Result<ArrayRef> {
    fn items_of<'a, 'b>(cell: &'a Value<'b>) -> &'a [Value<'b>] {
        match cell {
            Value::Missing => &[],
            Value::List(items) => items,
            other => std::slice::from_ref(other),
        }
    }
    let items = Vec::from_iter(cells.iter().flat_map(|cell| items_of(cell)));
    let lengths = cells.iter().map(|cell| items_of(cell).len());
    let nulls = Some(NullBuffer::from_iter(cells.iter().map(|cell| !matches!(cell, Value::Missing))));
    let pairs: Option<Vec<&[Value; 2]>> = items.iter().map(|item| item.as_pair()).collect();
    if let Some(pairs) = pairs.filter(|pairs| !pairs.is_empty()) {
        let side = |side: usize| array(&Vec::from_iter(pairs.iter().map(|pair| &pair[side])));
        return arrays::maps(side(0)?, side(1)?, OffsetBuffer::from_lengths(lengths), nulls);
    }
    let items = array(&items)?;
    let field = Field::new_list_field(items.data_type().clone(), true);
    Ok(Arc::new(LargeListArray::try_new(field.into(), OffsetBuffer::from_lengths(lengths), items, nulls)?))
}

/// Mixed values become text, which keeps the identity of each.
fn texts(cells: &[&Value]) -> Result<ArrayRef> {
    let mut texts = LargeBinaryBuilder::with_capacity(cells.len(), 8 * cells.len());
    for cell in cells {
        match cell {
            Value::Text(text) => texts.append_value(text),
            Value::Whole(number) => texts.append_value(number.to_string()),
            Value::Float(number) if !number.is_nan() => texts.append_value(number.to_string()),
            Value::Float(_) | Value::Missing => texts.append_null(),
            _ => return Err(invalid!("sparse entries are mixed with other values")),
        }
    }
    let bytes = texts.finish();
    Ok(match LargeStringArray::try_from_binary(bytes.clone()) {
        Ok(texts) => Arc::new(texts),
        Err(_) => Arc::new(bytes),
    })
}

fn array(cells: &[&Value]) -> Result<ArrayRef> {
    let whole = |cell: &Value| if let Value::Whole(number) = cell { Some(*number) } else { None };
    let float = |cell: &&Value| match cell {
        Value::Missing => Some(None),
        Value::Float(number) => Some(Some(*number)),
        Value::Whole(number) if number.unsigned_abs() < EXACT => Some(Some(*number as f64)),
        _ => None,
    };
    let entry = |cell: &&Value| if let Value::Entry(entry) = cell { Some(*entry) } else { None };
    if cells.iter().all(|cell| matches!(cell, Value::Missing)) {
        Ok(Arc::new(NullArray::new(cells.len())))
    } else if cells.iter().any(|cell| matches!(cell, Value::List(_))) {
        lists(cells)
    } else if cells.iter().all(|cell| matches!(cell, Value::Missing | Value::Whole(_))) {
        Ok(Arc::new(Int64Array::from_iter(cells.iter().map(|cell| whole(cell)))))
    } else if let Some(floats) = cells.iter().map(float).collect::<Option<Vec<_>>>() {
        Ok(Arc::new(Float64Array::from(floats)))
    } else if let Some(found) = cells.iter().map(entry).collect::<Option<Vec<_>>>() {
        entries(&found)
    } else {
        texts(cells)
    }
}

impl Column {
    pub fn of_values(name: &str, cells: &[&Value]) -> Result<Self> {
        Ok(Self::of(name, array(cells).map_err(|problem| invalid!("column '{name}': {problem}"))?))
    }
}
