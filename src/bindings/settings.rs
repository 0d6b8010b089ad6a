//! Keyword arguments, and the names of columns.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFrozenSet, PySet, PyString};

use super::convert::{from_python, to_python};
use crate::data::Header;
use crate::model::{ModelSettings, SettingsTree};
use crate::settings::{Argument, Arguments, Name, written};

/// No setting is nested deeper, and a list may hold itself.
const MAX_DEPTH: usize = 4;

from_python!(Name, |name| name.extract().map(Self::Text).or_else(|_| name.extract().map(Self::Position)));
from_python!(Header, |header| Ok(pythonize::depythonize(&header.getattr("__dict__")?)?));

fn is_a(value: &Bound<PyAny>, module: &str, class: &str) -> PyResult<bool> {
    value.is_instance(&value.py().import(module)?.getattr(class)?)
}

fn argument(value: &Bound<PyAny>, depth: usize) -> PyResult<Argument> {
    // A set has no order.
    let is_listable =
        depth < MAX_DEPTH && !value.is_instance_of::<PySet>() && !value.is_instance_of::<PyFrozenSet>();
    Ok(if value.is_none() {
        Argument::None
    } else if value.is_instance_of::<PyString>() {
        Argument::Text(value.extract()?)
    } else if let Ok(flag) = value.extract() {
        Argument::Flag(flag)
    } else if is_a(value, "datetime", "timedelta")? {
        Argument::Text(written(value.call_method0("total_seconds")?.extract()?))
    } else if is_a(value, "numpy", "timedelta64")? {
        let second = value.get_type().call1((1, "s"))?;
        Argument::Text(written(value.div(second)?.extract()?))
    } else if is_a(value, "numbers", "Integral")? {
        Argument::Whole(value.extract().unwrap_or(i128::MAX))
    } else if is_a(value, "numbers", "Real")? {
        Argument::Number(value.extract()?)
    } else if is_listable && is_a(value, "types", "SimpleNamespace")? {
        Argument::Map(arguments(value.getattr("__dict__")?.cast()?, depth + 1)?)
    } else if is_listable && let Ok(items) = value.try_iter() {
        Argument::List(items.map(|item| argument(&item?, depth + 1)).collect::<PyResult<_>>()?)
    } else {
        Argument::Other(value.repr()?.to_string())
    })
}

pub fn arguments(keywords: &Bound<PyDict>, depth: usize) -> PyResult<Arguments> {
    let entries = keywords.iter().map(|(name, value)| Ok((name.extract()?, argument(&value, depth)?)));
    entries.collect::<PyResult<_>>().map(Arguments)
}

#[pyclass(frozen, name = "Settings")]
pub struct PySettings(pub SettingsTree);

impl std::ops::Deref for PySettings {
    type Target = ModelSettings;

    fn deref(&self) -> &ModelSettings {
        &self.0.settings
    }
}

#[pymethods]
impl PySettings {
    #[new]
    fn new(kind: &str, keywords: &Bound<PyDict>) -> PyResult<Self> {
        Ok(Self(ModelSettings::read(kind, &arguments(keywords, 0)?)?.into()))
    }

    fn with_members(&self, members: Vec<PyRef<Self>>) -> Self {
        let members = members.iter().map(|member| member.0.clone()).collect();
        Self(SettingsTree { members, ..self.0.clone() })
    }

    fn values(&self, py: Python) -> PyResult<Py<PyAny>> {
        to_python(py, &self.description().values)
    }

    fn columns(&self, py: Python) -> PyResult<Py<PyAny>> {
        to_python(py, &self.0.columns())
    }

    /// The further columns that training rows must have, and those that they may have.
    fn training_names(&self, py: Python) -> PyResult<Py<PyAny>> {
        let encoders = self.0.members.iter().chain([&self.0]).filter_map(|tree| tree.settings.encoder().ok());
        let holdouts = encoders.filter_map(|settings| settings.holdout?.column().cloned());
        let required = Vec::from_iter(holdouts.chain(self.description().columns.clone()));
        to_python(py, &(required, self.0.members.last().map_or(Vec::new(), SettingsTree::columns)))
    }

    fn check_members(&self, count: usize) -> PyResult<()> {
        if let ModelSettings::Average(settings) | ModelSettings::Blend(settings) = &**self {
            settings.shares(count)?;
        }
        Ok(())
    }

    fn iterations(&self, is_update: bool) -> Option<usize> {
        self.recommender().ok()?.algorithm.iterations(is_update)
    }
}
