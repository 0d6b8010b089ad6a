//! Hashes that tell which rows have the same values, whatever features a model makes of them.

use std::ops::Range;

use super::{ColumnKind, ColumnSpec, FieldFeatures, Schema, sparse};
use crate::data::{Column, Table, arrays};
use crate::error::Result;
use crate::hash::combine;

impl Schema {
    fn hashes_of(&self, column: &Column, rows: Range<usize>) -> Result<Vec<u64>> {
        if arrays::plain_type(&column.data_type).is_floating() {
            return Ok(column.numbers(rows)?.into_iter().map(f64::to_bits).collect());
        }
        let cells = match column.is_sparse() {
            true => sparse::extract(&ColumnKind::Sparse, column, rows.clone())?.remove(0),
            false => FieldFeatures::of(
                &ColumnSpec::new("", ColumnKind::Categorical),
                self.text_rules,
                column,
                rows.clone(),
            )?,
        };
        if cells.ends.is_empty() && cells.values.is_empty() {
            return Ok(cells.keys.keys);
        }
        let item =
            |at: usize| combine(cells.keys.keys[at], cells.values.get(at).unwrap_or(&1.0).to_bits().into());
        Ok((0..rows.len()).map(|row| cells.span(row).map(item).fold(0, combine)).collect())
    }

    /// For each column, a hash of each row's value. A row id is left out, since even copies may differ in it.
    pub fn value_hashes(&self, table: &Table, rows: Range<usize>) -> Result<Vec<Vec<u64>>> {
        let is_row_id = |field: &ColumnSpec| {
            field.is_unique && matches!(field.kind, ColumnKind::Categorical) && self.columns.len() > 1
        };
        let columns = self.columns.iter().zip(&table.columns).filter(|(field, _)| !is_row_id(field));
        columns.map(|(_, column)| self.hashes_of(column, rows.clone())).collect()
    }
}
