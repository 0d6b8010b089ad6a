//! Rows that agree in every column form a cell. A sample of the cells tells what such rows are.

use std::ops::Range;

use rayon::prelude::*;

use super::{DistinctLabels, LabelSums, TwoValues};
use crate::archive::{Archive, Parts, sound};
use crate::data::lists::Exploded;
use crate::data::{Column, Interner, Key, Table};
use crate::error::Result;
use crate::hash::{combine, mix};
use crate::memory::zeroed;
use crate::runtime::{Job, in_order, spans};

/// The rows of one task.
const CHUNK: usize = 1 << 13;
/// The cells of a sample: enough for every share below to be known within a percent or two.
const SAMPLED: usize = 1 << 15;
/// A hash leaves its top bits clear, so that it is a whole number with a key.
const HASH_BITS: u32 = 61;

/// A list's key is the sum of its items'.
fn keys_of(column: &Column, rows: Range<usize>) -> Result<Vec<Key>> {
    if column.item_type().is_none() {
        return column.keys(rows);
    }
    let mut keys = vec![0u64; rows.len()];
    let Exploded { table, parents, .. } =
        Exploded::of(&Table { rows: rows.len(), columns: vec![column.slice(rows)], first_row: 0 })?;
    for (row, item) in parents.into_iter().zip(table.columns[0].keys(0..table.rows)?) {
        keys[row as usize] = keys[row as usize].wrapping_add(mix(item));
    }
    Ok(keys)
}

/// Each row's cell, as a hash of its values. A column with no keys is left out.
pub fn cells(table: &Table, job: &Job) -> Result<Vec<u64>> {
    let parts = spans(0..table.rows, CHUNK);
    let is_keyed = |(_, column): &(usize, &Column)| {
        let has_keys = |rows: &Range<usize>| job.check().is_ok() && keys_of(column, rows.clone()).is_ok();
        column.always_has_keys() || parts.par_iter().all(has_keys)
    };
    let columns = Vec::from_iter(table.columns.iter().enumerate().filter(is_keyed));
    let mut cells: Vec<u64> = zeroed(table.rows)?;
    in_order(cells.par_chunks_mut(CHUNK).zip(&parts).map(|(cells, rows)| {
        job.check()?;
        for &(place, column) in &columns {
            let salt = combine(0, place as u64);
            let add = |(cell, key): (&mut u64, Key)| *cell = cell.wrapping_add(mix(key ^ salt));
            cells.iter_mut().zip(keys_of(column, rows.clone())?).for_each(add);
        }
        cells.iter_mut().for_each(|cell| *cell >>= u64::BITS - HASH_BITS);
        Ok(())
    }))?;
    Ok(cells)
}

/// All the rows of the cells with the lowest hashes. It is the same however the rows are ordered or shared out.
pub struct CellSample {
    /// It holds one cell in two to this power.
    halvings: u32,
    hashes: Interner,
    /// The rows have no weights here, so a cell's `weight` is its rows.
    pub(super) cells: Vec<LabelSums>,
    pub(super) labels: DistinctLabels,
}

impl CellSample {
    pub fn of(hashes: &[u64], labels: &[f64]) -> Self {
        let classes = DistinctLabels::new(TwoValues::Classes);
        let mut sample =
            Self { halvings: 0, hashes: Interner::default(), cells: Vec::new(), labels: classes };
        sample.labels.note(labels);
        let sums = |&label: &f64| LabelSums { weight: 1.0, labels: label, squares: label * label };
        for (hashes, labels) in hashes.chunks(CHUNK).zip(labels.chunks(CHUNK)) {
            sample.insert(hashes.iter().copied().zip(labels.iter().map(sums)));
        }
        sample
    }

    fn insert(&mut self, cells: impl Iterator<Item = (u64, LabelSums)>) {
        let limit = 1 << (HASH_BITS - self.halvings);
        let (hashes, cells): (Vec<u64>, Vec<LabelSums>) = cells.filter(|&(hash, _)| hash < limit).unzip();
        let mut ids = vec![0; hashes.len()];
        self.hashes.insert_each(&hashes, &mut ids);
        self.cells.resize(self.hashes.keys().len(), LabelSums::default());
        ids.into_iter().zip(cells).for_each(|(id, cell)| self.cells[id as usize] += cell);
        if self.cells.len() > SAMPLED {
            self.thin(self.halvings + 1);
        }
    }

    fn thin(&mut self, halvings: u32) {
        self.halvings = halvings;
        let hashes = std::mem::take(&mut self.hashes).into_keys();
        let cells = std::mem::take(&mut self.cells);
        self.insert(hashes.into_iter().zip(cells));
    }

    /// About how many cells there are in all.
    pub fn all_cells(&self) -> f64 {
        self.cells.len() as f64 * f64::from(self.halvings).exp2()
    }

    /// For a cluster to move.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        parts.put("halvings", vec![self.halvings]);
        parts.put("hashes", self.hashes.keys());
        parts.put::<f64>("cells", bytemuck::cast_slice(&self.cells));
        self.labels.save(&mut parts);
        parts.to_bytes()
    }

    pub fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        let archive = Archive::open(&bytes)?;
        let [halvings] = archive.take_array("halvings", |halvings: u32| halvings < HASH_BITS)?;
        let hashes: Vec<u64> = archive.take("hashes")?;
        let sums: Vec<f64> = archive.take("cells")?;
        sound("cells", sums.len() == 3 * hashes.len())?;
        self.labels.note(&archive.take::<f64>("labels")?);
        self.thin(halvings.max(self.halvings));
        self.insert(hashes.into_iter().zip(bytemuck::cast_slice(&sums).iter().copied()));
        Ok(())
    }
}
