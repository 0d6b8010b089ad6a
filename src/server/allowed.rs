//! The file of `--allow`: the only items that answers may have.

use std::collections::HashSet;
use std::path::Path;

use super::ids::Notation;
use crate::data::{Column, Key, arrays};
use crate::error::{Result, counted, ensure, invalid};
use crate::formats::csv::{CsvOptions, CsvRecord, sniff};
use crate::model::Model;
use crate::runtime::{self, Job};

/// The lines that tell the separator.
const HEAD_LINES: usize = 100;

pub struct AllowedItems {
    items: Column,
    keys: HashSet<Key>,
    /// For the log.
    pub summary: String,
}

/// The cells of the column with one of these names; or of the only column, whose first line may be an id.
fn cells(text: &str, names: [&str; 2]) -> Result<Vec<String>> {
    let head = String::from_iter(text.split_inclusive('\n').take(HEAD_LINES));
    let options = CsvOptions {
        separator: None,
        quote: Some('"'),
        escape: None,
        header: Some(false),
        names: None,
        skip: 0,
    };
    let layout = sniff(&head, &options)?;
    let layout = layout.ok_or_else(|| invalid!("it is empty; to allow nothing, leave its header in it"))?;
    let header = &layout.first_cells;
    let named = names.iter().find_map(|name| header.iter().position(|cell| cell.trim() == *name));
    ensure!(named.is_some() || header.len() == 1, "it has several columns, and none is named '{}'", names[0]);
    let records = layout.dialect.records(text, 0).filter(|record| !record.text.trim().is_empty());
    let cell = |record: CsvRecord| {
        let is_whole = record.cells.len() == header.len();
        ensure!(
            is_whole,
            "line {} has {} cells, and the first has {}",
            record.first_line,
            record.cells.len(),
            header.len()
        );
        Ok(record.cells[named.unwrap_or(0)].trim().to_owned())
    };
    records.skip(named.is_some().into()).map(cell).collect()
}

impl AllowedItems {
    fn read(path: &Path, model: &Model, job: &Job) -> Result<Self> {
        let model = model.recommender().map_err(|_| invalid!("--allow is for recommenders"))?;
        let notation = Notation::of(&model.data.items.values);
        let text =
            String::from_utf8(std::fs::read(path)?).map_err(|_| invalid!("it must be CSV, in UTF-8"))?;
        let cells = cells(text.trim_start_matches('\u{feff}'), [&model.columns.item.to_string(), "item"])?;
        let values = Vec::from_iter(cells.iter().map(|cell| notation.read_text(cell.as_bytes().into())));
        let mut items = Column::of_values("allow", &Vec::from_iter(&values))?;
        // Numbers are found more quickly than their text, in each request.
        if model.data.items.values.data_type().is_integer() {
            items = Column::of("allow", arrays::typed(items.chunks()[0].clone()));
        }
        let [count, known] = [items.rows(), model.data.items.known(&items, job)?.len()].map(counted);
        let summary =
            format!("allowing the {count} items of '{}', of which the model knows {known}", path.display());
        Ok(Self { keys: items.keys(0..items.rows())?.into_iter().collect(), items, summary })
    }

    pub fn open(path: &Path, model: &Model) -> Result<Self> {
        let read = runtime::run(1, &Job::default(), || true, |job| Self::read(path, model, job));
        read.map_err(|error| match error {
            error if error.is_lasting() => invalid!("cannot load '{}': {error}", path.display()),
            error => std::io::Error::other(format!("cannot load '{}': {error}", path.display())).into(),
        })
    }

    /// Those that a request allows too.
    pub fn among(&self, asked: Option<Column>) -> Result<Column> {
        let Some(asked) = asked else { return Ok(self.items.clone()) };
        let keys = (0..).zip(asked.keys(0..asked.rows())?);
        let rows = Vec::from_iter(keys.filter(|(_, key)| self.keys.contains(key)).map(|(row, _)| row));
        Ok(Column::of("allow", asked.take(&rows)?))
    }
}
