//! Observations field by field, in random order.

use std::ops::Range;

use super::blocks::{Block, Coded, Features, Lists, Part, Reading, extended};
use super::observations::Observation;
use super::patterns::Patterns;
use super::picks::{FieldRows, Picks};
use super::plan::{Id, Plan};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::loss::{Loss, MeanLoss};
use crate::memory::{ensure_room, release, with_capacity};
use crate::runtime::Job;
use crate::simd::{LANES, vectorised};

#[derive(Default)]
struct Column {
    /// The bits of each amount, or the place of each id in `ids`.
    codes: Vec<u32>,
    /// In order of first appearance; none for amounts.
    ids: Vec<Id>,
    /// Both are empty if the field is plain.
    values: Vec<f32>,
    starts: Vec<usize>,
}

impl Column {
    fn of(parts: &[FieldRows], picks: &Picks, is_amount: bool, job: &Job) -> Result<Self> {
        job.check()?;
        let rows = picks.places.len();
        let mut interner = Interner::default();
        let mut column = Self::default();
        if !parts.iter().all(FieldRows::is_plain) {
            let FieldRows { ids, values, starts } = picks.of(parts)?;
            let amounts = || Ok(ids.iter().map(|&id| id as u32).collect());
            let codes = if is_amount { amounts() } else { interner.intern_slice(&ids, job) }?;
            column = Self { codes, values, starts, ..column };
        } else if is_amount {
            column.codes = picks.in_order(&picks.by_part(parts, |id| id as u32)?, 0..rows);
        } else {
            let by_part = picks.by_part(parts, |id| id)?;
            column.codes = interner.intern(rows, job, |rows| Ok(picks.in_order(&by_part, rows)))?;
        }
        Ok(Self { ids: interner.into_keys(), ..column })
    }

    /// The groups of a plain field of ids in the first `rows`, which are numbered already.
    fn coded(&self, rows: usize) -> Result<Coded> {
        let mut codes = with_capacity(rows.next_multiple_of(LANES))?;
        codes.extend_from_slice(&self.codes[..rows]);
        let groups = codes.iter().max().map_or(0, |&last| last as usize + 1);
        codes.resize(rows.next_multiple_of(LANES), 0);
        Ok(Coded { codes, keys: self.ids[..groups].iter().map(|&id| extended(0, id)).collect(), lists: None })
    }
}

#[derive(Default)]
pub struct Columns {
    fields: Vec<Column>,
    /// Each observation's weight in the negative class, and in the positive one.
    pub weights: [Vec<f32>; 2],
    pub events: Vec<f32>,
    /// What turns those weights back into the ones that were given.
    units: [f64; 2],
}

impl Features for Columns {
    fn rows(&self) -> usize {
        self.events.len()
    }

    fn is_plain(&self, field: usize) -> bool {
        self.fields[field].starts.is_empty()
    }

    #[inline(always)]
    fn span(&self, row: usize, field: usize) -> Range<usize> {
        let starts = &self.fields[field].starts;
        if starts.is_empty() { row..row + 1 } else { starts[row]..starts[row + 1] }
    }

    #[inline(always)]
    fn id(&self, field: usize, at: usize) -> Id {
        let Column { codes, ids, .. } = &self.fields[field];
        ids.get(codes[at] as usize).copied().unwrap_or(codes[at].into())
    }

    #[inline(always)]
    fn value(&self, field: usize, at: usize) -> f32 {
        *self.fields[field].values.get(at).unwrap_or(&1.0)
    }
}

impl Columns {
    /// The columns of each of some lists of observations.
    pub fn of<const N: usize>(
        plan: &Plan,
        patterns: Patterns,
        lists: [&[Observation]; N],
        units: [f64; 2],
        job: &Job,
    ) -> Result<[Self; N]> {
        let count: usize = lists.iter().map(|list| list.len()).sum();
        let bytes = 16.0 * count as f64 * plan.fields.len() as f64;
        ensure_room(bytes, &format!("{count} rows"), "pass fewer, or files")?;
        let picks =
            lists.map(|list| patterns.picks(&Vec::from_iter(list.iter().map(|observation| observation.row))));
        let freed = patterns.size() * size_of::<Id>();
        let by_field = patterns.map_fields(|place, parts| {
            let is_amount = plan.fields[place].kind.is_amount();
            picks.iter().map(|picks| Column::of(parts, picks, is_amount, job)).collect::<Result<Vec<_>>>()
        })?;
        release(freed);
        let mut all = lists.map(|list| Self {
            fields: Vec::new(),
            weights: [0, 1].map(|class| list.iter().map(|observation| observation.weights[class]).collect()),
            events: list.iter().map(|observation| observation.events).collect(),
            units,
        });
        for mut field in by_field {
            field.resize_with(N, Column::default);
            all.iter_mut().zip(field).for_each(|(columns, column)| columns.fields.push(column));
        }
        Ok(all)
    }

    /// The log loss of the observations, by the weights that were given.
    pub fn loss(&self, logits: &[f32]) -> MeanLoss {
        let mut loss = MeanLoss::default();
        for (label, (weights, unit)) in [0.0, 1.0].into_iter().zip(self.weights.iter().zip(self.units)) {
            let mut of_class = MeanLoss::default();
            Loss::Logistic.add_rows(&mut of_class, logits, &vec![label; logits.len()], weights);
            loss += MeanLoss { sum: of_class.sum * unit, weight: of_class.weight * unit };
        }
        loss
    }
}

impl Block {
    fn plain_keys(&self, columns: &Columns, rows: Range<usize>) -> Vec<Key> {
        let mut keys = vec![0; rows.len()];
        for part in &self.0 {
            let Column { codes, ids, .. } = &columns.fields[part.field];
            let each = keys.iter_mut().zip(&codes[rows.clone()]);
            match part.reading {
                Reading::Ids(_) => vectorised!(_ => for (key, &code) in each {
                *key = extended(*key, ids.get(code as usize).copied().unwrap_or(code.into()));
                               }),
                Reading::Bins(_) | Reading::Nearest(_) => {
                    each.for_each(|(key, &code)| *key = extended(*key, part.id(code.into())))
                }
            }
        }
        keys
    }

    /// Numbers the groups of the first `rows`.
    pub fn coded(&self, columns: &Columns, rows: usize, job: &Job) -> Result<Coded> {
        let mut interner = Interner::default();
        if let [Part { field, reading: Reading::Ids(_) }] = self.0[..]
            && self.is_plain(columns)
            && !columns.fields[field].ids.is_empty()
        {
            return columns.fields[field].coded(rows);
        } else if self.is_plain(columns) {
            let mut codes = interner.intern(rows, job, |rows| Ok(self.plain_keys(columns, rows)))?;
            codes.reserve_exact(rows.next_multiple_of(LANES) - rows);
            codes.resize(rows.next_multiple_of(LANES), 0);
            return Ok(Coded { codes, keys: interner.into_keys(), lists: None });
        }
        self.check(columns, rows)?;
        let mut keys = Vec::new();
        let mut lists = Lists { starts: vec![0], values: Vec::new() };
        for row in 0..rows {
            self.each_key(columns, row, |key, value| {
                keys.push(key);
                lists.values.push(value);
            });
            lists.starts.push(keys.len());
        }
        Ok(Coded {
            codes: interner.intern_slice(&keys, job)?,
            keys: interner.into_keys(),
            lists: Some(lists),
        })
    }
}
