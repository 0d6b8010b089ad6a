//! Splitting text into records, as in RFC 4180 but with any separator, quote and escape.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::formats::text::lines;

/// The quote and the escape are ASCII, and the separator is not empty.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Dialect {
    pub separator: String,
    pub quote: Option<char>,
    pub escape: Option<char>,
    /// Whether spaces at the start of a cell are passed over, so that a quote may follow them.
    pub skips_spaces: bool,
}

#[derive(Default)]
pub struct CsvRecord<'a> {
    pub cells: Vec<Cow<'a, str>>,
    /// As it is written, with its line end.
    pub text: &'a str,
    /// Numbered from 1.
    pub first_line: usize,
    pub last_line: usize,
    /// False if the text ended within a cell.
    pub is_complete: bool,
    /// As in `"a"b`, which is read as `ab`.
    pub has_text_after_quote: bool,
}

/// As `+=`, which is not inlined.
#[inline(always)]
fn append<'a>(cell: &mut Cow<'a, str>, text: &'a str) {
    if cell.is_empty() {
        *cell = text.into();
    } else if !text.is_empty() {
        cell.to_mut().push_str(text);
    }
}

impl Dialect {
    /// Moves text to `cell`, without its escapes, until what is left starts with a mark.
    #[inline(always)]
    fn take_until<'a>(&self, text: &mut &'a str, cell: &mut Cow<'a, str>, is_mark: impl Fn(&[u8]) -> bool) {
        let (mut start, mut end) = (0, 0);
        while end < text.len() && !is_mark(&text.as_bytes()[end..]) {
            if self.escape == Some(text.as_bytes()[end].into()) {
                append(cell, &text[start..end]);
                end += 1;
                start = end;
            }
            end += 1;
        }
        let (taken, rest) = text.split_at(end.min(text.len()));
        append(cell, &taken[start..]);
        *text = rest;
    }

    /// Adds the cell at the start of `text` to `record`, and returns the text after it.
    #[inline(always)]
    fn read_cell<'a>(&self, text: &'a str, record: &mut CsvRecord<'a>) -> &'a str {
        let mut text = if self.skips_spaces { text.trim_start_matches(' ') } else { text };
        let mut cell = Cow::Borrowed("");
        let mut is_quoted = false;
        let is_quote = |text: &[u8]| self.quote == Some(text[0].into());
        while !text.is_empty() && is_quote(text.as_bytes()) {
            // A quote right after a closing one stands for itself.
            append(&mut cell, if is_quoted { &text[..1] } else { "" });
            is_quoted = true;
            text = &text[1..];
            self.take_until(&mut text, &mut cell, is_quote);
            text = text.get(1..).unwrap_or_default();
        }
        let left = text.len();
        let separator = self.separator.as_bytes();
        self.take_until(&mut text, &mut cell, |text| {
            matches!(text[0], b'\n' | b'\r')
                || text[0] == separator[0] && (separator.len() == 1 || text.starts_with(separator))
        });
        record.has_text_after_quote |= is_quoted && text.len() < left;
        record.cells.push(cell);
        text
    }

    pub fn records<'a>(
        &self,
        mut text: &'a str,
        mut lines_before: usize,
    ) -> impl Iterator<Item = CsvRecord<'a>> {
        let mut width = 0;
        std::iter::from_fn(move || {
            (!text.is_empty()).then_some(())?;
            let mut record = CsvRecord { cells: Vec::with_capacity(width), ..CsvRecord::default() };
            let mut rest = self.read_cell(text, &mut record);
            while !matches!(rest.as_bytes(), [] | [b'\n' | b'\r', ..]) {
                rest = self.read_cell(&rest[self.separator.len()..], &mut record);
            }
            let line_end = if rest.starts_with("\r\n") { 2 } else { rest.len().min(1) };
            (record.text, text) = text.split_at(text.len() - rest.len() + line_end);
            record.is_complete = line_end > 0;
            record.first_line = lines_before + 1;
            lines_before += lines(record.text.as_bytes()).count();
            record.last_line = lines_before;
            width = record.cells.len();
            Some(record)
        })
    }
}
