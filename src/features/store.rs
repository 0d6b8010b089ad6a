//! Encoded rows kept for later epochs, in memory or in a temporary file.

use std::borrow::Cow;

use bytemuck::{cast_slice, cast_vec};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::{BLOCK, Rows};
use crate::archive::SharedFile;
use crate::data::WINDOW;
use crate::error::Result;
use crate::hash::Purpose;
use crate::runtime::{Job, Tasks, in_order};

/// A block in the file: where its ids, starts, values, labels and weights each start, and their lengths.
pub struct Place {
    fields: usize,
    starts: [usize; 5],
    lengths: [usize; 5],
}

#[derive(Clone, Copy)]
pub struct Shuffle {
    pub seed: u64,
    /// Each pass has an order of its own.
    pub pass: u64,
}

pub enum RowStore {
    Memory(Vec<Rows>),
    File(SharedFile, Vec<Place>),
}

fn read(file: &SharedFile, &Place { fields, starts, lengths }: &Place) -> Result<Rows> {
    let array = |place: usize| file.read::<u32>(starts[place], 0..lengths[place]);
    let floats = |place| array(place).map(cast_vec);
    let (values, labels, weights) = (floats(2)?, floats(3)?, floats(4)?);
    Ok(Rows {
        rows: labels.len(),
        fields,
        ids: array(0)?,
        starts: array(1)?,
        values,
        labels,
        weights,
        ..Rows::default()
    })
}

fn write(file: &SharedFile, block: &Rows) -> Result<Place> {
    let Rows { ids, starts, values, labels, weights, .. } = block;
    let arrays: [&[u32]; 5] = [ids, starts, cast_slice(values), cast_slice(labels), cast_slice(weights)];
    let mut place = Place { fields: block.fields, starts: [0; 5], lengths: arrays.map(<[u32]>::len) };
    for (start, array) in place.starts.iter_mut().zip(arrays) {
        *start = file.write(array, None)?;
    }
    Ok(place)
}

impl RowStore {
    pub fn new(on_disk: bool) -> Result<Self> {
        let file = on_disk.then(SharedFile::temporary).transpose()?;
        Ok(file.map_or(Self::Memory(Vec::new()), |file| Self::File(file, Vec::new())))
    }

    pub fn push(&mut self, block: Rows) -> Result<()> {
        match self {
            _ if block.rows == 0 => {}
            Self::Memory(blocks) => blocks.push(block),
            Self::File(file, places) => places.push(write(file, &block)?),
        }
        Ok(())
    }

    /// Changes the ids of every block in place.
    pub fn rewrite(&mut self, job: &Job, change: impl Fn(&mut Rows) + Sync + Send) -> Result<()> {
        match self {
            Self::Memory(blocks) => {
                blocks.par_iter_mut().try_run_each(|block| job.check().map(|()| change(block)))
            }
            Self::File(file, places) => places.par_iter().try_run_each(|place| {
                job.check()?;
                let mut block = read(file, place)?;
                change(&mut block);
                file.write(&block.ids, Some(place.starts[0])).map(drop)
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
                in_order(chosen.par_iter().map(|&block| read(file, &places[block]).map(Cow::Owned)))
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
