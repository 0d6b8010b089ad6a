//! The separator, the header and the first row of a file, from its first lines.

use std::cmp::Reverse;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::dialect::{CsvRecord, Dialect};
use crate::error::{Result, ensure, shortened};

const SEPARATORS: &str = ",\t;|\x01";
const NUMBER_OR_DATE: &str = r"^(-?\d+([.,]\d+)?|\d+([-/.]\d+){2}([ T]\d+:.*)?)$";

/// The options of `manyhot.read` that the layout depends on. The caller checks them: see `Dialect`.
#[derive(Deserialize)]
pub struct CsvOptions {
    pub separator: Option<String>,
    pub quote: Option<char>,
    pub escape: Option<char>,
    pub header: Option<bool>,
    pub names: Option<Vec<String>>,
    pub skip: usize,
}

#[derive(Default, Deserialize, Serialize)]
pub struct CsvLayout {
    pub dialect: Dialect,
    /// The header, or else the first row; and its line.
    pub first_cells: Vec<String>,
    pub first_line: usize,
    pub has_header: bool,
    pub lines_before_rows: usize,
    /// Whether spaces stand around the separators.
    pub is_padded: bool,
}

pub(super) fn quoted(cells: &[String], most: usize) -> String {
    shortened(cells.iter().map(|cell| format!("'{}'", cell.escape_debug())), most)
}

/// Where files were joined, a header may come again with its byte-order mark before its quotes.
pub(super) fn is_header<'a>(cells: impl Iterator<Item = &'a str>, header: &[String]) -> bool {
    cells.map(|cell| cell.trim_matches(['\u{feff}', ' ', '"'])).eq(header)
}

fn records_with_values<'a>(head: &'a str, dialect: &Dialect, skip: usize) -> Vec<CsvRecord<'a>> {
    let is_value = |letter| !SEPARATORS.contains(letter) && !" \"".contains(letter);
    dialect.records(head, skip).filter(|record| record.cells.concat().contains(is_value)).collect()
}

/// The separator that splits the earliest line; of several, one that splits every line alike, and most.
fn best_separator(head: &str, dialect: &Dialect) -> String {
    let merit = |separator: &String| {
        let records = records_with_values(head, &Dialect { separator: separator.clone(), ..*dialect }, 0);
        let split = records.iter().find(|record| record.cells.len() > 1)?;
        let width = split.cells.len();
        Some((Reverse(split.first_line), records.iter().all(|record| record.cells.len() == width), width))
    };
    SEPARATORS.chars().rev().map(String::from).max_by_key(merit).unwrap_or_default()
}

/// Refuses a single column that a separator which is never guessed splits evenly.
fn check_single_column(head: &str) -> Result<()> {
    let lines = Vec::from_iter(head.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()));
    for mark in ["::", " "] {
        let runs = Regex::new(&format!("({mark})+")).expect("a valid pattern");
        let count = |line: &&str| runs.find_iter(line).count();
        ensure!(
            lines.len() < 2
                || count(&lines[0]) == 0
                || lines.iter().any(|line| count(line) != count(&lines[0])),
            "its cells seem to be separated by '{mark}'; pass separator='{mark}', or separator=',' if it \
             has one column"
        );
    }
    Ok(())
}

/// The number of leading records of one value above a wider table, which cannot be its header.
fn count_titles(records: &[CsvRecord]) -> usize {
    let is_filled = |cell: &str| !cell.trim().is_empty();
    let has_more_values = |record: &CsvRecord| record.cells[1..].iter().any(|cell| is_filled(cell));
    let count = records.iter().position(has_more_values).unwrap_or(0);
    let header = &records[count].cells;
    // Above two columns, "a," may as well be a header that lacks a name.
    let is_wider = header.len() > 2 || records[..count].iter().all(|title| title.cells.len() == 1);
    let is_steady = records.get(count + 1).is_some_and(|row| row.cells.len() == header.len());
    if is_wider && is_steady && header.iter().take(2).all(|cell| is_filled(cell)) { count } else { 0 }
}

/// Whether a header has a number or a date; or, in a file with none, half its cells come again below.
fn looks_like_data(header: &[String], mut rows: Vec<CsvRecord>) -> bool {
    rows.retain(|row| !is_header(row.cells.iter().map(AsRef::as_ref), header));
    let number = Regex::new(NUMBER_OR_DATE).expect("a valid pattern");
    let has_number = header.iter().any(|name| number.is_match(name));
    let rows_have_numbers = rows.iter().flat_map(|row| &row.cells).any(|cell| number.is_match(cell));
    let comes_again = |&(place, name): &(usize, &String)| {
        !name.is_empty() && rows.iter().any(|row| row.cells.get(place).is_some_and(|cell| cell == name))
    };
    has_number
        || !rows_have_numbers && 2 * header.iter().enumerate().filter(comes_again).count() >= header.len()
}

/// The layout of a file whose first lines, after those to skip, are `head`. None if they have no value.
pub fn sniff(head: &str, options: &CsvOptions) -> Result<Option<CsvLayout>> {
    let &CsvOptions { quote, escape, skip, .. } = options;
    let mut dialect = Dialect { separator: String::new(), quote, escape, skips_spaces: false };
    dialect.separator = options.separator.clone().unwrap_or_else(|| best_separator(head, &dialect));
    let records = records_with_values(head, &dialect, skip);
    ensure!(skip == 0 || !records.is_empty(), "it has nothing after skip={skip} lines");
    let Some(top) = records.first() else { return Ok(None) };
    let has_one_name = options.names.as_ref().is_some_and(|names| names.len() == 1);
    if top.cells.len() == 1 && options.separator.is_none() && !has_one_name {
        check_single_column(head)?;
    }
    let has_header = options.header.unwrap_or(options.names.is_none());
    let records = &records[if has_header { count_titles(&records) } else { 0 }..];
    let CsvRecord { first_line, last_line, .. } = records[0];
    let is_padded = records
        .iter()
        .take(2)
        .any(|CsvRecord { cells, .. }| cells.len() > 1 && cells[1..].iter().all(|cell| cell != cell.trim()));
    let trimming = Dialect { skips_spaces: dialect.separator != " ", ..dialect.clone() };
    let mut rows = records_with_values(head, &trimming, skip);
    let first = rows.iter().find(|row| row.first_line == first_line).unwrap_or(&records[0]);
    let first_cells = Vec::from_iter(first.cells.iter().map(|cell| cell.trim().to_owned()));
    rows.retain(|row| row.first_line > first_line);
    ensure!(
        !(has_header && options.header.is_none() && looks_like_data(&first_cells, rows)),
        "line {first_line} ({}) looks like data, not a header; pass header=False or names=[...], or \
         header=True if it is one",
        quoted(&first_cells, 5)
    );
    let lines_before_rows = if has_header { last_line } else { first_line - 1 };
    Ok(Some(CsvLayout { dialect, first_cells, first_line, has_header, lines_before_rows, is_padded }))
}
