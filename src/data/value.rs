//! Single values.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use serde::Deserialize;

/// One value that is no list. A boolean is a whole number.
#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    Missing,
    Whole(i64),
    Float(f64),
    /// Kept apart, because its shortest text names it: 0.1 and not 0.10000000149.
    Float32(f32),
    Text(&'a [u8]),
    /// Nanoseconds since 1970, and the zone of its column.
    Instant(i128, Option<&'a TimeZone>),
}

/// One of a sparse row's features.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Entry {
    pub field: Option<i64>,
    pub index: i64,
    pub value: f32,
}

/// A cell of a row that comes with no table, from a dict or from JSON. A time is its text.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Missing,
    Whole(i64),
    Float(f64),
    Text(Cow<'a, [u8]>),
    /// A map is a list of pairs.
    List(Vec<Value<'a>>),
    Entry(Entry),
}

impl Value<'_> {
    /// The value, unless it is a list or an entry.
    #[inline]
    pub fn scalar(&self) -> Option<Scalar<'_>> {
        match self {
            Self::Missing => Some(Scalar::Missing),
            Self::Whole(number) => Some(Scalar::Whole(*number)),
            Self::Float(number) => Some(Scalar::Float(*number)),
            Self::Text(text) => Some(Scalar::Text(text)),
            Self::List(_) | Self::Entry(_) => None,
        }
    }

    /// The key and the value of a map's item.
    pub fn as_pair(&self) -> Option<&[Self; 2]> {
        if let Self::List(items) = self { items[..].try_into().ok() } else { None }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Missing => Value::Missing,
            Self::Whole(number) => Value::Whole(number),
            Self::Float(number) => Value::Float(number),
            Self::Text(text) => Value::Text(Cow::Owned(text.into_owned())),
            Self::List(items) => Value::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Entry(entry) => Value::Entry(entry),
        }
    }
}
