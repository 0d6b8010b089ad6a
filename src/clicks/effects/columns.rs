//! Training rows field by field, in random order.

use std::ops::Range;

use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::error::Result;
use crate::features::{BLOCK, Rows};
use crate::hash::Purpose;
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order};

/// Encoded rows, whether they lie by row or by field.
pub trait Features: Sync {
    /// Whether the field has exactly one feature in each row, of value 1.
    fn is_plain(&self, field: usize) -> bool;

    /// Where a row's features in a field are.
    fn span(&self, row: usize, field: usize) -> Range<usize>;

    fn id(&self, field: usize, at: usize) -> u32;

    fn value(&self, field: usize, at: usize) -> f32;
}

impl Features for Rows {
    fn is_plain(&self, _: usize) -> bool {
        self.is_plain()
    }

    #[inline(always)]
    fn span(&self, row: usize, field: usize) -> Range<usize> {
        self.field(row, field)
    }

    #[inline(always)]
    fn id(&self, _: usize, at: usize) -> u32 {
        self.ids[at]
    }

    #[inline(always)]
    fn value(&self, _: usize, at: usize) -> f32 {
        self.value(at)
    }
}

#[derive(Clone, Default)]
struct Column {
    ids: Vec<u32>,
    /// Both are empty if the field is plain.
    values: Vec<f32>,
    starts: Vec<usize>,
}

pub struct Columns {
    fields: Vec<Column>,
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
}

impl Features for Columns {
    fn is_plain(&self, field: usize) -> bool {
        self.fields[field].is_plain()
    }

    #[inline(always)]
    fn span(&self, row: usize, field: usize) -> Range<usize> {
        let starts = &self.fields[field].starts;
        if starts.is_empty() { row..row + 1 } else { starts[row]..starts[row + 1] }
    }

    #[inline(always)]
    fn id(&self, field: usize, at: usize) -> u32 {
        self.fields[field].ids[at]
    }

    #[inline(always)]
    fn value(&self, field: usize, at: usize) -> f32 {
        *self.fields[field].values.get(at).unwrap_or(&1.0)
    }
}

fn is_plain_in(rows: &Rows, field: usize) -> bool {
    let is_single = |span: Range<usize>| span.len() == 1 && rows.value(span.start) == 1.0;
    rows.is_plain() || (0..rows.rows).all(|row| is_single(rows.field(row, field)))
}

/// Where a piece of the rows has its ids in a plain field.
struct Room<'a> {
    field: usize,
    ids: &'a mut [u32],
}

impl Room<'_> {
    fn fill(self, rows: &Rows) {
        if rows.starts.is_empty() {
            self.ids
                .iter_mut()
                .zip(rows.ids.chunks_exact(rows.fields))
                .for_each(|(id, row)| *id = row[self.field]);
        } else {
            (0..).zip(self.ids).for_each(|(row, id)| *id = rows.ids[rows.field(row, self.field).start]);
        }
    }
}

impl Column {
    fn is_plain(&self) -> bool {
        self.starts.is_empty()
    }

    /// Only for a field that is not plain.
    fn append(&mut self, rows: &Rows, field: usize) {
        for span in (0..rows.rows).map(|row| rows.field(row, field)) {
            self.ids.extend(&rows.ids[span.clone()]);
            self.values.extend(span.map(|at| rows.value(at)));
            self.starts.push(self.ids.len());
        }
    }
}

impl Columns {
    /// The rows of some blocks, which have `fields` fields. Each `stream` is another order.
    pub fn shuffled(blocks: &[&Rows], fields: usize, seed: u64, stream: u64, job: &Job) -> Result<Self> {
        // So few rows at a time that they are still in the cache when their last field is copied.
        const PIECE: usize = BLOCK / 4;
        const PIECES_AT_ONCE: usize = 64;
        let rows_of = |(block, rows): (u32, &&Rows)| (0..rows.rows as u32).map(move |row| (block, row));
        let mut picks: Vec<_> = (0..).zip(blocks).flat_map(rows_of).collect();
        picks.shuffle(&mut Purpose::Shuffle.generator(seed, stream));
        ensure_room(
            16.0 * picks.len() as f64 * fields as f64,
            &format!("{} rows", picks.len()),
            "pass fewer, or files",
        )?;
        let column = |field| {
            if blocks.iter().all(|rows| is_plain_in(rows, field)) {
                Column { ids: vec![0; picks.len()], ..Column::default() }
            } else {
                Column { starts: vec![0], ..Column::default() }
            }
        };
        let mut columns = Self {
            fields: (0..fields).into_par_iter().map(column).collect(),
            labels: Vec::new(),
            weights: Vec::new(),
        };
        for picks in picks.chunks(PIECE * PIECES_AT_ONCE) {
            let first = columns.rows();
            let mut rooms = Vec::from_iter(picks.chunks(PIECE).map(|_| Vec::new()));
            for (field, column) in
                columns.fields.iter_mut().enumerate().filter(|(_, column)| column.is_plain())
            {
                let parts = column.ids[first..].chunks_mut(PIECE);
                rooms.iter_mut().zip(parts).for_each(|(rooms, ids)| rooms.push(Room { field, ids }));
            }
            let pieces = in_order(picks.par_chunks(PIECE).zip(rooms).map(|(picks, rooms)| {
                let piece = Rows::gather(blocks, picks);
                rooms.into_iter().for_each(|room| room.fill(&piece));
                job.check().map(|()| piece)
            }))?;
            let others = columns.fields.iter_mut().enumerate().filter(|(_, column)| !column.is_plain());
            Vec::from_iter(others).into_par_iter().for_each(|(field, column)| {
                pieces.iter().for_each(|piece| column.append(piece, field));
            });
            for piece in pieces {
                columns.labels.extend(piece.labels);
                columns.weights.extend(piece.weights);
            }
        }
        Ok(columns)
    }

    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    /// A plain field's id in each row.
    pub fn ids(&self, field: usize) -> &[u32] {
        &self.fields[field].ids
    }
}
