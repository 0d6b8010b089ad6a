//! The patterns of a stream in a temporary file, from which they come back in random order, or in order of time.
//!
//! Each window is written in order of hash. A range of hashes, or *bucket*, is then a fair sample of all the
//! files, however those were sorted, and holds every copy of its patterns. Or each window is written in order of time
//! and cut into small buckets, and those of all windows come back by their first times.

use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;

use super::chunk::FieldChunk;
use super::gather::Gather;
use super::patterns::PatternRows;
use crate::archive::SharedFile;
use crate::data::Interner;
use crate::error::Result;
use crate::features::FieldFeatures;
use crate::runtime::{Job, in_order, lock};

/// More buckets would make the reads of a very long stream too small. One bucket must fit in memory.
const BUCKET_BITS: u32 = 8;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// While a field has no more ids than this, they are written as 16-bit codes, in a quarter of the bytes.
const VOCABULARY: usize = 1 << u16::BITS;

/// In order of time a window has so many buckets. Rows come late by at most the time that one spans.
const BUCKETS_IN_TIME: usize = 1 << 10;

#[derive(Clone, Copy)]
pub enum SpoolOrder {
    Random,
    /// By the times of a field.
    Time(usize),
}

/// Where the arrays of one field of a window start in the file.
#[derive(Clone, Copy)]
enum FieldOffsets {
    Codes(usize),
    Ids(usize),
    Lists { ids: usize, values: usize, starts: usize },
}

struct SpooledWindow {
    /// The first row of each bucket, and the end of the last.
    buckets: Vec<usize>,
    /// What orders each bucket among those of all windows.
    ranks: Vec<f64>,
    /// The first bucket that has not been read.
    next: usize,
    hashes: usize,
    outcomes: usize,
    fields: Vec<FieldOffsets>,
}

pub struct Spool {
    file: SharedFile,
    windows: Vec<SpooledWindow>,
    /// For each field. One that has outgrown its limit serves only the windows before that.
    vocabularies: Vec<Mutex<Interner>>,
    order: SpoolOrder,
}

impl Spool {
    pub fn new(fields: usize, order: SpoolOrder) -> Result<Self> {
        let vocabularies = (0..fields).map(|_| Mutex::default()).collect();
        Ok(Self { file: SharedFile::temporary()?, windows: Vec::new(), vocabularies, order })
    }

    pub fn push(&mut self, patterns: PatternRows, job: &Job) -> Result<()> {
        let (mut outcomes, mut rows) = patterns.outcomes_by_hash()?;
        let mut times = Vec::new();
        if let SpoolOrder::Time(field) = self.order {
            let mut timed =
                Vec::from_iter(patterns.times(field, &rows)?.into_iter().zip(outcomes.into_iter().zip(rows)));
            timed.sort_by(|a, b| a.0.total_cmp(&b.0));
            (times, (outcomes, rows)) = timed.into_iter().unzip();
        }
        let hashes = patterns.hashes_of(&rows);
        let gather = patterns.gather(&rows);
        let fields = patterns.map_fields(|field, chunks| {
            job.check()?;
            self.write_field(&chunks, &gather, &mut lock(&self.vocabularies[field]), job).map(Some)
        })?;
        let fields = fields.into_iter().flatten().collect();
        let (ranks, mut buckets): (Vec<f64>, Vec<usize>) = match self.order {
            SpoolOrder::Random => {
                let start = |bucket| {
                    hashes.partition_point(|hash| ((hash >> (u64::BITS - BUCKET_BITS)) as usize) < bucket)
                };
                (0..BUCKETS).map(|bucket| (bucket as f64, start(bucket))).unzip()
            }
            SpoolOrder::Time(_) => {
                times.into_iter().zip(0..).step_by(hashes.len().div_ceil(BUCKETS_IN_TIME).max(1)).unzip()
            }
        };
        buckets.push(hashes.len());
        let window = SpooledWindow {
            buckets,
            ranks,
            next: 0,
            hashes: self.file.write(&hashes, None)?,
            outcomes: self.file.write(&outcomes, None)?,
            fields,
        };
        self.windows.push(window);
        Ok(())
    }

    fn write_field(
        &self,
        chunks: &[FieldChunk],
        gather: &Gather,
        vocabulary: &mut Interner,
        job: &Job,
    ) -> Result<FieldOffsets> {
        if !chunks.iter().all(FieldChunk::is_plain) {
            let FieldFeatures { keys: ids, values, ends } = gather.of(chunks)?;
            return Ok(FieldOffsets::Lists {
                ids: self.file.write(&ids, None)?,
                values: self.file.write(&values, None)?,
                starts: self.file.write(&[&[0], &ends[..]].concat(), None)?,
            });
        }
        let ids = gather.of(chunks)?.keys;
        if vocabulary.keys().len() <= VOCABULARY {
            let codes = vocabulary.intern_slice(&ids, job)?;
            if vocabulary.keys().len() <= VOCABULARY {
                let codes = Vec::from_iter(codes.into_iter().map(|code| code as u16));
                return Ok(FieldOffsets::Codes(self.file.write(&codes, None)?));
            }
        }
        Ok(FieldOffsets::Ids(self.file.write(&ids, None)?))
    }

    fn read_field(&self, field: usize, place: FieldOffsets, rows: Range<usize>) -> Result<FieldFeatures> {
        let ids = match place {
            FieldOffsets::Ids(ids) => self.file.read(ids, rows)?,
            FieldOffsets::Codes(codes) => {
                let vocabulary = lock(&self.vocabularies[field]);
                let ids = vocabulary.keys();
                self.file.read::<u16>(codes, rows)?.into_iter().map(|code| ids[usize::from(code)]).collect()
            }
            FieldOffsets::Lists { ids, values, starts } => {
                let starts: Vec<u32> = self.file.read(starts, rows.start..rows.end + 1)?;
                let span = starts[0] as usize..starts[rows.len()] as usize;
                let ends = starts[1..].iter().map(|end| end - starts[0]).collect();
                return Ok(FieldFeatures {
                    keys: self.file.read(ids, span.clone())?,
                    values: self.file.read(values, span)?,
                    ends,
                });
            }
        };
        Ok(FieldFeatures::of(ids))
    }

    fn read_window(
        &self,
        window: &SpooledWindow,
        rows: Range<usize>,
        needed: &[bool],
    ) -> Result<PatternRows> {
        let field = |(field, &place): (usize, &FieldOffsets)| {
            needed[field].then(|| self.read_field(field, place, rows.clone())).transpose()
        };
        let fields = (0usize..).zip(&window.fields).map(field).collect::<Result<_>>()?;
        Ok(PatternRows::new(
            fields,
            self.file.read(window.hashes, rows.clone())?,
            self.file.read(window.outcomes, rows)?,
        ))
    }

    pub fn rows_left(&self) -> usize {
        self.windows
            .iter()
            .map(|window| window.buckets[window.ranks.len()] - window.buckets[window.next])
            .sum()
    }

    /// The share of the patterns that has been read.
    pub fn share_read(&self) -> f64 {
        let all: usize = self.windows.iter().map(|window| window.buckets[window.ranks.len()]).sum();
        1.0 - self.rows_left() as f64 / all.max(1) as f64
    }

    /// Each window's rows in the next buckets, until those hold `wanted`. In random order a bucket is read whole.
    fn take_buckets(&mut self, wanted: usize) -> Vec<Range<usize>> {
        let mut taken = Vec::from_iter(
            self.windows.iter().map(|window| window.buckets[window.next]..window.buckets[window.next]),
        );
        let mut rows = 0;
        while rows < wanted {
            let ranks = self.windows.iter().filter_map(|window| window.ranks.get(window.next).copied());
            let Some(least) = ranks.reduce(f64::min) else { break };
            for (window, taken) in self.windows.iter_mut().zip(&mut taken) {
                if window.ranks.get(window.next) == Some(&least) {
                    window.next += 1;
                    rows += window.buckets[window.next] - taken.end;
                    taken.end = window.buckets[window.next];
                }
            }
        }
        taken
    }

    /// The next buckets, until they hold about `wanted` patterns. They lack the fields that are not `needed`.
    pub fn read_next(&mut self, wanted: usize, needed: &[bool], job: &Job) -> Result<PatternRows> {
        let mut all = PatternRows::default();
        // If merging copies leaves clearly too few, more are read.
        while self.rows_left() > 0 && all.len() < wanted - wanted / 8 {
            let taken = self.take_buckets(wanted);
            let parts = Vec::from_iter(self.windows.iter().zip(taken).filter(|(_, rows)| !rows.is_empty()));
            let mut patterns = PatternRows::default();
            for part in in_order(parts.into_par_iter().map(|(window, rows)| {
                job.check()?;
                self.read_window(window, rows, needed)
            }))? {
                patterns.append(part);
            }
            all.append(if patterns.is_mostly_copies() { patterns.merged()? } else { patterns });
        }
        Ok(all)
    }
}
