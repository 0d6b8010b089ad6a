//! JSON values, which mean what they would in Python. Each is read from its own text, so no digit is lost.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::options::MAX_NESTING;
use crate::data::{Entry, Value};
use crate::error::{Result, ensure, invalid};

/// An object's members in order, with their values unread.
#[derive(Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("an object from column to value")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> std::result::Result<Object<'de>, M::Error> {
                let mut members = Vec::with_capacity(8);
                while let Some((Text(name), value)) = map.next_entry()? {
                    members.push((name, value));
                }
                Ok(Object(members))
            }
        }
        from.deserialize_map(Members)
    }
}

/// A whole body. A refusal names the field.
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let text = str::from_utf8(body).map_err(|_| invalid!("the body is not UTF-8 text; send JSON"))?;
    ensure!(text.trim_start().starts_with('{'), "the body must be a JSON object");
    serde_json::from_str(text).map_err(|error| {
        // Tracking the path is slower, so it is left for a second reading.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        match tracked.err().filter(|error| error.path().iter().next().is_some()) {
            Some(error) => invalid!("{error}"),
            None => invalid!("the body: {error}"),
        }
    })
}

fn inner<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| invalid!("{error}"))
}

pub fn as_object(raw: &RawValue) -> Option<Object<'_>> {
    raw.get().starts_with('{').then(|| inner(raw.get()).ok()).flatten()
}

fn bytes(text: Cow<str>) -> Value {
    Value::Text(match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    })
}

#[inline]
pub fn value(raw: &RawValue) -> Result<Value<'_>> {
    value_within(raw, 0)
}

fn value_within(raw: &RawValue, depth: usize) -> Result<Value<'_>> {
    #[derive(Deserialize)]
    struct SparseEntry {
        field: Option<i64>,
        index: i64,
        value: f32,
    }
    ensure!(depth <= MAX_NESTING, "it is nested more than {MAX_NESTING} deep");
    let text = raw.get();
    Ok(match text.as_bytes() {
        [b'"', within @ .., b'"'] if !within.contains(&b'\\') => Value::Text(within.into()),
        [b'"', ..] => bytes(inner::<Text>(text)?.0),
        [b'n', ..] => Value::Missing,
        [first @ (b't' | b'f'), ..] => Value::Whole((*first == b't').into()),
        [b'[', ..] => {
            let items = inner::<Vec<&RawValue>>(text)?.into_iter().map(|item| value_within(item, depth + 1));
            Value::List(items.collect::<Result<_>>()?)
        }
        [b'{', ..] if depth > 0 => {
            let SparseEntry { field, index, value } = inner(text)?;
            Value::Entry(Entry { field, index, value })
        }
        [b'{', ..] => {
            let pair = |(name, item)| Ok(Value::List(vec![bytes(name), value_within(item, depth + 1)?]));
            Value::List(inner::<Object>(text)?.0.into_iter().map(pair).collect::<Result<_>>()?)
        }
        digits => match text.parse() {
            Ok(whole) => Value::Whole(whole),
            Err(_) if !text.contains(['.', 'e', 'E']) => Value::Text(digits.into()),
            Err(_) => Value::Float(text.parse().map_err(|_| invalid!("{text} is no number"))?),
        },
    })
}
