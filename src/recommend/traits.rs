//! What a table of features says of the users or of the items.

use std::sync::Arc;

use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::Ids;
use crate::archive::{Archive, Parts, sound};
use crate::data::key::MISSING;
use crate::data::{Column, Key, Keys, UNSEEN, times, values};
use crate::error::{Result, ensure, invalid, shortened};
use crate::features::choosing;
use crate::runtime::Job;

const MAX_COLUMNS: usize = 1000;
const BINS: usize = 8;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// The cell, or the items of a list.
    Values,
    /// The words of a text.
    Words,
    /// The quantile bin of a quantity.
    Bins,
}

/// Some keys for each row of the table.
pub struct Labels {
    pub name: String,
    pub reading: Reading,
    starts: Vec<u64>,
    keys: Vec<Key>,
}

/// A number for each row, NaN where it is missing.
pub struct Amounts {
    pub name: String,
    pub values: Vec<f32>,
}

#[derive(Default)]
pub struct TraitTable {
    pub rows: usize,
    pub labels: Vec<Labels>,
    pub amounts: Vec<Amounts>,
}

/// A table, and the row in it of each user or item; [`UNSEEN`] for none.
#[derive(Clone)]
pub struct Traits {
    pub table: Arc<TraitTable>,
    rows: Vec<u32>,
}

/// The columns as they are listed in a file.
#[derive(Deserialize, PartialEq, Serialize)]
pub struct Layout {
    labels: Vec<(String, Reading)>,
    amounts: Vec<String>,
}

impl Labels {
    fn new(name: &str, reading: Reading, rows: impl Iterator<Item = Vec<Key>>) -> Self {
        let mut labels = Self { name: name.to_owned(), reading, starts: vec![0], keys: Vec::new() };
        for mut keys in rows {
            keys.retain(|&key| key != MISSING);
            keys.sort_unstable();
            keys.dedup();
            labels.keys.extend(keys);
            labels.starts.push(labels.keys.len() as u64);
        }
        labels
    }

    pub fn of_row(&self, row: usize) -> &[Key] {
        &self.keys[self.starts[row] as usize..self.starts[row + 1] as usize]
    }
}

fn keys_of(column: &Column) -> Result<Vec<Key>> {
    let mut keys = Keys::default();
    column.push_keys(0..column.rows(), &mut keys).map(|()| keys.keys)
}

fn word_keys(text: &str) -> Vec<Key> {
    let text = text.to_lowercase();
    let words = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    keys_of(&Column::of("word", Arc::new(StringArray::from_iter_values(words)))).expect("any text has a key")
}

impl TraitTable {
    fn add_lists(&mut self, column: &Column) -> Result<()> {
        let mut rows = Vec::new();
        for (_, piece) in column.pieces(0..column.rows()) {
            let lists: Vec<_> = match piece.as_list_opt::<i32>() {
                Some(lists) => lists.iter().collect(),
                None => piece.as_list::<i64>().iter().collect(),
            };
            for list in lists {
                rows.push(list.map_or(Ok(Vec::new()), |items| keys_of(&Column::of(&column.name, items)))?);
            }
        }
        self.labels.push(Labels::new(&column.name, Reading::Values, rows.into_iter()));
        Ok(())
    }

    fn add_amounts(&mut self, name: &str, numbers: Vec<f64>) {
        let mut sorted = Vec::from_iter(numbers.iter().copied().filter(|number| number.is_finite()));
        sorted.sort_unstable_by(f64::total_cmp);
        let edges = choosing::edges(&sorted, BINS);
        let bin = |number: f64| 1 + edges.partition_point(|&edge| edge < number) as Key;
        let bins = numbers.iter().map(|&number| Vec::from_iter((!number.is_nan()).then(|| bin(number))));
        self.labels.push(Labels::new(name, Reading::Bins, bins));
        let values = numbers.iter().map(|number| number.clamp(-1e30, 1e30) as f32).collect();
        self.amounts.push(Amounts { name: name.to_owned(), values });
    }

    fn add_words(&mut self, column: &Column) -> Result<()> {
        let texts = values::cast(&column.take(&Vec::from_iter(0..self.rows as u32))?, &DataType::LargeUtf8)?;
        let texts = texts.as_string::<i64>();
        if texts.iter().flatten().any(|text| text.trim().contains([' ', '|', ','])) {
            let words = texts.iter().map(|text| word_keys(text.unwrap_or_default()));
            self.labels.push(Labels::new(&column.name, Reading::Words, words));
        }
        Ok(())
    }

    /// Whole numbers are read both as ids and as quantities, and text both whole and by its words.
    fn add(&mut self, column: &Column) -> Result<()> {
        let kind = choosing::value_type(column);
        let rows = 0..self.rows;
        if column.item_type().is_some() {
            return self.add_lists(column);
        } else if times::is_instant(&kind) {
            let days = |instant: Option<i128>| instant.map_or(f64::NAN, |instant| instant as f64 / 86_400e9);
            self.add_amounts(&column.name, column.instants(rows)?.into_iter().map(days).collect());
            return Ok(());
        } else if kind.is_numeric() {
            let numbers = column.numbers(rows)?;
            let are_whole =
                numbers.iter().all(|number| number.is_nan() || (number.fract() == 0.0 && number.abs() < 1e7));
            self.add_amounts(&column.name, numbers);
            if !are_whole && !kind.is_integer() {
                return Ok(());
            }
        } else if kind.is_string() {
            self.add_words(column)?;
        }
        let keys = keys_of(column)?.into_iter().map(|key| vec![key]);
        self.labels.push(Labels::new(&column.name, Reading::Values, keys));
        Ok(())
    }

    pub fn layout(&self) -> Layout {
        Layout {
            labels: self.labels.iter().map(|labels| (labels.name.clone(), labels.reading)).collect(),
            amounts: self.amounts.iter().map(|amounts| amounts.name.clone()).collect(),
        }
    }
}

impl Traits {
    /// `own` has the id of each row of the `columns`. All of them are among `ids`.
    pub(super) fn read(ids: &Ids, own: &Column, columns: &[Column], job: &Job) -> Result<Self> {
        ensure!(
            (1..=MAX_COLUMNS).contains(&columns.len()),
            "a table of features must have from 1 to {MAX_COLUMNS} columns beside '{}'",
            own.name
        );
        let mut table = TraitTable { rows: own.rows(), ..TraitTable::default() };
        columns.iter().try_for_each(|column| job.check().and_then(|()| table.add(column)))?;
        let mut rows = vec![UNSEEN; ids.count()];
        for (row, position) in (0..).zip(ids.find(own, job)?) {
            rows[position as usize] = row;
        }
        Ok(Self { table: Arc::new(table), rows })
    }

    /// For `count` ids, among which the old ones are at `positions`.
    pub(super) fn moved(&self, positions: &[u32], count: usize) -> Self {
        let mut rows = vec![UNSEEN; count];
        positions.iter().zip(&self.rows).for_each(|(&position, &row)| rows[position as usize] = row);
        Self { table: self.table.clone(), rows }
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn row(&self, position: u32) -> Option<usize> {
        self.rows.get(position as usize).filter(|&&row| row != UNSEEN).map(|&row| row as usize)
    }

    pub fn keys<'a>(&self, labels: &'a Labels, position: u32) -> &'a [Key] {
        self.row(position).map_or(&[], |row| labels.of_row(row))
    }

    pub fn amount(&self, amounts: &Amounts, position: u32) -> f32 {
        self.row(position).map_or(f32::NAN, |row| amounts.values[row])
    }

    /// A column of ids or lists, by its name.
    pub fn categories(&self, name: &str) -> Result<&Labels> {
        let categories = || self.table.labels.iter().filter(|labels| labels.reading == Reading::Values);
        categories().find(|labels| labels.name == name).ok_or_else(|| {
            let names = shortened(categories().map(|labels| format!("'{}'", labels.name)), 12);
            invalid!("at_most names '{name}', and the categories in item_features are: {names}")
        })
    }

    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        let mut own = Parts::default();
        own.put_json("layout", &self.table.layout());
        own.put("count", vec![self.table.rows as u64]);
        own.put("rows", &self.rows);
        for (place, labels) in self.table.labels.iter().enumerate() {
            own.put(&format!("labels.{place}.starts"), &labels.starts);
            own.put(&format!("labels.{place}.keys"), &labels.keys);
        }
        for (place, amounts) in self.table.amounts.iter().enumerate() {
            own.put(&format!("amounts.{place}"), &amounts.values);
        }
        parts.nest(name, own);
    }

    /// Those of `count` ids, if the file has any.
    pub(super) fn load(archive: &Archive, name: &str, count: usize) -> Result<Option<Self>> {
        if !archive.has(name) {
            return Ok(None);
        }
        let archive = archive.member(name)?;
        let layout: Layout = archive.take_json("layout")?;
        let [length] = archive.take_array("count", |length: u64| length <= count as u64)?;
        let mut table = TraitTable { rows: length as usize, ..TraitTable::default() };
        for (place, (name, reading)) in layout.labels.into_iter().enumerate() {
            let starts =
                archive.take_checked(&format!("labels.{place}.starts"), table.rows + 1, |_: u64| true)?;
            let keys: Vec<Key> = archive.take(&format!("labels.{place}.keys"))?;
            sound("labels", starts.is_sorted() && starts[table.rows] == keys.len() as u64)?;
            table.labels.push(Labels { name, reading, starts, keys });
        }
        for (place, name) in layout.amounts.into_iter().enumerate() {
            let values = archive.take_checked(&format!("amounts.{place}"), table.rows, |_: f32| true)?;
            table.amounts.push(Amounts { name, values });
        }
        let rows =
            archive.take_checked("rows", count, |row: u32| row == UNSEEN || u64::from(row) < length)?;
        Ok(Some(Self { table: Arc::new(table), rows }))
    }
}
