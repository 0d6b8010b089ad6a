//! Gathers a log of (user, item, value) events, batch by batch, into [`Interactions`].

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_schema::DataType;
use rayon::prelude::*;

use super::ids::{Ids, Side};
use super::interactions::Interactions;
use super::kinds::{Aims, kind_of};
use super::sequences::{MAX_VALUE, Sequences, Step, StepLayout, UserStep};
use super::side_features::{SideFeatures, SideTable};
use super::timeline::{Event, Timeline, UserEvent};
use crate::data::key::MISSING;
use crate::data::{Column, Pair, Pairs, Scalar, Shape, Table, UNSEEN, Vocabulary, arrays, first_rows};
use crate::error::{Error, Result, counted, ensure, invalid};
use crate::memory::release;
use crate::runtime::{Job, Tasks, in_order, join, spans};

/// The rows that one thread reads at a time.
const PART: usize = 1 << 18;
const MAX_FEATURE_COLUMNS: usize = 1000;
/// In a message.
const KINDS_LISTED: usize = 12;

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

/// The columns that events may have beside their users, items and values.
#[derive(Clone, Copy, Default)]
pub struct EventDetails<'a> {
    pub times: Option<&'a Column>,
    pub sessions: Option<&'a Column>,
    pub kinds: Option<&'a Column>,
}

/// The events of some rows: as steps if their order is kept, and else as pairs, with any times.
#[derive(Default)]
struct Part {
    pairs: Vec<Pair>,
    times: Vec<f64>,
    steps: Vec<UserStep>,
    /// Rows dropped because an id was missing.
    dropped: usize,
}

#[derive(Default)]
pub struct InteractionsBuilder {
    users: IdInterner,
    items: IdInterner,
    kinds: IdInterner,
    parts: Vec<Part>,
    keeps_order: bool,
    layout: StepLayout,
    /// The values of `wanted` and `unwanted`, which must occur among the kinds.
    expected_kinds: [Option<Column>; 2],
    rows: usize,
    has_values: bool,
}

impl InteractionsBuilder {
    /// One that keeps the order of the events, as sessions and kinds need.
    pub fn in_order(aims: Aims) -> Self {
        Self { keeps_order: true, layout: StepLayout { aims, ..StepLayout::default() }, ..Self::default() }
    }

    /// Likewise for a first fit, whose events should have the kinds that are named.
    pub fn aiming_for(wanted: Option<&Column>, unwanted: Option<&Column>) -> Result<Self> {
        let expected_kinds = [wanted.cloned(), unwanted.cloned()];
        Ok(Self { expected_kinds, ..Self::in_order(Aims::new(wanted, unwanted)?) })
    }

    /// Adds a table of users, items and perhaps values.
    pub fn add(&mut self, table: &Table, details: EventDetails, job: &Job) -> Result<()> {
        let EventDetails { times, sessions, kinds } = details;
        ensure!(matches!(table.columns.len(), 2 | 3), "expected users, items and perhaps values");
        for column in [times, sessions, kinds].into_iter().flatten() {
            ensure!(column.rows() == table.rows, "expected a value of '{}' for each row", column.name);
        }
        ensure!(
            self.keeps_order || sessions.or(kinds).is_none(),
            "sessions and kinds need the events' order"
        );
        if let Some(times) = times.filter(|times| times.rows() > 0) {
            let clock = *self.layout.clock.get_or_insert(times.clock());
            ensure!(
                clock == times.clock(),
                "column '{}' mixes dates with plain numbers; write them alike",
                times.name
            );
        }
        self.layout.has_sessions = sessions.is_some();
        self.layout.has_kinds = kinds.is_some();
        let moments = times.map(Column::moments).transpose()?;
        let (users, items) =
            join(|| self.users.add(&table.columns[0], job), || self.items.add(&table.columns[1], job));
        let [users, items] = [users?, items?];
        kinds.map(|kinds| self.kinds.add(kinds, job)).transpose()?;
        let no_user = self.users.missing();
        let no_item = self.items.missing();
        let aims = &self.layout.aims;
        let parts = in_order(spans(0..table.rows, PART).into_par_iter().map(|rows| {
            job.check()?;
            let values = table.columns.get(2).map(|column| column.numbers(rows.clone())).transpose()?;
            let keys = |column: Option<&Column>| column.map(|column| column.keys(rows.clone())).transpose();
            let [sessions, kinds] = [keys(sessions)?, keys(kinds)?];
            let mut part = Part::default();
            for (place, row) in rows.clone().enumerate() {
                let session = sessions.as_ref().map(|sessions| sessions[place]);
                let kind = kinds.as_ref().map_or(aims.default_kind(), |kinds| kind_of(kinds[place]));
                // A return often has a negative amount. It only counts against.
                let values = values.as_ref().filter(|_| !aims.is_unwanted(kind));
                let value = values.map_or(1.0, |values| values[place]);
                let user = if users[row] == no_user { UNSEEN } else { users[row] };
                let time = moments.as_ref().map(|moments| moments[row]);
                if items[row] == no_item || (user == UNSEEN && session.is_none_or(|key| key == MISSING)) {
                    part.dropped += 1;
                } else if !(0.0..=MAX_VALUE).contains(&value) {
                    return Err(refuse_value(&table.columns[2], row, value));
                } else if value as f32 > 0.0 && self.keeps_order {
                    let step = Step {
                        time: time.unwrap_or((self.rows + row) as f64),
                        session: session.unwrap_or_default(),
                        item: items[row],
                        value: value as f32,
                        kind,
                        row: (self.rows + row) as u32,
                    };
                    part.steps.push(UserStep { user, step });
                } else if value as f32 > 0.0 {
                    part.pairs.push(Pair { row: user, column: items[row], value: value as f32 });
                    part.times.extend(time);
                }
            }
            part.pairs.shrink_to_fit();
            Ok(part)
        }))?;
        self.parts.extend(parts);
        self.rows += table.rows;
        self.has_values = table.columns.len() == 3;
        job.advance(table.rows);
        Ok(())
    }

    /// A kind that is named and never occurs is most likely misspelt. With no wanted event, nothing can be learned.
    fn check_kinds(&self, job: &Job) -> Result<()> {
        for (named, argument) in self.expected_kinds.iter().zip(["wanted", "unwanted"]) {
            let Some(named) = named.as_ref().filter(|_| self.rows > 0) else { continue };
            ensure!(self.layout.has_kinds, "{argument} needs the column of kinds; name it in kind=");
            let found = self.kinds.vocabulary.find_all(named, job)?;
            let absent = Vec::from_iter((0..found.len() as u32).filter(|&row| found[row as usize] == UNSEEN));
            if !absent.is_empty() {
                let message = format!(
                    "{argument} names {}, which column '{}' never has; it has {}",
                    arrays::listed(&named.take(&absent)?, KINDS_LISTED),
                    self.kinds.name,
                    arrays::listed(&arrays::joined(&self.kinds.values)?, KINDS_LISTED)
                );
                ensure!(argument == "unwanted" || absent.len() < found.len(), "{message}");
                job.warn(message);
            }
        }
        Ok(())
    }

    /// The same check, for events that were read elsewhere and have these `kinds`.
    pub fn check_kinds_among(mut self, kinds: &Column, job: &Job) -> Result<()> {
        self.kinds.add(kinds, job)?;
        self.layout.has_kinds = true;
        self.rows = kinds.rows();
        self.check_kinds(job)
    }

    /// The user, or the item, of each event that has one.
    fn ids_of_events(&self, side: Side) -> impl Iterator<Item = u32> {
        let pairs = self.parts.iter().flat_map(|part| &part.pairs);
        let steps = self.parts.iter().flat_map(|part| &part.steps);
        let of_steps = steps.map(move |each| side.pick(each.user, each.step.item)).filter(|&id| id != UNSEEN);
        pairs.map(move |pair| side.pick(pair.row, pair.column)).chain(of_steps)
    }

    /// Sums repeated pairs. `textual` says that numbers among the ids were text in a file.
    /// `matrix` is the shape of their matrix, if the events are its entries.
    pub fn finish(mut self, textual: bool, matrix: Option<Shape>, job: &Job) -> Result<Interactions> {
        self.check_kinds(job)?;
        let (users, items) = match matrix {
            Some(shape) => (self.users.sort_as_matrix(shape.rows), self.items.sort_as_matrix(shape.columns)),
            None => join(
                || self.users.sort(self.ids_of_events(Side::Users), textual),
                || self.items.sort(self.ids_of_events(Side::Items), textual),
            ),
        };
        let [users, items] = [users?, items?];
        let dropped = self.parts.iter().map(|part| part.dropped).sum();
        if dropped > 0 {
            let count = counted(dropped);
            job.warn(format!(
                "{count} rows with no '{}' or no '{}' were dropped",
                self.users.name, self.items.name
            ));
        }
        self.parts.par_iter_mut().run_each(|part| {
            for pair in &mut part.pairs {
                pair.row = users.positions[pair.row as usize];
                pair.column = items.positions[pair.column as usize];
            }
            for UserStep { user, step } in &mut part.steps {
                *user = users.positions.get(*user as usize).copied().unwrap_or(UNSEEN);
                step.item = items.positions[step.item as usize];
            }
        });
        let shape = Shape { rows: users.ids.count(), columns: items.ids.count() };
        let Self { rows, has_values, .. } = self;
        if self.keeps_order {
            let steps = self.parts.iter().flat_map(|part| part.steps.iter().copied());
            let sequences = Sequences::collect(shape.rows, steps, self.layout.clone())?;
            drop(self);
            return Interactions::of_sequences(users.ids, items.ids, sequences, rows, has_values);
        }
        let parts: Vec<&[Pair]> = self.parts.iter().map(|part| &part.pairs[..]).collect();
        let pairs = Pairs::collect(shape, &parts, |&part| part.iter().copied(), job)?;
        let events =
            self.parts.iter().flat_map(|part| part.pairs.iter().zip(&part.times)).map(|(pair, &time)| {
                UserEvent { user: pair.row, event: Event { time, item: pair.column, value: pair.value } }
            });
        let timeline =
            self.layout.clock.map(|clock| Timeline::collect(shape.rows, events, clock)).transpose()?;
        drop(self);
        release(size_of::<Pair>() * pairs.count());
        Ok(Interactions { rows, has_values, ..Interactions::of_pairs(users.ids, items.ids, pairs, timeline) })
    }
}

impl Interactions {
    /// From a table of users, items and perhaps values, whose rows are in order.
    pub fn of(table: &Table, job: &Job) -> Result<Self> {
        let mut events = InteractionsBuilder::in_order(Aims::default());
        events.add(table, EventDetails::default(), job)?;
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
        let no_events = match side {
            Side::Users => Self::without_events(ids, Ids::none()),
            Side::Items => Self::without_events(Ids::none(), ids),
        };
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
