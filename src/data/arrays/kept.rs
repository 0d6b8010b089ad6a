//! Arrow arrays that a model keeps and gives back, such as its classes and its ids.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::Buffer;
use arrow_cast::display::array_value_to_string;
use arrow_data::ArrayData;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, Schema};

use super::{cast, plain_type};
use crate::archive::{Archive, Parts, damaged, sound};
use crate::data::{Column, Key, TextType, TypeInference};
use crate::error::Result;

pub fn keys(values: &ArrayRef) -> Result<Vec<Key>> {
    Column::of("id", values.clone()).keys(0..values.len())
}

/// Text from a file as integers if all are plain whole numbers, and as floats if some have fractions.
pub fn typed(values: ArrayRef) -> ArrayRef {
    let numbers = match TypeInference::of(&Column::of("", values.clone())) {
        TextType::Whole => cast(&values, &DataType::Int64),
        TextType::Fraction => cast(&values, &DataType::Float64),
        _ => return values,
    };
    // Whole numbers past 64 bits keep their digits as text.
    numbers.unwrap_or(values)
}

/// A value as Python would show it in a message.
pub fn shown(values: &dyn Array, row: usize) -> String {
    let text = written(values, row);
    match plain_type(values.data_type()) {
        _ if values.is_null(row) => "None".to_owned(),
        DataType::Boolean => text[..1].to_uppercase() + &text[1..],
        kind if kind.is_string() => format!("'{text}'"),
        _ => text,
    }
}

/// A value as plain text, with no quotes.
pub fn written(values: &dyn Array, row: usize) -> String {
    array_value_to_string(values, row).unwrap_or_else(|_| format!("a {}", values.data_type()))
}

pub fn listed(values: &dyn Array, most: usize) -> String {
    crate::error::shortened((0..values.len()).map(|row| shown(values, row)), most)
}

pub fn save_type(parts: &mut Parts, name: &str, kind: &DataType) {
    let schema = Schema::new(vec![Field::new("id", kind.clone(), true)]);
    let mut bytes = Vec::new();
    // A stream starts with its schema.
    StreamWriter::try_new(&mut bytes, &schema).expect("memory takes any bytes");
    parts.put(name, bytes);
}

pub fn load_type(archive: &Archive, name: &str) -> Result<DataType> {
    let schema = arrow_ipc::convert::try_schema_from_ipc_buffer(&archive.take::<u8>(name)?);
    let kind = schema.ok().and_then(|schema| Some(schema.fields().first()?.data_type().clone()));
    kind.filter(|kind| plain_type(kind) == DataType::Null || stored_type(&plain_type(kind)).is_some())
        .ok_or_else(|| damaged(name))
}

/// The type in whose layout plain values are saved, if they can be.
fn stored_type(kind: &DataType) -> Option<DataType> {
    use DataType::*;
    match kind {
        Utf8 | LargeUtf8 | Binary | LargeBinary => Some(LargeBinary),
        Boolean => Some(UInt8),
        FixedSizeBinary(1..) => Some(kind.clone()),
        _ => kind.is_primitive().then(|| kind.clone()),
    }
}

fn width(kind: &DataType) -> usize {
    match kind {
        DataType::FixedSizeBinary(width) => *width as usize,
        _ => kind.primitive_width().unwrap_or(1),
    }
}

/// Saves plain values without nulls, as their bytes and where each one starts.
pub fn save(parts: &mut Parts, name: &str, values: &ArrayRef) -> Result<()> {
    let stored = cast(values, &stored_type(values.data_type()).ok_or_else(|| damaged(name))?)?;
    let bytes = if let Some(texts) = stored.as_binary_opt::<i64>() {
        let offsets = texts.offsets().clone();
        let first = offsets[0];
        let bytes = texts.values().slice_with_length(first as usize, (offsets[texts.len()] - first) as usize);
        let starts = move || {
            let offsets = offsets.clone();
            (0..offsets.len()).map(move |row| (offsets[row] - first) as u64)
        };
        parts.stream(&format!("{name}.starts"), texts.len() + 1, starts);
        bytes
    } else {
        let data = stored.to_data();
        let width = width(data.data_type());
        data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
    };
    parts.put_with::<u8>(&format!("{name}.bytes"), bytes.len(), move |out| out.write_all(&bytes));
    save_type(parts, &format!("{name}.type"), values.data_type());
    Ok(())
}

pub fn load(archive: &Archive, name: &str) -> Result<ArrayRef> {
    let kind = load_type(archive, &format!("{name}.type"))?;
    let stored = stored_type(&kind).ok_or_else(|| damaged(name))?;
    let bytes = Buffer::from_vec(archive.take::<u8>(&format!("{name}.bytes"))?);
    let data = if stored == DataType::LargeBinary {
        let starts = archive.take::<u64>(&format!("{name}.starts"))?;
        sound(name, !starts.is_empty())?;
        ArrayData::builder(stored).len(starts.len() - 1).add_buffer(Buffer::from_vec(starts))
    } else {
        ArrayData::builder(stored.clone()).len(bytes.len() / width(&stored))
    };
    let data = data.add_buffer(bytes).align_buffers(true).build().map_err(|_| damaged(name))?;
    cast(&make_array(data), &kind).map_err(|_| damaged(name))
}
