//! Reading a column as the times that it held in `fit`, however later rows spell them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::LargeStringArray;
use serde::{Deserialize, Serialize};

use super::key::{self, MISSING};
use super::numbers::texts;
use super::written::{Written, order_of};
use super::{Column, DateOrder, Key, Keys, Scalar, Table, TextRules, Value, arrays, instant, time};
use crate::error::{Result, invalid};

/// The first rows, which tell whether text is times.
const SAMPLE_ROWS: usize = 2000;
/// The first ids, which tell whether all are instants. They are looked at on every call.
const SAMPLE_KEYS: usize = 64;
/// A number from this size on may count days or seconds since 1970. Smaller ones are codes, such as 0 or -1.
const MIN_EPOCH: f64 = 1e4;

/// What a model remembers of a column of dates or times.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct DateFormat {
    /// That of its text, which holds for later rows that do not settle their own.
    pub order: Option<DateOrder>,
}

fn check_number(number: f64) -> std::result::Result<(), String> {
    if number.abs() >= MIN_EPOCH {
        return Err(format!(
            "{number} is a number, whose unit is unknown, and the column held times in fit; \
             write it like 2014-10-21 07:00:00"
        ));
    }
    Ok(())
}

/// The ISO text of a time that is written in another way.
fn respelled(
    text: &[u8],
    order: impl FnOnce() -> Option<DateOrder>,
) -> std::result::Result<Option<String>, String> {
    if instant::parse(text).is_some() {
        return Ok(None);
    }
    match Written::read(text) {
        Some(date) => date.in_iso(order).map(Some).map_err(|doubt| time::quoted(text, doubt)),
        None => {
            let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
            number.map_or(Ok(()), check_number).map(|()| None)
        }
    }
}

impl DateFormat {
    /// For a column that is used as a time. None if it holds plain numbers.
    pub fn of_times(column: &Column) -> Option<Self> {
        column.looks_dated().then(|| Self { order: column.date_order() })
    }

    /// For a column that is used as ids. None unless they are instants.
    pub fn of_ids(column: &Column) -> Option<Self> {
        let mut keys = Keys::default();
        column.looks_dated().then_some(())?;
        column.push_keys(0..column.rows().min(SAMPLE_ROWS), &mut keys).ok()?;
        Self::of_keys(&keys.keys)
    }

    /// For ids with these keys. None unless they are instants.
    pub fn of_keys(keys: &[Key]) -> Option<Self> {
        let mut present = keys.iter().take(SAMPLE_KEYS).filter(|&&key| key != MISSING).peekable();
        (present.peek().is_some() && present.all(|&key| key::is_instant(key))).then(Self::default)
    }

    /// Some rows, with their times as timestamps or ISO text. Numbers that may be times are refused.
    pub fn column(self, column: &Column, rows: Range<usize>) -> Result<Column> {
        let part = column.slice(rows);
        let kind = arrays::plain_type(&part.data_type);
        if kind.is_numeric() {
            for (row, number) in part.numbers(0..part.rows())?.into_iter().enumerate() {
                check_number(number).map_err(|problem| part.refuse(row, problem))?;
            }
        }
        if !kind.is_string() {
            return Ok(part);
        }
        let order = || part.date_order().or(self.order);
        let mut chunks = Vec::new();
        for (start, piece) in part.pieces(0..part.rows()) {
            let piece = arrays::plain(&piece)?;
            let cell = |(row, text): (usize, Option<&[u8]>)| {
                let Some(text) = text else { return Ok(None) };
                let iso = respelled(text, order).map_err(|problem| part.refuse(row, problem))?;
                Ok(Some(iso.unwrap_or_else(|| String::from_utf8_lossy(text).into_owned())))
            };
            let cells = || texts(&piece).into_iter().flatten();
            chunks.push(match cells().flatten().all(|text| instant::parse(text).is_some()) {
                true => arrays::cast(&piece, &arrow_schema::DataType::LargeUtf8)?,
                false => Arc::new((start..).zip(cells()).map(cell).collect::<Result<LargeStringArray>>()?),
            });
        }
        Ok(Column::new(&part.name, arrow_schema::DataType::LargeUtf8, chunks, part.first_row))
    }

    /// The text that [`Self::column`] puts in place of a value, if any; or what is wrong with the value.
    pub fn respelled(self, value: Scalar) -> std::result::Result<Option<String>, String> {
        match value {
            Scalar::Text(text) => respelled(text, || order_of([text].into_iter()).or(self.order)),
            number => number.number().and_then(check_number).map(|()| None),
        }
    }

    /// What [`Self::column`] makes of a single value.
    pub fn value<'a>(self, name: &str, value: &'a Value<'a>) -> Result<Cow<'a, Value<'a>>> {
        let iso = value.scalar().map_or(Ok(None), |scalar| self.respelled(scalar));
        let iso = iso.map_err(|problem| invalid!("column '{name}': {problem}"))?;
        Ok(iso.map_or(Cow::Borrowed(value), |iso| Cow::Owned(Value::Text(iso.into_bytes().into()))))
    }
}

/// How a model that keeps bare keys and times read its columns in `fit`, and so reads them later.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct ColumnFormats {
    rules: TextRules,
    datings: Vec<Option<DateFormat>>,
}

impl ColumnFormats {
    /// For columns of ids, and one of times at `time_place`.
    pub fn of(first: &Table, time_place: usize) -> Self {
        let dating = |(place, column): (usize, &Column)| match place == time_place {
            // Without an order to remember, a time reads itself.
            true => DateFormat::of_times(column).filter(|dating| dating.order.is_some()),
            false => DateFormat::of_ids(column),
        };
        Self { rules: TextRules::Current, datings: first.columns.iter().enumerate().map(dating).collect() }
    }

    fn dating(&self, place: usize) -> Option<DateFormat> {
        self.datings.get(place).copied().flatten()
    }

    pub fn blank_keys(&self) -> Keys {
        Keys::under(self.rules)
    }

    /// Some rows of the column at a place.
    pub fn column(&self, table: &Table, place: usize, rows: Range<usize>) -> Result<Column> {
        match self.dating(place) {
            Some(dating) => dating.column(&table.columns[place], rows),
            None => Ok(table.columns[place].slice(rows)),
        }
    }

    /// Refuses now any value of the columns at these places that could not be read later.
    pub fn check(&self, table: &Table, places: &[usize]) -> Result<()> {
        places.iter().try_for_each(|&place| self.column(table, place, 0..table.rows).map(drop))
    }

    pub fn row<'a>(&self, names: &[String], row: &'a [Value<'a>]) -> Result<Vec<Cow<'a, Value<'a>>>> {
        let read = |(place, (name, value)): (usize, (&String, &'a Value<'a>))| match self.dating(place) {
            Some(dating) => dating.value(name, value),
            None => Ok(Cow::Borrowed(value)),
        };
        names.iter().zip(row).enumerate().map(read).collect()
    }
}

impl Column {
    /// Whether the type is of instants, or the first rows are all dates, in whatever order, or missing.
    pub fn looks_dated(&self) -> bool {
        let kind = arrays::plain_type(&self.data_type);
        if !kind.is_string() {
            return time::is_instant(&kind);
        }
        let mut dates = 0;
        for (_, piece) in self.pieces(0..self.rows().min(SAMPLE_ROWS)) {
            let Ok(piece) = arrays::plain(&piece) else { return false };
            for text in texts(&piece).into_iter().flatten().flatten() {
                if time::is_date(text) {
                    dates += 1;
                } else if !time::is_no_time(text) {
                    return false;
                }
            }
        }
        dates > 0
    }

    /// Whether it holds dates like `01/02/2026`, going by the first.
    pub fn needs_date_order(&self) -> bool {
        let first = |piece: arrow_array::ArrayRef| {
            let piece = arrays::plain(&piece).ok()?;
            texts(&piece)?.flatten().find_map(Written::read).map(|date| date.has_order)
        };
        self.looks_dated() && self.pieces(0..self.rows()).find_map(|(_, piece)| first(piece)) == Some(true)
    }

    /// Whether the column holds dates or times. Dates whose day and month cannot be told apart are refused.
    pub fn holds_times(&self) -> Result<bool> {
        Ok(self.looks_dated() && self.instants(0..self.rows().min(SAMPLE_ROWS)).map(|_| true)?)
    }
}
