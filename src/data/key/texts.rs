//! Many byte strings in one buffer.

use crate::archive::{Archive, Parts, sound};
use crate::error::Result;

#[derive(Clone, Default)]
pub struct Texts {
    ends: Vec<u64>,
    bytes: Vec<u8>,
}

impl Texts {
    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len() as u64);
    }

    /// Sets the text at `index`, if that is past all so far. Those skipped are empty.
    pub fn push_at(&mut self, index: usize, text: &[u8]) {
        if index >= self.ends.len() {
            self.ends.resize(index, self.bytes.len() as u64);
            self.push(text);
        }
    }

    /// The text at `index`, which is empty past the end.
    pub fn get(&self, index: usize) -> &[u8] {
        let Some(&end) = self.ends.get(index) else { return &[] };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..end as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn truncate(&mut self, length: usize) {
        self.ends.truncate(length);
        self.bytes.truncate(self.ends.last().map_or(0, |&end| end as usize));
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        parts.put(&format!("{name}.text_ends"), &self.ends);
        parts.put(&format!("{name}.text"), &self.bytes);
    }

    pub fn load(archive: &Archive, name: &str) -> Result<Self> {
        let ends: Vec<u64> = archive.take(&format!("{name}.text_ends"))?;
        let bytes: Vec<u8> = archive.take(&format!("{name}.text"))?;
        sound(name, ends.is_sorted() && ends.last().copied().unwrap_or(0) == bytes.len() as u64)?;
        Ok(Self { ends, bytes })
    }
}
