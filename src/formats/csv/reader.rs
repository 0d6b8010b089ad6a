//! The rows of a file as Arrow batches, a block of text at a time.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use rayon::prelude::*;

use super::dialect::CsvRecord;
use super::sniffer::{CsvLayout, is_header, quoted};
use crate::error::{Error, Result, ensure, invalid};
use crate::formats::delimited;
use crate::runtime::in_order;

/// With a higher limit, a quote that is never closed would take in more of the file before it is refused.
const MAX_RECORD_BYTES: usize = 2 << 20;

fn unclosed_quote(line: usize) -> Error {
    invalid!(
        "a quote in line {line} is not closed where its cell ends; correct it, or pass quote='' if quotes \
         mean nothing, or escape='\\\\' if they are escaped by a backslash"
    )
}

#[derive(Default)]
pub struct CsvReader {
    layout: CsvLayout,
    /// Whether a line of separators alone is a row of missing values.
    keeps_empty_records: bool,
    lines_read: usize,
    /// The start of a record that the last block cut.
    unfinished: String,
    line_with_text_after_quote: Option<usize>,
    /// Whether a cell has held a line end or `\"`, so that text after a quote is a sign of swallowed cells.
    is_strict: bool,
}

impl CsvReader {
    pub fn new(layout: CsvLayout, keeps_empty_records: bool) -> Self {
        Self { lines_read: layout.lines_before_rows, layout, keeps_empty_records, ..Self::default() }
    }

    /// The rows in the next whole lines after `lines_before_rows`. No text at all marks the file's end.
    pub fn read(&mut self, text: &[u8]) -> Result<Vec<RecordBatch>> {
        if text.is_empty() && !self.unfinished.is_empty() {
            return Err(unclosed_quote(self.lines_read + 1));
        }
        let batches = self.split_plain(text).map_or_else(|| self.split(text).map(|batch| vec![batch]), Ok)?;
        in_order(batches.into_par_iter().map(|batch| self.without_filler(&batch)))
    }

    fn split_plain(&mut self, text: &[u8]) -> Option<Vec<RecordBatch>> {
        let CsvLayout { dialect, first_cells, is_padded, .. } = &self.layout;
        let &[separator] = dialect.separator.as_bytes() else { return None };
        (!text.is_empty() && self.unfinished.is_empty() && dialect.escape.is_none() && !is_padded)
            .then_some(())?;
        let quote = dialect.quote.map(|quote| quote as u8);
        let batches =
            delimited::split(text, delimited::Layout { separator, quote, columns: first_cells.len() })?;
        self.lines_read += batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        Some(batches)
    }

    fn split(&mut self, text: &[u8]) -> Result<RecordBatch> {
        let not_utf8 = |_| invalid!("it is not utf-8 text; pass encoding=, such as 'cp1252' or 'utf-16'");
        let text = std::mem::take(&mut self.unfinished) + str::from_utf8(text).map_err(not_utf8)?;
        let mut columns =
            Vec::from_iter(self.layout.first_cells.iter().map(|_| StringBuilder::with_capacity(0, 0)));
        let dialect = self.layout.dialect.clone();
        for record in dialect.records(&text, self.lines_read) {
            ensure!(
                record.text.len() <= MAX_RECORD_BYTES,
                "line {} is longer than 2 MiB, or a quote in it is never closed; pass quote=''",
                record.first_line
            );
            if !record.is_complete {
                self.unfinished = record.text.to_owned();
                break;
            }
            self.lines_read = record.last_line;
            self.check_quotes(&record)?;
            self.append(&record, &mut columns)?;
        }
        let arrays = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef);
        let numbered = arrays.enumerate().map(|(place, array)| (place.to_string(), array, true));
        Ok(RecordBatch::try_from_iter_with_nullable(numbered)?)
    }

    /// Refuses a stray quote, which would join several rows or cells into one.
    fn check_quotes(&mut self, record: &CsvRecord) -> Result<()> {
        let CsvLayout { dialect, first_cells, .. } = &self.layout;
        let more_lines = record.last_line - record.first_line;
        let separators = first_cells.len() - 1;
        let mut lines = record.text.split(['\n', '\r']).filter(|line| !line.is_empty());
        let is_full_row = |line: &&str| line.matches(&dialect.separator).count() == separators;
        let may_be_rows = more_lines > 0 && (more_lines + 1) * separators > 2;
        let joins_rows = may_be_rows && lines.by_ref().take_while(is_full_row).count() > more_lines;
        if record.has_text_after_quote {
            self.line_with_text_after_quote.get_or_insert(record.first_line);
            self.is_strict |= record.text.contains("\\\"");
        }
        self.is_strict |= more_lines > 0;
        let line = self.line_with_text_after_quote.filter(|_| self.is_strict);
        line.or(joins_rows.then_some(record.first_line)).map_or(Ok(()), |line| Err(unclosed_quote(line)))
    }

    fn append(&self, record: &CsvRecord, columns: &mut [StringBuilder]) -> Result<()> {
        let CsvLayout { dialect, first_cells, first_line, is_padded, .. } = &self.layout;
        if record.cells.len() != columns.len() {
            ensure!(
                record.text.replace(&dialect.separator, "").trim_ascii().is_empty(),
                "line {} has {} cells, and line {first_line} has {} ({}); if the file starts with a title or \
                 notes, pass skip= with their number of lines; otherwise correct that line, or pass \
                 separator= or quote=",
                record.first_line,
                record.cells.len(),
                columns.len(),
                quoted(first_cells, 3)
            );
            return Ok(());
        }
        for (cell, column) in record.cells.iter().zip(columns) {
            let cell = if *is_padded { cell.trim() } else { cell };
            ensure!(
                !(*is_padded && dialect.quote.is_some_and(|quote| cell.starts_with(quote))),
                "it has spaces between its separators and its quotes; remove them, or pass quote=''"
            );
            column.append_option(Some(cell).filter(|cell| !cell.is_empty()));
        }
        Ok(())
    }

    /// Drops the rows that are empty, and those that repeat the header.
    fn without_filler(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = Vec::from_iter(batch.columns().iter().map(|column| column.as_string::<i32>()));
        let may_repeat_header = self.layout.has_header && columns.len() > 1;
        let is_kept = |row| {
            let is_empty = !self.keeps_empty_records && columns.iter().all(|column| column.is_null(row));
            let cells = columns.iter().map(|column| column.value(row));
            !(is_empty || may_repeat_header && is_header(cells, &self.layout.first_cells))
        };
        let kept = BooleanBuffer::collect_bool(batch.num_rows(), is_kept);
        Ok(filter_record_batch(batch, &BooleanArray::new(kept, None))?)
    }
}
