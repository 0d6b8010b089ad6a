//! Columns whose cells hold several values: lists, and maps.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, UInt32Array};
use arrow_schema::DataType;

use super::{Column, Table};
use crate::data::{Labelled, arrays};
use crate::error::{Result, ensure};

/// The most rows that the lists of one row may cross into. More could exhaust memory with a single row.
const MAX_PRODUCT: usize = 1 << 20;

pub struct Lists {
    /// For a map, structs of a key and a value.
    pub items: ArrayRef,
    /// The range of the items in each row that is not null.
    pub rows: Vec<Option<Range<usize>>>,
}

impl Lists {
    pub fn of(array: &dyn Array) -> Option<Self> {
        let (list, large) = (|| array.as_list::<i32>(), || array.as_list::<i64>());
        match array.data_type() {
            DataType::List(_) => Some(Self::cut(array, list().values(), list().offsets())),
            DataType::LargeList(_) => Some(Self::cut(array, large().values(), large().offsets())),
            _ => array.as_map_opt().map(|map| Self::cut(array, map.entries(), map.offsets())),
        }
    }

    fn cut(lists: &dyn Array, items: &dyn Array, offsets: &[impl OffsetSizeTrait]) -> Self {
        let start = |row: usize| (offsets[row] - offsets[0]).as_usize();
        let nulls = lists.nulls();
        let range = |row| nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| start(row)..start(row + 1));
        let items = items.slice(offsets[0].as_usize(), start(lists.len()));
        Self { items, rows: (0..lists.len()).map(range).collect() }
    }
}

impl Column {
    /// The type of the items, if the cells are lists.
    pub fn item_type(&self) -> Option<&DataType> {
        match &self.data_type {
            DataType::List(item) | DataType::LargeList(item) => Some(item.data_type()),
            _ => None,
        }
    }

    /// The type of its values, or of the items of its lists, with no dictionary and no views.
    pub fn value_type(&self) -> DataType {
        arrays::plain_type(self.item_type().unwrap_or(&self.data_type))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.data_type, DataType::Map(..))
    }

    /// Whether the cells are no lists and no maps.
    pub fn has_scalars(&self) -> bool {
        self.item_type().is_none() && !self.is_map()
    }

    /// For each chunk of lists or maps, its items and the range of them in each row that is not null.
    /// The refusal of an item names its row.
    pub fn lists(&self) -> impl Iterator<Item = (Self, Vec<Option<Range<usize>>>)> {
        self.pieces(0..self.rows()).filter_map(|(start, piece)| {
            let Lists { items, rows } = Lists::of(&piece)?;
            let first_row = self.row_number(start);
            let row_number = move |item: usize| {
                let rows = Lists::of(&piece).into_iter().flat_map(|lists| lists.rows);
                first_row + rows.take_while(|list| list.as_ref().is_none_or(|list| list.end <= item)).count()
            };
            let (item_type, list_type) = (items.data_type().clone(), self.data_type.clone());
            Some((Self::whole(&self.name, item_type, list_type, vec![items], row_number), rows))
        })
    }

    /// Lists of (index, value) or of (field, index, value).
    pub fn is_sparse(&self) -> bool {
        matches!(self.item_type(), Some(DataType::Struct(_)))
    }
}

/// A table with a row for every way to take one item from each list. A list with none has a missing one.
pub struct Exploded {
    pub table: Table,
    /// The row that each came from, ascending.
    pub parents: Vec<u32>,
}

impl Exploded {
    pub fn of(table: &Table) -> Result<Self> {
        let every_row = Vec::from_iter(0..table.rows as u32);
        let mut columns = Vec::new();
        for column in &table.columns {
            let cells = column.take(&every_row)?;
            let each_alone = || (0..table.rows).map(|row| Some(row..row + 1)).collect();
            let lists = Lists::of(&cells).filter(|_| !column.is_map());
            columns.push(lists.unwrap_or_else(|| Lists { items: cells, rows: each_alone() }));
        }
        let mut parents = Vec::new();
        let mut picks: Vec<Vec<Option<u32>>> = vec![Vec::new(); columns.len()];
        for row in 0..table.rows {
            let span = |lists: &Lists| lists.rows[row].clone().unwrap_or_default();
            let ways =
                columns.iter().fold(1, |ways: usize, lists| ways.saturating_mul(span(lists).len().max(1)));
            ensure!(
                ways <= MAX_PRODUCT && parents.len() + ways < 1 << 31,
                "row {}: its lists cross into too many values; shorten them, or put them in separate blocks",
                table.first_row + row
            );
            parents.resize(parents.len() + ways, row as u32);
            let mut stride = 1;
            for (lists, picks) in columns.iter().zip(&mut picks) {
                let items = span(lists);
                let pick = |way: usize| Some((items.start + (way / stride).checked_rem(items.len())?) as u32);
                picks.extend((0..ways).map(pick));
                stride *= items.len().max(1);
            }
        }
        let mut exploded = Table { columns: Vec::new(), rows: parents.len(), first_row: table.first_row };
        for ((column, lists), picks) in table.columns.iter().zip(columns).zip(picks) {
            let items = arrays::take_or_null(&lists.items, &UInt32Array::from(picks))?;
            exploded.columns.push(Column::of(&column.name, items));
        }
        Ok(Self { table: exploded, parents })
    }

    /// For each of these rows, what its parent has in `values`, which may be empty.
    pub fn spread<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.parents.iter().filter_map(|&parent| values.get(parent as usize).copied()).collect()
    }

    /// These rows, with the labels and weights of their parents.
    pub fn labelled<T: Copy>(&self, parents: &Labelled<T>) -> Labelled<T> {
        parents.with_rows(self.table.clone(), |values| self.spread(values))
    }

    /// For each parent, the mean of its rows' values.
    pub fn means(&self, mut values: &[f64]) -> Vec<f64> {
        let mean = |siblings: &[u32]| {
            let own = values.split_off(..siblings.len()).unwrap_or_default();
            own.iter().sum::<f64>() / own.len() as f64
        };
        self.parents.chunk_by(|a, b| a == b).map(mean).collect()
    }
}
