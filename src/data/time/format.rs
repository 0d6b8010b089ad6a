//! Reading a column as the times that it held in `fit`, however later rows spell them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::LargeStringArray;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::column::SAMPLE_ROWS;
use super::iso;
use super::written::{DateOrder, WrittenDate};
use crate::data::key::{self, MISSING};
use crate::data::{Column, Key, Scalar, Table, TextRules, Value};
use crate::error::{Result, invalid};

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

impl DateFormat {
    /// For a column that is used as a time. None if it holds plain numbers.
    pub fn of_times(column: &Column) -> Option<Self> {
        column.looks_dated().then(|| Self { order: column.date_order() })
    }

    /// For a column that is used as ids. None unless they are instants.
    pub fn of_ids(column: &Column) -> Option<Self> {
        column.looks_dated().then_some(())?;
        Self::of_keys(&column.keys(0..column.rows().min(SAMPLE_ROWS)).ok()?)
    }

    /// For ids with these keys. None unless they are instants.
    pub fn of_keys(keys: &[Key]) -> Option<Self> {
        let mut present = keys.iter().take(SAMPLE_KEYS).filter(|&&key| key != MISSING).peekable();
        (present.peek().is_some() && present.all(|&key| key::is_instant(key))).then(Self::default)
    }

    /// The ISO text of a time that is written in another way. A number that may be a time is refused.
    /// `order` is that of the rows that it comes with.
    pub fn in_iso(
        self,
        value: Scalar,
        order: impl Fn() -> Option<DateOrder>,
    ) -> Result<Option<String>, String> {
        let number = match value {
            Scalar::Text(text) if iso::parse(text).is_some() => return Ok(None),
            Scalar::Text(text) => match WrittenDate::read(text) {
                Some(date) => return date.in_iso(|| order().or(self.order)).map(Some),
                None => String::from_utf8_lossy(text).parse().ok(),
            },
            _ => value.number().ok(),
        };
        match number.filter(|number: &f64| number.abs() >= MIN_EPOCH) {
            None => Ok(None),
            Some(number) => Err(format!(
                "{number} is a number, whose unit is unknown, and the column held times in fit; \
                 write it like 2014-10-21 07:00:00"
            )),
        }
    }
}

impl Column {
    /// If it has a format, the same with its times as timestamps or ISO text.
    pub fn in_format(self, format: Option<DateFormat>) -> Result<Self> {
        let Some(format) = format else { return Ok(self) };
        let in_iso = |value: Scalar| format.in_iso(value, || self.date_order());
        if self.plain_type().is_numeric() {
            self.each_scalar(0..self.rows(), |value| in_iso(value).map(drop))?;
        }
        if self.texts().all(|text| iso::parse(text).is_some()) {
            return Ok(self);
        }
        let texts = self.map_scalars(0..self.rows(), |value| match value {
            Scalar::Text(text) => {
                in_iso(value).map(|iso| iso.or_else(|| String::from_utf8(text.into()).ok()))
            }
            _ => Ok(None),
        })?;
        Ok(self.with_chunks(DataType::LargeUtf8, vec![Arc::new(LargeStringArray::from(texts))]))
    }
}

impl Value<'_> {
    /// Like [`Column::in_format`]. `name` is that of its column.
    #[inline]
    pub fn in_format(&self, name: &str, format: Option<DateFormat>) -> Result<Cow<'_, Self>> {
        let iso =
            format.and_then(|format| self.scalar().map(|value| format.in_iso(value, || value.date_order())));
        match iso {
            None | Some(Ok(None)) => Ok(Cow::Borrowed(self)),
            Some(Ok(Some(iso))) => Ok(Cow::Owned(Value::Text(iso.into_bytes().into()))),
            Some(Err(problem)) => Err(invalid!("column '{name}': {problem}")),
        }
    }
}

/// How a model that keeps bare keys and times read its columns in `fit`, and so reads them later.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct ColumnFormats {
    pub rules: TextRules,
    formats: Vec<Option<DateFormat>>,
}

impl ColumnFormats {
    /// For columns of ids, and one of times at `time_place`.
    pub fn of(first: &Table, time_place: usize) -> Self {
        let format = |(place, column): (usize, &Column)| match place == time_place {
            // Without an order to remember, a time reads itself.
            true => DateFormat::of_times(column).filter(|format| format.order.is_some()),
            false => DateFormat::of_ids(column),
        };
        Self { rules: TextRules::Current, formats: first.columns.iter().enumerate().map(format).collect() }
    }

    fn format(&self, place: usize) -> Option<DateFormat> {
        self.formats.get(place).copied().flatten()
    }

    /// Some rows of the column at a place.
    pub fn column(&self, table: &Table, place: usize, rows: Range<usize>) -> Result<Column> {
        table.columns[place].slice(rows).in_format(self.format(place))
    }

    /// Refuses now any value of the columns at these places that could not be read later.
    pub fn check(&self, table: &Table, places: &[usize]) -> Result<()> {
        places.iter().try_for_each(|&place| self.column(table, place, 0..table.rows).map(drop))
    }

    pub fn row<'a>(&self, names: &[String], row: &'a [Value<'a>]) -> Result<Vec<Cow<'a, Value<'a>>>> {
        (0..row.len()).map(|place| row[place].in_format(&names[place], self.format(place))).collect()
    }
}
