//! Checks of Arrow arrays that came from outside, after which kernels can trust them.

use arrow_array::cast::AsArray;
use arrow_array::{Array, GenericStringArray, OffsetSizeTrait};
use arrow_data::ArrayData;
use arrow_schema::ArrowError;
use rayon::prelude::*;

use super::{Column, Table};
use crate::error::{Result, invalid};
use crate::runtime::in_order;

/// A quick proof that text is sound: ASCII can be cut anywhere. Arrow's own check, which looks at each
/// cell, takes as long as learning from it.
fn is_plainly_sound<O: OffsetSizeTrait>(texts: &GenericStringArray<O>) -> bool {
    let offsets = texts.value_offsets();
    let ascend = offsets.iter().zip(&offsets[1..]).fold(true, |all, (start, end)| all & (start <= end));
    let bytes = texts.value_data().get(offsets[0].as_usize()..offsets[texts.len()].as_usize());
    ascend && bytes.is_some_and(<[u8]>::is_ascii)
}

/// `checked` is the last dictionary that was checked, which many chunks may share.
fn validate(array: &dyn Array, checked: &mut Option<ArrayData>) -> Result<(), ArrowError> {
    let data = array.to_data();
    data.validate()?;
    if let Some(map) = array.as_map_opt() {
        map.entries().columns().iter().try_for_each(|part| validate(part, checked))?;
        return data.validate_data();
    } else if let Some(values) = array.as_any_dictionary_opt().map(|dictionary| dictionary.values()) {
        if checked.replace(values.to_data()).is_none_or(|last| !last.ptr_eq(&values.to_data())) {
            validate(values, &mut None)?;
        }
        return data.validate_data();
    }
    let is_sound = array.as_string_opt::<i32>().is_some_and(is_plainly_sound)
        || array.as_string_opt::<i64>().is_some_and(is_plainly_sound);
    if is_sound { Ok(()) } else { data.validate_full() }
}

impl Table {
    /// Checks every offset, dictionary index and text. It uses the pool's threads only if it is on one.
    pub fn validate(&self) -> Result<()> {
        let check = |column: &Column| {
            let (name, mut checked) = (&column.name, None);
            column.chunks().iter().try_for_each(|chunk| validate(chunk, &mut checked)).map_err(|error| {
                invalid!(
                    "column '{name}' is no valid Arrow array ({error}); correct the program that made it"
                )
            })
        };
        if rayon::current_thread_index().is_none() {
            return self.columns.iter().try_for_each(check);
        }
        in_order(self.columns.par_iter().map(check)).map(drop)
    }
}
