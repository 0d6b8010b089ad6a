//! From the columns of a table of features to labels and amounts.

use std::sync::Arc;

use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::{Amounts, Labels, Reading, TraitTable, Traits};
use crate::data::{Column, Key, Keys, UNSEEN, arrays, time};
use crate::error::{Result, ensure};
use crate::recommend::Ids;
use crate::runtime::Job;

const MAX_COLUMNS: usize = 1000;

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
        self.labels.push(Labels::bins(name, &numbers));
        let values = numbers.iter().map(|number| number.clamp(-1e30, 1e30) as f32).collect();
        self.amounts.push(Amounts { name: name.to_owned(), values });
    }

    fn add_words(&mut self, column: &Column, had_words: bool) -> Result<()> {
        let texts = arrays::cast(&column.take(&Vec::from_iter(0..self.rows as u32))?, &DataType::LargeUtf8)?;
        let texts = texts.as_string::<i64>();
        if had_words || texts.iter().flatten().any(|text| text.trim().contains([' ', '|', ','])) {
            let words = texts.iter().map(|text| word_keys(text.unwrap_or_default()));
            self.labels.push(Labels::new(&column.name, Reading::Words, words));
        }
        Ok(())
    }

    /// Whole numbers are read both as ids and as quantities, and text both whole and by its words.
    /// A column of the `earlier` table is read as it was there, of which a few new rows could not tell.
    fn add(&mut self, column: &Column, earlier: &Self) -> Result<()> {
        let name = &column.name;
        let was_category = earlier.labels(name, Reading::Values).is_some();
        let is_only_amount = !was_category && (earlier.amounts(name).is_some() || column.holds_quantities());
        let kind = column.value_type();
        let rows = 0..self.rows;
        if column.item_type().is_some() {
            return self.add_lists(column);
        } else if time::is_instant(&kind) || (!was_category && column.holds_times()?) {
            let days = |instant: Option<i128>| instant.map_or(f64::NAN, |instant| instant as f64 / 86_400e9);
            self.add_amounts(&column.name, column.instants(rows)?.into_iter().map(days).collect());
            return Ok(());
        } else if kind.is_numeric() || is_only_amount {
            let numbers = column.numbers(rows)?;
            let are_whole =
                numbers.iter().all(|number| number.is_nan() || (number.fract() == 0.0 && number.abs() < 1e7));
            self.add_amounts(&column.name, numbers);
            if is_only_amount || (!are_whole && !kind.is_integer() && !was_category) {
                return Ok(());
            }
        } else if kind.is_string() {
            self.add_words(column, earlier.labels(name, Reading::Words).is_some())?;
        }
        let keys = keys_of(column)?.into_iter().map(|key| vec![key]);
        self.labels.push(Labels::new(&column.name, Reading::Values, keys));
        Ok(())
    }
}

impl Traits {
    /// `own` has the id of each row of the `columns`. All of them are among `ids`.
    pub fn read(
        ids: &Ids,
        own: &Column,
        columns: &[Column],
        earlier: Option<&Self>,
        job: &Job,
    ) -> Result<Self> {
        ensure!(
            (1..=MAX_COLUMNS).contains(&columns.len()),
            "a table of features must have from 1 to {MAX_COLUMNS} columns beside '{}'",
            own.name
        );
        let mut table = TraitTable { rows: own.rows(), ..TraitTable::default() };
        let earlier = earlier.map(|earlier| earlier.table.clone()).unwrap_or_default();
        columns.iter().try_for_each(|column| job.check().and_then(|()| table.add(column, &earlier)))?;
        let mut rows = vec![UNSEEN; ids.count()];
        for (row, position) in (0..).zip(ids.find(own, job)?) {
            rows[position as usize] = row;
        }
        Ok(Self { table: Arc::new(table), rows })
    }
}
