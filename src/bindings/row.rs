//! A dict as the cells of one row.

use std::borrow::Cow;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::data::{Entry, Value};
use crate::simd::prefetch_address;

/// About where CPython keeps the letters of a short text. Nothing but speed depends on it.
const TEXT_OFFSET: usize = 48;
/// Enough for a map of values that each need simplifying twice.
const MAX_DEPTH: usize = 8;

/// The names of the columns that a model reads.
pub struct RowReader(Vec<Py<PyString>>);

/// A value of one of Python's own scalar types.
#[inline]
fn scalar<'a>(cell: &'a Bound<PyAny>) -> PyResult<Option<Value<'a>>> {
    Ok(if let Ok(text) = cell.cast::<PyString>() {
        Some(Value::Text(Cow::Borrowed(text.to_str()?.as_bytes())))
    } else if cell.is_instance_of::<PyInt>() {
        cell.extract().ok().map(Value::Whole)
    } else if let Ok(number) = cell.cast::<PyFloat>() {
        Some(Value::Float(number.value()))
    } else if let Ok(bytes) = cell.cast::<PyBytes>() {
        Some(Value::Text(Cow::Borrowed(bytes.as_bytes())))
    } else {
        cell.is_none().then_some(Value::Missing)
    })
}

fn any_value(
    name: &Py<PyString>,
    cell: &Bound<PyAny>,
    simplify: &Bound<PyAny>,
    depth: usize,
) -> PyResult<Value<'static>> {
    let refusal = || PyTypeError::new_err(format!("column '{name}' holds {cell}, which cannot be a value"));
    if let Some(value) = scalar(cell)? {
        Ok(value.into_owned())
    } else if depth == MAX_DEPTH {
        Err(refusal())
    } else if let Ok(items) = cell.cast::<PyList>() {
        items
            .iter()
            .map(|item| any_value(name, &item, simplify, depth + 1))
            .collect::<PyResult<_>>()
            .map(Value::List)
    } else if let Ok(map) = cell.cast::<PyDict>() {
        if depth == 0 {
            return any_value(name, map.items().as_any(), simplify, depth + 1);
        }
        Ok(Value::Entry(Entry {
            field: map.get_item("field")?.map(|field| field.extract()).transpose()?,
            index: map.get_item("index")?.ok_or_else(refusal)?.extract()?,
            value: map.get_item("value")?.ok_or_else(refusal)?.extract()?,
        }))
    } else {
        any_value(name, &simplify.call1((name, cell))?, simplify, depth + 1)
    }
}

/// The value of a struct's field, whose name is like `user.country`.
#[cold]
fn nested<'py>(row: &Bound<'py, PyDict>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    if let Some(cell) = row.get_item(name)? {
        return Ok(Some(cell));
    }
    for (dot, _) in name.match_indices('.') {
        let Some(outer) = row.get_item(&name[..dot])? else { continue };
        if let Ok(fields) = outer.cast::<PyDict>() {
            return Ok(Some(
                nested(fields, &name[dot + 1..])?.unwrap_or_else(|| row.py().None().into_bound(row.py())),
            ));
        } else if outer.is_none() {
            return Ok(Some(outer));
        }
    }
    Ok(None)
}

impl RowReader {
    pub fn new(py: Python, names: &[String]) -> Self {
        Self(names.iter().map(|name| PyString::intern(py, name).unbind()).collect())
    }

    /// `simplify` turns a value of any other type into one of Python's own.
    #[inline]
    pub fn read<R>(
        &self,
        row: &Bound<PyDict>,
        simplify: &Bound<PyAny>,
        answer: impl FnOnce(&[Value]) -> R,
    ) -> PyResult<R> {
        self.read_but(row, simplify, &[], answer)
    }

    /// Reads all the columns but those at some places, which ascend.
    #[inline]
    pub fn read_but<R>(
        &self,
        row: &Bound<PyDict>,
        simplify: &Bound<PyAny>,
        left_out: &[usize],
        answer: impl FnOnce(&[Value]) -> R,
    ) -> PyResult<R> {
        let wanted = self.0.iter().enumerate().filter(|(place, _)| left_out.binary_search(place).is_err());
        let mut cells = Vec::with_capacity(self.0.len());
        for (_, name) in wanted {
            let cell = match row.get_item(name)? {
                Some(cell) => cell,
                None => nested(row, name.to_str(row.py())?)?.ok_or_else(|| {
                    PyValueError::new_err(format!(
                        "the row has no column '{name}'; pass None for a missing value"
                    ))
                })?,
            };
            // Its contents may lie on the line after its header. All are then on their way before one is read.
            prefetch_address(cell.as_ptr().wrapping_byte_add(TEXT_OFFSET));
            cells.push((name, cell));
        }
        let mut values = Vec::with_capacity(cells.len());
        for (name, cell) in &cells {
            values.push(match scalar(cell)? {
                Some(value) => value,
                None => any_value(name, cell, simplify, 0)?,
            });
        }
        Ok(answer(&values))
    }
}
