//! JSON values, which mean what they would in Python. Each is read from its own text, so no digit is lost.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::options::MAX_NESTING;
use crate::data::Value;
use crate::error::{Result, ensure, invalid};

/// A member of an object, with its value unread.
pub struct JsonMember<'a> {
    pub name: Cow<'a, str>,
    pub raw: &'a RawValue,
}

/// An object's members in order.
#[derive(Default)]
pub struct Object<'a>(pub Vec<JsonMember<'a>>);

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de: 'a, 'a> Visitor<'de> for Object<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object from column to value")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Text(name), raw)) = map.next_entry()? {
            self.0.push(JsonMember { name, raw });
        }
        Ok(self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::with_capacity(8)))
    }
}

/// A whole body. A refusal names the field.
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let text = str::from_utf8(body).map_err(|_| invalid!("the body is not UTF-8 text; send JSON"))?;
    // Clients on Windows may start with a byte-order mark.
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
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

#[inline(always)]
pub fn value(raw: &RawValue) -> Result<Value<'_>> {
    value_within(raw, 0)
}

/// Ids, which most values are, are read without a call.
#[inline(always)]
fn value_within(raw: &RawValue, depth: usize) -> Result<Value<'_>> {
    ensure!(depth <= MAX_NESTING, "it is nested more than {MAX_NESTING} deep");
    match raw.get().as_bytes() {
        [b'"', within @ .., b'"'] if !within.contains(&b'\\') => Ok(Value::Text(within.into())),
        _ => raw.get().parse().map(Value::Whole).or_else(|_| other_value(raw.get(), depth)),
    }
}

fn other_value(text: &str, depth: usize) -> Result<Value<'_>> {
    Ok(match text.as_bytes() {
        [b'"', ..] => bytes(inner::<Text>(text)?.0),
        [b'n', ..] => Value::Missing,
        [first @ (b't' | b'f'), ..] => Value::Whole((*first == b't').into()),
        [b'[', ..] => {
            let items = inner::<Vec<&RawValue>>(text)?.into_iter().map(|item| value_within(item, depth + 1));
            Value::List(items.collect::<Result<_>>()?)
        }
        [b'{', ..] if depth > 0 => Value::Entry(inner(text)?),
        [b'{', ..] => {
            let pair =
                |JsonMember { name, raw }| Ok(Value::List(vec![bytes(name), value_within(raw, depth + 1)?]));
            Value::List(inner::<Object>(text)?.0.into_iter().map(pair).collect::<Result<_>>()?)
        }
        digits if !text.contains(['.', 'e', 'E']) => Value::Text(digits.into()),
        _ => Value::Float(text.parse().map_err(|_| invalid!("{text} is no number"))?),
    })
}
