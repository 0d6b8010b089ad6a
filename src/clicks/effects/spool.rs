//! The patterns of a stream in a temporary file, from which they come back in random order.
//!
//! They are dealt into buckets by their hash. Any bucket is then a fair sample of all the files, however
//! those were sorted, and holds every copy of its patterns.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;

use super::patterns::Patterns;
use crate::archive::{Archive, Storage};
use crate::error::Result;
use crate::memory::zeroed;
use crate::runtime::{Job, in_order, lock};

/// More buckets make each of a window's parts too small to write quickly. One bucket must fit in memory.
const BUCKET_BITS: u32 = 8;
pub const BUCKETS: usize = 1 << BUCKET_BITS;

pub struct Spool {
    /// It has no name, so the system removes it however the process ends.
    file: Mutex<File>,
    size: usize,
    /// Where the parts of each bucket are.
    buckets: Vec<Vec<Range<usize>>>,
    fields: usize,
}

impl Spool {
    pub fn new(fields: usize) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile()?.into(), size: 0, buckets: vec![Vec::new(); BUCKETS], fields })
    }

    pub fn push(&mut self, patterns: Patterns, job: &Job) -> Result<()> {
        /// So few that their memory is used again for the next ones.
        const AT_ONCE: usize = 16;
        let patterns = patterns.merged()?;
        let bucket_of = |hash: u64| (hash >> (u64::BITS - BUCKET_BITS)) as usize;
        let start = |bucket: usize| patterns.hashes.partition_point(|&hash| bucket_of(hash) < bucket);
        let filled = Vec::from_iter((0..BUCKETS).filter(|&bucket| start(bucket) < start(bucket + 1)));
        for buckets in filled.chunks(AT_ONCE) {
            job.check()?;
            let bytes_of = |&bucket: &usize| patterns.saved(start(bucket)..start(bucket + 1))?.to_bytes();
            for (&bucket, bytes) in buckets.iter().zip(in_order(buckets.par_iter().map(bytes_of))?) {
                lock(&self.file).write_all(&bytes).map_err(no_room)?;
                self.buckets[bucket].push(self.size..self.size + bytes.len());
                self.size += bytes.len();
            }
        }
        Ok(())
    }

    /// Only once all the patterns are pushed.
    pub fn read(&self, bucket: usize, job: &Job) -> Result<Patterns> {
        /// Patterns that come in every window are merged whenever so many rows have been read.
        const MERGED_ROWS: usize = 1 << 16;
        let mut patterns = Patterns::default();
        let mut merged = 0;
        for place in &self.buckets[bucket] {
            job.check()?;
            let mut bytes: Vec<u8> = zeroed(place.len())?;
            self.file.read_at(place.start, &mut bytes)?;
            patterns.append(Patterns::load(&Archive::open(&bytes)?, self.fields)?);
            if patterns.len() >= MERGED_ROWS.max(4 * merged) {
                patterns = patterns.merged()?;
                merged = patterns.len();
            }
        }
        // Merging is the window's own next step, which only many copies make worth doing sooner.
        if patterns.is_mostly_copies() { patterns.merged() } else { Ok(patterns) }
    }
}

fn no_room(error: io::Error) -> io::Error {
    let advice =
        format!("cannot keep the encoded rows in a temporary file ({error}); point TMPDIR at a larger disk");
    io::Error::new(error.kind(), advice)
}
