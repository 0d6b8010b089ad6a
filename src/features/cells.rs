//! The features of one field for a block of rows.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, Float32Array, StructArray};
use arrow_schema::DataType;

use super::facets::Facets;
use super::field::pair_value;
use super::{ColumnKind, ColumnSpec, MAX_QUANTITY, Rows, Schema, sparse};
use crate::data::key::{MISSING, as_whole};
use crate::data::lists::Lists;
use crate::data::{Column, Key, Keys, Table, TextRules};
use crate::error::{Result, ensure};
use crate::hash::combine;

#[derive(Default)]
pub struct FieldFeatures {
    pub keys: Keys,
    /// Empty when every value is 1.
    pub values: Vec<f32>,
    /// Where each row's features end; empty when each row has exactly one.
    pub ends: Vec<u32>,
}

impl FieldFeatures {
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        match self.ends.get(row) {
            None => row..row + 1,
            Some(&end) => row.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..end as usize,
        }
    }

    pub(super) fn end_row(&mut self) {
        self.ends.push(self.keys.keys.len() as u32);
    }

    /// Drops what says only that each row has one feature of value 1, so that the fast kernels take them.
    pub(super) fn simplify(&mut self) {
        if self.values.iter().fold(true, |all, &value| all & (value == 1.0)) {
            self.values = Vec::new();
        }
        if self.ends.iter().copied().eq(1..=self.ends.len() as u32) {
            self.ends = Vec::new();
        }
    }

    fn push_items(
        &mut self,
        field: &ColumnSpec,
        column: &Column,
        items: &dyn Array,
        row_of: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        if let ColumnKind::Categorical = field.kind {
            return match items.as_struct_opt().filter(|_| column.is_map()) {
                Some(pairs) => self.push_pairs(column, pairs, row_of),
                None => self.keys.push_array(items).map_err(|fault| column.refuse_keys(fault, row_of)),
            };
        }
        let mut numbers = Vec::with_capacity(items.len());
        column.push_numbers(items, row_of, &mut numbers)?;
        for (index, number) in numbers.into_iter().enumerate() {
            let (key, value) =
                field.quantity(number).map_err(|problem| column.refuse(row_of(index), problem))?;
            self.keys.keys.push(key);
            self.values.extend(matches!(field.kind, ColumnKind::Numeric).then_some(value));
        }
        Ok(())
    }

    /// The items of maps: a number is its key's value, and anything else makes one id with its key.
    fn push_pairs(
        &mut self,
        column: &Column,
        pairs: &StructArray,
        row_of: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        let refuse = |fault| column.refuse_keys(fault, row_of);
        self.keys.push_array(pairs.column(0)).map_err(refuse)?;
        let values = pairs.column(1);
        let is_tame = |values: &&Float32Array| {
            values.null_count() == 0
                && values.values().iter().fold(true, |all, value| all & (value.abs() <= MAX_QUANTITY))
        };
        if let Some(values) = values.as_primitive_opt().filter(is_tame) {
            self.values.extend_from_slice(values.values());
            return Ok(());
        } else if values.data_type().is_numeric() || values.data_type() == &DataType::Boolean {
            let mut numbers = Vec::with_capacity(pairs.len());
            column.push_numbers(values, row_of, &mut numbers)?;
            for (item, number) in numbers.into_iter().enumerate() {
                self.values.push(pair_value(number).map_err(|problem| column.refuse(row_of(item), problem))?);
            }
            return Ok(());
        }
        self.keys.push_array(values).map_err(refuse)?;
        let values = self.keys.keys.split_off(pairs.len());
        for (key, value) in self.keys.keys.iter_mut().zip(values) {
            self.values.push(f32::from(value != MISSING));
            *key = combine(*key, value);
        }
        Ok(())
    }

    pub(super) fn of(
        field: &ColumnSpec,
        rules: TextRules,
        column: &Column,
        rows: Range<usize>,
    ) -> Result<Self> {
        let blank = || Self { keys: Keys::under(rules), ..Self::default() };
        let is_valued = column.is_map() || matches!(field.kind, ColumnKind::Numeric);
        let mut cells = blank();
        cells.keys.keys.reserve(rows.len());
        for (start, piece) in column.pieces(rows) {
            let Some(lists) = Lists::of(&piece) else {
                cells.push_items(field, column, &piece, &|index| start + index)?;
                continue;
            };
            let mut flat = blank();
            flat.push_items(field, column, &lists.items, &|item| start + lists.row_of(item))?;
            let is_kept = |item: &usize| !column.is_map() || flat.values[*item] != 0.0;
            let has_zeros =
                column.is_map() && flat.values.iter().fold(false, |any, &value| any | (value == 0.0));
            for list in lists.rows {
                if let (Some(list), false) = (&list, has_zeros) {
                    cells.keys.keys.extend_from_slice(&flat.keys.keys[list.clone()]);
                    cells.values.extend_from_slice(flat.values.get(list.clone()).unwrap_or(&[]));
                    cells.end_row();
                    continue;
                }
                if list.is_none() {
                    cells.keys.keys.push(MISSING);
                    cells.values.extend(is_valued.then_some(1.0));
                }
                for item in list.unwrap_or_default().filter(is_kept) {
                    cells.keys.keys.push(flat.keys.keys[item]);
                    cells.values.extend(flat.values.get(item));
                }
                cells.end_row();
            }
        }
        if column.is_map() {
            cells.simplify();
        }
        Ok(cells)
    }

    /// What [`Self::of_facets`] gives for whole numbers, if they all are: their amounts follow from their keys.
    fn of_wholes(
        field: &ColumnSpec,
        rules: TextRules,
        column: &Column,
        rows: Range<usize>,
    ) -> Option<[Self; 2]> {
        (matches!(field.kind, ColumnKind::Whole) && column.item_type().is_none()).then_some(())?;
        let mut ids = Self { keys: Keys::under(rules), ..Self::default() };
        column.push_keys(rows, &mut ids.keys).ok()?;
        let keys = &ids.keys.keys;
        keys.iter().fold(true, |all, &id| all & (id == MISSING || as_whole(id).is_some())).then_some(())?;
        let amount = |&id: &Key| field.amount(as_whole(id).map_or(f64::NAN, |number| number as f64));
        let mut amounts = Self::default();
        amounts.keys.keys = keys.iter().map(amount).collect();
        Some([ids, amounts])
    }

    /// The fields of a column whose values are read in several ways.
    fn of_facets(
        field: &ColumnSpec,
        rules: TextRules,
        column: &Column,
        rows: Range<usize>,
    ) -> Result<Vec<Self>> {
        let mut fields = Vec::from_iter((0..field.kind.fields()).map(|_| Self::default()));
        fields.iter_mut().for_each(|cells| cells.keys.keys.reserve(rows.len()));
        let is_valued = matches!(field.kind, ColumnKind::Calendar(_));
        let is_ragged = column.item_type().is_some() || fields.len() == 1;
        let mut push_row = |values: &[Facets]| {
            for &value in values {
                field.push_facets(value, |place, key, value| {
                    fields[place].keys.keys.push(key);
                    fields[place].values.extend(is_valued.then_some(value));
                });
            }
            if is_ragged {
                fields.iter_mut().for_each(Self::end_row);
            }
        };
        for (start, piece) in column.pieces(rows) {
            let Some(lists) = Lists::of(&piece) else {
                field.facets(column, start..start + piece.len(), rules)?.chunks(1).for_each(&mut push_row);
                continue;
            };
            let items =
                field.facets(&Column::of(&column.name, lists.items.clone()), 0..lists.items.len(), rules)?;
            lists
                .rows
                .into_iter()
                .for_each(|list| push_row(list.map_or(&[Facets::MISSING], |list| &items[list])));
        }
        fields.iter_mut().for_each(Self::simplify);
        Ok(fields)
    }
}

impl Schema {
    /// Appends the fields of the column at a place, for some rows.
    pub(super) fn extract_column(
        &self,
        place: usize,
        column: &Column,
        rows: Range<usize>,
        fields: &mut Vec<FieldFeatures>,
    ) -> Result<()> {
        let field @ ColumnSpec { kind, .. } = &self.columns[place];
        let dated = field.dating.map(|dating| dating.column(column, rows.clone())).transpose()?;
        let (column, rows) = dated.as_ref().map_or((column, rows), |dated| (dated, 0..dated.rows()));
        match kind {
            ColumnKind::Sparse | ColumnKind::Fields(_) => fields.extend(sparse::extract(kind, column, rows)?),
            _ if !kind.has_facets() => fields.push(FieldFeatures::of(field, self.text_rules, column, rows)?),
            _ if column.is_map() && kind.takes_ids() => {
                let ids = ColumnSpec::new(&field.name, ColumnKind::Categorical);
                fields.push(FieldFeatures::of(&ids, self.text_rules, column, rows.clone())?);
                fields.extend(
                    (1..kind.fields())
                        .map(|_| FieldFeatures { ends: vec![0; rows.len()], ..FieldFeatures::default() }),
                );
            }
            _ => match FieldFeatures::of_wholes(field, self.text_rules, column, rows.clone()) {
                Some(wholes) => fields.extend(wholes),
                None => fields.extend(FieldFeatures::of_facets(field, self.text_rules, column, rows)?),
            },
        }
        Ok(())
    }

    /// The features of some rows, by field.
    pub fn extract(&self, table: &Table, rows: Range<usize>) -> Result<Vec<FieldFeatures>> {
        table.expect_columns(self.columns.len())?;
        let mut fields = Vec::with_capacity(self.columns.len());
        for (place, column) in table.columns.iter().enumerate() {
            self.extract_column(place, column, rows.clone(), &mut fields)?;
        }
        check_size(rows.len(), fields.iter().map(|cells| cells.keys.keys.len()).sum())?;
        Ok(fields)
    }

    /// Some rows, with the ids that `ids_of` gives to the keys of each field.
    pub fn encode<Id: Copy + Default>(
        &self,
        table: &Table,
        rows: Range<usize>,
        ids_of: impl Fn(usize, &[Key]) -> Vec<Id>,
    ) -> Result<Rows<Id>> {
        let cells = self.extract(table, rows.clone())?;
        let ids =
            Vec::from_iter(cells.iter().enumerate().map(|(field, cells)| ids_of(field, &cells.keys.keys)));
        Ok(Rows::assemble(rows.len(), &cells, &ids))
    }

    /// Whether some value of the table could be refused.
    pub fn may_refuse(&self, table: &Table) -> bool {
        let safe = |(field, column): (&ColumnSpec, &Column)| {
            field.kind.takes_ids() && field.dating.is_none() && column.always_has_keys()
        };
        !self.columns.iter().zip(&table.columns).all(safe)
    }
}

pub(super) fn check_size(rows: usize, features: usize) -> Result<()> {
    ensure!(features < 1 << 31, "{rows} rows hold {features} features, too many; shorten their lists");
    Ok(())
}
