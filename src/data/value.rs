//! The cells of a single row, given with no table.

use std::borrow::Cow;

use super::Scalar;

/// One of a sparse row's features.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub field: Option<i64>,
    pub index: i64,
    pub value: f32,
}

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
