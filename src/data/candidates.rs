//! Rows that share the values of some columns, as the candidates for one request do.

use std::ops::Range;

use super::{Column, Table, Value, values};
use crate::error::Result;

/// Where the rows get a column from.
#[derive(Clone)]
pub enum Supply<'a> {
    Shared(&'a Value<'a>),
    Own(Column),
}

#[derive(Clone)]
pub struct Candidates<'a> {
    /// One for each column that the model reads, in its order.
    pub columns: Vec<Supply<'a>>,
    pub rows: usize,
}

impl<'a> Candidates<'a> {
    pub fn of(table: &Table) -> Self {
        Self { columns: table.columns.iter().cloned().map(Supply::Own).collect(), rows: table.rows }
    }

    pub fn select(&self, places: &[usize]) -> Self {
        Self { columns: places.iter().map(|&place| self.columns[place].clone()).collect(), rows: self.rows }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let part = |supply: &Supply<'a>| match supply {
            Supply::Shared(value) => Supply::Shared(value),
            Supply::Own(column) => Supply::Own(column.slice(rows.clone())),
        };
        Self { columns: self.columns.iter().map(part).collect(), rows: rows.len() }
    }

    /// The one row that all are, if they share every column.
    pub fn as_one_row(&self) -> Option<Vec<Value<'a>>> {
        let shared = |supply: &Supply<'a>| {
            if let Supply::Shared(value) = supply { Some((*value).clone()) } else { None }
        };
        self.columns.iter().map(shared).collect()
    }

    /// The whole rows, whose columns have these names.
    pub fn table(&self, names: &[String]) -> Result<Table> {
        let column = |(supply, name): (&Supply, &String)| match supply {
            Supply::Own(column) => Ok(column.clone()),
            Supply::Shared(value) => {
                let once = Column::of_values(name, &[value])?;
                Ok(Column::of(name, values::take(&once.chunks()[0], &vec![0; self.rows])?))
            }
        };
        let columns = self.columns.iter().zip(names).map(column).collect::<Result<_>>()?;
        Ok(Table { columns, rows: self.rows, first_row: 0 })
    }
}
