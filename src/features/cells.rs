//! The features of one field for a block of rows.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::aspects::{magnitude_key, time_keys};
use super::{Kind, Rows, Schema, sparse};
use crate::data::key::MISSING;
use crate::data::{Column, Key, Keys, Table};
use crate::error::{Result, ensure};

#[derive(Default)]
pub struct Cells {
    pub keys: Keys,
    /// Empty when every value is 1.
    pub values: Vec<f32>,
    /// Where each row's features end; empty when each row has exactly one.
    pub ends: Vec<u32>,
}

pub(super) struct Lists {
    pub items: ArrayRef,
    /// The range of the items in each row that is not null.
    pub rows: Vec<Option<Range<usize>>>,
}

impl Lists {
    pub fn row_of(&self, item: usize) -> usize {
        self.rows.iter().position(|row| row.as_ref().is_some_and(|row| row.contains(&item))).unwrap_or(0)
    }
}

pub(super) fn list_parts(array: &dyn Array) -> Option<Lists> {
    let (items, offsets): (_, Vec<usize>) = match array.data_type() {
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            (list.values(), list.offsets().iter().map(|&offset| offset as usize).collect())
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            (list.values(), list.offsets().iter().map(|&offset| offset as usize).collect())
        }
        _ => return None,
    };
    let first = offsets[0];
    let range = |row| array.is_valid(row).then(|| offsets[row] - first..offsets[row + 1] - first);
    Some(Lists {
        items: items.slice(first, offsets[array.len()] - first),
        rows: (0..array.len()).map(range).collect(),
    })
}

impl Cells {
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        match self.ends.get(row) {
            None => row..row + 1,
            Some(&end) => row.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..end as usize,
        }
    }

    fn of_keys(keys: impl Iterator<Item = Key>) -> Self {
        let mut cells = Self::default();
        cells.keys.keys.extend(keys);
        cells
    }

    pub(super) fn end_row(&mut self) {
        self.ends.push(self.keys.keys.len() as u32);
    }

    fn push_items(
        &mut self,
        kind: &Kind,
        column: &Column,
        items: &dyn Array,
        row_of: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        if let Kind::Categorical = kind {
            return self.keys.push_array(items).map_err(|fault| column.refuse_keys(fault, row_of));
        }
        let mut numbers = Vec::with_capacity(items.len());
        column.push_numbers(items, row_of, &mut numbers)?;
        for (index, number) in numbers.into_iter().enumerate() {
            let (key, value) =
                kind.quantity(number).map_err(|problem| column.refuse(row_of(index), problem))?;
            self.keys.keys.push(key);
            self.values.extend(matches!(kind, Kind::Numeric).then_some(value));
        }
        Ok(())
    }

    fn of(kind: &Kind, column: &Column, rows: Range<usize>) -> Result<Self> {
        let mut cells = Self::default();
        cells.keys.keys.reserve(rows.len());
        for (start, piece) in column.pieces(rows) {
            let Some(lists) = list_parts(&piece) else {
                cells.push_items(kind, column, &piece, &|index| start + index)?;
                continue;
            };
            let mut flat = Self::default();
            flat.push_items(kind, column, &lists.items, &|item| start + lists.row_of(item))?;
            for list in &lists.rows {
                let (keys, values) = match list.clone() {
                    Some(list) => (&flat.keys.keys[list.clone()], flat.values.get(list).unwrap_or(&[])),
                    None => (&[MISSING][..], &[1.0][..usize::from(matches!(kind, Kind::Numeric))]),
                };
                cells.keys.keys.extend(keys);
                cells.values.extend(values);
                cells.end_row();
            }
        }
        Ok(cells)
    }
}

impl Schema {
    /// The features of some rows, by field.
    pub fn extract(&self, table: &Table, rows: Range<usize>) -> Result<Vec<Cells>> {
        table.expect_columns(self.columns.len())?;
        let mut fields = Vec::with_capacity(self.columns.len());
        for (field, column) in self.columns.iter().zip(&table.columns) {
            match field.kind {
                Kind::Sparse | Kind::Fields(_) => {
                    fields.extend(sparse::extract(&field.kind, column, rows.clone())?)
                }
                Kind::Whole => {
                    let ids = Cells::of(&Kind::Categorical, column, rows.clone())?;
                    let amounts = Cells::of_keys(ids.keys.keys.iter().map(|&key| magnitude_key(key)));
                    let amounts = Cells { ends: ids.ends.clone(), ..amounts };
                    fields.extend([ids, amounts]);
                }
                Kind::Time => {
                    let keys = Vec::from_iter(column.instants(rows.clone())?.into_iter().map(time_keys));
                    fields.extend(
                        (0..field.kind.fields())
                            .map(|place| Cells::of_keys(keys.iter().map(|keys| keys[place]))),
                    );
                }
                _ => fields.push(Cells::of(&field.kind, column, rows.clone())?),
            }
        }
        let features: usize = fields.iter().map(|cells| cells.keys.keys.len()).sum();
        ensure!(
            features < 1 << 31,
            "{} rows hold {features} features, too many; shorten their lists",
            rows.len()
        );
        Ok(fields)
    }

    /// Some rows, with the ids that `ids_of` gives to the keys of each field.
    pub fn encode(
        &self,
        table: &Table,
        rows: Range<usize>,
        ids_of: impl Fn(usize, &[Key]) -> Vec<u32>,
    ) -> Result<Rows> {
        let cells = self.extract(table, rows.clone())?;
        let ids =
            Vec::from_iter(cells.iter().enumerate().map(|(field, cells)| ids_of(field, &cells.keys.keys)));
        Ok(Rows::assemble(rows.len(), &cells, &ids))
    }

    /// Whether some value of the table could be refused.
    pub fn may_refuse(&self, table: &Table) -> bool {
        let safe = |(field, column): (&super::Field, &Column)| {
            matches!(field.kind, Kind::Categorical | Kind::Whole) && column.always_has_keys()
        };
        !self.columns.iter().zip(&table.columns).all(safe)
    }
}
