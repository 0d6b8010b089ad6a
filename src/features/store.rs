//! Encoded rows kept for later epochs, in memory or in a temporary file.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Mutex;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::{BLOCK, Rows};
use crate::data::WINDOW;
use crate::error::Result;
use crate::hash::Purpose;
use crate::runtime::{Job, Tasks, in_order, lock};

/// Where a block is in the file, and the lengths of its parts.
#[derive(Clone, Copy)]
pub struct Place {
    offset: u64,
    rows: usize,
    fields: usize,
    lengths: [usize; 3],
}

#[derive(Clone, Copy)]
pub struct Shuffle {
    pub seed: u64,
    /// Each pass has an order of its own.
    pub pass: u64,
}

pub enum RowStore {
    Memory(Vec<Rows>),
    /// The file has no name, so the system removes it however the process ends.
    File(Mutex<File>, Vec<Place>),
}

fn read(file: &Mutex<File>, place: Place) -> Result<Rows> {
    fn part<T: Pod>(file: &mut File, length: usize) -> Result<Vec<T>> {
        let mut part = bytemuck::zeroed_vec(length);
        file.read_exact(cast_slice_mut(&mut part))?;
        Ok(part)
    }
    let Place { offset, rows, fields, lengths: [ids, values, starts] } = place;
    let file = &mut lock(file);
    file.seek(SeekFrom::Start(offset))?;
    let (ids, starts, values) = (part(file, ids)?, part(file, starts)?, part(file, values)?);
    let (labels, weights) = (part(file, rows)?, part(file, rows)?);
    Ok(Rows { rows, fields, ids, starts, values, labels, weights, ..Rows::default() })
}

fn write(file: &Mutex<File>, at: SeekFrom, block: &Rows) -> Result<Place> {
    let mut file = lock(file);
    let offset = file.seek(at)?;
    let floats = [&block.values, &block.labels, &block.weights].map(|part| cast_slice(part));
    for part in [cast_slice(&block.ids), cast_slice(&block.starts)].into_iter().chain(floats) {
        file.write_all(part).map_err(|error| {
            let problem = format!("cannot keep the encoded rows in a temporary file ({error})");
            std::io::Error::new(error.kind(), problem + "; point TMPDIR at a larger disk")
        })?;
    }
    let lengths = [block.ids.len(), block.values.len(), block.starts.len()];
    Ok(Place { offset, rows: block.rows, fields: block.fields, lengths })
}

impl RowStore {
    pub fn new(on_disk: bool) -> Result<Self> {
        let file = on_disk.then(tempfile::tempfile).transpose()?;
        Ok(file.map_or(Self::Memory(Vec::new()), |file| Self::File(file.into(), Vec::new())))
    }

    pub fn push(&mut self, block: Rows) -> Result<()> {
        match self {
            _ if block.rows == 0 => {}
            Self::Memory(blocks) => blocks.push(block),
            Self::File(file, places) => places.push(write(file, SeekFrom::End(0), &block)?),
        }
        Ok(())
    }

    /// Changes the ids of every block in place.
    pub fn rewrite(&mut self, job: &Job, change: impl Fn(&mut Rows) + Sync + Send) -> Result<()> {
        match self {
            Self::Memory(blocks) => {
                blocks.par_iter_mut().try_run_each(|block| job.check().map(|()| change(block)))
            }
            Self::File(file, places) => places.par_iter().try_run_each(|&place| {
                job.check()?;
                let mut block = read(file, place)?;
                change(&mut block);
                write(file, SeekFrom::Start(place.offset), &block).map(drop)
            }),
        }
    }

    /// Mixes rows that were sorted, so well that every window of a shuffle is a fair sample of them.
    pub fn mix(&mut self, seed: u64, job: &Job) -> Result<()> {
        // Each round puts rows of 64 blocks into every block. After two, a class of one row in a thousand is even.
        const ROUNDS: u64 = 2;
        if self.blocks() <= WINDOW / BLOCK {
            return Ok(());
        }
        for round in 0..ROUNDS {
            let mut mixed = Self::new(matches!(self, Self::File(..)))?;
            self.each_window(Some(Shuffle { seed, pass: u64::MAX - round }), |blocks| {
                job.check()?;
                blocks.iter().try_for_each(|&block| mixed.push(block.clone()))
            })?;
            *self = mixed;
        }
        Ok(())
    }

    fn blocks(&self) -> usize {
        match self {
            Self::Memory(blocks) => blocks.len(),
            Self::File(_, places) => places.len(),
        }
    }

    fn load(&self, chosen: &[usize]) -> Result<Vec<Cow<'_, Rows>>> {
        match self {
            Self::Memory(blocks) => Ok(chosen.iter().map(|&block| Cow::Borrowed(&blocks[block])).collect()),
            Self::File(file, places) => {
                in_order(chosen.par_iter().map(|&block| read(file, places[block]).map(Cow::Owned)))
            }
        }
    }

    /// Visits all rows a window at a time: in order, or shuffled.
    /// A shuffle permutes the blocks, and then the rows within each window.
    pub fn each_window(
        &self,
        shuffle: Option<Shuffle>,
        mut visit: impl FnMut(&[&Rows]) -> Result<()>,
    ) -> Result<()> {
        let count = self.blocks();
        let mut order = Vec::from_iter(0..count);
        let mut random = shuffle.map(|Shuffle { seed, pass }| Purpose::Shuffle.generator(seed, pass));
        random.iter_mut().for_each(|random| order.shuffle(random));
        let mut mixed = Vec::new();
        // Windows of equal size, so that the last is as well mixed as the first.
        for chosen in order.chunks(count.div_ceil(count.div_ceil(WINDOW / BLOCK).max(1)).max(1)) {
            let loaded = self.load(chosen)?;
            let blocks: Vec<&Rows> = loaded.iter().map(AsRef::as_ref).collect();
            let Some(random) = &mut random else {
                visit(&blocks)?;
                continue;
            };
            let rows_of = |(block, rows): (u32, &&Rows)| (0..rows.rows as u32).map(move |row| (block, row));
            let mut picks: Vec<_> = (0..).zip(&blocks).flat_map(rows_of).collect();
            picks.shuffle(random);
            mixed.resize(picks.len().div_ceil(BLOCK), Rows::default());
            let parts = mixed.into_par_iter().zip(picks.par_chunks(BLOCK));
            mixed = parts.map(|(spent, picks)| spent.refilled(&blocks, picks)).collect_vec();
            visit(&mixed.iter().collect::<Vec<_>>())?;
        }
        Ok(())
    }
}
