//! From values to encoded rows. A value that all rows share is read and numbered only once.

use std::ops::Range;

use super::rules::RowFeature;
use super::text::WordBag;
use super::{ColumnKind, ColumnSpec, FieldFeatures, Rows, Schema};
use crate::data::{Column, ColumnView, Key, Keys, Table, TableView, TextRules, Value};
use crate::error::{Error, Result, ensure, invalid};
use crate::hash::combine;

/// How a model turns the keys of each field into the ids of encoded rows.
pub trait Numbering {
    type Id: Copy + Default;

    fn id(&self, field: usize, key: Key) -> Self::Id;

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<Self::Id> {
        keys.iter().map(|&key| self.id(field, key)).collect()
    }
}

fn check_size(rows: usize, features: usize) -> Result<()> {
    ensure!(features < 1 << 31, "{rows} rows hold {features} features, too many; shorten their lists");
    Ok(())
}

impl ColumnSpec {
    #[cold]
    fn refuse(&self, problem: impl std::fmt::Display) -> Error {
        invalid!("column '{}': {problem}", self.name)
    }

    /// The feature of an item of a map, or of a sparse entry.
    fn nested_feature(&self, item: &Value, keys: &mut Keys) -> Result<Option<RowFeature>> {
        let pair = item.as_pair().and_then(|[name, value]| name.scalar().zip(value.scalar()));
        match (item, pair) {
            (_, Some((name, value))) if self.kind.takes_ids() => {
                let feature = keys.key_of(name).and_then(|name| RowFeature::of_pair(name, value, keys));
                let feature = feature.map_err(|problem| self.refuse(problem))?;
                Ok((feature.value != 0.0).then_some(feature))
            }
            (Value::Entry(entry), _) if matches!(self.kind, ColumnKind::Sparse | ColumnKind::Fields(_)) => {
                self.entry(*entry).map_err(|problem| self.refuse(problem))
            }
            (Value::Entry(_), _) => {
                Err(self.refuse("a dict cannot be a value; pass text, a number or a list of them"))
            }
            _ => Err(Error::Unsupported(format!("column '{}' holds a list of lists; flatten it", self.name))),
        }
    }
}

impl Schema {
    /// One row with the features of the shared columns. It allocates no memory by column, since it may be all the work.
    #[inline]
    fn encode_shared<N: Numbering>(&self, view: &TableView, numbering: &N) -> Result<Rows<N::Id>> {
        let mut features = Vec::with_capacity(self.columns.len());
        let mut keys = Keys::under(self.text_rules);
        let mut fields = 0;
        for (spec, column) in self.columns.iter().zip(&view.columns) {
            let mut push =
                |feature: RowFeature| features.push(RowFeature { field: fields + feature.field, ..feature });
            let refuse = |problem| spec.refuse(problem);
            if let Some(value) = column.shared() {
                let value = value.in_format(&spec.name, spec.date_format)?;
                let items = match value.as_ref() {
                    Value::List(items) => items,
                    value => std::slice::from_ref(value),
                };
                for item in items {
                    match item.scalar() {
                        Some(value) => spec.features(value, &mut keys, &mut push).map_err(refuse)?,
                        None => spec.nested_feature(item, &mut keys)?.into_iter().for_each(&mut push),
                    }
                }
                if let Some(first) = spec.kind.words_field() {
                    let mut bag = WordBag::default();
                    items.iter().filter_map(Value::scalar).for_each(|item| bag.add(item));
                    bag.drain(|feature| push(RowFeature { field: first + feature.field, ..feature }));
                }
            }
            fields += spec.kind.fields();
        }
        let mut row = Rows { fields, rows: 1, ..Rows::default() };
        if !features.iter().map(|feature| feature.field).eq(0..fields) {
            features.sort_by_key(|feature| feature.field);
            let start = |field| features.partition_point(|feature| feature.field < field) as u32;
            row.starts = (0..=fields).map(start).collect();
        }
        if features.iter().any(|feature| feature.value != 1.0) {
            row.values = features.iter().map(|feature| feature.value).collect();
        }
        row.ids = features.iter().map(|feature| numbering.id(feature.field, feature.key)).collect();
        Ok(row)
    }

    /// Rows to score. It takes in no new value, and needs no thread pool.
    pub fn encode_view<N: Numbering>(&self, view: &TableView, numbering: &N) -> Result<Rows<N::Id>> {
        let count = self.columns.len();
        ensure!(view.columns.len() == count, "expected a value for each of {count} columns");
        let shared = self.encode_shared(view, numbering)?;
        if view.rows == 1 && view.shares_all() {
            return Ok(shared);
        }
        check_size(view.rows, view.rows * shared.ids.len())?;
        let mut fields = Vec::with_capacity(shared.fields);
        let mut ids = Vec::with_capacity(shared.fields);
        let mut is_shared = Vec::with_capacity(shared.fields);
        for (spec, column) in self.columns.iter().zip(&view.columns) {
            let places = fields.len()..fields.len() + spec.kind.fields();
            is_shared.resize(places.end, column.shared().is_some());
            if let ColumnView::PerRow(column) = column {
                fields.extend(spec.extract(column, self.text_rules)?);
                ids.extend(places.map(|field| numbering.ids(field, &fields[field].keys)));
                continue;
            }
            for features in places.map(|field| shared.field(0, field)) {
                let mut repeated = FieldFeatures::default();
                if features.clone().any(|at| shared.value(at) != 1.0) {
                    repeated.values = shared.values[features.clone()].repeat(view.rows);
                }
                if features.len() != 1 {
                    repeated.ends = (1..=view.rows).map(|row| (row * features.len()) as u32).collect();
                }
                fields.push(repeated);
                ids.push(shared.ids[features].repeat(view.rows));
            }
        }
        check_size(view.rows, ids.iter().map(Vec::len).sum())?;
        Ok(Rows { is_shared, ..Rows::assemble(view.rows, &fields, &ids) })
    }

    /// The features of some rows by field, for a learner that takes in new keys.
    pub fn extract(&self, table: &Table, rows: Range<usize>) -> Result<Vec<FieldFeatures>> {
        self.extract_as(table, rows, |_, field| field)
    }

    /// What `convert` makes of each of those fields, with its place, while it is still in the cache.
    pub fn extract_as<T>(
        &self,
        table: &Table,
        rows: Range<usize>,
        mut convert: impl FnMut(usize, FieldFeatures) -> T,
    ) -> Result<Vec<T>> {
        table.expect_columns(self.columns.len())?;
        let mut fields = Vec::with_capacity(self.columns.len());
        let mut features = 0;
        for (spec, column) in self.columns.iter().zip(&table.columns) {
            for field in spec.extract(&column.slice(rows.clone()), self.text_rules)? {
                features += field.keys.len();
                fields.push(convert(fields.len(), field));
            }
        }
        check_size(rows.len(), features).map(|()| fields)
    }

    /// Some rows, with the ids that `ids_of` gives to the keys of each field.
    pub fn encode<Id: Copy + Default>(
        &self,
        table: &Table,
        rows: Range<usize>,
        ids_of: impl Fn(usize, &[Key]) -> Vec<Id>,
    ) -> Result<Rows<Id>> {
        let number =
            |place, mut field: FieldFeatures| (ids_of(place, &std::mem::take(&mut field.keys)), field);
        let (ids, fields): (Vec<_>, Vec<_>) =
            self.extract_as(table, rows.clone(), number)?.into_iter().unzip();
        Ok(Rows::assemble(rows.len(), &fields, &ids))
    }

    /// Whether some value of the table could be refused.
    pub fn may_refuse(&self, table: &Table) -> bool {
        let is_safe = |(spec, column): (&ColumnSpec, &Column)| {
            // A cross of long texts may have too many features.
            let takes_text = spec.kind.words_field().is_some() && self.crosses.is_empty();
            (spec.kind.takes_ids() || takes_text) && spec.date_format.is_none() && column.always_has_keys()
        };
        !self.columns.iter().zip(&table.columns).all(is_safe)
    }

    /// For each column, a hash of each row's value, whatever features the model makes of it. A row id is left out,
    /// since even copies may differ in it.
    pub fn value_hashes(&self, table: &Table, rows: Range<usize>) -> Result<Vec<Vec<u64>>> {
        let is_row_id = |spec: &ColumnSpec| {
            spec.is_unique && matches!(spec.kind, ColumnKind::Categorical) && self.columns.len() > 1
        };
        let columns = self.columns.iter().zip(&table.columns).filter(|(spec, _)| !is_row_id(spec));
        columns.map(|(_, column)| value_hashes(&column.slice(rows.clone()), self.text_rules)).collect()
    }
}

/// A hash of the value in each row.
pub(super) fn value_hashes(column: &Column, rules: TextRules) -> Result<Vec<u64>> {
    if column.plain_type().is_floating() {
        return Ok(column.numbers(0..column.rows())?.into_iter().map(f64::to_bits).collect());
    }
    let kind = if column.is_sparse() { ColumnKind::Sparse } else { ColumnKind::Categorical };
    let field = ColumnSpec::new("", kind).extract(column, rules)?.remove(0);
    if field.ends.is_empty() && field.values.is_empty() {
        return Ok(field.keys);
    }
    let item = |at: usize| combine(field.keys[at], field.values.get(at).unwrap_or(&1.0).to_bits().into());
    Ok((0..column.rows()).map(|row| field.span(row).map(item).fold(0, combine)).collect())
}
