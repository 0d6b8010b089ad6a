//! The patterns of a stream in a temporary file, from which they come back in random order.
//!
//! Each window is written in order of hash. A range of hashes, or *bucket*, is then a fair sample of all the
//! files, however those were sorted, and holds every copy of its patterns.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::Pod;

use super::patterns::Patterns;
use super::picks::FieldRows;
use crate::archive::Storage;
use crate::error::Result;
use crate::memory::zeroed;
use crate::runtime::{Job, lock};

/// More buckets would make the reads of a very long stream too small. One bucket must fit in memory.
const BUCKET_BITS: u32 = 8;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// Where the arrays of one field of a window start in the file.
#[derive(Clone, Copy, Default)]
struct FieldPlace {
    ids: usize,
    /// Those of its values and its starts, unless it is plain.
    lists: Option<[usize; 2]>,
}

struct Window {
    /// The first row of each bucket, and the end of the last.
    buckets: Vec<usize>,
    hashes: usize,
    outcomes: usize,
    fields: Vec<FieldPlace>,
}

pub struct Spool {
    /// It has no name, so the system removes it however the process ends.
    file: Mutex<File>,
    windows: Vec<Window>,
    /// The first bucket that has not been read.
    next: usize,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: tempfile::tempfile()?.into(), windows: Vec::new(), next: 0 })
    }

    /// Returns where the array starts.
    fn write<T: Pod>(&self, items: &[T]) -> io::Result<usize> {
        let mut file = lock(&self.file);
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(bytemuck::cast_slice(items)).map(|()| start as usize).map_err(|error| {
            let cure = "point TMPDIR at a larger disk";
            io::Error::new(
                error.kind(),
                format!("cannot keep the encoded rows in a temporary file ({error}); {cure}"),
            )
        })
    }

    fn read<T: Pod>(&self, array: usize, range: Range<usize>) -> Result<Vec<T>> {
        let mut items: Vec<T> = zeroed(range.len())?;
        self.file.read_at(array + range.start * size_of::<T>(), bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }

    pub fn push(&mut self, patterns: Patterns, job: &Job) -> Result<()> {
        let distinct = patterns.distinct(0)?;
        let hashes = patterns.hashes_of(&distinct.rows);
        let picks = patterns.picks(&distinct.rows);
        let fields = patterns.map_fields(|_, parts| {
            job.check()?;
            let field = picks.of(parts)?;
            let lists = match field.is_plain() {
                true => None,
                false => Some([self.write(&field.values)?, self.write(&field.starts)?]),
            };
            Ok(FieldPlace { ids: self.write(&field.ids)?, lists })
        })?;
        let start =
            |bucket| hashes.partition_point(|hash| ((hash >> (u64::BITS - BUCKET_BITS)) as usize) < bucket);
        let buckets = (0..=BUCKETS).map(start).collect();
        let window = Window {
            buckets,
            hashes: self.write(&hashes)?,
            outcomes: self.write(&distinct.outcomes)?,
            fields,
        };
        self.windows.push(window);
        Ok(())
    }

    fn read_field(&self, place: FieldPlace, rows: Range<usize>) -> Result<FieldRows> {
        let Some([values, starts]) = place.lists else {
            return Ok(FieldRows { ids: self.read(place.ids, rows)?, ..FieldRows::default() });
        };
        let mut starts: Vec<usize> = self.read(starts, rows.start..rows.end + 1)?;
        let span = starts[0]..starts[rows.len()];
        starts.iter_mut().for_each(|start| *start -= span.start);
        Ok(FieldRows { ids: self.read(place.ids, span.clone())?, values: self.read(values, span)?, starts })
    }

    /// The share of the patterns that has been read.
    pub fn share_read(&self) -> f64 {
        self.next as f64 / BUCKETS as f64
    }

    /// The next buckets, until they hold about `wanted` patterns. They lack the fields that are not `needed`.
    pub fn read_next(&mut self, wanted: usize, needed: &[bool], job: &Job) -> Result<Patterns> {
        let mut all = Patterns::default();
        while self.next < BUCKETS && all.len() < wanted - wanted / 8 {
            let first = self.next;
            let rows_to = |end: usize| {
                self.windows.iter().map(|window| window.buckets[end] - window.buckets[first]).sum::<usize>()
            };
            let end = (first + 1..BUCKETS).find(|&end| rows_to(end) >= wanted).unwrap_or(BUCKETS);
            let mut patterns = Patterns::default();
            for window in &self.windows {
                job.check()?;
                let rows = window.buckets[first]..window.buckets[end];
                let field = |(&place, &is_needed): (_, &bool)| {
                    is_needed.then(|| self.read_field(place, rows.clone())).transpose()
                };
                let fields = window.fields.iter().zip(needed).map(field).collect::<Result<_>>()?;
                patterns.append(Patterns::new(
                    fields,
                    self.read(window.hashes, rows.clone())?,
                    self.read(window.outcomes, rows)?,
                ));
            }
            all.append(if patterns.is_mostly_copies() { patterns.merged()? } else { patterns });
            self.next = end;
        }
        Ok(all)
    }
}
