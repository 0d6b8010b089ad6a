//! The keys of an Arrow column, for each type that can be an id.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, GenericByteArray, GenericByteViewArray, PrimitiveArray, downcast_integer_array};
use arrow_schema::{DataType, TimeUnit};

use super::key::{self, Key, Keys, LostDigits, MISSING};
use super::{Column, instant};
use crate::error::{Error, Result};
use crate::simd::vectorised;

/// Why an array has no keys.
pub enum Unkeyable {
    At(usize, LostDigits),
    Type,
}

impl Column {
    pub fn push_keys(&self, rows: Range<usize>, keys: &mut Keys) -> Result<()> {
        keys.keys.reserve(rows.len());
        for (start, piece) in self.pieces(rows) {
            keys.push_array(&piece).map_err(|fault| self.refuse_keys(fault, |index| start + index))?;
        }
        Ok(())
    }

    pub fn refuse_keys(&self, fault: Unkeyable, row_of: impl Fn(usize) -> usize) -> Error {
        match fault {
            Unkeyable::At(index, problem) => self.refuse(row_of(index), problem),
            Unkeyable::Type => self.refuse_type("an id", "cast it to text or integers, or leave it out"),
        }
    }

    /// Whether any value of this type is sure to have a key, so that no check is needed.
    pub fn always_has_keys(&self) -> bool {
        self.data_type.is_integer() || self.data_type.is_string()
    }
}

/// Stands for a text whose key is not plain at a glance.
const OPEN: Key = Key::MAX;

/// Turns the first eight bytes of texts into their keys, and tells whether any is left [`OPEN`].
#[inline(always)]
fn key_words(words: &mut [u64], lengths: impl Iterator<Item = u64>) -> bool {
    let mut any_open = false;
    for (word, length) in words.iter_mut().zip(lengths) {
        *word = key::of_word(*word, length).unwrap_or(if length == 0 { MISSING } else { OPEN });
        any_open |= *word == OPEN;
    }
    any_open
}

impl Keys {
    pub fn push_array(&mut self, array: &dyn Array) -> std::result::Result<(), Unkeyable> {
        use DataType::*;
        const MILLI: i128 = 1_000_000;
        downcast_integer_array! {
            array => self.push_integers(array),
            Utf8 => self.push_bytes(array.as_string::<i32>()),
            LargeUtf8 => self.push_bytes(array.as_string::<i64>()),
            Binary => self.push_bytes(array.as_binary::<i32>()),
            LargeBinary => self.push_bytes(array.as_binary::<i64>()),
            Utf8View => self.push_views(array.as_string_view()),
            BinaryView => self.push_views(array.as_binary_view()),
            FixedSizeBinary(_) => self.push_each(array.as_fixed_size_binary(), Self::push_text),
            Boolean => self.push_each(array.as_boolean(), |keys, flag| keys.push_whole(flag.into())),
            Null => self.keys.resize(self.keys.len() + array.len(), MISSING),
            Float32 => self.push_floats(array.as_primitive::<Float32Type>(), f32::MANTISSA_DIGITS)?,
            Float64 => self.push_floats(array.as_primitive::<Float64Type>(), f64::MANTISSA_DIGITS)?,
            Date32 => self.push_instants::<Date32Type>(array, 86_400_000 * MILLI),
            Date64 => self.push_instants::<Date64Type>(array, MILLI),
            Timestamp(TimeUnit::Second, _) => self.push_instants::<TimestampSecondType>(array, 1000 * MILLI),
            Timestamp(TimeUnit::Millisecond, _) => self.push_instants::<TimestampMillisecondType>(array, MILLI),
            Timestamp(TimeUnit::Microsecond, _) => self.push_instants::<TimestampMicrosecondType>(array, 1000),
            Timestamp(TimeUnit::Nanosecond, _) => self.push_instants::<TimestampNanosecondType>(array, 1),
            Time32(TimeUnit::Second) => self.push_times_of_day::<Time32SecondType>(array, 1000 * MILLI),
            Time32(_) => self.push_times_of_day::<Time32MillisecondType>(array, MILLI),
            Time64(TimeUnit::Microsecond) => self.push_times_of_day::<Time64MicrosecondType>(array, 1000),
            Time64(_) => self.push_times_of_day::<Time64NanosecondType>(array, 1),
            Dictionary(..) => self.push_dictionary(array)?,
            _ => {
                let texts = decimal_texts(array).ok_or(Unkeyable::Type)?;
                self.push_each(texts, |keys, text| keys.push_text(text.as_bytes()));
            }
        }
        Ok(())
    }

    fn push_each<T>(&mut self, values: impl IntoIterator<Item = Option<T>>, push: impl Fn(&mut Self, T)) {
        for value in values {
            match value {
                Some(value) => push(self, value),
                None => self.keys.push(MISSING),
            }
        }
    }

    fn push_integers<T: ArrowPrimitiveType<Native: Into<i128>>>(&mut self, array: &PrimitiveArray<T>) {
        let fits = |&value: &T::Native| i64::try_from(value.into()).is_ok_and(key::fits_whole);
        // A fold has no early exit, so it is vectorised.
        if array.null_count() == 0
            && vectorised!(_ => array.values().iter().fold(true, |all, value| all & fits(value)))
        {
            self.keys.extend(array.values().iter().map(|&value| key::whole(value.into() as i64)));
        } else {
            self.push_each(array, |keys, value| keys.push_whole(value.into()));
        }
    }

    fn push_floats<T>(&mut self, array: &PrimitiveArray<T>, bits: u32) -> std::result::Result<(), Unkeyable>
    where
        T: ArrowPrimitiveType<Native: Into<f64> + ToString>,
    {
        for (index, value) in array.iter().enumerate() {
            match value {
                Some(value) => self.push_float(value, bits).map_err(|lost| Unkeyable::At(index, lost))?,
                None => self.keys.push(MISSING),
            }
        }
        Ok(())
    }

    fn push_instants<T: ArrowPrimitiveType<Native: Into<i128>>>(&mut self, array: &dyn Array, unit: i128) {
        self.push_each(array.as_primitive::<T>(), |keys, ticks| keys.push_instant(ticks.into() * unit));
    }

    fn push_times_of_day<T: ArrowPrimitiveType<Native: Into<i128>>>(
        &mut self,
        array: &dyn Array,
        unit: i128,
    ) {
        self.push_each(array.as_primitive::<T>(), |keys, ticks| {
            keys.push_text(instant::format_time_of_day(ticks.into() * unit).as_bytes());
        });
    }

    fn push_bytes<T: ByteArrayType<Offset: Into<i64>>>(&mut self, array: &GenericByteArray<T>) {
        let data = array.value_data();
        let offsets = array.value_offsets();
        let place = |offset: T::Offset| offset.into() as usize;
        let word = |&start: &T::Offset| {
            let bytes = data.get(place(start)..).and_then(<[u8]>::first_chunk);
            bytes.map_or(u64::MAX, |&bytes| u64::from_le_bytes(bytes))
        };
        let lengths = offsets[1..]
            .iter()
            .zip(offsets)
            .map(|(&end, &start)| place(end).wrapping_sub(place(start)) as u64);
        let text = |index: usize| &data[place(offsets[index])..place(offsets[index + 1])];
        self.push_texts(array, offsets[..array.len()].iter().map(word), lengths, text);
    }

    fn push_views<T: ByteViewType>(&mut self, array: &GenericByteViewArray<T>) {
        // A view is a length, then up to twelve bytes in place.
        let words = array.views().iter().map(|view| (view >> 32) as u64);
        let lengths = array.views().iter().map(|&view| u64::from(view as u32));
        self.push_texts(array, words, lengths, |index| view_bytes(array, index));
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
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner()).set_indices().for_each(|index| self.keys[first + index] = MISSING);
        }
        for index in (0..array.len()).take_while(|_| any_open) {
            if self.keys[first + index] == OPEN {
                self.push_text(text(index));
                self.keys[first + index] = self.keys.pop().expect("just pushed");
            }
        }
    }

    fn push_dictionary(&mut self, array: &dyn Array) -> std::result::Result<(), Unkeyable> {
        let dictionary = array.as_any_dictionary();
        let mut distinct = Keys { salt: self.salt, ..Keys::under(self.rules) };
        // Key each value once, unless the dictionary outnumbers the rows or their texts are wanted.
        let shared = (1..=array.len()).contains(&dictionary.values().len())
            && distinct.push_array(dictionary.values()).is_ok()
            && !(self.texts.is_some() && distinct.keys.iter().any(|&key| key::is_hashed(key)));
        if !shared {
            return self.push_array(&decode(array).ok_or(Unkeyable::Type)?);
        }
        let codes = dictionary.normalized_keys();
        let nulls = array.nulls();
        let is_null = |index| nulls.is_some_and(|nulls| nulls.is_null(index));
        let keys = codes.iter().enumerate();
        self.keys
            .extend(keys.map(|(index, &code)| if is_null(index) { MISSING } else { distinct.keys[code] }));
        Ok(())
    }
}

/// A view's bytes, with its bounds checked: `value` would trust whoever made the array.
pub(super) fn view_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>, index: usize) -> &[u8] {
    let view: &[u32; 4] = bytemuck::cast_ref(&array.views()[index]);
    let [length, _, buffer, offset] = view.map(|part| part as usize);
    if length <= 12 {
        return &bytemuck::cast_slice(&view[1..])[..length];
    }
    &array.data_buffers()[buffer][offset..offset + length]
}

/// A dictionary array's values, row by row.
pub(super) fn decode(array: &dyn Array) -> Option<arrow_array::ArrayRef> {
    let dictionary = array.as_any_dictionary();
    let checked = arrow_select::take::TakeOptions { check_bounds: true };
    arrow_select::take::take(dictionary.values(), dictionary.keys(), Some(checked)).ok()
}

/// The shortest text of each value of a decimal array.
pub(super) fn decimal_texts(array: &dyn Array) -> Option<Vec<Option<String>>> {
    fn texts<T: DecimalType>(array: &dyn Array) -> Option<Vec<Option<String>>> {
        let decimals = array.as_primitive_opt::<T>()?;
        let shortest = |text: String| match text.contains('.') {
            true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
            false => text,
        };
        let text = |index| decimals.is_valid(index).then(|| shortest(decimals.value_as_string(index)));
        Some((0..array.len()).map(text).collect())
    }
    texts::<Decimal128Type>(array)
        .or_else(|| texts::<Decimal256Type>(array))
        .or_else(|| texts::<Decimal64Type>(array))
        .or_else(|| texts::<Decimal32Type>(array))
}

#[cfg(test)]
mod tests {
    use arrow_array::{LargeStringArray, StringArray, StringViewArray};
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
            wanted.push_each(cells[1..].iter().map(Option::as_ref), |keys, text| keys.push_text(text.as_bytes()));
            let arrays: [&dyn Array; 3] =
                [&StringArray::from(cells.clone()), &LargeStringArray::from(cells.clone()), &StringViewArray::from(cells)];
            for array in arrays {
                let mut found = Keys::exact(0, Default::default());
                prop_assert!(found.push_array(&array.slice(1, array.len() - 1)).is_ok());
                prop_assert_eq!(&found.keys, &wanted.keys);
            }
        }
    }
}
