//! Arguments as they were given, before any check.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    None,
    Flag(bool),
    Whole(i128),
    Number(f64),
    Text(String),
    List(Vec<Argument>),
    Map(Arguments),
    /// A value of a type that no setting takes, as its caller would write it.
    Other(String),
}

/// Arguments by name. Any that is left out has its default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments(pub BTreeMap<String, Argument>);

impl Arguments {
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.to_owned(), value.into().into());
        self
    }
}

impl From<Map<String, Value>> for Arguments {
    fn from(entries: Map<String, Value>) -> Self {
        Self(entries.into_iter().map(|(name, value)| (name, value.into())).collect())
    }
}

impl From<Value> for Argument {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::None,
            Value::Bool(flag) => Self::Flag(flag),
            Value::Number(number) => match number.as_i128() {
                Some(whole) => Self::Whole(whole),
                None => Self::Number(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => Self::Text(text),
            Value::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Value::Object(entries) => Self::Map(entries.into()),
        }
    }
}

/// As Python writes it, since that is where most messages are read.
impl Display for Argument {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::None => write!(out, "None"),
            Self::Flag(flag) => write!(out, "{}", if *flag { "True" } else { "False" }),
            Self::Whole(number) => write!(out, "{number}"),
            Self::Number(number) => write!(out, "{}", format!("{number:?}").to_lowercase()),
            Self::Text(text) => write!(out, "'{text}'"),
            Self::List(items) => {
                write!(out, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Map(Arguments(entries)) => {
                let entries = entries.iter().map(|(name, value)| format!("'{name}': {value}"));
                write!(out, "{{{}}}", Vec::from_iter(entries).join(", "))
            }
            Self::Other(text) => write!(out, "{text}"),
        }
    }
}
