//! Gathers a log of (user, item, value) events, batch by batch, into [`Pairs`].

use rayon::prelude::*;

use super::pairs::Entry;
use super::{Column, Pairs, Table, UNSEEN, Vocabulary, first_rows};
use crate::error::{Result, ensure};
use crate::memory::release;
use crate::runtime::{Job, in_order, spans};

const PART: usize = 1 << 18;
/// Keeps sums of values, and the kernels' ratios of them, far inside the range of a float.
const MAX_VALUE: f64 = 1e15;

#[derive(Default)]
pub struct Events {
    ids: [Vocabulary; 2],
    parts: Vec<Vec<Entry>>,
    /// Rows dropped because an id was missing.
    pub anonymous: usize,
}

impl Events {
    /// Adds a table of users, items and perhaps values. Returns, for the users and for the items,
    /// the rows that bring a new id; ids are numbered in that order.
    pub fn add(&mut self, table: &Table, job: &Job) -> Result<[Vec<u32>; 2]> {
        ensure!(matches!(table.columns.len(), 2 | 3), "expected users, items and perhaps values");
        let mut side = |side: usize| -> Result<_> {
            let vocabulary = &mut self.ids[side];
            let known = vocabulary.keys().len();
            let ids = vocabulary.intern(&table.columns[side], 0..table.rows, job)?;
            let missing = vocabulary.find_one(super::Scalar::Missing).unwrap_or(UNSEEN);
            Ok((first_rows(&ids, known), ids, missing))
        };
        let ((new_users, users, no_user), (new_items, items, no_item)) = (side(0)?, side(1)?);
        let parts = in_order(spans(0..table.rows, PART).into_par_iter().map(|rows| {
            let values = table.columns.get(2).map(|column| column.numbers(rows.clone())).transpose()?;
            let (mut entries, mut anonymous) = (Vec::with_capacity(rows.len()), 0);
            for row in rows.clone() {
                let value = values.as_ref().map_or(1.0, |values| values[row - rows.start]);
                if users[row] == no_user || items[row] == no_item {
                    anonymous += 1;
                } else if !(0.0..=MAX_VALUE).contains(&value) {
                    return Err(refuse_value(&table.columns[2], row, value));
                } else if value as f32 > 0.0 {
                    entries.push((users[row], items[row], value as f32));
                }
            }
            Ok((entries, anonymous))
        }))?;
        for (entries, anonymous) in parts {
            self.parts.push(entries);
            self.anonymous += anonymous;
        }
        job.advance(table.rows);
        Ok([new_users, new_items])
    }

    /// For the users and for the items, whether each id has any event.
    pub fn active(&self) -> [Vec<bool>; 2] {
        let [mut users, mut items] = self.ids.each_ref().map(|ids| vec![false; ids.keys().len()]);
        for &(user, item, _) in self.parts.iter().flatten() {
            (users[user as usize], items[item as usize]) = (true, true);
        }
        [users, items]
    }

    /// The summed pairs, with each id at the position given for it; [`UNSEEN`] drops its events.
    pub fn into_pairs(mut self, positions: [&[u32]; 2], shape: (usize, usize), job: &Job) -> Result<Pairs> {
        ensure!(
            (0..2).all(|side| positions[side].len() == self.ids[side].keys().len()),
            "an id has no position"
        );
        self.parts.par_iter_mut().for_each(|part| {
            part.retain_mut(|(user, item, _)| {
                (*user, *item) = (positions[0][*user as usize], positions[1][*item as usize]);
                *user != UNSEEN && *item != UNSEEN
            })
        });
        let parts: Vec<&[Entry]> = self.parts.iter().map(Vec::as_slice).collect();
        let pairs = Pairs::collect(shape, &parts, |&part| part.iter().copied(), job)?;
        drop(self);
        release(size_of::<Entry>() * pairs.values.len());
        Ok(pairs)
    }
}

fn refuse_value(column: &Column, row: usize, value: f64) -> crate::error::Error {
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
