//! Rows to score: a table in which a column may be one value that every row shares.
//!
//! A block of a table shares no column, the candidates of a request share their context, and a single row shares all.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Column, Table};
use crate::data::{Value, arrays};
use crate::error::Result;

#[derive(Clone)]
pub enum ColumnView<'a> {
    Shared(Value<'a>),
    PerRow(Arc<Column>),
}

impl From<Column> for ColumnView<'_> {
    fn from(column: Column) -> Self {
        Self::PerRow(Arc::new(column))
    }
}

impl<'a> ColumnView<'a> {
    #[inline]
    pub fn shared(&self) -> Option<&Value<'a>> {
        if let Self::Shared(value) = self { Some(value) } else { None }
    }
}

#[derive(Clone)]
pub struct TableView<'a> {
    /// One for each column that the model reads, in its order.
    pub columns: Vec<ColumnView<'a>>,
    pub rows: usize,
}

impl<'a> TableView<'a> {
    /// Some rows of a table.
    pub fn of(table: &Table, rows: Range<usize>) -> Self {
        let columns = table.columns.iter().map(|column| column.slice(rows.clone()).into());
        Self { columns: columns.collect(), rows: rows.len() }
    }

    pub fn of_row(row: impl IntoIterator<Item = Value<'a>>) -> Self {
        Self { columns: row.into_iter().map(ColumnView::Shared).collect(), rows: 1 }
    }

    pub fn select(&self, places: &[usize]) -> Self {
        Self { columns: places.iter().map(|&place| self.columns[place].clone()).collect(), rows: self.rows }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let part = |column: &ColumnView<'a>| match column {
            ColumnView::Shared(_) => column.clone(),
            ColumnView::PerRow(column) => column.slice(rows.clone()).into(),
        };
        Self { columns: self.columns.iter().map(part).collect(), rows: rows.len() }
    }

    /// The rows in order, at most `size` at a time.
    pub fn blocks(&self, size: usize) -> impl Iterator<Item = Cow<'_, Self>> {
        (0..self.rows).step_by(size).map(move |start| match self.rows <= size {
            true => Cow::Borrowed(self),
            false => Cow::Owned(self.slice(start..self.rows.min(start + size))),
        })
    }

    pub fn into_owned(self) -> TableView<'static> {
        let owned = |column| match column {
            ColumnView::Shared(value) => ColumnView::Shared(Value::into_owned(value)),
            ColumnView::PerRow(column) => ColumnView::PerRow(column),
        };
        TableView { columns: self.columns.into_iter().map(owned).collect(), rows: self.rows }
    }

    pub fn shares_all(&self) -> bool {
        self.columns.iter().all(|column| column.shared().is_some())
    }

    /// The values of every row, if they share all columns.
    pub fn as_one_row(&self) -> Option<Vec<Value<'a>>> {
        self.columns.iter().map(|column| column.shared().cloned()).collect()
    }

    /// The whole rows, whose columns have these names.
    pub fn table(&self, names: &[String]) -> Result<Table> {
        let column = |(column, name): (&ColumnView, &String)| match column {
            ColumnView::PerRow(column) => Ok(Column::clone(column)),
            ColumnView::Shared(value) => {
                let once = Column::of_values(name, &[value])?;
                Ok(Column::of(name, arrays::take(&once.chunks()[0], &vec![0; self.rows])?))
            }
        };
        let columns = self.columns.iter().zip(names).map(column).collect::<Result<_>>()?;
        Ok(Table { columns, rows: self.rows, first_row: 0 })
    }
}
