//! Columns of equal length.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use rayon::prelude::*;

use super::column::{Column, distinct_rows};
use crate::data::{DateOrder, arrays};
use crate::error::{Result, ensure, invalid};
use crate::runtime::{in_order, spans};

/// Rows that are learned in place as one step, and shuffled together. Streams arrive in multiples
/// of this, so that a file and the table read from it are cut alike.
pub const WINDOW: usize = 1 << 18;

/// The rows that one thread reads as one task. Fewer cost more in scheduling, and more leave threads idle.
pub const TASK_ROWS: usize = 1 << 15;

#[derive(Clone)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: usize,
    /// The number of the first row in the whole stream.
    pub first_row: usize,
}

impl From<&RecordBatch> for Table {
    fn from(rows: &RecordBatch) -> Self {
        Self::new(&rows.schema(), std::slice::from_ref(rows), 0)
    }
}

impl Table {
    pub fn new(schema: &Schema, batches: &[RecordBatch], first_row: usize) -> Self {
        let column = |(index, field): (usize, &arrow_schema::FieldRef)| {
            let chunks = batches.iter().map(|batch| batch.column(index).clone()).collect();
            let column = Column::new(field.name(), field.data_type().clone(), chunks, first_row);
            if let Some(order) = field.metadata().get(DateOrder::METADATA) {
                column.assume_date_order(DateOrder::named(order));
            }
            column
        };
        let columns = schema.fields().iter().enumerate().map(column).collect();
        Self { columns, rows: batches.iter().map(RecordBatch::num_rows).sum(), first_row }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(rows.clone())).collect();
        Self { columns, rows: rows.len(), first_row: self.first_row + rows.start }
    }

    /// The rows at some places, in that order.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        // Rows out of order are sorted once for all the columns.
        let reordering = (!rows.is_sorted()).then(|| distinct_rows(rows));
        let take = |column: &Column| match &reordering {
            Some((distinct, places)) => arrays::take(&column.take(distinct)?, places),
            None => column.take(rows),
        };
        let columns = self.columns.par_iter().map(|column| Ok(Column::of(&column.name, take(column)?)));
        Ok(Self { columns: in_order(columns)?, rows: rows.len(), ..*self })
    }

    pub fn select(&self, places: &[usize]) -> Self {
        Self { columns: places.iter().map(|&place| self.columns[place].clone()).collect(), ..*self }
    }

    pub fn column(&self, name: &str) -> Result<&Column> {
        let found = self.columns.iter().find(|column| column.name == name);
        found.ok_or_else(|| invalid!("the table has no column '{name}'"))
    }

    pub fn select_named(&self, names: &[String]) -> Result<Self> {
        // The index spares a wide table a search for each name.
        let index: HashMap<&String, &Column> =
            self.columns.iter().map(|column| (&column.name, column)).collect();
        let columns =
            names.iter().map(|name| index.get(name).copied().map_or_else(|| self.column(name), Ok).cloned());
        Ok(Self { columns: columns.collect::<Result<_>>()?, ..*self })
    }

    /// The rows cut into steps of at most `most` rows, each of which lies within one window.
    pub fn steps(&self, most: usize) -> Vec<Range<usize>> {
        spans(0..self.rows, 1 << most.clamp(1, WINDOW).ilog2())
    }

    /// Callers select and order the columns by name; this guards the indexing that relies on it.
    pub fn expect_columns(&self, count: usize) -> Result<()> {
        ensure!(self.columns.len() == count, "expected {count} columns, and got {}", self.columns.len());
        Ok(())
    }
}
