//! Training rows as covariate patterns: rows with the same features are one, with the totals of their labels.
//!
//! A log then gives the same patterns whether its rows are sorted, repeated or summed.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use super::outcomes::Outcome;
use super::plan::{Id, Plan};
use crate::archive::{Archive, Parts, sound};
use crate::data::Labelled;
use crate::error::Result;
use crate::features::{BLOCK, Cells, MAX_QUANTITY, Schema};
use crate::hash::combine;
use crate::memory::{ensure_room, with_capacity};
use crate::runtime::{Job, in_order, spans};
use crate::simd::vectorised;

/// One field of some rows.
#[derive(Clone, Default)]
pub struct FieldRows {
    pub ids: Vec<Id>,
    /// Both are empty if the field is plain: if each row has one id, of value 1.
    pub values: Vec<f32>,
    pub starts: Vec<usize>,
}

impl FieldRows {
    fn of(cells: Cells, rows: usize) -> Self {
        let Cells { keys, mut values, ends } = cells;
        let ids = keys.keys;
        let are_single = ends.iter().copied().eq(1..=ends.len() as u32);
        if are_single && values.iter().all(|&value| value == 1.0) {
            return Self { ids, ..Self::default() };
        }
        values.resize(ids.len(), 1.0);
        let end = |row: usize| ends.get(row).map_or(row + 1, |&end| end as usize);
        Self { ids, values, starts: std::iter::once(0).chain((0..rows).map(end)).collect() }
    }

    pub fn is_plain(&self) -> bool {
        self.starts.is_empty()
    }

    fn rows(&self) -> usize {
        if self.is_plain() { self.ids.len() } else { self.starts.len() - 1 }
    }

    fn span(&self, rows: Range<usize>) -> Range<usize> {
        if self.is_plain() { rows } else { self.starts[rows.start]..self.starts[rows.end] }
    }

    fn with_starts() -> Self {
        Self { starts: vec![0], ..Self::default() }
    }

    /// Appends some rows of another. This one may be plain only if that is.
    fn push(&mut self, other: &Self, rows: Range<usize>) {
        if !self.is_plain() {
            let first = other.span(rows.clone()).start;
            let base = self.ids.len();
            self.starts.extend(rows.clone().map(|row| base + other.span(row..row + 1).end - first));
            self.values.extend(other.span(rows.clone()).map(|at| *other.values.get(at).unwrap_or(&1.0)));
        }
        self.ids.extend_from_slice(&other.ids[other.span(rows)]);
    }

    fn joined(parts: &[Self]) -> Result<Cow<'_, Self>> {
        if let [only] = parts {
            return Ok(Cow::Borrowed(only));
        }
        let mut all = if parts.iter().all(Self::is_plain) { Self::default() } else { Self::with_starts() };
        all.ids = with_capacity(parts.iter().map(|part| part.ids.len()).sum())?;
        parts.iter().for_each(|part| all.push(part, 0..part.rows()));
        Ok(Cow::Owned(all))
    }

    pub fn picked(&self, rows: &[u32]) -> Self {
        if self.is_plain() {
            return Self { ids: rows.iter().map(|&row| self.ids[row as usize]).collect(), ..Self::default() };
        }
        let mut picked = Self::with_starts();
        rows.iter().for_each(|&row| picked.push(self, row as usize..row as usize + 1));
        picked
    }

    /// Adds this field's part to each row's hash. The order of a list does not matter.
    fn add_to(&self, field: usize, hashes: &mut [u64]) {
        if self.is_plain() {
            return vectorised!(_ => for (hash, &id) in hashes.iter_mut().zip(&self.ids) {
                *hash = hash.wrapping_add(combine(field as u64, id));
            });
        }
        for (row, hash) in hashes.iter_mut().enumerate() {
            for at in self.span(row..row + 1) {
                let of_id = combine(field as u64, self.ids[at]);
                let value = self.values[at];
                *hash = hash.wrapping_add(if value == 1.0 {
                    of_id
                } else {
                    combine(of_id, value.to_bits().into())
                });
            }
        }
    }
}

/// Rows, of which several may still have the same pattern.
#[derive(Clone, Default)]
pub struct Patterns {
    /// Each field in the parts that it came in.
    fields: Vec<Vec<FieldRows>>,
    /// Of each row's features.
    pub hashes: Vec<u64>,
    outcomes: Vec<Outcome>,
}

/// The distinct patterns that have any weight, by rising hash.
#[derive(Default)]
pub struct Distinct {
    /// A row that has each of them.
    pub rows: Vec<u32>,
    pub outcomes: Vec<Outcome>,
}

impl Patterns {
    /// A row that is not `chosen` gets no weight.
    pub fn of(
        plan: &Plan,
        schema: &Schema,
        input: &Labelled<f32>,
        chosen: impl Fn(usize) -> bool + Sync,
        job: &Job,
    ) -> Result<Self> {
        let rows = input.table.rows;
        let bytes = rows as f64 * (size_of::<Id>() * plan.fields.len() + 4 * size_of::<Outcome>()) as f64;
        ensure_room(bytes, &format!("{rows} rows"), "pass fewer, or files")?;
        let blocks = in_order(spans(0..rows, BLOCK).into_par_iter().map(|rows| {
            job.check()?;
            let outcome = |row: usize| {
                Outcome::of_row(
                    input.labels[row],
                    input.weights.get(row).unwrap_or(&1.0) * f32::from(chosen(row)),
                )
            };
            let mut hashes = vec![0; rows.len()];
            let mut fields = Vec::new();
            for (place, cells) in schema.extract(&input.table, rows.clone())?.into_iter().enumerate() {
                let mut field = FieldRows::of(cells, rows.len());
                plan.number(place, &mut field.ids);
                field.add_to(place, &mut hashes);
                fields.push(vec![field]);
            }
            Ok(Self { fields, hashes, outcomes: rows.map(outcome).collect() })
        }))?;
        let mut all =
            Self { hashes: with_capacity(rows)?, outcomes: with_capacity(rows)?, fields: Vec::new() };
        blocks.into_iter().for_each(|block| all.append(block));
        Ok(all)
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub fn weight(&self) -> f64 {
        self.outcomes.iter().flat_map(|outcome| outcome.weights()).sum()
    }

    /// The ids of all the fields and rows.
    pub fn size(&self) -> usize {
        self.fields.iter().flatten().map(|part| part.ids.len()).sum()
    }

    pub fn append(&mut self, other: Self) {
        if self.fields.is_empty() && self.hashes.capacity() == 0 {
            *self = other;
            return;
        }
        self.fields.resize_with(self.fields.len().max(other.fields.len()), Vec::new);
        self.fields.iter_mut().zip(other.fields).for_each(|(own, parts)| own.extend(parts));
        self.hashes.extend(other.hashes);
        self.outcomes.extend(other.outcomes);
    }

    /// What `work` makes of each whole field, which is then freed.
    pub fn map_fields<T: Send>(self, work: impl Fn(usize, &FieldRows) -> Result<T> + Sync) -> Result<Vec<T>> {
        drop((self.hashes, self.outcomes));
        let fields = self.fields.into_par_iter().with_max_len(1).enumerate();
        in_order(fields.map(|(field, parts)| work(field, &*FieldRows::joined(&parts)?)))
    }

    pub fn is_mostly_copies(&self) -> bool {
        let mut hashes = self.hashes.clone();
        hashes.sort_unstable();
        hashes.dedup();
        2 * hashes.len() <= self.len()
    }

    pub fn distinct(&self) -> Result<Distinct> {
        let mut order: Vec<(u64, u32)> = with_capacity(self.len())?;
        order.extend(self.hashes.iter().copied().zip(0..));
        order.retain(|&(_, row)| self.outcomes[row as usize].has_weight());
        order.par_sort_unstable();
        let outcome =
            |rows: &[(u64, u32)]| Outcome::sum(rows.iter().map(|&(_, row)| self.outcomes[row as usize]));
        let alike = order.par_chunk_by(|a, b| a.0 == b.0);
        ensure_room(64.0 * order.len() as f64, &format!("{} rows", order.len()), "pass fewer, or files")?;
        let (rows, outcomes) = alike.map(|rows| (rows[0].1, outcome(rows))).unzip();
        Ok(Distinct { rows, outcomes })
    }

    /// One row for each distinct pattern, by rising hash.
    pub fn merged(self) -> Result<Self> {
        let Distinct { rows, outcomes } = self.distinct()?;
        let hashes = rows.iter().map(|&row| self.hashes[row as usize]).collect();
        Ok(Self { fields: self.map_fields(|_, field| Ok(vec![field.picked(&rows)]))?, hashes, outcomes })
    }

    /// Some of the rows, as arrays that each hold all the fields one after another.
    pub fn saved(&self, rows: Range<usize>) -> Result<Parts<'_>> {
        let mut ids = Vec::with_capacity(rows.len() * self.fields.len());
        let mut values = Vec::new();
        let mut lengths = Vec::new();
        let mut are_plain = Vec::new();
        for parts in &self.fields {
            let field = FieldRows::joined(parts)?;
            ids.extend_from_slice(&field.ids[field.span(rows.clone())]);
            are_plain.push(u8::from(field.is_plain()));
            if !field.is_plain() {
                values.extend_from_slice(&field.values[field.span(rows.clone())]);
                lengths.extend(rows.clone().map(|row| field.span(row..row + 1).len() as u32));
            }
        }
        let mut parts = Parts::default();
        parts.put("ids", ids);
        parts.put("values", values);
        parts.put("lengths", lengths);
        parts.put("are_plain", are_plain);
        parts.put("hashes", &self.hashes[rows.clone()]);
        parts.put::<f32>("outcomes", bytemuck::cast_slice(&self.outcomes[rows]));
        Ok(parts)
    }

    pub fn load(archive: &Archive, fields: usize) -> Result<Self> {
        let hashes: Vec<u64> = archive.take("hashes")?;
        let rows = hashes.len();
        let totals = archive.take_checked("outcomes", rows * Outcome::FLOATS, Outcome::is_sound_total)?;
        let mut loaded =
            Self { fields: Vec::new(), hashes, outcomes: bytemuck::cast_slice(&totals).to_vec() };
        if rows == 0 {
            return Ok(loaded);
        }
        let [mut ids, mut values, mut lengths] = [0; 3];
        for is_plain in archive.take_checked("are_plain", fields, |flag: u8| flag <= 1)? {
            let mut field = FieldRows::default();
            if is_plain == 0 {
                field.starts.push(0);
                for length in archive.take_part::<u32>("lengths", lengths, rows, |_| true)? {
                    field.starts.push(field.starts[field.starts.len() - 1] + length as usize);
                }
                sound("lengths", values + field.starts[rows] <= archive.length::<f32>("values")?)?;
                let is_tame = |value: f32| value.abs() <= MAX_QUANTITY;
                field.values = archive.take_part("values", values, field.starts[rows], is_tame)?;
                lengths += rows;
                values += field.values.len();
            }
            field.ids = archive.take_part("ids", ids, field.span(0..rows).len(), |_| true)?;
            ids += field.ids.len();
            loaded.fields.push(vec![field]);
        }
        Ok(loaded)
    }
}
