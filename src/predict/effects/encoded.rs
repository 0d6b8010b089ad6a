//! One way to read encoded rows, which lie by row when they are scored and by field when they are learned.

use std::ops::Range;

use super::config::FeatureId;
use crate::features::Rows;

/// A row has any number of *entries* in each field, each with an id and a value. A list has several.
pub trait EncodedRows: Sync {
    fn rows(&self) -> usize;

    /// Whether the field is *plain*: each row has exactly one entry, of value 1.
    fn is_plain(&self, field: usize) -> bool;

    fn entries(&self, row: usize, field: usize) -> Range<usize>;

    fn id(&self, field: usize, entry: usize) -> FeatureId;

    fn value(&self, field: usize, entry: usize) -> f32;

    /// In a plain field.
    fn only_id(&self, row: usize, field: usize) -> FeatureId;

    /// Every row has one, in the field of times.
    #[inline(always)]
    fn time(&self, row: usize, field: usize) -> f64 {
        f64::from_bits(self.id(field, self.entries(row, field).start))
    }
}

impl EncodedRows for Rows<FeatureId> {
    fn rows(&self) -> usize {
        self.rows
    }

    fn is_plain(&self, _: usize) -> bool {
        self.is_plain()
    }

    #[inline(always)]
    fn entries(&self, row: usize, field: usize) -> Range<usize> {
        self.field(row, field)
    }

    #[inline(always)]
    fn id(&self, _: usize, entry: usize) -> FeatureId {
        self.ids[entry]
    }

    #[inline(always)]
    fn only_id(&self, row: usize, field: usize) -> FeatureId {
        self.ids[row * self.fields + field]
    }

    #[inline(always)]
    fn value(&self, _: usize, entry: usize) -> f32 {
        self.value(entry)
    }
}
