//! Checked settings, and the kinds of value that several models' settings hold.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::argument::Arguments;
use crate::error::{Error, Result, ensure};

/// A column, by its name or its position.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Position(i64),
}

impl std::fmt::Display for Name {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(out),
            Self::Position(position) => position.fmt(out),
        }
    }
}

/// A setting that is given, or else worked out from the data.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Auto<T> {
    Auto,
    #[serde(untagged)]
    Fixed(T),
}

impl<T> Auto<T> {
    pub fn fixed(self) -> Option<T> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }
}

/// Checked settings as they are shown, compared and saved.
#[derive(Clone, Debug)]
pub struct Description {
    pub kind: &'static str,
    pub values: Map<String, Value>,
    /// The columns that the settings name.
    pub columns: Vec<Name>,
}

impl Description {
    /// The arguments that would be read as these settings.
    pub fn arguments(&self) -> Arguments {
        self.values.clone().into()
    }

    /// A setting, if it is there and has this type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(self.values.get(name)?).ok()
    }

    /// The refusal of a model where one of another family is needed.
    pub fn is_no(&self, needed: &str) -> Error {
        Error::Unsupported(format!("{} is no {needed}", self.kind))
    }

    /// Refuses to go on learning with settings other than these.
    pub fn check_unchanged(&self, now: &Self) -> Result<()> {
        let changed = now.values.iter().filter(|(name, value)| self.values.get(*name) != Some(value));
        let names: Vec<&str> = changed.map(|(name, _)| name.as_str()).collect();
        ensure!(
            names.is_empty(),
            "{} changed since the last fit; set it back, or call fit to start again",
            names.join(", ")
        );
        Ok(())
    }
}
