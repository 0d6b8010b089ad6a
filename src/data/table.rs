//! Arrow batches as columns that are read by row range, wherever their chunks end.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow_schema::{DataType, Schema};
use rayon::prelude::*;

use super::numbers::texts;
use super::{DateOrder, Keys, arrays, casting, written};
use crate::error::{Error, Result, ensure};
use crate::runtime::{Job, in_order, spans};

/// Rows that are learned in place as one step, and shuffled together. Streams arrive in multiples
/// of this, so that a file and the table read from it are cut alike.
pub const WINDOW: usize = 1 << 18;

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    chunks: Vec<ArrayRef>,
    ends: Vec<usize>,
    /// The number of this column's first row in the whole stream, for messages.
    pub(super) first_row: usize,
    whole: Arc<Whole>,
}

/// The column that a slice was cut from, whose rows together tell how their dates are written.
struct Whole {
    chunks: Vec<ArrayRef>,
    date_order: OnceLock<Option<DateOrder>>,
}

impl Column {
    pub fn new(name: &str, data_type: DataType, chunks: Vec<ArrayRef>, first_row: usize) -> Self {
        let (data_type, chunks) = casting::readable(&data_type, &chunks).unwrap_or((data_type, chunks));
        let whole = Arc::new(Whole { chunks: chunks.clone(), date_order: OnceLock::new() });
        Self::within(whole, name, data_type, chunks, first_row)
    }

    fn within(
        whole: Arc<Whole>,
        name: &str,
        data_type: DataType,
        chunks: Vec<ArrayRef>,
        first_row: usize,
    ) -> Self {
        let running = |total: &mut usize, chunk: &ArrayRef| {
            *total += chunk.len();
            Some(*total)
        };
        let ends = chunks.iter().scan(0, running).collect();
        Self { name: name.to_owned(), data_type, chunks, ends, first_row, whole }
    }

    pub fn of(name: &str, values: ArrayRef) -> Self {
        Self::new(name, values.data_type().clone(), vec![values], 0)
    }

    pub fn chunks(&self) -> &[ArrayRef] {
        &self.chunks
    }

    /// The values of some rows, with no dictionary and no views.
    pub fn take(&self, mut rows: &[u32]) -> Result<ArrayRef> {
        if !rows.is_sorted() {
            let distinct = Vec::from_iter(BTreeSet::from_iter(rows.iter().copied()));
            let places = rows.iter().map(|row| distinct.partition_point(|other| other < row) as u32);
            return arrays::take(&self.take(&distinct)?, &Vec::from_iter(places));
        }
        let mut parts = vec![new_empty_array(&arrays::plain_type(&self.data_type))];
        for (start, chunk) in self.pieces(0..self.rows()) {
            let count = rows.partition_point(|&row| (row as usize) < start + chunk.len());
            let within = rows.split_off(..count).unwrap_or_default().iter().map(|row| row - start as u32);
            parts.push(arrays::plain(&arrays::take(&chunk, &Vec::from_iter(within))?)?);
        }
        Ok(arrow_select::concat::concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let chunks = self.pieces(rows.clone()).map(|(_, piece)| piece).collect();
        Self::within(
            self.whole.clone(),
            &self.name,
            self.data_type.clone(),
            chunks,
            self.first_row + rows.start,
        )
    }

    /// Whether the day or the month comes first in its text, if the rows settle that.
    pub fn date_order(&self) -> Option<DateOrder> {
        *self.whole.date_order.get_or_init(|| {
            let chunks =
                Vec::from_iter(self.whole.chunks.iter().filter_map(|chunk| arrays::plain(chunk).ok()));
            written::order_of(chunks.iter().filter_map(|chunk| texts(chunk)).flatten().flatten())
        })
    }

    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The arrays that hold `rows`, each with the number of its first row.
    pub fn pieces(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, ArrayRef)> {
        let first = self.ends.partition_point(|&end| end <= rows.start);
        self.chunks[first..].iter().zip(&self.ends[first..]).map_while(move |(chunk, &end)| {
            let start = end - chunk.len();
            let wanted = rows.start.max(start)..rows.end.min(end);
            (start < rows.end).then(|| (wanted.start, chunk.slice(wanted.start - start, wanted.len())))
        })
    }

    pub fn refuse(&self, row: usize, problem: impl Display) -> Error {
        Error::Invalid(format!("column '{}', row {}: {problem}", self.name, self.first_row + row))
    }

    pub fn refuse_type(&self, role: &str, cure: &str) -> Error {
        let name = &self.name;
        let data_type = &self.data_type;
        Error::Unsupported(format!(
            "column '{name}' has the type {data_type}, which cannot be {role}; {cure}"
        ))
    }
}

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
                column.whole.date_order.get_or_init(|| DateOrder::named(order));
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
        let columns = self.columns.par_iter().map(|column| Ok(Column::of(&column.name, column.take(rows)?)));
        Ok(Self { columns: in_order(columns)?, rows: rows.len(), ..*self })
    }

    pub fn select(&self, places: &[usize]) -> Self {
        Self { columns: places.iter().map(|&place| self.columns[place].clone()).collect(), ..*self }
    }

    /// The rows cut into steps of at most `most` rows, each of which lies within one window.
    pub fn steps(&self, most: usize) -> Vec<Range<usize>> {
        spans(0..self.rows, 1 << most.clamp(1, WINDOW).ilog2())
    }

    /// Refuses now any value that could not be an id later.
    pub fn check_keys(&self, job: &Job) -> Result<()> {
        for column in self.columns.iter().filter(|column| !column.always_has_keys()) {
            let check = |rows| job.check().and_then(|()| column.push_keys(rows, &mut Keys::default()));
            in_order(spans(0..self.rows, 1 << 15).into_par_iter().map(check))?;
        }
        Ok(())
    }

    /// Callers select and order the columns by name; this guards the indexing that relies on it.
    pub fn expect_columns(&self, count: usize) -> Result<()> {
        ensure!(self.columns.len() == count, "expected {count} columns, and got {}", self.columns.len());
        Ok(())
    }
}
