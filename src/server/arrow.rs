//! A body in Arrow's streaming format, and what it comes to once it is unpacked.

use std::panic::catch_unwind;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_ipc::Message;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::{DataType, SchemaRef};

use super::options::{MAX_ROWS, MAX_VALUES};
use crate::error::{Error, Result, invalid};

/// What stands before the length of each message, except in old streams.
const CONTINUATION: [u8; 4] = [0xff; 4];

pub fn no_stream() -> Error {
    invalid!("the body is no Arrow stream of up to {MAX_ROWS} batches")
}

/// The bytes that the buffers of a message declare. The decoder refuses one that unpacks to more.
fn declared_bytes(message: Message, data: &[u8]) -> Option<usize> {
    let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    let Some(batch) = batch else { return Some(0) };
    batch.buffers()?.iter().try_fold(0, |total: usize, buffer| {
        let stored = data.get(buffer.offset().try_into().ok()?..)?.get(..buffer.length().try_into().ok()?)?;
        // A compressed buffer starts with its length, or with -1 if it was left as it is.
        let prefix = batch.compression().and(stored.first_chunk());
        let unpacked = prefix.and_then(|&prefix| i64::from_le_bytes(prefix).try_into().ok());
        total.checked_add(unpacked.unwrap_or(stored.len()))
    })
}

/// The bytes that decoding would take, found from the heads of the messages with no allocation.
pub fn unpacked_size(mut body: &[u8]) -> Option<usize> {
    let mut total: usize = 0;
    while !body.is_empty() {
        let (length, rest) = body.strip_prefix(&CONTINUATION).unwrap_or(body).split_first_chunk()?;
        let (head, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if head.is_empty() {
            return rest.is_empty().then_some(total);
        }
        let message = arrow_ipc::root_as_message(head).ok()?;
        let (data, rest) = rest.split_at_checked(message.bodyLength().try_into().ok()?)?;
        total = total.checked_add(declared_bytes(message, data)?)?;
        body = rest;
    }
    Some(total)
}

/// A value in the metadata of the schema, which is the first message.
pub fn schema_metadata<'a>(body: &'a [u8], key: &str) -> Option<&'a str> {
    let (length, rest) = body.strip_prefix(&CONTINUATION).unwrap_or(body).split_first_chunk()?;
    let message = arrow_ipc::root_as_message(rest.get(..u32::from_le_bytes(*length) as usize)?).ok()?;
    message.header_as_schema()?.custom_metadata()?.iter().find(|pair| pair.key() == Some(key))?.value()
}

/// The schema and the batches of a body, validated. The caller has checked its [`unpacked_size`].
pub fn decode(body: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let decode = || -> Result<_> {
        let mut decoder = StreamDecoder::new();
        let mut rest = Buffer::from(body);
        let mut batches = Vec::new();
        while !rest.is_empty() && batches.len() <= MAX_ROWS {
            batches.extend(decoder.decode(&mut rest)?);
        }
        decoder.finish()?;
        Ok(decoder.schema().filter(|_| rest.is_empty()).map(|schema| (schema, batches)))
    };
    // Arrow's decoder panics on some damaged messages.
    let stream = catch_unwind(decode).unwrap_or(Ok(None)).map_err(|error| invalid!("the body: {error}"))?;
    stream.ok_or_else(no_stream)
}

/// A column, or a field of a struct by a name like `user.country`.
pub fn column_of(batch: &RecordBatch, name: &str) -> Option<ArrayRef> {
    fn field_of(array: &ArrayRef, name: &str) -> Option<ArrayRef> {
        let fields = array.as_struct_opt()?;
        let inner = find(name, &|name| fields.column_by_name(name))?;
        if inner.data_type() == &DataType::Null {
            return Some(inner);
        }
        let nulls = NullBuffer::union(fields.nulls(), inner.nulls());
        inner.to_data().into_builder().nulls(nulls).build().ok().map(make_array)
    }
    fn find<'a>(name: &str, by_name: &dyn Fn(&str) -> Option<&'a ArrayRef>) -> Option<ArrayRef> {
        let within = |(dot, _): (usize, &str)| field_of(by_name(&name[..dot])?, &name[dot + 1..]);
        by_name(name).cloned().or_else(|| name.match_indices('.').find_map(within))
    }
    find(name, &|name| batch.column_by_name(name))
}

/// For an array that may use each of its items many times, how many it uses.
fn copies_in(data: &ArrayData) -> Option<usize> {
    let add = |sum: usize, size: i64| sum.saturating_add(size as usize);
    match data.data_type() {
        DataType::RunEndEncoded(..) | DataType::Dictionary(..) => Some(data.len()),
        DataType::ListView(_) => Some(data.buffer::<i32>(1).iter().map(|&size| size.into()).fold(0, add)),
        DataType::LargeListView(_) => Some(data.buffer::<i64>(1).iter().copied().fold(0, add)),
        _ => None,
    }
}

/// Refuses the periods and intervals of pandas, which are known by their text and travel as bare numbers.
pub fn check_type(schema: &SchemaRef, name: &str) -> Result<()> {
    let kind = schema.field_with_name(name).ok().and_then(|field| field.extension_type_name());
    match kind.filter(|kind| kind.starts_with("pandas.")) {
        Some(kind) => Err(invalid!("column '{name}' has the type {kind}; send its text, from astype(str)")),
        None => Ok(()),
    }
}

/// What an array comes to once it is unpacked, which may be far more than its bytes. A long text counts as several.
pub fn values_in(data: &ArrayData) -> usize {
    // The bytes of text that count as one more value.
    const TEXT: usize = 64;
    let array = make_array(data.clone());
    let is_flat = |values: &ArrayRef| !values.is_empty() && values.to_data().child_data().is_empty();
    let flat_dictionary = array.as_any_dictionary_opt().filter(|array| is_flat(array.values()));
    let texts = if let Some(dictionary) = flat_dictionary {
        let values = dictionary.values().to_data();
        let sizes = |key: usize| values.slice(key, 1).get_slice_memory_size().unwrap_or(0) / TEXT;
        if data.len() > MAX_VALUES { 0 } else { dictionary.normalized_keys().into_iter().map(sizes).sum() }
    } else if matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) {
        data.buffer::<u128>(0).iter().map(|&view| view as u32 as usize / TEXT).sum()
    } else if let (Some(copies), Some(items)) = (copies_in(data), data.child_data().last()) {
        let size = |item: usize| items.slice(item, 1).get_slice_memory_size().unwrap_or(0) / TEXT;
        let largest = match items.data_type() {
            kind if kind.is_primitive() || kind.is_null() => 0,
            DataType::Utf8 | DataType::LargeUtf8 => (0..items.len()).map(size).max().unwrap_or(0),
            _ => values_in(items),
        };
        copies.saturating_mul(largest.saturating_add(1))
    } else {
        0
    };
    data.child_data().iter().map(values_in).fold(data.len().saturating_add(texts), usize::saturating_add)
}
