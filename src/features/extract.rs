//! The features of a whole column, by field. The rules are those of one value, with shortcuts for ids and numbers.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int32Type, Int64Type};
use arrow_array::{Array, Float32Array};

use super::rules::RowFeature;
use super::text::word_fields;
use super::{ColumnKind, ColumnSpec, FieldFeatures, MAX_QUANTITY};
use crate::data::key::{MISSING, as_whole};
use crate::data::lists::Lists;
use crate::data::{Column, Entry, Key, Keys, Scalar, TextRules};
use crate::error::Result;

/// The features of the items of maps, as if each item were a row.
fn of_pairs(pairs: &Column, rules: TextRules) -> Result<FieldFeatures> {
    let [names, values] = [0, 1].map(|place| {
        let part = pairs.chunks()[0].as_struct().column(place);
        pairs.with_chunks(part.data_type().clone(), vec![part.clone()])
    });
    let names = names.keys_under(rules, 0..names.rows())?;
    // The rule leaves these as they are, and Vowpal Wabbit's text has hardly any others.
    let are_usual = |values: &&Float32Array| {
        let is_usual = |value: &f32| (value.abs() <= MAX_QUANTITY) & (*value != 0.0);
        values.null_count() == 0 && values.values().iter().fold(true, |all, value| all & is_usual(value))
    };
    if let Some(values) = values.chunks()[0].as_primitive_opt().filter(are_usual) {
        return Ok(FieldFeatures { values: values.values().to_vec(), ..FieldFeatures::of(names) });
    }
    let mut features = FieldFeatures::default();
    let mut keys = Keys::under(rules);
    let is_numeric = values.plain_type().is_numeric();
    values.expect_ids()?;
    values.each_scalar(0..values.rows(), |value| {
        // A decimal comes as text.
        let value = if is_numeric { Scalar::Float(value.number()?) } else { value };
        let feature = RowFeature::of_pair(names[features.ends.len()], value, &mut keys)?;
        if feature.value != 0.0 {
            features.push(feature);
        }
        features.end_row();
        Ok::<_, String>(())
    })?;
    Ok(features)
}

impl ColumnSpec {
    /// The fields of a column, in order.
    pub(super) fn extract(&self, column: &Column, rules: TextRules) -> Result<Vec<FieldFeatures>> {
        match self.kind {
            ColumnKind::Sparse | ColumnKind::Fields(_) => self.of_entries(column),
            ColumnKind::Text => Ok(word_fields(column)?.into()),
            ColumnKind::IdsAndText => {
                let words = word_fields(column)?;
                let ids = Self::new(&self.name, ColumnKind::Categorical).extract(column, rules)?;
                Ok(ids.into_iter().chain(words).collect())
            }
            ColumnKind::Clock(_) if !column.has_scalars() => {
                Err(column.refuse_type("the time", "pass one for each row"))
            }
            _ if !column.has_scalars() => self.of_lists(column, rules),
            _ if self.date_format.is_none() => self.of_scalars(column, rules),
            _ => self.of_scalars(&column.clone().in_format(self.date_format)?, rules),
        }
    }

    fn blank_fields(&self) -> Vec<FieldFeatures> {
        vec![FieldFeatures::default(); self.kind.fields()]
    }

    fn of_scalars(&self, column: &Column, rules: TextRules) -> Result<Vec<FieldFeatures>> {
        use ColumnKind::*;
        let rows = 0..column.rows();
        match self.kind {
            Categorical => return Ok(vec![FieldFeatures::of(column.keys_under(rules, rows)?)]),
            Numeric | Binned(_) | Amount => return Ok(vec![self.of_quantities(column)?]),
            _ if self.needs_instants() => column.expect_instants()?,
            _ => column.expect_ids()?,
        }
        if let Some(fields) = self.of_wholes(column, rules) {
            return Ok(fields);
        }
        let mut fields = self.blank_fields();
        let mut keys = Keys::under(rules);
        column.each_scalar(rows, |value| match &mut fields[..] {
            [only] => self.features(value, &mut keys, |feature| only.push(feature)).map(|()| only.end_row()),
            // A kind of several fields has one feature of value 1 in each.
            fields => self.features(value, &mut keys, |feature| fields[feature.field].keys.push(feature.key)),
        })?;
        fields[0].simplify();
        Ok(fields)
    }

    fn of_quantities(&self, column: &Column) -> Result<FieldFeatures> {
        let mut features = FieldFeatures::of(Vec::with_capacity(column.rows()));
        for (row, number) in column.numbers(0..column.rows())?.into_iter().enumerate() {
            let feature = self.quantity(number).map_err(|problem| column.refuse(row, problem))?;
            features.keys.push(feature.key);
            features.values.extend(matches!(self.kind, ColumnKind::Numeric).then_some(feature.value));
        }
        Ok(features)
    }

    /// Where a column of whole numbers has nothing else, its amounts follow from its keys.
    fn of_wholes(&self, column: &Column, rules: TextRules) -> Option<Vec<FieldFeatures>> {
        matches!(self.kind, ColumnKind::Whole).then_some(())?;
        let ids = column.keys_under(rules, 0..column.rows()).ok()?;
        ids.iter().fold(true, |all, &id| all & (id == MISSING || as_whole(id).is_some())).then_some(())?;
        let amount = |&id: &Key| self.amount(as_whole(id).map_or(f64::NAN, |number| number as f64));
        let amounts = ids.iter().map(amount).collect();
        Some(vec![FieldFeatures::of(ids), FieldFeatures::of(amounts)])
    }

    /// A list or a map has the features of all its items, and a null those of a missing value.
    fn of_lists(&self, column: &Column, rules: TextRules) -> Result<Vec<FieldFeatures>> {
        let mut fields = self.blank_fields();
        let null = Column::of(&column.name, arrow_array::new_null_array(&arrow_schema::DataType::Null, 1));
        let missing = self.of_scalars(&null, rules)?;
        for (items, lists) in column.lists() {
            let of_items = if column.is_map() && self.kind.takes_ids() {
                let empty = |_| FieldFeatures { ends: vec![0; items.rows()], ..Default::default() };
                [of_pairs(&items, rules)?].into_iter().chain((1..fields.len()).map(empty)).collect()
            } else {
                self.of_scalars(&items, rules)?
            };
            for ((field, of_items), missing) in fields.iter_mut().zip(&of_items).zip(&missing) {
                for list in &lists {
                    let (from, rows) = list.clone().map_or((missing, 0..1), |items| (of_items, items));
                    field.push_as_one_row(from, rows);
                }
            }
        }
        if column.is_map() {
            fields.iter_mut().for_each(FieldFeatures::simplify);
        }
        Ok(fields)
    }

    /// Lists of (field, index, value): libffm and libsvm rows, and scipy's matrices.
    fn of_entries(&self, column: &Column) -> Result<Vec<FieldFeatures>> {
        let unusable = || column.refuse_type("sparse features", "pass the same kind of input as in fit");
        let mut fields = self.blank_fields();
        for (start, piece) in column.pieces(0..column.rows()) {
            let Lists { items, rows: lists } = Lists::of(&piece).ok_or_else(unusable)?;
            let entry_at = entries(&items).ok_or_else(unusable)?;
            for (row, list) in (start..).zip(lists) {
                for entry in list.unwrap_or_default().map(&entry_at) {
                    if let Some(feature) = self.entry(entry).map_err(|problem| column.refuse(row, problem))? {
                        fields[feature.field].push(feature);
                    }
                }
                fields.iter_mut().for_each(FieldFeatures::end_row);
            }
        }
        fields.iter_mut().for_each(FieldFeatures::simplify);
        Ok(fields)
    }
}

/// A function from a place to the entry there. None if the items are no entries.
fn entries(items: &dyn Array) -> Option<impl Fn(usize) -> Entry> {
    let part = |name| items.as_struct_opt()?.column_by_name(name).filter(|part| part.null_count() == 0);
    let (mut fields, mut indices, mut values): (Option<&[i32]>, &[i64], &[f32]) = (None, &[], &[]);
    // Where there are no items, they may be of any type.
    if !items.is_empty() {
        indices = part("index")?.as_primitive_opt::<Int64Type>()?.values();
        values = part("value")?.as_primitive_opt::<Float32Type>()?.values();
        if let Some(part) = part("field") {
            fields = Some(part.as_primitive_opt::<Int32Type>()?.values());
        }
    }
    let field = move |at: usize| fields.map(|fields| fields[at].into());
    Some(move |at: usize| Entry { field: field(at), index: indices[at], value: values[at] })
}
