//! A column that is read by row range, wherever its chunks end.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef, new_empty_array};
use arrow_schema::DataType;

use crate::data::arrays;
use crate::data::time::written::{DateOrder, order_of};
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    chunks: Vec<ArrayRef>,
    ends: Vec<usize>,
    /// Where it starts in `whole`.
    offset: usize,
    whole: Arc<WholeColumn>,
}

/// The column that a slice was cut from.
struct WholeColumn {
    /// The type that a message names: for an item, that of its list.
    shown_type: DataType,
    chunks: Vec<ArrayRef>,
    /// All its rows together tell how their dates are written.
    date_order: OnceLock<Option<DateOrder>>,
    /// The number by which a message calls a row: that in the whole stream, or for an item that of its list.
    row_number: Box<dyn Fn(usize) -> usize + Send + Sync>,
}

fn ends_of(chunks: &[ArrayRef]) -> Vec<usize> {
    let running = |total: &mut usize, chunk: &ArrayRef| {
        *total += chunk.len();
        Some(*total)
    };
    chunks.iter().scan(0, running).collect()
}

fn texts_in(chunks: &[ArrayRef]) -> impl Iterator<Item = &[u8]> {
    let texts = chunks.iter().filter(|chunk| arrays::plain_type(chunk.data_type()).is_string());
    texts.filter_map(|chunk| Some((0..chunk.len()).filter_map(arrays::bytes(chunk)?))).flatten()
}

/// The distinct rows, ascending, and the place among them of each of `rows`.
pub(super) fn distinct_rows(rows: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let distinct = Vec::from_iter(BTreeSet::from_iter(rows.iter().copied()));
    let places = rows.iter().map(|row| distinct.partition_point(|other| other < row) as u32).collect();
    (distinct, places)
}

impl Column {
    /// `first_row` is the number of its first row in the whole stream.
    pub fn new(name: &str, data_type: DataType, chunks: Vec<ArrayRef>, first_row: usize) -> Self {
        let (data_type, chunks) = arrays::readable(&data_type, &chunks).unwrap_or((data_type, chunks));
        Self::whole(name, data_type.clone(), data_type, chunks, move |row| first_row + row)
    }

    pub(super) fn whole(
        name: &str,
        data_type: DataType,
        shown_type: DataType,
        chunks: Vec<ArrayRef>,
        row_number: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        let (date_order, row_number) = (OnceLock::new(), Box::new(row_number));
        let whole = Arc::new(WholeColumn { shown_type, chunks: chunks.clone(), date_order, row_number });
        Self { name: name.to_owned(), data_type, ends: ends_of(&chunks), chunks, offset: 0, whole }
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
            let (distinct, places) = distinct_rows(rows);
            return arrays::take(&self.take(&distinct)?, &places);
        }
        let mut parts = vec![new_empty_array(&self.plain_type())];
        for (start, chunk) in self.pieces(0..self.rows()) {
            let count = rows.partition_point(|&row| (row as usize) < start + chunk.len());
            let within = rows.split_off(..count).unwrap_or_default().iter().map(|row| row - start as u32);
            parts.push(arrays::plain(&arrays::take(&chunk, &Vec::from_iter(within))?)?);
        }
        arrays::concat(&parts)
    }

    /// Other values for the same rows.
    pub fn with_chunks(&self, data_type: DataType, chunks: Vec<ArrayRef>) -> Self {
        let (name, whole) = (self.name.clone(), self.whole.clone());
        Self { name, data_type, ends: ends_of(&chunks), chunks, offset: self.offset, whole }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let chunks = self.pieces(rows.clone()).map(|(_, piece)| piece).collect();
        Self { offset: self.offset + rows.start, ..self.with_chunks(self.data_type.clone(), chunks) }
    }

    /// At most so many of its first rows.
    pub fn head(&self, rows: usize) -> Self {
        self.slice(0..self.rows().min(rows))
    }

    /// The numbers of at most `most` rows, evenly spaced.
    pub fn spaced_rows(&self, most: usize) -> Vec<u32> {
        (0..self.rows() as u32).step_by(self.rows().div_ceil(most).max(1)).collect()
    }

    /// Those rows.
    pub fn sample(&self, most: usize) -> Result<Self> {
        Ok(Self::of(&self.name, self.take(&self.spaced_rows(most))?))
    }

    /// Its type with no dictionary and no views.
    pub fn plain_type(&self) -> DataType {
        arrays::plain_type(&self.data_type)
    }

    /// The cells that are not null, if it is a column of text.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        texts_in(&self.chunks)
    }

    /// Whether the day or the month comes first in its text, if the rows settle that.
    pub fn date_order(&self) -> Option<DateOrder> {
        *self.whole.date_order.get_or_init(|| order_of(texts_in(&self.whole.chunks)))
    }

    pub(super) fn assume_date_order(&self, order: Option<DateOrder>) {
        self.whole.date_order.get_or_init(|| order);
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

    pub(super) fn row_number(&self, row: usize) -> usize {
        (self.whole.row_number)(self.offset + row)
    }

    pub fn refuse(&self, row: usize, problem: impl Display) -> Error {
        Error::Invalid(format!("column '{}', row {}: {problem}", self.name, self.row_number(row)))
    }

    pub fn refuse_as_id(&self) -> Error {
        self.refuse_type("an id", "cast it to text or integers, or leave it out")
    }

    pub fn refuse_type(&self, role: &str, cure: &str) -> Error {
        let (name, kind) = (&self.name, &self.whole.shown_type);
        Error::Unsupported(format!("column '{name}' has the type {kind}, which cannot be {role}; {cure}"))
    }
}
