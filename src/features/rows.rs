//! Encoded rows, each with its features in field order.

use std::ops::Range;

use super::rules::RowFeature;
use crate::data::Key;
use crate::hash::combine;
use crate::simd::{prefetch_far, vectorised};

/// Rows that are encoded, stored and permuted together. More would leave the cache, and fewer cost more calls.
pub const BLOCK: usize = 1 << 12;

/// The features of one field in a block of rows.
#[derive(Clone, Default)]
pub struct FieldFeatures {
    pub keys: Vec<Key>,
    /// Empty when every value is 1.
    pub values: Vec<f32>,
    /// Where each row's features end; empty when each row has exactly one.
    pub ends: Vec<u32>,
}

impl FieldFeatures {
    pub fn of(keys: Vec<Key>) -> Self {
        Self { keys, ..Self::default() }
    }

    /// Whether each row has one feature, of value 1.
    pub fn is_plain(&self) -> bool {
        self.values.is_empty() && self.ends.is_empty()
    }

    #[inline(always)]
    fn start(&self, row: usize) -> usize {
        if self.ends.is_empty() || row == 0 { row } else { self.ends[row - 1] as usize }
    }

    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.start(row)..self.start(row + 1)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, feature: RowFeature) {
        self.keys.push(feature.key);
        self.values.push(feature.value);
    }

    pub(super) fn end_row(&mut self) {
        self.ends.push(self.keys.len() as u32);
    }

    /// Adds a copy of one of its rows, whose features were pushed one by one.
    pub(super) fn repeat_row(&mut self, row: usize) {
        let span = self.span(row);
        self.keys.extend_from_within(span.clone());
        self.values.extend_from_within(span);
        self.end_row();
    }

    /// Adds a row with all the features of some rows of `other`.
    #[inline]
    pub fn push_as_one_row(&mut self, other: &Self, rows: Range<usize>) {
        let span = other.start(rows.start)..other.start(rows.end);
        if !other.values.is_empty() {
            self.values.resize(self.keys.len(), 1.0);
            self.values.extend_from_slice(&other.values[span.clone()]);
        }
        self.keys.extend_from_slice(&other.keys[span]);
        if !self.values.is_empty() {
            self.values.resize(self.keys.len(), 1.0);
        }
        self.end_row();
    }

    /// Drops what says only that each row has one feature of value 1, so that the fast kernels take them.
    pub fn simplify(&mut self) {
        if self.values.iter().fold(true, |all, &value| all & (value == 1.0)) {
            self.values = Vec::new();
        }
        if self.ends.iter().copied().eq(1..=self.ends.len() as u32) {
            self.ends = Vec::new();
        }
    }
}

/// The id of a key in a model that keeps no vocabulary. Part of the saved format.
#[inline(always)]
pub fn feature_hash(field: usize, key: Key) -> u32 {
    (combine(field as u64, key) >> 32) as u32
}

pub fn feature_hashes(field: usize, keys: &[Key]) -> Vec<u32> {
    let mut ids = vec![0; keys.len()];
    vectorised!(_ => for (id, &key) in ids.iter_mut().zip(keys) {
        *id = feature_hash(field, key);
    });
    ids
}

#[derive(Clone, Default)]
pub struct Rows<Id = u32> {
    pub rows: usize,
    pub fields: usize,
    pub ids: Vec<Id>,
    /// Empty when every value is 1.
    pub values: Vec<f32>,
    /// Where each field of each row starts, and the last one ends; empty when all have one feature.
    pub starts: Vec<u32>,
    /// 0 or 1. Like the weights, empty for rows that are only scored.
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    /// For each field of some candidates, whether all are the same in it. Else empty.
    pub is_shared: Vec<bool>,
}

impl<Id: Copy + Default> Rows<Id> {
    #[inline]
    pub fn varies(&self, field: usize) -> bool {
        self.is_shared.get(field) != Some(&true)
    }

    /// Whether each field has exactly one feature, of value 1.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.values.is_empty() && self.starts.is_empty()
    }

    /// Where the features of some consecutive fields of a row are.
    #[inline(always)]
    pub fn span(&self, row: usize, fields: Range<usize>) -> Range<usize> {
        let first = row * self.fields + fields.start;
        let end = row * self.fields + fields.end;
        if self.starts.is_empty() {
            first..end
        } else {
            self.starts[first] as usize..self.starts[end] as usize
        }
    }

    #[inline(always)]
    pub fn field(&self, row: usize, field: usize) -> Range<usize> {
        self.span(row, field..field + 1)
    }

    #[inline(always)]
    pub fn value(&self, at: usize) -> f32 {
        *self.values.get(at).unwrap_or(&1.0)
    }

    /// Interleaves fields, whose keys have the given ids.
    pub fn assemble(rows: usize, by_field: &[FieldFeatures], ids: &[Vec<Id>]) -> Self {
        let fields = by_field.len();
        let mut out = Self { rows, fields, ..Self::default() };
        let valued = by_field.iter().any(|field| !field.values.is_empty());
        if by_field.iter().all(|field| field.ends.is_empty()) {
            out.ids = interleaved(rows, Id::default(), ids, Vec::as_slice);
            if valued {
                out.values = interleaved(rows, 1.0, by_field, |field| &field.values);
            }
            return out;
        }
        out.ids.reserve(ids.iter().map(Vec::len).sum());
        out.starts.push(0);
        for row in 0..rows {
            for (field, ids) in by_field.iter().zip(ids) {
                match &ids[field.span(row)] {
                    &[only] => out.ids.push(only),
                    several => out.ids.extend_from_slice(several),
                }
                if valued {
                    out.values.extend(field.span(row).map(|at| *field.values.get(at).unwrap_or(&1.0)));
                }
                out.starts.push(out.ids.len() as u32);
            }
        }
        out
    }

    /// Copies labelled rows, each named by its block and its row in that block.
    pub fn gather(blocks: &[&Self], picks: &[(u32, u32)]) -> Self {
        Self::default().refilled(blocks, picks)
    }

    /// Like [`Self::gather`], into the memory of these rows.
    pub fn refilled(self, blocks: &[&Self], picks: &[(u32, u32)]) -> Self {
        let fields = blocks[0].fields;
        let ragged = blocks.iter().any(|block| !block.starts.is_empty());
        let valued = blocks.iter().any(|block| !block.values.is_empty());
        let mut out = Self { rows: picks.len(), fields, ..self };
        out.ids.clear();
        out.starts.clear();
        [&mut out.values, &mut out.labels, &mut out.weights].into_iter().for_each(Vec::clear);
        out.ids.reserve(picks.len() * fields);
        out.starts.extend(ragged.then_some(0));
        let located = |&(block, row): &(u32, u32)| (blocks[block as usize], row as usize);
        for (position, (block, row)) in picks.iter().map(located).enumerate() {
            if let Some((block, row)) = picks.get(position + 32).map(located) {
                for field in [0, fields / 2, fields - 1] {
                    prefetch_far(&block.ids, row * fields + field);
                }
                prefetch_far(&block.labels, row);
                prefetch_far(&block.weights, row);
            }
            let span = block.span(row, 0..fields);
            let base = out.ids.len();
            out.ids.extend_from_slice(&block.ids[span.clone()]);
            if ragged {
                let end = |field| (base + block.field(row, field).end - span.start) as u32;
                out.starts.extend((0..fields).map(end));
            }
            if valued {
                out.values.extend(span.map(|at| block.value(at)));
            }
            out.labels.push(block.labels[row]);
            out.weights.push(block.weights[row]);
        }
        out
    }
}

/// Columns as rows. An empty column is all `fill`.
fn interleaved<T: Copy, C>(rows: usize, fill: T, columns: &[C], values_of: fn(&C) -> &[T]) -> Vec<T> {
    // So few rows at a time that they stay in the nearest cache until all their fields are written.
    const TILE: usize = 128;
    let width = columns.len();
    let mut out = vec![fill; rows * width];
    for (tile, out) in out.chunks_mut(TILE * width).enumerate() {
        for (field, column) in columns.iter().enumerate() {
            let values = values_of(column).get(tile * TILE..).unwrap_or(&[]);
            out.chunks_exact_mut(width).zip(values).for_each(|(row, &value)| row[field] = value);
        }
    }
    out
}
