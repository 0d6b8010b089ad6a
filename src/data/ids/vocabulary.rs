//! Exact dense ids for the values of a column.
//!
//! Short values are their own keys. For the hashed ones the text is kept and compared; should two
//! ever collide, all are hashed again under a new salt.

use std::ops::Range;

use rayon::prelude::*;

use super::{Interner, UNSEEN};
use crate::archive::{Archive, Parts};
use crate::data::key::{self, Texts};
use crate::data::{Column, DateFormat, Key, Keys, Scalar, TASK_ROWS, TextRules};
use crate::error::Result;
use crate::runtime::{Job, Tasks, in_order, spans, thread_count};

#[derive(Clone, Default)]
pub struct Vocabulary {
    interner: Interner,
    /// The text of each id whose key is hashed.
    texts: Texts,
    salt: u64,
    rules: TextRules,
}

/// Adds the keys of a range of rows.
trait PushKeys: Fn(Range<usize>, &mut Keys) -> Result<()> + Sync {}

impl<F: Fn(Range<usize>, &mut Keys) -> Result<()> + Sync> PushKeys for F {}

/// The position and text of each hashed key.
fn hashed_values(keys: &Keys) -> impl Iterator<Item = (usize, &[u8])> {
    let texts = keys.texts.as_ref().expect("these keys were made exact");
    let positions = (0..keys.keys.len()).filter(|&position| key::is_hashed(keys.keys[position]));
    positions.enumerate().map(|(nth, position)| (position, texts.get(nth)))
}

impl Vocabulary {
    pub fn under(rules: TextRules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn keys(&self) -> &[Key] {
        self.interner.keys()
    }

    pub fn intern(&mut self, column: &Column, rows: Range<usize>, job: &Job) -> Result<Vec<u32>> {
        let column = column.slice(rows).in_format(self.date_format())?;
        self.intern_values(column.rows(), job, |part, keys| column.push_keys(part, keys))
    }

    /// New values are read as times if those so far are.
    fn date_format(&self) -> Option<DateFormat> {
        DateFormat::of_keys(self.keys())
    }

    /// Interns the values of `other`, and returns the id that each has here.
    pub fn absorb(&mut self, other: &Self, job: &Job) -> Result<Vec<u32>> {
        self.intern_values(other.keys().len(), job, |ids, keys| {
            other.push_keys(ids, keys);
            Ok(())
        })
    }

    /// Adds the keys that some ids' values have under the salt of `keys`.
    fn push_keys(&self, ids: Range<usize>, keys: &mut Keys) {
        for (id, &key) in ids.clone().zip(&self.keys()[ids]) {
            let salted = if key::is_hashed(key) { keys.of_bytes(self.texts.get(id)) } else { key };
            keys.keys.push(salted);
        }
    }

    fn intern_values(&mut self, rows: usize, job: &Job, fill: impl PushKeys) -> Result<Vec<u32>> {
        let known = self.keys().len();
        loop {
            let ids = self.interner.intern(rows, job, |part| {
                let mut keys = Keys::salted(self.salt, self.rules);
                fill(part, &mut keys).map(|()| keys.keys)
            })?;
            let has_new_texts = self.keys()[known..].iter().any(|&key| key::is_hashed(key));
            if (self.texts.is_empty() && !has_new_texts) || self.record_texts(&ids, job, &fill)? {
                return Ok(ids);
            }
            self.salt = self.salt.wrapping_add(1);
            let mut rehashed = Keys::salted(self.salt, self.rules);
            self.push_keys(0..known, &mut rehashed);
            self.interner = Interner::from_keys(rehashed.keys);
            self.texts.truncate(known);
        }
    }

    /// Keeps the texts of the new ids, and tells whether every row has the text of its id.
    fn record_texts(&mut self, ids: &[u32], job: &Job, fill: impl PushKeys) -> Result<bool> {
        for parts in spans(0..ids.len(), TASK_ROWS).chunks(4 * thread_count()) {
            job.check()?;
            let values = in_order(parts.par_iter().map(|part| {
                let mut keys = Keys::exact(self.salt, self.rules);
                fill(part.clone(), &mut keys).map(|()| (&ids[part.clone()], keys))
            }))?;
            for (ids, keys) in &values {
                hashed_values(keys).for_each(|(row, text)| self.texts.push_at(ids[row] as usize, text));
            }
            let agree = |(ids, keys): &(&[u32], Keys)| {
                hashed_values(keys).all(|(row, text)| self.texts.get(ids[row] as usize) == text)
            };
            if !values.par_iter().all_hold(agree) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The id of each row's value, or [`UNSEEN`].
    pub fn find(&self, column: &Column, rows: Range<usize>) -> Result<Vec<u32>> {
        let mut keys = Keys::exact(self.salt, self.rules);
        column.slice(rows.clone()).in_format(self.date_format())?.push_keys(0..rows.len(), &mut keys)?;
        Ok(self.find_keys(&keys))
    }

    pub fn find_all(&self, column: &Column, job: &Job) -> Result<Vec<u32>> {
        let parts = spans(0..column.rows(), TASK_ROWS).into_par_iter();
        Ok(in_order(parts.map(|part| job.check().and_then(|()| self.find(column, part))))?.concat())
    }

    pub fn find_one(&self, value: Scalar) -> Result<u32, String> {
        let iso =
            self.date_format().map_or(Ok(None), |format| format.in_iso(value, || value.date_order()))?;
        let value = iso.as_ref().map_or(value, |iso| Scalar::Text(iso.as_bytes()));
        let mut keys = Keys::exact(self.salt, self.rules);
        keys.push_scalar(value)?;
        Ok(self.find_keys(&keys)[0])
    }

    fn find_keys(&self, keys: &Keys) -> Vec<u32> {
        let mut ids = self.interner.find_each(&keys.keys);
        for (position, text) in hashed_values(keys) {
            if self.texts.get(ids[position] as usize) != text {
                ids[position] = UNSEEN;
            }
        }
        ids
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        self.interner.save(parts, name);
        self.texts.save(parts, name);
        parts.put(&format!("{name}.salt"), vec![self.salt]);
    }

    pub fn load(archive: &Archive, name: &str) -> Result<Self> {
        let [salt] = archive.take_array(&format!("{name}.salt"), |_: u64| true)?;
        let interner = Interner::load(archive, name)?;
        let texts = Texts::load(archive, name)?;
        let rules = TextRules::that_keep((0..interner.keys().len()).map(|id| texts.get(id)));
        Ok(Self { interner, texts, salt, rules })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::StringArray;
    use arrow_schema::DataType;

    use super::*;

    #[test]
    fn values_whose_hashes_collide_stay_apart() {
        let texts: Vec<String> = (0..40_000).map(|row| format!("a long value {}", row % 30_000)).collect();
        let column = Column::new("id", DataType::Utf8, vec![Arc::new(StringArray::from(texts))], 0);
        let mut vocabulary = Vocabulary::default();
        // Under the first salt, all the values share four hashes.
        let colliding = |part, keys: &mut Keys| {
            column.push_keys(part, keys)?;
            if keys.salt == 0 {
                keys.keys.iter_mut().for_each(|key| *key |= !3);
            }
            Ok(())
        };
        let wanted: Vec<u32> = (0..40_000).map(|row| row % 30_000).collect();
        assert_eq!(vocabulary.intern_values(40_000, &Job::default(), colliding).unwrap(), wanted);
        assert_eq!(vocabulary.salt, 1);
        assert_eq!(vocabulary.find(&column, 0..40_000).unwrap(), wanted);

        let mut impostor = Keys::exact(1, TextRules::Current);
        assert!(impostor.push_scalar(Scalar::Text(b"never interned")).is_ok());
        impostor.keys[0] = vocabulary.keys()[0];
        assert_eq!(vocabulary.find_keys(&impostor), [UNSEEN]);
    }
}
