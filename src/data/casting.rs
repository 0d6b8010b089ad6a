//! The Arrow types that are read as others, so that no kernel need know them.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, FieldRef};

use super::arrays;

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
pub(super) fn readable(kind: &DataType, chunks: &[ArrayRef]) -> Option<(DataType, Vec<ArrayRef>)> {
    let wanted = Some(read_type(kind)).filter(|wanted| wanted != kind)?;
    let cast = |chunk: &ArrayRef| {
        chunk.to_data().validate_full().ok()?;
        arrays::cast(chunk, &wanted).ok()
    };
    let chunks = chunks.iter().map(cast).collect::<Option<_>>()?;
    Some((wanted, chunks))
}
