//! Checks of single arguments. Each refusal names the argument and what it must be.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::span::LONGEST;
use super::{Argument, Arguments, Auto, Description, Name, Span};
use crate::error::{Error, Result, ensure, invalid};

/// Hands out the arguments of one model.
pub struct Reader<'a> {
    kind: &'static str,
    arguments: &'a Arguments,
    columns: RefCell<Vec<Name>>,
}

/// One argument, with the name that a message gives it.
#[derive(Clone)]
pub struct NamedArgument<'a> {
    pub name: &'a str,
    pub value: Cow<'a, Argument>,
    reader: &'a Reader<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(kind: &'static str, arguments: &'a Arguments) -> Self {
        Self { kind, arguments, columns: RefCell::default() }
    }

    pub fn or(&'a self, name: &'a str, default: impl Into<Value>) -> NamedArgument<'a> {
        let given = self.arguments.0.get(name).map(Cow::Borrowed);
        let value = given.unwrap_or_else(|| Cow::Owned(default.into().into()));
        NamedArgument { name, value, reader: self }
    }

    /// An argument that is None by default.
    pub fn optional(&'a self, name: &'a str) -> Option<NamedArgument<'a>> {
        Some(self.or(name, Value::Null)).filter(|given| *given.value != Argument::None)
    }

    /// Columns that need not be named; an empty list is none.
    pub fn optional_names(&'a self, name: &'a str) -> Result<Option<Vec<Name>>> {
        let given = self.optional(name).filter(|given| *given.value != Argument::List(Vec::new()));
        given.map(|given| given.names()).transpose()
    }

    pub fn seed(&'a self) -> Result<u64> {
        self.or("seed", 0).whole(0, u64::MAX)
    }

    pub fn half_life(&'a self) -> Result<Option<Span>> {
        self.optional("half_life").map(|given| given.positive_span()).transpose()
    }

    /// Ends the reading. `shared` and `own` are structs of all that was read: a family's settings, and a kind's.
    pub fn describe_both(&self, shared: &impl Serialize, own: &impl Serialize) -> Result<Description> {
        let fields = |part: Value| Map::deserialize(part).expect("settings are a struct of plain values");
        let values: Map<_, _> = [json!(shared), json!(own)].into_iter().flat_map(fields).collect();
        if let Some(name) = self.arguments.0.keys().find(|name| !values.contains_key(*name)) {
            return Err(invalid!("{} has no parameter '{name}'", self.kind));
        }
        Ok(Description { kind: self.kind, values, columns: self.columns.take() })
    }
}

fn brief(limit: f64) -> String {
    if limit == 0.0 || (1e-4..1e6).contains(&limit.abs()) { limit.to_string() } else { format!("{limit:e}") }
}

impl<'a> NamedArgument<'a> {
    /// A part of this argument.
    pub fn part<'b>(&'b self, name: &'b str, value: &'b Argument) -> NamedArgument<'b> {
        NamedArgument { name, value: Cow::Borrowed(value), reader: self.reader }
    }

    pub fn wrong_type(&self, wanted: &str) -> Error {
        Error::Unsupported(format!("{} must be {wanted}, not {}", self.name, self.value))
    }

    pub fn whole(&self, low: u64, high: u64) -> Result<u64> {
        let Argument::Whole(value) = *self.value else { return Err(self.wrong_type("a whole number")) };
        let is_within = (low.into()..=high.into()).contains(&value);
        ensure!(is_within, "{} must be from {low} to {high}, not {value}", self.name);
        Ok(value as u64)
    }

    /// A whole number from 1 on.
    pub fn count(&self) -> Result<usize> {
        Ok(self.whole(1, i32::MAX as u64)? as usize)
    }

    pub fn number(&self, low: f64, high: f64) -> Result<f64> {
        let value = match *self.value {
            Argument::Whole(value) => value as f64,
            Argument::Number(value) => value,
            _ => return Err(self.wrong_type("a number")),
        };
        let range = || format!("from {} to {}", brief(low), brief(high));
        ensure!((low..=high).contains(&value), "{} must be {}, not {}", self.name, range(), self.value);
        Ok(value)
    }

    pub fn number_or_auto(&self, low: f64, high: f64) -> Result<Auto<f64>> {
        if !matches!(*self.value, Argument::Text(_)) {
            return self.number(low, high).map(Auto::Fixed);
        }
        self.part(&format!("{}, unless it is a number,", self.name), &self.value).choice(&[Auto::Auto])
    }

    /// A number, or text such as `7d`. It may be 0.
    pub fn span(&self) -> Result<Span> {
        const FORMS: &str = "a length of time like '30s', '5m', '1h', '7d' or '2w', a timedelta, or a number";
        match &*self.value {
            Argument::Text(text) => {
                Span::parse(text).ok_or_else(|| invalid!("{} must be {FORMS}, not '{text}'", self.name))
            }
            _ => self.number(0.0, LONGEST).map(Span::of_number),
        }
    }

    pub fn positive_span(&self) -> Result<Span> {
        let span = self.span()?;
        ensure!(!span.is_zero(), "{} must be above 0", self.name);
        Ok(span)
    }

    pub fn text(&self) -> Result<String> {
        if let Argument::Text(text) = &*self.value { Ok(text.clone()) } else { Err(self.wrong_type("text")) }
    }

    pub fn flag(&self) -> Result<bool> {
        if let Argument::Flag(flag) = *self.value { Ok(flag) } else { Err(self.wrong_type("True or False")) }
    }

    /// The one of `options` that is written as the argument.
    pub fn choice<T: Clone + Serialize>(&self, options: &[T]) -> Result<T> {
        let written = |option: &T| Argument::from(serde_json::to_value(option).unwrap_or_default());
        options.iter().find(|option| written(option) == *self.value).cloned().ok_or_else(|| {
            let options = Vec::from_iter(options.iter().map(|option| written(option).to_string()));
            invalid!("{} must be one of {}, not {}", self.name, options.join(", "), self.value)
        })
    }

    /// What `read` makes of each item of a list. One name stands for a list of it.
    pub fn each<T>(&self, item: &str, read: impl Fn(NamedArgument) -> Result<T>) -> Result<Vec<T>> {
        let items = match &*self.value {
            Argument::List(items) => &items[..],
            one @ (Argument::Text(_) | Argument::Whole(_)) => std::slice::from_ref(one),
            _ => return Err(self.wrong_type("a column name or a list")),
        };
        items.iter().map(|value| read(self.part(item, value))).collect()
    }

    /// The argument as a column, if it can be one. It is not noted among those that a fit needs.
    pub fn as_name(&self) -> Option<Name> {
        match &*self.value {
            Argument::Text(text) => Some(Name::Text(text.clone())),
            Argument::Whole(position) => (*position).try_into().ok().map(Name::Position),
            _ => None,
        }
    }

    /// One column.
    pub fn name(&self) -> Result<Name> {
        self.as_name().ok_or_else(|| self.wrong_type("a column's name"))?;
        Ok(self.names()?.remove(0))
    }

    /// One or more distinct columns.
    pub fn names(&self) -> Result<Vec<Name>> {
        let not_names =
            || Error::Unsupported(format!("{} must list column names, not {}", self.name, self.value));
        let names = self.each(self.name, |item| item.as_name().ok_or_else(not_names))?;
        let are_distinct = HashSet::<&Name>::from_iter(&names).len() == names.len();
        ensure!(
            !names.is_empty() && are_distinct,
            "{} must name one or more columns, each once, not {}",
            self.name,
            self.value
        );
        self.reader.columns.borrow_mut().extend(names.iter().cloned());
        Ok(names)
    }
}
