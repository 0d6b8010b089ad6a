//! A dict as one row, or as the context of some candidates.

use std::borrow::Cow;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::data::{ColumnView, Entry, Table, TableView, Value};
use crate::simd::prefetch_into;

/// Enough for a map of values that each need simplifying twice.
const MAX_DEPTH: usize = 8;

/// The names of the columns that a model reads.
pub struct RowReader {
    names: Vec<String>,
    /// The same, as keys of a dict.
    keys: Vec<Py<PyString>>,
}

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
        let items = items.iter().map(|item| any_value(name, &item, simplify, depth + 1));
        items.collect::<PyResult<_>>().map(Value::List)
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
    let missing = row.py().None().into_bound(row.py());
    for (dot, _) in name.match_indices('.') {
        let Some(outer) = row.get_item(&name[..dot])? else { continue };
        if let Ok(fields) = outer.cast::<PyDict>() {
            return nested(fields, &name[dot + 1..]).map(|cell| cell.or(Some(missing)));
        } else if outer.is_none() {
            return Ok(Some(outer));
        }
    }
    Ok(None)
}

#[inline]
fn cell<'py>(row: &Bound<'py, PyDict>, name: &Py<PyString>) -> PyResult<Bound<'py, PyAny>> {
    let absent =
        || PyValueError::new_err(format!("the row has no column '{name}'; pass None for a missing value"));
    match row.get_item(name)? {
        Some(cell) => Ok(cell),
        None => nested(row, name.to_str(row.py())?)?.ok_or_else(absent),
    }
}

impl RowReader {
    pub fn new(py: Python, names: &[String]) -> Self {
        let keys = names.iter().map(|name| PyString::intern(py, name).unbind()).collect();
        Self { names: names.to_vec(), keys }
    }

    /// One row, or else `candidates`, which take from `row` the columns that they lack.
    /// `simplify` turns a value of any other type into one of Python's own.
    #[inline]
    pub fn read<R>(
        &self,
        row: &Bound<PyDict>,
        simplify: &Bound<PyAny>,
        candidates: Option<&Table>,
        answer: impl FnOnce(&TableView) -> R,
    ) -> PyResult<R> {
        let py = row.py();
        let own = |place: usize| candidates?.columns.iter().find(|column| column.name == self.names[place]);
        // The values borrow their text from these objects.
        let mut cells = Vec::with_capacity(self.keys.len());
        for (place, name) in self.keys.iter().enumerate() {
            let cell = if own(place).is_some() { py.None().into_bound(py) } else { cell(row, name)? };
            // A short text lies this far behind its object's start, often on the next cache line.
            prefetch_into(cell.as_ptr().wrapping_byte_add(48), true);
            cells.push(cell);
        }
        let mut columns = Vec::with_capacity(cells.len());
        for (place, cell) in cells.iter().enumerate() {
            columns.push(match (own(place), scalar(cell)?) {
                (Some(column), _) => column.clone().into(),
                (None, Some(value)) => ColumnView::Shared(value),
                (None, None) => ColumnView::Shared(any_value(&self.keys[place], cell, simplify, 0)?),
            });
        }
        Ok(answer(&TableView { columns, rows: candidates.map_or(1, |table| table.rows) }))
    }
}
