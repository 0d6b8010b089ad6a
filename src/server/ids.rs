//! A recommender's ids, and a classifier's classes, in JSON. Each is the same id when a client sends it back.

use std::borrow::Cow;

use arrow_array::{Array, ArrayRef};
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use super::json;
use crate::data::{Classes, Column, Value, arrays};
use crate::error::{Result, ensure, invalid};

/// How all the users, or all the items, of a model are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    /// Also dates and times.
    Text,
    /// Numbers and booleans, with no quotes.
    Literal,
    /// Numbers that may have more digits than a float holds.
    Decimal,
    /// Bytes that are all printable text.
    Utf8,
    /// Other bytes, sixteen to each id.
    Uuid,
    /// Any other bytes.
    Hexadecimal,
}

fn from_hexadecimal(text: &[u8]) -> Option<Vec<u8>> {
    let digit = |letter: u8| char::from(letter).to_digit(16);
    let byte = |&[high, low]: &[u8; 2]| Some((digit(high)? << 4 | digit(low)?) as u8);
    let (pairs, []) = text.as_chunks() else { return None };
    pairs.iter().map(byte).collect()
}

/// An instant is written in UTC, since Arrow knows no zone by name.
fn text_at(ids: &ArrayRef, place: usize) -> Result<String> {
    let mut id = ids.slice(place, 1);
    if let DataType::Timestamp(unit, Some(_)) = ids.data_type() {
        id = arrays::cast(&id, &DataType::Timestamp(*unit, Some("+00:00".into())))?;
    }
    Ok(array_value_to_string(&id, 0)?)
}

pub fn column<'a>(field: &str, values: impl Iterator<Item = Result<Value<'a>>>) -> Result<Column> {
    let values = values.collect::<Result<Vec<_>>>().map_err(|problem| invalid!("{field}: {problem}"))?;
    Column::of_values(field, &Vec::from_iter(&values))
}

/// The ids in a request's field.
pub fn ids(field: &str, ids: &[&RawValue], notation: Notation) -> Result<Column> {
    column(field, ids.iter().map(|raw| notation.read(raw)))
}

pub fn written_classes(classes: &Classes) -> Result<Vec<Box<RawValue>>> {
    let notation = Notation::of(classes.values());
    (0..classes.count()).map(|place| notation.write(classes.values(), place)).collect()
}

impl Notation {
    pub fn of(ids: &ArrayRef) -> Self {
        let bytes_at = arrays::bytes(ids).filter(|_| !ids.data_type().is_string());
        let mut bytes = (0..ids.len()).map_while(|place| bytes_at.as_ref()?(place)).peekable();
        let is_printable = |id| str::from_utf8(id).is_ok_and(|text| !text.chars().any(char::is_control));
        match ids.data_type() {
            kind if kind.is_integer() || kind.is_floating() || *kind == DataType::Boolean => Self::Literal,
            kind if kind.is_numeric() => Self::Decimal,
            _ if bytes.peek().is_none() => Self::Text,
            _ if bytes.clone().all(is_printable) => Self::Utf8,
            _ if bytes.all(|id| Uuid::from_slice(id).is_ok()) => Self::Uuid,
            _ => Self::Hexadecimal,
        }
    }

    pub fn write(self, ids: &ArrayRef, place: usize) -> Result<Box<RawValue>> {
        let bytes = arrays::bytes(ids).and_then(|bytes| bytes(place)).unwrap_or_default();
        let text = match self {
            Self::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
            Self::Uuid => Uuid::from_slice(bytes).unwrap_or_default().to_string(),
            _ => text_at(ids, place)?,
        };
        let is_bare = matches!(self, Self::Literal | Self::Decimal);
        let bare = is_bare.then(|| RawValue::from_string(text.clone()).ok()).flatten();
        Ok(bare.unwrap_or_else(|| to_raw_value(&text).expect("any text is JSON")))
    }

    pub fn read(self, raw: &RawValue) -> Result<Value<'_>> {
        let value = json::value(raw)?;
        ensure!(value.scalar().is_some(), "an id is text or a number");
        Ok(match value {
            Value::Text(text) => self.read_text(text),
            Value::Float(_) if self == Self::Decimal && !raw.get().contains(['e', 'E']) => {
                self.read_text(raw.get().as_bytes().into())
            }
            other => other,
        })
    }

    /// Text that is not in this notation stands for itself.
    pub fn read_text(self, text: Cow<[u8]>) -> Value {
        let meant = match self {
            Self::Uuid => Uuid::try_parse_ascii(&text).ok().map(|id| id.as_bytes().to_vec()),
            Self::Hexadecimal => from_hexadecimal(&text),
            Self::Decimal => str::from_utf8(&text).ok().map(|digits| arrays::shortest_decimal(digits).into()),
            Self::Text | Self::Literal | Self::Utf8 => None,
        };
        Value::Text(meant.map_or(text, Cow::Owned))
    }
}
