//! The keys of a column. Integers, text and dictionaries are keyed many at a time.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{
    AnyDictionaryArray, Array, GenericStringArray, OffsetSizeTrait, StringViewArray, downcast_integer_array,
};
use arrow_schema::DataType;
use rayon::prelude::*;

use super::scalar::{Key, Keys, MISSING, TextRules, fits_whole, is_hashed, of_word, whole};
use crate::data::{Column, TASK_ROWS, Table};
use crate::error::Result;
use crate::runtime::{Job, in_order, spans};
use crate::simd::vectorised;

impl Column {
    pub fn keys(&self, rows: Range<usize>) -> Result<Vec<Key>> {
        self.keys_under(TextRules::Current, rows)
    }

    pub fn keys_under(&self, rules: TextRules, rows: Range<usize>) -> Result<Vec<Key>> {
        let mut keys = Keys::under(rules);
        self.push_keys(rows, &mut keys).map(|()| keys.keys)
    }

    pub(in crate::data) fn push_keys(&self, rows: Range<usize>, keys: &mut Keys) -> Result<()> {
        self.expect_ids()?;
        keys.keys.reserve(rows.len());
        for (start, piece) in self.pieces(rows) {
            if keys.push_at_once(&piece).is_none() {
                self.each_scalar(start..start + piece.len(), |value| keys.push_scalar(value))?;
            }
        }
        Ok(())
    }

    /// Refuses durations, which would pass for instants.
    pub fn expect_ids(&self) -> Result<()> {
        if let DataType::Duration(_) = self.plain_type() { Err(self.refuse_as_id()) } else { Ok(()) }
    }

    /// Whether any value of this type is sure to have a key, so that no check is needed.
    pub fn always_has_keys(&self) -> bool {
        self.data_type.is_integer() || self.data_type.is_string()
    }
}

impl Table {
    /// Refuses now any value that could not be an id later.
    pub fn check_keys(&self, job: &Job) -> Result<()> {
        for column in self.columns.iter().filter(|column| !column.always_has_keys()) {
            let check = |rows| job.check().and_then(|()| column.keys(rows).map(drop));
            in_order(spans(0..self.rows, TASK_ROWS).into_par_iter().map(check))?;
        }
        Ok(())
    }
}

/// Stands for a text whose key does not follow from its first eight bytes.
const OPEN: Key = Key::MAX;

/// Turns the first eight bytes of texts into their keys, and tells whether any is left [`OPEN`].
#[inline(always)]
fn key_words(words: &mut [u64], lengths: impl Iterator<Item = u64>) -> bool {
    let mut any_open = false;
    for (word, length) in words.iter_mut().zip(lengths) {
        *word = of_word(*word, length).unwrap_or(if length == 0 { MISSING } else { OPEN });
        any_open |= *word == OPEN;
    }
    any_open
}

impl Keys {
    /// None, with nothing added, if there is no shortcut for this array.
    fn push_at_once(&mut self, array: &dyn Array) -> Option<()> {
        downcast_integer_array! {
            array => self.push_integers(array.values()).map(|()| self.mark_nulls(array))?,
            DataType::Utf8 => self.push_strings(array.as_string::<i32>()),
            DataType::LargeUtf8 => self.push_strings(array.as_string::<i64>()),
            DataType::Utf8View => self.push_views(array.as_string_view()),
            _ => self.push_dictionary(array.as_any_dictionary_opt()?)?,
        }
        Some(())
    }

    fn push_integers<T: Copy + Into<i128>>(&mut self, values: &[T]) -> Option<()> {
        let fits = |&value: &T| i64::try_from(value.into()).is_ok_and(fits_whole);
        // A fold has no early exit, so it is vectorised.
        vectorised!(_ => values.iter().fold(true, |all, value| all & fits(value))).then_some(())?;
        self.keys.extend(values.iter().map(|&value| whole(value.into() as i64)));
        Some(())
    }

    /// Makes the nulls of the array that was just added missing.
    fn mark_nulls(&mut self, array: &dyn Array) {
        let first = self.keys.len() - array.len();
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner()).set_indices().for_each(|index| self.keys[first + index] = MISSING);
        }
    }

    fn push_strings<O: OffsetSizeTrait>(&mut self, array: &GenericStringArray<O>) {
        let data = array.value_data();
        let offsets = array.value_offsets();
        let word = |start: &O| {
            let bytes = data.get(start.as_usize()..).and_then(<[u8]>::first_chunk);
            bytes.map_or(u64::MAX, |&bytes| u64::from_le_bytes(bytes))
        };
        let lengths = offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| (end - start).as_usize() as u64);
        let text = |index| array.value(index).as_bytes();
        self.push_texts(array, offsets[..array.len()].iter().map(word), lengths, text);
    }

    fn push_views(&mut self, array: &StringViewArray) {
        // A view is a length, then up to twelve bytes in place.
        let words = array.views().iter().map(|view| (view >> 32) as u64);
        let lengths = array.views().iter().map(|&view| u64::from(view as u32));
        self.push_texts(array, words, lengths, |index| array.value(index).as_ref());
    }

    /// Most ids are keyed many at a time, from their first eight bytes and their lengths.
    fn push_texts<'a>(
        &mut self,
        array: &dyn Array,
        words: impl Iterator<Item = u64>,
        lengths: impl Iterator<Item = u64>,
        text: impl Fn(usize) -> &'a [u8],
    ) {
        let first = self.keys.len();
        self.keys.extend(words);
        let any_open = vectorised!(_ => key_words(&mut self.keys[first..], lengths));
        self.mark_nulls(array);
        for index in (0..array.len()).take_while(|_| any_open) {
            if self.keys[first + index] == OPEN {
                self.keys[first + index] = self.of_text(text(index));
            }
        }
    }

    /// Keys each value once, unless the dictionary outnumbers the rows or their texts are wanted.
    fn push_dictionary(&mut self, dictionary: &dyn AnyDictionaryArray) -> Option<()> {
        let values = dictionary.values();
        (1..=dictionary.len()).contains(&values.len()).then_some(())?;
        let mut distinct = Keys::salted(self.salt, self.rules);
        Column::of("", values.clone()).push_keys(0..values.len(), &mut distinct).ok()?;
        (self.texts.is_none() || !distinct.keys.iter().any(|&key| is_hashed(key))).then_some(())?;
        self.keys.extend(dictionary.normalized_keys().into_iter().map(|code| distinct.keys[code]));
        self.mark_nulls(dictionary.keys());
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{LargeStringArray, StringArray};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 300, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default()
        })]

        #[test]
        fn a_column_of_texts_has_the_keys_of_each(
            cells in prop::collection::vec(prop::option::of("[0-9]{0,10}|[-.0-9a:é\\x00]{0,14}|(?i:true|false).?"), 1..70)
        ) {
            let mut wanted = Keys::exact(0, Default::default());
            wanted.keys = cells[1..].iter().map(|cell| wanted.of_text(cell.as_deref().unwrap_or("").as_bytes())).collect();
            let arrays: [&dyn Array; 3] =
                [&StringArray::from(cells.clone()), &LargeStringArray::from(cells.clone()), &StringViewArray::from(cells)];
            for array in arrays {
                let mut found = Keys::exact(0, Default::default());
                prop_assert!(found.push_at_once(&array.slice(1, array.len() - 1)).is_some());
                prop_assert_eq!(&found.keys, &wanted.keys);
            }
        }
    }
}
