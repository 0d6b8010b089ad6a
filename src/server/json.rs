//! JSON values, which mean what they would in Python. Each is read from its own text, so no digit is lost.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::options::MAX_NESTING;
use crate::data::key::MISSING;
use crate::data::{Key, Keys, TextRules, Value};
use crate::error::{Result, ensure, invalid};

/// A member of an object, with its value unread.
pub struct JsonMember<'a> {
    pub name: Cow<'a, str>,
    pub raw: &'a RawValue,
}

/// An object's members in order.
#[derive(Default)]
pub struct Object<'a>(pub Vec<JsonMember<'a>>);

impl<'a> Object<'a> {
    /// Of two members with one name, the later counts.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|member| member.name == name).map(|member| member.raw)
    }

    /// A member that is not null.
    pub fn given(&self, name: &str) -> Option<&'a RawValue> {
        self.get(name).filter(|raw| raw.get() != "null")
    }

    /// As text, with some members, whose values are JSON, in place of any of their names.
    pub fn written_with(&self, others: &[(&str, &str)]) -> String {
        let own = self.0.iter().map(|member| (&*member.name, member.raw.get()));
        let kept = own.filter(|(name, _)| others.iter().all(|(other, _)| other != name));
        written_object(kept.chain(others.iter().copied()))
    }
}

/// From names, and values that are JSON.
pub fn written_object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = Vec::with_capacity(256);
    for (name, value) in members {
        text.push(if text.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut text, name).expect("any text is JSON");
        text.push(b':');
        text.extend_from_slice(value.as_bytes());
    }
    text.extend(if text.is_empty() { &b"{}"[..] } else { b"}" });
    String::from_utf8(text).expect("its parts are text")
}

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

/// The key of an id; None if it is missing, or is no id.
pub fn key(value: &Value) -> Option<Key> {
    Keys::under(TextRules::Current).key_of(value.scalar()?).ok().filter(|&key| key != MISSING)
}

pub fn raw_key(raw: Option<&RawValue>) -> Option<Key> {
    key(&value(raw?).ok()?)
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
