//! Training rows as covariate patterns: rows with the same features and exposure are one, with totals for each label.
//!
//! A log then gives the same patterns whether its rows are sorted, repeated or summed.

use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;

use super::chunk::{FieldChunk, Packer, bytes_of};
use super::gather::Gather;
use super::outcome::{OUTCOMES_A_TASK, Outcome, PatternOutcomes};
use super::scales::LabelScale;
use crate::archive::{Archive, Parts, sound};
use crate::data::{Interner, WINDOW};
use crate::error::Result;
use crate::features::{BLOCK, FieldFeatures, FieldKind, MAX_QUANTITY};
use crate::hash::{combine, mix};
use crate::loss::Loss;
use crate::memory::{ensure_room, with_capacity, zeroed};
use crate::predict::effects::config::{EffectsConfig, FeatureId};
use crate::predict::sampling::TrainingRows;
use crate::runtime::{Job, SharedSorts, Tasks, costliest_first, in_order, spans, split_mut};

/// The most patterns, and entries of them, that a model keeps to fit again. They are saved with it, and a fit of
/// them takes a second or a few.
const MOST_KEPT_PATTERNS: usize = 1 << 17;
const MOST_KEPT_ENTRIES: usize = 1 << 22;
/// The rows of a packed chunk. With fewer, each id is numbered in more chunks; with more, a column leaves the cache.
const PACKED_ROWS: usize = 1 << 14;

fn add_to_hashes(config: &EffectsConfig, field: usize, chunk: &FieldChunk, hashes: &mut [u64]) {
    match config.has_full_hashes(field) {
        true => chunk.add_to_hashes(|id| id, hashes),
        false => chunk.add_to_hashes(|id| combine(field as u64, id), hashes),
    }
}

fn add_exposures_to_hashes(outcomes: &[Outcome], hashes: &mut [u64]) {
    for (hash, outcome) in hashes.iter_mut().zip(outcomes).filter(|(_, outcome)| outcome.exposure != 1.0) {
        *hash = hash.wrapping_add(mix(outcome.exposure.to_bits().into()));
    }
}

/// A field that was left out gives the default.
fn map_chunks<Chunks: AsRef<[FieldChunk]> + Send, T: Default + Send>(
    fields: impl IntoIterator<Item = Chunks>,
    work: impl Fn(usize, Chunks) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let of_field = |(field, chunks): (usize, Chunks)| {
        if chunks.as_ref().is_empty() { Ok(T::default()) } else { work(field, chunks) }
    };
    let fields = fields.into_iter().enumerate();
    costliest_first(fields, |(_, chunks)| bytes_of(chunks.as_ref()), of_field).into_iter().collect()
}

/// Rows with their outcomes. Several may still have the same pattern, until [`Self::merged`].
#[derive(Clone, Default)]
pub struct PatternRows {
    /// Each field in the chunks that it came in; in none, if it is left out.
    fields: Vec<Vec<FieldChunk>>,
    /// The rows of each chunk.
    lengths: Vec<usize>,
    /// Of each row's features.
    hashes: Vec<u64>,
    outcomes: Vec<Outcome>,
}

/// A row as it is sorted. Where all outcomes are plain, none need be fetched.
struct SortedRow {
    key: u64,
    row: u32,
    label: f32,
}

impl SortedRow {
    fn outcome_key(&self) -> u128 {
        u128::from(self.key) << u32::BITS | u128::from(self.label.to_bits())
    }
}

/// Where each run of equal keys starts among so many, and where the last ends.
fn run_starts<K: PartialEq>(count: usize, key: impl Fn(usize) -> K + Sync) -> Result<Vec<u32>> {
    let starts_in =
        |span: &Range<usize>| span.clone().filter(|&place| place == 0 || key(place) != key(place - 1));
    let spans = spans(0..count, OUTCOMES_A_TASK);
    let sizes = spans.par_iter().map(|span| starts_in(span).count()).collect_vec();
    let runs: usize = sizes.iter().sum();
    let mut starts = zeroed(runs + 1)?;
    starts[runs] = count as u32;
    (split_mut(&mut starts, sizes), &spans).into_par_iter().run_each(|(starts, span)| {
        starts.iter_mut().zip(starts_in(span)).for_each(|(start, place)| *start = place as u32);
    });
    Ok(starts)
}

/// The distinct patterns that have any weight.
pub struct DistinctPatterns {
    /// A row that has each of the outcomes.
    pub rows: Vec<u32>,
    pub outcomes: Vec<Outcome>,
    starts: Vec<u32>,
    classes: usize,
}

impl DistinctPatterns {
    pub fn outcomes(&self) -> PatternOutcomes<'_> {
        PatternOutcomes { all: &self.outcomes, starts: &self.starts, classes: self.classes }
    }
}

impl PatternRows {
    pub fn new(fields: Vec<Option<FieldFeatures>>, hashes: Vec<u64>, outcomes: Vec<Outcome>) -> Self {
        Self {
            fields: fields.into_iter().map(|field| Vec::from_iter(field.map(FieldChunk::from))).collect(),
            lengths: vec![hashes.len()],
            hashes,
            outcomes,
        }
    }

    /// A row that is not `chosen` gets no weight.
    pub fn of(
        config: &EffectsConfig,
        &TrainingRows { schema, rows: input, .. }: &TrainingRows,
        chosen: &(dyn Fn(usize) -> bool + Sync),
        job: &Job,
    ) -> Result<Self> {
        let rows = input.table.rows;
        let bytes =
            rows as f64 * (size_of::<FeatureId>() * config.fields.len() + 4 * size_of::<Outcome>()) as f64;
        ensure_room(bytes, format!("{rows} rows"), "pass fewer, or files")?;
        // A stream's windows soon go to disk, and so are not worth packing.
        let is_large = rows > WINDOW;
        let mut all = Self { hashes: zeroed(rows)?, outcomes: zeroed(rows)?, ..Self::default() };
        let size = if is_large { PACKED_ROWS } else { BLOCK };
        let blocks =
            (spans(0..rows, size), all.hashes.par_chunks_mut(size), all.outcomes.par_chunks_mut(size));
        let blocks = in_order(blocks.into_par_iter().map(|(rows, hashes, outcomes)| {
            job.check()?;
            for (row, outcome) in rows.clone().zip(&mut *outcomes) {
                let exposure = *input.exposures.get(row).unwrap_or(&1.0);
                let weight =
                    input.weights.get(row).unwrap_or(&1.0) * f32::from(chosen(row) && exposure > 0.0);
                *outcome = Outcome::of_row(input.labels[row], exposure, weight);
            }
            add_exposures_to_hashes(outcomes, hashes);
            let mut packer = Packer::default();
            let fields = schema.extract_as(&input.table, rows.clone(), |place, mut field| {
                field.simplify();
                let column = config.fields[place].column;
                let mut chunk = if is_large { packer.packed(column, field) } else { field.into() };
                config.hash_in_place(place, chunk.keys_mut());
                add_to_hashes(config, place, &chunk, hashes);
                chunk
            })?;
            Ok((rows.len(), fields))
        }))?;
        all.fields.resize_with(config.fields.len(), Vec::new);
        for (length, fields) in blocks {
            all.lengths.push(length);
            all.fields.iter_mut().zip(fields).for_each(|(chunks, chunk)| chunks.push(chunk));
        }
        Ok(all)
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub fn weight(&self) -> f64 {
        self.outcomes.iter().map(|outcome| f64::from(outcome.weight)).sum()
    }

    pub fn exposure(&self, row: u32) -> f32 {
        self.outcomes[row as usize].exposure
    }

    /// The greatest [`LabelScale::pearson`] of any row.
    pub fn farthest(&self, loss: Loss, scale: LabelScale) -> f64 {
        let weighted = self.outcomes.iter().filter(|outcome| outcome.weight > 0.0);
        weighted.map(|outcome| scale.pearson(loss, outcome)).fold(0.0, f64::max)
    }

    /// How many ids all the fields and rows have.
    pub fn entries(&self) -> usize {
        self.fields.iter().flatten().map(FieldChunk::entries).sum()
    }

    /// About how much memory all the fields hold.
    pub fn bytes(&self) -> usize {
        self.fields.iter().map(|chunks| bytes_of(chunks)).sum()
    }

    pub fn append(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
            return;
        }
        self.fields.resize_with(self.fields.len().max(other.fields.len()), Vec::new);
        self.fields.iter_mut().zip(other.fields).for_each(|(own, chunks)| own.extend(chunks));
        self.lengths.extend(other.lengths);
        self.hashes.extend(other.hashes);
        self.outcomes.extend(other.outcomes);
    }

    pub fn gather(&self, rows: &[u32]) -> Gather {
        Gather::new(&self.lengths, rows)
    }

    /// Those of some rows, from the field of times.
    pub fn times(&self, field: usize, rows: &[u32]) -> Result<Vec<f64>> {
        Ok(self.gather(rows).of(&self.fields[field])?.keys.into_iter().map(f64::from_bits).collect())
    }

    /// Whether a model may keep these rows and a batch more.
    pub fn may_keep(&self, batch: &Self) -> bool {
        self.len() + batch.len() < MOST_KEPT_PATTERNS && self.entries() + batch.entries() < MOST_KEPT_ENTRIES
    }

    /// Likewise. Copies are merged if that makes the room.
    pub fn make_room_for(&mut self, batch: &Self) -> Result<bool> {
        if !self.may_keep(batch) && self.is_mostly_copies() {
            *self = self.clone().merged()?;
        }
        Ok(self.may_keep(batch))
    }

    pub fn hashes_of(&self, rows: &[u32]) -> Vec<u64> {
        rows.iter().map(|&row| self.hashes[row as usize]).collect()
    }

    /// Frees all that a [`Gather`] does not read.
    pub fn keep_only_features(&mut self) {
        (self.hashes, self.outcomes) = Default::default();
    }

    /// Frees the fields that are not `needed`.
    pub fn keep_fields(&mut self, needed: &[bool]) {
        self.fields
            .iter_mut()
            .zip(needed)
            .filter(|(_, is_needed)| !**is_needed)
            .for_each(|(chunks, _)| chunks.clear());
    }

    /// What `work` makes of the chunks of each field.
    pub fn read_fields<T: Default + Send>(
        &self,
        work: impl Fn(usize, &Vec<FieldChunk>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        map_chunks(&self.fields, work)
    }

    /// Likewise, and it may free them.
    pub fn map_fields<T: Default + Send>(
        mut self,
        work: impl Fn(usize, Vec<FieldChunk>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.keep_only_features();
        map_chunks(self.fields, work)
    }

    /// Whether merging would halve the rows. A sixteenth of the patterns, chosen by hash, is enough to tell.
    pub fn is_mostly_copies(&self) -> bool {
        let mut sample = Vec::from_iter(self.hashes.iter().filter(|&hash| hash % 16 == 0));
        let rows = sample.len();
        sample.sort_unstable();
        sample.dedup();
        2 * sample.len() <= rows
    }

    /// In an order that follows from the patterns and the `salt` alone.
    pub fn distinct(&self, config: &EffectsConfig, salt: u64) -> Result<DistinctPatterns> {
        self.distinct_by(&self.hashes, config.weight_classes(), salt)
    }

    /// Each distinct pattern's outcomes, by rising hash, and a row that has each.
    pub fn outcomes_by_hash(&self) -> Result<(Vec<Outcome>, Vec<u32>)> {
        self.distinct_by(&self.hashes, 1, 0).map(|distinct| (distinct.outcomes, distinct.rows))
    }

    /// The same without the columns that have a new id in every row, if there are any.
    pub fn distinct_but_for_row_ids(
        &self,
        config: &EffectsConfig,
        salt: u64,
    ) -> Result<Option<DistinctPatterns>> {
        let is_row_id = |field: &usize| {
            let chunks = &self.fields[*field];
            let mut ids = chunks.iter().flat_map(|chunk| chunk.unpacked().into_owned().keys).zip(0..);
            let mut seen = Interner::default();
            let is_plain = !chunks.is_empty() && chunks.iter().all(FieldChunk::is_plain);
            config.fields[*field].kind == FieldKind::Id
                && is_plain
                && ids.all(|(id, row)| seen.insert(id) == row)
        };
        let columns =
            Vec::from_iter((0..self.fields.len()).filter(is_row_id).map(|field| config.fields[field].column));
        if columns.is_empty() {
            return Ok(None);
        }
        // Texts that all differ are no row ids to their words.
        let is_kept = |&field: &usize| {
            config.fields[field].kind == FieldKind::Words || !columns.contains(&config.fields[field].column)
        };
        let mut hashes: Vec<u64> = zeroed(self.len())?;
        let chunks = split_mut(&mut hashes, self.lengths.iter().copied());
        chunks.into_par_iter().enumerate().run_each(|(chunk, hashes)| {
            for field in (0..self.fields.len()).filter(is_kept) {
                add_to_hashes(config, field, &self.fields[field][chunk], hashes);
            }
        });
        add_exposures_to_hashes(&self.outcomes, &mut hashes);
        self.distinct_by(&hashes, config.weight_classes(), salt).map(Some)
    }

    fn distinct_by(&self, hashes: &[u64], classes: usize, salt: u64) -> Result<DistinctPatterns> {
        let entry = |(row, (&hash, outcome)): (usize, (&u64, &Outcome))| SortedRow {
            key: if salt == 0 { hash } else { mix(hash ^ salt) },
            row: row as u32,
            label: outcome.label,
        };
        let mut entries: Vec<SortedRow> = with_capacity(self.len())?;
        hashes.par_iter().zip(&self.outcomes).enumerate().map(entry).append_to(&mut entries);
        let is_plain = |some: &[Outcome]| some.iter().all(|outcome| outcome.is_plain());
        let are_plain = self.outcomes.par_chunks(OUTCOMES_A_TASK).all_hold(is_plain);
        if !are_plain {
            entries.retain(|entry| self.outcomes[entry.row as usize].weight > 0.0);
        }
        entries.shared_sort_by_key(SortedRow::outcome_key);

        // Where each outcome's entries start, and each pattern's outcomes.
        let firsts = run_starts(entries.len(), |place| entries[place].outcome_key())?;
        let count = firsts.len() - 1;
        let first_entry = |outcome: usize| &entries[firsts[outcome] as usize];
        let starts = run_starts(count, |outcome| first_entry(outcome).key)?;

        let of_entry = |entry: &SortedRow| match are_plain {
            true => Outcome::of_row(entry.label, 1.0, 1.0),
            false => self.outcomes[entry.row as usize],
        };
        let outcome = |ends: &[u32]| match &entries[ends[0] as usize..ends[1] as usize] {
            [only] => of_entry(only),
            several => Outcome::sum(several.iter().map(of_entry)),
        };
        let mut distinct = DistinctPatterns {
            rows: with_capacity(count)?,
            outcomes: with_capacity(count)?,
            starts,
            classes,
        };
        (0..count).into_par_iter().map(|outcome| first_entry(outcome).row).append_to(&mut distinct.rows);
        firsts.par_windows(2).map(outcome).append_to(&mut distinct.outcomes);
        Ok(distinct)
    }

    /// One row for each distinct pattern and label, by rising hash.
    pub fn merged(self) -> Result<Self> {
        self.merged_up_to(u64::MAX)
    }

    /// Likewise, of those whose hash is at most `last`.
    pub fn merged_up_to(self, last: u64) -> Result<Self> {
        let (mut outcomes, mut rows) = self.outcomes_by_hash()?;
        rows.truncate(rows.partition_point(|&row| self.hashes[row as usize] <= last));
        outcomes.truncate(rows.len());
        let hashes = self.hashes_of(&rows);
        let gather = self.gather(&rows);
        Ok(Self::new(self.map_fields(|_, chunks| gather.of(&chunks).map(Some))?, hashes, outcomes))
    }

    /// Takes their weight from the rows of some hashes.
    pub fn without(mut self, hashes: RangeInclusive<u64>) -> Self {
        let rows = self.outcomes.iter_mut().zip(&self.hashes).filter(|(_, hash)| hashes.contains(hash));
        rows.for_each(|(outcome, _)| *outcome = Outcome::of_row(outcome.label, outcome.exposure, 0.0));
        self
    }

    pub fn saved(&self) -> Result<Parts<'_>> {
        let all = self.gather(&Vec::from_iter(0..self.len() as u32));
        let mut parts = Parts::default();
        for (field, chunks) in self.fields.iter().enumerate() {
            let FieldFeatures { keys, values, ends } = all.of(chunks)?;
            parts.put(&format!("{field}.ids"), keys);
            parts.put(&format!("{field}.values"), values);
            parts.put(&format!("{field}.ends"), ends);
        }
        parts.put("hashes", &self.hashes);
        parts.put::<f32>("outcomes", bytemuck::cast_slice(&self.outcomes));
        Ok(parts)
    }

    pub fn load(archive: &Archive, config: &EffectsConfig) -> Result<Self> {
        let hashes: Vec<u64> = archive.take("hashes")?;
        let rows = hashes.len();
        let floats = rows * size_of::<Outcome>() / size_of::<f32>();
        let outcomes: Vec<Outcome> =
            bytemuck::cast_slice(&archive.take_checked("outcomes", floats, f32::is_finite)?).to_vec();
        sound("outcomes", outcomes.iter().all(|outcome| outcome.is_sound(config.classes)))?;
        let load_field = |field: usize| {
            let ends: Vec<u32> = archive.take(&format!("{field}.ends"))?;
            sound("ends", ends.is_empty() || ends.len() == rows && ends.is_sorted())?;
            let valued = ends.last().map(|&end| end as usize);
            let is_tame = |value: f32| value.abs() <= MAX_QUANTITY;
            let values = archive.take_checked(&format!("{field}.values"), valued.unwrap_or(0), is_tame)?;
            let keys = archive.take_checked(&format!("{field}.ids"), valued.unwrap_or(rows), |_| true)?;
            Ok(Some(FieldFeatures { keys, values, ends }))
        };
        let fields = (0..config.fields.len()).filter(|_| rows > 0).map(load_field).collect::<Result<_>>()?;
        Ok(Self::new(fields, hashes, outcomes))
    }
}
