//! Telling when two tables write the same ids differently, as in `7` and `007`.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::Ids;
use crate::data::arrays;
use crate::error::{Result, ensure, invalid};

/// One or two ids may differ from others by just their case or their zeros, and truly be others.
const LEAST_RESPELT: usize = 3;

/// Some of a set of ids.
pub(super) struct Among<'a> {
    pub ids: &'a Ids,
    pub positions: Vec<u32>,
}

impl<'a> Among<'a> {
    pub fn those(ids: &'a Ids, is_wanted: impl Fn(u32) -> bool) -> Self {
        Self { ids, positions: (0..ids.count() as u32).filter(|&position| is_wanted(position)).collect() }
    }

    fn shown(&self, nth: usize) -> String {
        arrays::shown(&self.ids.values, self.positions[nth] as usize)
    }

    /// Each without its case, the spaces around it and its leading zeros; none if they are no text or numbers.
    fn simplified(&self) -> Result<Vec<String>> {
        let simplified =
            |text: &str| text.trim().trim_end_matches(".0").trim_start_matches('0').to_lowercase();
        let texts: Option<ArrayRef> =
            arrays::cast(&arrays::take(&self.ids.values, &self.positions)?, &DataType::LargeUtf8).ok();
        Ok(texts.iter().flat_map(|texts| texts.as_string::<i64>().iter().flatten().map(simplified)).collect())
    }
}

/// The ids of a table that the events lack, and those of the events that it lacks.
pub(super) struct Mismatch<'a> {
    /// "user" or "item".
    pub role: &'a str,
    pub table: &'a str,
    pub shared: usize,
    pub only_in_table: Among<'a>,
    pub only_in_events: Among<'a>,
}

impl Mismatch<'_> {
    /// Refuses a table that shares no id with the events, or whose other ids are mostly theirs, written otherwise.
    pub fn check(&self) -> Result<()> {
        const CURE: &str = "write the ids alike in both";
        let Self { role, table, only_in_table, only_in_events, .. } = self;
        let fewer = only_in_table.positions.len().min(only_in_events.positions.len());
        if fewer == 0 {
            return Ok(());
        }
        ensure!(
            self.shared > 0,
            "no {role} of {table} has events in training: it has ids like {}, and the events have {}; {CURE}",
            only_in_table.shown(0),
            only_in_events.shown(0)
        );
        if ![only_in_table, only_in_events].iter().any(|among| among.ids.values.data_type().is_string()) {
            return Ok(());
        }
        let places: HashMap<String, usize> = only_in_table.simplified()?.into_iter().zip(0..).collect();
        let theirs = only_in_events.simplified()?;
        let respelt =
            Vec::from_iter(theirs.iter().zip(0..).filter_map(|(id, nth)| Some((*places.get(id)?, nth))));
        match respelt[..] {
            [(in_table, in_events), ..] if respelt.len() >= LEAST_RESPELT.max(fewer / 2) => Err(invalid!(
                "{table} has the {role} {} where the events in training have {}, and so for {} {role}s; {CURE}",
                only_in_table.shown(in_table),
                only_in_events.shown(in_events),
                respelt.len()
            )),
            _ => Ok(()),
        }
    }
}
