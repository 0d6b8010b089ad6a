//! One row's features, built from single values with no table.

use super::field::pair_value;
use super::{ColumnKind, ColumnSpec, Rows, Schema, sparse};
use crate::data::key::MISSING;
use crate::data::{Key, Keys, Scalar, Value};
use crate::error::{Error, Result, invalid};
use crate::hash::combine;

struct Feature {
    field: usize,
    key: Key,
    value: f32,
}

struct SingleRow {
    features: Vec<Feature>,
    /// The first field of the column being filled.
    field: usize,
    scratch: Keys,
}

fn refuse(column: &ColumnSpec, problem: impl std::fmt::Display) -> Error {
    invalid!("column '{}': {problem}", column.name)
}

impl SingleRow {
    #[inline]
    fn key(&mut self, column: &ColumnSpec, value: Scalar) -> Result<Key> {
        self.scratch.key_of(value).map_err(|problem| refuse(column, problem))
    }

    #[inline]
    fn push_scalar(&mut self, column: &ColumnSpec, value: Scalar) -> Result<()> {
        let (key, value) = match column.kind {
            ColumnKind::Categorical => (self.key(column, value)?, 1.0),
            _ if column.kind.has_facets() => {
                let facets =
                    column.facets_of(value, &mut self.scratch).map_err(|problem| refuse(column, problem))?;
                let feature = |place, key, value| Feature { field: self.field + place, key, value };
                column
                    .push_facets(facets, |place, key, value| self.features.push(feature(place, key, value)));
                return Ok(());
            }
            ColumnKind::Numeric | ColumnKind::Binned(_) | ColumnKind::Amount => {
                let number = value.number().map_err(|problem| refuse(column, problem))?;
                column.quantity(number).map_err(|problem| refuse(column, problem))?
            }
            _ => return Err(refuse(column, "expected a list of dicts, each with an index and a value")),
        };
        self.features.push(Feature { field: self.field, key, value });
        Ok(())
    }

    /// An item of a map.
    fn push_pair(&mut self, column: &ColumnSpec, key: Scalar, value: Scalar) -> Result<()> {
        let mut key = self.key(column, key)?;
        let value = if let Scalar::Text(_) = value {
            let text = self.key(column, value)?;
            key = combine(key, text);
            f32::from(text != MISSING)
        } else {
            pair_value(value.number().unwrap_or(f64::NAN)).map_err(|problem| refuse(column, problem))?
        };
        self.features.extend((value != 0.0).then_some(Feature { field: self.field, key, value }));
        Ok(())
    }

    #[inline]
    fn push_item(&mut self, column: &ColumnSpec, item: &Value) -> Result<()> {
        if let Some(scalar) = item.scalar() {
            return self.push_scalar(column, scalar);
        }
        if let (true, Some([key, value])) = (column.kind.takes_ids(), item.as_pair())
            && let (Some(key), Some(value)) = (key.scalar(), value.scalar())
        {
            return self.push_pair(column, key, value);
        }
        let Value::Entry(entry) = item else {
            return Err(Error::Unsupported(format!(
                "column '{}' holds a list of lists; flatten it",
                column.name
            )));
        };
        if !matches!(column.kind, ColumnKind::Sparse | ColumnKind::Fields(_)) {
            return Err(refuse(column, "a dict cannot be a value; pass text, a number or a list of them"));
        }
        let found = sparse::feature(&column.kind, entry.field, entry.index, entry.value);
        if let Some((place, key, value)) = found.map_err(|problem| refuse(column, problem))? {
            self.features.push(Feature { field: self.field + place, key, value });
        }
        Ok(())
    }

    fn encode<Id: Default>(mut self, id_of: impl Fn(usize, Key) -> Id) -> Rows<Id> {
        let mut rows = Rows { fields: self.field, rows: 1, ..Rows::default() };
        if !self.features.iter().map(|feature| feature.field).eq(0..self.field) {
            self.features.sort_by_key(|feature| feature.field);
            let start = |field| self.features.partition_point(|feature| feature.field < field) as u32;
            rows.starts = (0..=self.field).map(start).collect();
        }
        if self.features.iter().any(|feature| feature.value != 1.0) {
            rows.values = self.features.iter().map(|feature| feature.value).collect();
        }
        rows.ids = self.features.iter().map(|feature| id_of(feature.field, feature.key)).collect();
        rows
    }
}

impl Schema {
    /// The features of one row, in which a column that is not given has no features.
    #[inline]
    pub(super) fn encode_given<'a, Id: Default>(
        &self,
        cells: impl Iterator<Item = Option<&'a Value<'a>>>,
        id_of: impl Fn(usize, Key) -> Id,
    ) -> Result<Rows<Id>> {
        let features = Vec::with_capacity(self.columns.len());
        let mut row = SingleRow { features, field: 0, scratch: Keys::under(self.text_rules) };
        for (column, cell) in self.columns.iter().zip(cells) {
            let dated = column.dating.zip(cell).map(|(dating, cell)| dating.value(&column.name, cell));
            match dated.transpose()?.as_deref().or(cell) {
                None => {}
                Some(Value::List(items)) => items.iter().try_for_each(|item| row.push_item(column, item))?,
                Some(item) => row.push_item(column, item)?,
            }
            row.field += column.kind.fields();
        }
        Ok(row.encode(id_of))
    }
}
