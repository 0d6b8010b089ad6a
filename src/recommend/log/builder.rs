//! Gathers a log of (user, item, value) events, batch by batch, into [`Interactions`].

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array, new_empty_array};
use arrow_schema::DataType;
use rayon::prelude::*;

use super::ids::{Ids, Side};
use super::interactions::Interactions;
use super::side_features::{SideFeatures, SideTable};
use super::timeline::{Event, Timeline, UserEvent};
use crate::data::{Column, Pair, Pairs, Scalar, Shape, Table, UNSEEN, Vocabulary, arrays, first_rows};
use crate::error::{Error, Result, counted, ensure, invalid};
use crate::memory::release;
use crate::runtime::{Job, Tasks, in_order, spans};
use crate::settings::Clock;

/// The rows that one thread reads at a time.
const PART: usize = 1 << 18;
const MAX_FEATURE_COLUMNS: usize = 1000;
/// Keeps sums of values, and the kernels' ratios of them, far inside the range of a float.
const MAX_VALUE: f64 = 1e15;

/// The users or the items so far, numbered in order of first appearance.
#[derive(Default)]
struct IdInterner {
    name: String,
    vocabulary: Vocabulary,
    /// For each batch, its new values and the type that they came in.
    values: Vec<ArrayRef>,
    types: Vec<DataType>,
}

/// Sorted ids, and the position of each interned id; [`UNSEEN`] if it has no event.
struct SortedIds {
    ids: Ids,
    positions: Vec<u32>,
}

impl IdInterner {
    fn add(&mut self, column: &Column, job: &Job) -> Result<Vec<u32>> {
        let known = self.vocabulary.keys().len();
        let ids = self.vocabulary.intern(column, 0..column.rows(), job)?;
        self.values.push(column.take(&first_rows(&ids, known))?);
        self.types.push(column.data_type.clone());
        self.name.clone_from(&column.name);
        Ok(ids)
    }

    fn missing(&self) -> u32 {
        self.vocabulary.find_one(Scalar::Missing).unwrap_or(UNSEEN)
    }

    /// Sorts those of the ids that the events name.
    fn sort(&self, events: impl Iterator<Item = u32>, textual: bool) -> Result<SortedIds> {
        let mut positions = vec![UNSEEN; self.vocabulary.keys().len()];
        events.for_each(|id| positions[id as usize] = 0);
        let active =
            Vec::from_iter((0..).zip(&positions).filter(|(_, place)| **place == 0).map(|(id, _)| id));
        let values = arrays::take(&arrays::joined(&self.values)?, &active)?;
        let values = if textual { arrays::typed(values) } else { values };
        let given_type = match &self.types[..] {
            [first, rest @ ..] if !textual && rest.iter().all(|kind| kind == first) => first.clone(),
            _ => values.data_type().clone(),
        };
        let (ids, sorted) = Ids::sorting(values, given_type)?;
        active.into_iter().zip(sorted).for_each(|(id, position)| positions[id as usize] = position);
        Ok(SortedIds { ids, positions })
    }

    /// Every row or column of a matrix is an id, even one with no entries.
    fn sort_as_matrix(&self, count: usize) -> Result<SortedIds> {
        let values = arrays::joined(&self.values)?;
        let numbers = Column::of(&self.name, values.clone()).numbers(0..values.len())?;
        let ids = Ids::of_sorted(Arc::new(Int64Array::from_iter_values(0..count as i64)), DataType::Int64);
        Ok(SortedIds { ids, positions: numbers.into_iter().map(|number| number as u32).collect() })
    }
}

/// The ids of a table of features, each of which must have one row.
fn distinct_ids(column: &Column, textual: bool, job: &Job) -> Result<SortedIds> {
    let mut interner = IdInterner::default();
    let ids = interner.add(column, job)?;
    let missing = interner.missing();
    for (row, &id) in ids.iter().enumerate() {
        if id == missing {
            return Err(column.refuse(row, "a row of features has no id; drop it"));
        } else if id as usize != row {
            let shown = arrays::shown(&column.take(&[row as u32])?, 0);
            return Err(column.refuse(row, format!("{shown} has two rows of features; keep one for each id")));
        }
    }
    interner.sort(ids.into_iter(), textual)
}

#[derive(Default)]
pub struct InteractionsBuilder {
    users: IdInterner,
    items: IdInterner,
    parts: Vec<Vec<Pair>>,
    /// The time of each pair of each part, if they have any.
    times: Vec<Vec<f64>>,
    clock: Option<Clock>,
    rows: usize,
    /// Rows dropped because an id was missing.
    anonymous: usize,
    has_values: bool,
}

impl InteractionsBuilder {
    /// Adds a table of users, items and perhaps values, with perhaps their times.
    pub fn add(&mut self, table: &Table, times: Option<&Column>, job: &Job) -> Result<()> {
        ensure!(matches!(table.columns.len(), 2 | 3), "expected users, items and perhaps values");
        if let Some(times) = times.filter(|times| times.rows() > 0) {
            ensure!(times.rows() == table.rows, "expected a time for each row");
            let clock = *self.clock.get_or_insert(times.clock());
            ensure!(
                clock == times.clock(),
                "column '{}' mixes dates with plain numbers; write them alike",
                times.name
            );
        }
        let moments = times.map(Column::moments).transpose()?;
        let users = self.users.add(&table.columns[0], job)?;
        let items = self.items.add(&table.columns[1], job)?;
        let no_user = self.users.missing();
        let no_item = self.items.missing();
        let parts = in_order(spans(0..table.rows, PART).into_par_iter().map(|rows| {
            job.check()?;
            let values = table.columns.get(2).map(|column| column.numbers(rows.clone())).transpose()?;
            let mut pairs = Vec::with_capacity(rows.len());
            let mut times = Vec::new();
            let mut anonymous = 0;
            for row in rows.clone() {
                let value = values.as_ref().map_or(1.0, |values| values[row - rows.start]);
                if users[row] == no_user || items[row] == no_item {
                    anonymous += 1;
                } else if !(0.0..=MAX_VALUE).contains(&value) {
                    return Err(refuse_value(&table.columns[2], row, value));
                } else if value as f32 > 0.0 {
                    pairs.push(Pair { row: users[row], column: items[row], value: value as f32 });
                    times.extend(moments.as_ref().map(|moments| moments[row]));
                }
            }
            Ok((pairs, times, anonymous))
        }))?;
        for (pairs, times, anonymous) in parts {
            self.times.push(times);
            self.parts.push(pairs);
            self.anonymous += anonymous;
        }
        self.rows += table.rows;
        self.has_values = table.columns.len() == 3;
        job.advance(table.rows);
        Ok(())
    }

    /// Sums repeated pairs. `textual` says that numbers among the ids were text in a file.
    /// `matrix` is the shape of their matrix, if the events are its entries.
    pub fn finish(mut self, textual: bool, matrix: Option<Shape>, job: &Job) -> Result<Interactions> {
        let events = || self.parts.iter().flatten();
        let (users, items) = match matrix {
            Some(shape) => (self.users.sort_as_matrix(shape.rows), self.items.sort_as_matrix(shape.columns)),
            None => rayon::join(
                || self.users.sort(events().map(|pair| pair.row), textual),
                || self.items.sort(events().map(|pair| pair.column), textual),
            ),
        };
        let [users, items] = [users?, items?];
        if self.anonymous > 0 {
            let count = counted(self.anonymous);
            job.warn(format!(
                "{count} rows with no '{}' or no '{}' were dropped",
                self.users.name, self.items.name
            ));
        }
        self.parts.par_iter_mut().run_each(|part| {
            for pair in part {
                pair.row = users.positions[pair.row as usize];
                pair.column = items.positions[pair.column as usize];
            }
        });
        let shape = Shape { rows: users.ids.count(), columns: items.ids.count() };
        let parts: Vec<&[Pair]> = self.parts.iter().map(Vec::as_slice).collect();
        let pairs = Pairs::collect(shape, &parts, |&part| part.iter().copied(), job)?;
        let events = self.parts.iter().flatten().zip(self.times.iter().flatten()).map(|(pair, &time)| {
            UserEvent { user: pair.row, event: Event { time, item: pair.column, value: pair.value } }
        });
        let timeline = self.clock.map(|clock| Timeline::collect(shape.rows, events, clock));
        let Self { rows, has_values, .. } = self;
        drop(self);
        release(size_of::<Pair>() * pairs.count());
        Ok(Interactions { users: users.ids, items: items.ids, pairs, timeline, rows, has_values })
    }
}

impl Interactions {
    /// From a table of users, items and perhaps values.
    pub fn of(table: &Table, job: &Job) -> Result<Self> {
        let mut events = InteractionsBuilder::default();
        events.add(table, None, job)?;
        events.finish(false, None, job)
    }

    /// With a table of side features, whose first column has the ids. Those with no events are added.
    /// Its columns are read as they were for the `earlier` log, to which this one will be added.
    pub fn with_features(
        &self,
        side: Side,
        table: &Table,
        textual: bool,
        earlier: Option<&Self>,
        job: &Job,
    ) -> Result<Self> {
        let (id, columns) =
            table.columns.split_first().ok_or_else(|| invalid!("expected a column of ids"))?;
        let SortedIds { mut ids, positions } = distinct_ids(id, textual, job)?;
        ensure!(
            (1..=MAX_FEATURE_COLUMNS).contains(&columns.len()),
            "a table of features must have from 1 to {MAX_FEATURE_COLUMNS} columns beside '{}'",
            id.name
        );
        let earlier = earlier.and_then(|earlier| Some(earlier.ids(side).features.as_ref()?.table.clone()));
        let table = SideTable::read(columns, table.rows, &earlier.unwrap_or_default(), job)?;
        ids.features = Some(SideFeatures::new(table, &positions, ids.count()));
        let no_ids = Ids::of_sorted(new_empty_array(&DataType::Int64), DataType::Int64);
        let (users, items) = match side {
            Side::Users => (ids, no_ids),
            Side::Items => (no_ids, ids),
        };
        let pairs = Pairs::from_rows(users.count(), items.count(), |_| Vec::new());
        let no_events = Self { users, items, pairs, timeline: None, rows: 0, has_values: true };
        Ok(self.plus(&no_events, job)?.0)
    }
}

fn refuse_value(column: &Column, row: usize, value: f64) -> Error {
    let found = if value.is_nan() { "missing (NaN)".to_owned() } else { format!("{value:?}") };
    let sign = if value < 0.0 { ", which is negative" } else { "" };
    let filter = format!("\"{} > 0\"", column.name);
    column.refuse(
        row,
        format!(
            "the value is {found}{sign}, and must be from 0 to {MAX_VALUE:e}; filter such rows out, as with \
             where={filter} in manyhot.read or --where {filter} on the command line"
        ),
    )
}
