//! Training rows as covariate patterns: rows with the same features are one, with the totals of their labels.
//!
//! A log then gives the same patterns whether its rows are sorted, repeated or summed.

use rayon::prelude::*;

use super::outcomes::Outcome;
use super::picks::{FieldRows, Picks};
use super::plan::{Id, Plan};
use crate::archive::{Archive, Parts, sound};
use crate::data::Labelled;
use crate::error::Result;
use crate::features::{BLOCK, MAX_QUANTITY, Schema};
use crate::hash::combine;
use crate::memory::{ensure_room, with_capacity};
use crate::runtime::{Job, in_order, spans};
use crate::simd::vectorised;

impl FieldRows {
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
    /// Each field in the parts that it came in; in none, if it is left out.
    fields: Vec<Vec<FieldRows>>,
    /// The rows of each part.
    lengths: Vec<usize>,
    /// Of each row's features.
    hashes: Vec<u64>,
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
    pub fn new(fields: Vec<Option<FieldRows>>, hashes: Vec<u64>, outcomes: Vec<Outcome>) -> Self {
        Self {
            fields: fields.into_iter().map(Vec::from_iter).collect(),
            lengths: vec![hashes.len()],
            hashes,
            outcomes,
        }
    }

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
                fields.push(Some(field));
            }
            Ok(Self::new(fields, hashes, rows.map(outcome).collect()))
        }))?;
        let mut all =
            Self { hashes: with_capacity(rows)?, outcomes: with_capacity(rows)?, ..Self::default() };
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
        self.lengths.extend(other.lengths);
        self.hashes.extend(other.hashes);
        self.outcomes.extend(other.outcomes);
    }

    pub fn picks(&self, rows: &[u32]) -> Picks {
        Picks::new(&self.lengths, rows)
    }

    pub fn hashes_of(&self, rows: &[u32]) -> Vec<u64> {
        rows.iter().map(|&row| self.hashes[row as usize]).collect()
    }

    /// What `work` makes of the parts of each field, which are then freed.
    pub fn map_fields<T: Default + Send>(
        self,
        work: impl Fn(usize, &[FieldRows]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        drop((self.hashes, self.outcomes));
        let fields = self.fields.into_par_iter().with_max_len(1).enumerate();
        in_order(
            fields
                .map(|(field, parts)| if parts.is_empty() { Ok(T::default()) } else { work(field, &parts) }),
        )
    }

    /// By a sixteenth of the patterns.
    pub fn is_mostly_copies(&self) -> bool {
        let mut sample = Vec::from_iter(self.hashes.iter().filter(|&hash| hash % 16 == 0));
        let rows = sample.len();
        sample.sort_unstable();
        sample.dedup();
        2 * sample.len() <= rows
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
        let hashes = self.hashes_of(&rows);
        let picks = self.picks(&rows);
        Ok(Self::new(self.map_fields(|_, parts| picks.of(parts).map(Some))?, hashes, outcomes))
    }

    /// As arrays that each hold all the fields one after another.
    pub fn saved(&self) -> Result<Parts<'_>> {
        let all = self.picks(&Vec::from_iter(0..self.len() as u32));
        let mut ids = with_capacity(self.size())?;
        let mut values = Vec::new();
        let mut lengths = Vec::new();
        let mut are_plain = Vec::new();
        for parts in &self.fields {
            let field = all.of(parts)?;
            are_plain.push(u8::from(field.is_plain()));
            lengths.extend(field.starts.windows(2).map(|ends| (ends[1] - ends[0]) as u32));
            values.extend(field.values);
            ids.extend(field.ids);
        }
        let mut parts = Parts::default();
        parts.put("ids", ids);
        parts.put("values", values);
        parts.put("lengths", lengths);
        parts.put("are_plain", are_plain);
        parts.put("hashes", &self.hashes);
        parts.put::<f32>("outcomes", bytemuck::cast_slice(&self.outcomes));
        Ok(parts)
    }

    pub fn load(archive: &Archive, fields: usize) -> Result<Self> {
        let hashes: Vec<u64> = archive.take("hashes")?;
        let rows = hashes.len();
        let totals = archive.take_checked("outcomes", rows * Outcome::FLOATS, Outcome::is_sound_total)?;
        if rows == 0 {
            return Ok(Self::default());
        }
        let mut loaded = Vec::new();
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
            loaded.push(Some(field));
        }
        Ok(Self::new(loaded, hashes, bytemuck::cast_slice(&totals).to_vec()))
    }
}
