//! Checks of Arrow arrays that came from outside, after which kernels can trust them.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericStringArray, OffsetSizeTrait};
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

fn validate(name: &str, array: &dyn Array) -> Result<()> {
    let data = array.to_data();
    let full = |()| {
        let is_sound = array.as_string_opt::<i32>().is_some_and(is_plainly_sound)
            || array.as_string_opt::<i64>().is_some_and(is_plainly_sound);
        if let Some(map) = array.as_map_opt() {
            let is_sound = |part: &ArrayRef| validate(name, part).is_ok();
            if is_sound(map.keys()) && is_sound(map.values()) {
                return data.validate_data();
            }
        }
        match array.as_any_dictionary_opt() {
            Some(_) => data.validate_data(),
            None if is_sound => Ok(()),
            None => data.validate_full(),
        }
    };
    data.validate().and_then(full).map_err(|error| {
        invalid!("column '{name}' is no valid Arrow array ({error}); correct the program that made it")
    })
}

/// The arrays of a column that need a check. A dictionary that many chunks share is listed once.
fn arrays(column: &Column) -> Vec<&dyn Array> {
    let mut arrays: Vec<&dyn Array> = column.chunks().iter().map(AsRef::as_ref).collect();
    let dictionaries = column.chunks().iter().filter_map(|chunk| chunk.as_any_dictionary_opt());
    let mut dictionaries: Vec<&dyn Array> = dictionaries.map(|chunk| chunk.values().as_ref()).collect();
    dictionaries.dedup_by(|a, b| a.to_data().ptr_eq(&b.to_data()));
    arrays.append(&mut dictionaries);
    arrays
}

impl Table {
    /// Checks every offset, dictionary index and text. It uses the pool's threads only if it is on one.
    pub fn validate(&self) -> Result<()> {
        let check =
            |column: &Column| arrays(column).into_iter().try_for_each(|array| validate(&column.name, array));
        if rayon::current_thread_index().is_none() {
            return self.columns.iter().try_for_each(check);
        }
        in_order(self.columns.par_iter().map(check)).map(drop)
    }
}
