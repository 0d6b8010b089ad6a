//! Some rows of a field, in a new order.

use std::ops::Range;

use rayon::prelude::*;

use super::plan::Id;
use crate::error::Result;
use crate::features::FieldFeatures;
use crate::memory::with_capacity;
use crate::partition::rows_by_group;
use crate::simd::prefetch_all;

/// One field of some rows.
#[derive(Clone, Default)]
pub struct FieldRows {
    pub ids: Vec<Id>,
    /// Both are empty if the field is plain: if each row has one id, of value 1.
    pub values: Vec<f32>,
    pub starts: Vec<usize>,
}

impl FieldRows {
    pub fn of(cells: FieldFeatures, rows: usize) -> Self {
        let FieldFeatures { keys, mut values, ends } = cells;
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

    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        if self.is_plain() { rows } else { self.starts[rows.start]..self.starts[rows.end] }
    }
}

/// Rows picked from fields that all lie in parts of the same lengths.
///
/// Fetching each row from anywhere would miss the cache every time. So the rows are first fetched part by part,
/// and then merged from as many places as there are parts, each of which is read in order.
pub struct Picks {
    /// Each pick's row within its part, part by part; and where each part's picks start.
    rows: Vec<u32>,
    starts: Vec<usize>,
    /// Where each pick is among those.
    pub places: Vec<u32>,
}

impl Picks {
    pub fn new(lengths: &[usize], rows: &[u32]) -> Self {
        let mut firsts = vec![0];
        let mut part_of = Vec::new();
        for (part, &length) in lengths.iter().enumerate() {
            part_of.resize(part_of.len() + length, part as u32);
            firsts.push(part_of.len() as u32);
        }
        let parts: Vec<u32> =
            rows.par_iter().with_min_len(1 << 14).map(|&row| part_of[row as usize]).collect();
        let (by_part, starts) = rows_by_group(&parts, lengths.len());
        let mut picks = Self { rows: vec![0; rows.len()], starts, places: vec![0; rows.len()] };
        for (place, pick) in by_part.into_iter().map(|pick| pick as usize).enumerate() {
            picks.rows[place] = rows[pick] - firsts[parts[pick] as usize];
            picks.places[pick] = place as u32;
        }
        picks
    }

    /// What `read` makes of each picked id of a plain field, part by part.
    pub fn by_part<T>(&self, parts: &[FieldRows], read: impl Fn(Id) -> T) -> Result<Vec<T>> {
        let mut all = with_capacity(self.rows.len())?;
        for (part, ends) in parts.iter().zip(self.starts.windows(2)) {
            // Its rows are read in no order, which the CPU cannot foresee.
            if 8 * (ends[1] - ends[0]) >= part.ids.len() {
                prefetch_all(&part.ids);
            }
            all.extend(self.rows[ends[0]..ends[1]].iter().map(|&row| read(part.ids[row as usize])));
        }
        Ok(all)
    }

    /// Some of the picks, from what [`Self::by_part`] gave.
    pub fn in_order<T: Copy>(&self, by_part: &[T], picks: Range<usize>) -> Vec<T> {
        self.places[picks].iter().map(|&place| by_part[place as usize]).collect()
    }

    pub fn of(&self, parts: &[FieldRows]) -> Result<FieldRows> {
        let mut picked = FieldRows::default();
        if parts.iter().all(FieldRows::is_plain) {
            picked.ids = self.in_order(&self.by_part(parts, |id| id)?, 0..self.places.len());
            return Ok(picked);
        }
        picked.starts.push(0);
        for place in self.places.iter().map(|&place| place as usize) {
            let part = &parts[self.starts.partition_point(|&start| start <= place) - 1];
            let row = self.rows[place] as usize;
            let span = part.span(row..row + 1);
            picked.ids.extend_from_slice(&part.ids[span.clone()]);
            picked.values.extend(span.map(|at| *part.values.get(at).unwrap_or(&1.0)));
            picked.starts.push(picked.ids.len());
        }
        Ok(picked)
    }
}
