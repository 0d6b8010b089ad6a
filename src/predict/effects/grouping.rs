//! The groups of one block in some training rows, as dense numbers, so that a pass needs no hashing.

use std::ops::Range;

use crate::data::Key;
use crate::simd::LANES;

/// Groups are numbered in order of first appearance.
pub struct Grouping {
    /// The group of each entry. In a plain block an entry is a row, and zeros pad them to whole vectors.
    pub codes: Vec<u32>,
    /// The key of each group.
    pub keys: Vec<Key>,
    /// None for a plain block.
    pub ragged: Option<RaggedRows>,
}

/// Rows that each have any number of entries.
pub struct RaggedRows {
    pub starts: Vec<usize>,
    /// What each entry's effect is multiplied by.
    pub values: Vec<f32>,
}

impl RaggedRows {
    /// Empty past the last row.
    #[inline(always)]
    pub fn entries(&self, row: usize) -> Range<usize> {
        let start = |row: usize| self.starts[row.min(self.starts.len() - 1)];
        start(row)..start(row + 1)
    }
}

impl Grouping {
    pub fn plain(mut codes: Vec<u32>, keys: Vec<Key>) -> Self {
        let padded = codes.len().next_multiple_of(LANES);
        codes.reserve_exact(padded - codes.len());
        codes.resize(padded, 0);
        Self { codes, keys, ragged: None }
    }

    pub fn is_plain(&self) -> bool {
        self.ragged.is_none()
    }

    pub fn groups(&self) -> usize {
        self.keys.len()
    }

    #[inline(always)]
    pub fn first_group(&self, row: usize) -> Option<usize> {
        let entry = self.ragged.as_ref().map_or(Some(row), |ragged| ragged.entries(row).next())?;
        Some(self.codes[entry] as usize)
    }

    /// How many entries the first `rows` have.
    pub fn entries_before(&self, rows: usize) -> usize {
        self.ragged.as_ref().map_or(rows, |ragged| ragged.entries(rows).start)
    }
}
