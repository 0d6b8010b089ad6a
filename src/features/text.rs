//! The features of text: a row's words, and its pairs of neighbouring words. Their keys are part of the saved format.

use std::borrow::Cow;
use std::convert::Infallible;

use xxhash_rust::xxh3::xxh3_64;

use super::FieldFeatures;
use super::rules::{RowFeature, any_id};
use super::words::{lower_cased, words_of};
use crate::data::key::{self, MISSING, Texts};
use crate::data::time::iso;
use crate::data::{Column, Interner, Key, Keys, Scalar};
use crate::error::Result;
use crate::hash::combine;

/// Only a row's first words are read, which bounds its time and memory. A long review has half as many.
pub(super) const MAX_WORDS: usize = 4096;
/// The keys of a field, the missing one among them. More would part rare words, and let a model grow larger.
const KEYS: u64 = 1 << 20;

fn key_of_hash(hash: u64) -> Key {
    1 + hash % (KEYS - 1)
}

/// The text of any value. A whole number or a time has one, however it came.
fn spelling<'a>(value: Scalar<'a>) -> Cow<'a, [u8]> {
    let id = any_id(value, &mut Keys::default());
    let written = match (key::as_whole(id), value) {
        _ if id == MISSING => String::new(),
        (Some(number), _) => number.to_string(),
        (_, Scalar::Text(text)) => match key::is_instant(id).then(|| iso::parse(text)).flatten() {
            Some(instant) => iso::format(instant),
            None => return text.into(),
        },
        (_, Scalar::Instant(instant, _)) => iso::format(instant),
        (_, Scalar::Whole(number)) => number.to_string(),
        (_, Scalar::Float(number)) => number.to_string(),
        (_, Scalar::Float32(number)) => number.to_string(),
        (_, Scalar::Missing) => String::new(),
    };
    written.into_bytes().into()
}

/// The words and pairs of one row so far. Its memory serves one row after another.
#[derive(Default)]
pub(super) struct WordBag {
    words: Vec<Key>,
    pairs: Vec<Key>,
    lower_case: String,
}

impl WordBag {
    /// Adds the row's value, or an item of its list. No pair spans two items.
    pub fn add(&mut self, value: Scalar) {
        self.add_text(&spelling(value));
    }

    fn add_text(&mut self, text: &[u8]) {
        let mut before = None;
        for word in words_of(text).take(MAX_WORDS - self.words.len()) {
            let hash = xxh3_64(lower_cased(word, &mut self.lower_case).as_bytes());
            self.words.push(key_of_hash(hash));
            self.pairs.extend(before.replace(hash).map(|before| key_of_hash(combine(before, hash))));
        }
    }

    /// Gives `push` the row's words as field 0 and its pairs as field 1, each by ascending key, and is then empty.
    pub fn drain(&mut self, mut push: impl FnMut(RowFeature)) {
        if self.words.is_empty() {
            self.words.push(MISSING);
        }
        for (field, keys) in [&mut self.words, &mut self.pairs].into_iter().enumerate() {
            keys.sort_unstable();
            keys.dedup();
            // A long text then has the same prior variance as a short one.
            let value = (keys.len() as f32).sqrt().recip();
            keys.drain(..).for_each(|key| push(RowFeature { field, key, value }));
        }
    }

    fn end_row(&mut self, fields: &mut [FieldFeatures; 2]) {
        self.drain(|feature| fields[feature.field].push(feature));
        fields.iter_mut().for_each(FieldFeatures::end_row);
    }
}

/// The field of a column's words, and that of its pairs.
pub(super) fn word_fields(column: &Column) -> Result<[FieldFeatures; 2]> {
    if column.is_map() {
        return Err(column.refuse_type("text", "pass text, or lists of texts"));
    }
    let mut fields = if column.has_scalars() { of_texts(column)? } else { of_lists(column)? };
    fields.iter_mut().for_each(FieldFeatures::simplify);
    Ok(fields)
}

/// A text that comes again is cut into words only once.
fn of_texts(column: &Column) -> Result<[FieldFeatures; 2]> {
    column.expect_ids()?;
    let mut fields: [FieldFeatures; 2] = Default::default();
    let mut bag = WordBag::default();
    let mut seen = Interner::default();
    let mut first_rows = Vec::new();
    column.each_scalar(0..column.rows(), |value| {
        let text = spelling(value);
        if let Some(&row) = first_rows.get(seen.insert(xxh3_64(&text)) as usize) {
            fields.iter_mut().for_each(|field| field.repeat_row(row));
        } else {
            first_rows.push(fields[0].ends.len());
            bag.add_text(&text);
            bag.end_row(&mut fields);
        }
        Ok::<_, Infallible>(())
    })?;
    Ok(fields)
}

fn of_lists(column: &Column) -> Result<[FieldFeatures; 2]> {
    let mut fields = Default::default();
    let mut bag = WordBag::default();
    for (items, lists) in column.lists() {
        items.expect_ids()?;
        let mut texts = Texts::default();
        items.each_scalar(0..items.rows(), |item| {
            texts.push(&spelling(item));
            Ok::<_, Infallible>(())
        })?;
        for list in lists {
            list.unwrap_or_default().for_each(|item| bag.add_text(texts.get(item)));
            bag.end_row(&mut fields);
        }
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn features(text: &str) -> Vec<(usize, Key, f32)> {
        let mut bag = WordBag::default();
        bag.add(Scalar::Text(text.as_bytes()));
        let mut features = Vec::new();
        bag.drain(|RowFeature { field, key, value }| features.push((field, key, value)));
        features
    }

    #[test]
    fn keys_never_change() {
        let [red, car] = [b"red", b"car"].map(|word| xxh3_64(word));
        let key = |hash: u64| 1 + hash % 1_048_575;
        let half = 2f32.sqrt().recip();
        let mut wanted = vec![(0, key(red), half), (0, key(car), half)];
        wanted.extend([(1, key(combine(red, car)), half), (1, key(combine(car, red)), half)]);
        wanted.sort_by_key(|&(field, key, _)| (field, key));
        assert_eq!(features("Red car, red CAR"), wanted);
        assert_eq!(features(" ?! "), [(0, MISSING, 1.0)]);
    }
}
