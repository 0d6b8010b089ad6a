//! Observations laid out by field, which is how passes and searches read them.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::chunk::{FieldChunk, bytes_of};
use super::gather::Gather;
use super::labels::ObservedLabels;
use super::patterns::PatternRows;
use crate::data::{Interner, Key, UNSEEN, picked};
use crate::error::Result;
use crate::features::bins::each_bin;
use crate::features::{FieldFeatures, amount_of};
use crate::memory::{GradualRelease, ensure_room, with_capacity};
use crate::predict::effects::block::{Block, Reading, Variable, extended_key, level_of_bin};
use crate::predict::effects::config::{EffectsConfig, FeatureId};
use crate::predict::effects::encoded::EncodedRows;
use crate::predict::effects::grouping::{Grouping, RaggedRows};
use crate::runtime::{Job, Tasks, in_order, join, spans};
use crate::simd::{LANES, vectorised};

/// About what a fit holds for each field of each observation: its code, its group's, and its message.
const BYTES_AN_ENTRY: f64 = 16.0;

/// With fewer rows than this, handing their fields or their blocks to other threads costs more than it saves.
pub const SHARED_ROWS: usize = 1 << 10;

/// With more cells than these, to clear and to reach them would cost more than hashing does.
const CELLS_A_ROW: usize = 16;
const MOST_CELLS: usize = 1 << 20;
/// The cells of so many rows stay in the first cache.
const CELL_ROWS: usize = 1 << 11;

/// One field in 32 bits an entry.
#[derive(Clone, Default)]
struct CodedField {
    /// The bits of each amount, or the place of each id in `ids`.
    codes: Vec<u32>,
    /// None for amounts.
    ids: Arc<Vec<FeatureId>>,
    /// Whether those are just the ids of these rows, in order of first appearance.
    numbers_groups: bool,
    /// The values, and each row's entries. It has no keys.
    layout: FieldFeatures,
}

impl CodedField {
    fn gather(chunks: &[FieldChunk], gather: &Gather, is_amount: bool, job: &Job) -> Result<Self> {
        job.check()?;
        let amounts = |ids: &[FeatureId]| Vec::from_iter(ids.iter().map(|&id| id as u32));
        let mut layout = FieldFeatures::default();
        let (codes, ids) = if !chunks.iter().all(FieldChunk::is_plain) {
            layout = gather.of(chunks)?;
            let (ids, mut interner) = (std::mem::take(&mut layout.keys), Interner::default());
            (if is_amount { amounts(&ids) } else { interner.intern_slice(&ids, job)? }, interner.into_keys())
        } else if is_amount {
            (gather.plain(chunks, |id| id as u32)?, Vec::new())
        } else {
            gather.numbered(chunks, job)?
        };
        Ok(Self { codes, ids: ids.into(), numbers_groups: !is_amount, layout })
    }

    fn select(&self, rows: &[u32]) -> Self {
        let mut selected = Self { ids: self.ids.clone(), ..Self::default() };
        if self.layout.is_plain() {
            // A field that was left out has no codes.
            selected.codes = picked(&self.codes, rows);
            return selected;
        }
        for entries in rows.iter().map(|&row| self.layout.span(row as usize)) {
            selected.codes.extend(&self.codes[entries.clone()]);
            selected.layout.values.extend(&self.layout.values[entries]);
            selected.layout.ends.push(selected.codes.len() as u32);
        }
        selected
    }

    #[inline(always)]
    fn id_of(&self, code: u32) -> FeatureId {
        self.ids.get(code as usize).copied().unwrap_or(code.into())
    }

    /// For a plain field of ids, whose codes number its groups already.
    fn grouping(&self, rows: usize) -> Result<Grouping> {
        let mut codes = with_capacity(rows.next_multiple_of(LANES))?;
        codes.extend_from_slice(&self.codes[..rows]);
        let groups = codes.iter().max().map_or(0, |&last| last as usize + 1);
        Ok(Grouping::plain(codes, self.ids[..groups].iter().map(|&id| extended_key(0, id)).collect()))
    }
}

/// Some observations without their features.
#[derive(Default)]
pub(super) struct Draw {
    /// For each, a row that has its pattern.
    pub rows: Vec<u32>,
    pub labels: ObservedLabels,
}

fn ensure_room_for(config: &EffectsConfig, rows: usize) -> Result<()> {
    let bytes = BYTES_AN_ENTRY * rows as f64 * config.fields.len() as f64;
    ensure_room(bytes, format!("{rows} rows"), "pass fewer, or files")
}

/// They are made in random order, so the first so many are a fair sample.
#[derive(Clone, Default)]
pub struct Observations {
    fields: Vec<CodedField>,
    pub labels: ObservedLabels,
}

impl EncodedRows for Observations {
    fn rows(&self) -> usize {
        self.labels.events.len()
    }

    fn is_plain(&self, field: usize) -> bool {
        self.fields[field].layout.is_plain()
    }

    #[inline(always)]
    fn entries(&self, row: usize, field: usize) -> Range<usize> {
        self.fields[field].layout.span(row)
    }

    #[inline(always)]
    fn id(&self, field: usize, entry: usize) -> FeatureId {
        self.fields[field].id_of(self.fields[field].codes[entry])
    }

    #[inline(always)]
    fn only_id(&self, row: usize, field: usize) -> FeatureId {
        self.id(field, row)
    }

    #[inline(always)]
    fn value(&self, field: usize, entry: usize) -> f32 {
        *self.fields[field].layout.values.get(entry).unwrap_or(&1.0)
    }
}

impl Observations {
    /// Fetches the features of some observations.
    pub(super) fn gather(
        config: &EffectsConfig,
        patterns: &PatternRows,
        draw: Draw,
        job: &Job,
    ) -> Result<Self> {
        ensure_room_for(config, draw.rows.len())?;
        let gather = patterns.gather(&draw.rows);
        let fields = patterns.read_fields(|field, chunks| {
            CodedField::gather(chunks, &gather, config.fields[field].kind.is_amount(), job)
        })?;
        Ok(Self { fields, labels: draw.labels })
    }

    /// Likewise for two lists, after which nothing needs the patterns. Each of their fields is freed once it is read.
    pub(super) fn gather_all(
        config: &EffectsConfig,
        patterns: PatternRows,
        draws: [Draw; 2],
        job: &Job,
    ) -> Result<[Self; 2]> {
        ensure_room_for(config, draws.iter().map(|draw| draw.rows.len()).sum())?;
        let gathers = draws.each_ref().map(|draw| patterns.gather(&draw.rows));
        let mut both = draws.map(|draw| Self { fields: Vec::new(), labels: draw.labels });
        let release = GradualRelease::of(patterns.bytes());
        let by_field = patterns.map_fields(|field, chunks| {
            let is_amount = config.fields[field].kind.is_amount();
            let [first, second] =
                gathers.each_ref().map(|gather| CodedField::gather(&chunks, gather, is_amount, job));
            release.free(bytes_of(&chunks), chunks);
            Ok([first?, second?])
        })?;
        for pair in by_field {
            both.iter_mut().zip(pair).for_each(|(observations, field)| observations.fields.push(field));
        }
        Ok(both)
    }

    /// Those at some places, in that order.
    pub fn select(&self, rows: &[u32]) -> Self {
        let fields_a_task = if rows.len() < SHARED_ROWS { usize::MAX } else { 1 };
        let fields = self.fields.par_iter().with_min_len(fields_a_task).map(|field| field.select(rows));
        let (labels, fields) = join(|| self.labels.select(rows), || fields.collect_vec());
        Self { fields, labels }
    }

    pub fn times(&self, field: usize) -> Vec<f64> {
        (0..self.rows()).map(|row| self.time(row, field)).collect()
    }

    /// The first `rows` by rising time. Ties stay in their random order.
    pub fn order_in_time(&self, rows: usize, field: usize) -> Vec<u32> {
        let mut timed = Vec::from_iter((0..rows).map(|row| (self.time(row, field), row as u32)));
        timed.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        timed.into_iter().map(|(_, row)| row).collect()
    }

    /// The key of each row's group in a plain block, a variable at a time.
    fn plain_keys(&self, block: &Block, rows: Range<usize>) -> Vec<Key> {
        let mut keys = vec![0; rows.len()];
        for variable in &block.variables {
            let field = &self.fields[variable.field];
            if let Reading::Ids(_) = variable.reading {
                let pairs = keys.iter_mut().zip(&field.codes[rows.clone()]);
                vectorised!(_ => for (key, &code) in pairs {
                    *key = extended_key(*key, field.id_of(code));
                });
            } else {
                let amounts = Vec::from_iter(field.codes[rows.clone()].iter().copied().map(amount_of));
                each_bin(variable.edges(), &amounts, &mut keys, |key, bin| {
                    *key = extended_key(*key, level_of_bin(bin))
                });
            }
        }
        keys
    }

    /// How many levels a variable can have, unless it reads amounts as ids.
    fn level_count(&self, variable: &Variable) -> Option<usize> {
        match variable.reading {
            Reading::Ids(_) => Some(self.fields[variable.field].ids.len()).filter(|&ids| ids > 0),
            _ => Some(variable.edges().len() + 2),
        }
    }

    /// Where a plain block can have few groups, each has a cell in an array, and only a group's first row needs a key.
    fn grouping_by_cells(&self, block: &Block, rows: usize) -> Result<Option<Grouping>> {
        let counts: Option<Vec<usize>> =
            block.variables.iter().map(|variable| self.level_count(variable)).collect();
        let Some(counts) = counts else { return Ok(None) };
        let cells = counts.iter().fold(1, |cells: usize, &count| cells.saturating_mul(count));
        if cells > (CELLS_A_ROW * rows).min(MOST_CELLS) {
            return Ok(None);
        }
        let mut codes: Vec<u32> = with_capacity(rows.next_multiple_of(LANES))?;
        let mut groups = vec![UNSEEN; cells];
        let mut keys = Vec::new();
        for part in spans(0..rows, CELL_ROWS) {
            codes.resize(part.end, 0);
            let codes = &mut codes[part.clone()];
            for (variable, &count) in block.variables.iter().zip(&counts) {
                let levels = &self.fields[variable.field].codes[part.clone()];
                let extend = |cell: &mut u32, level: u32| *cell = *cell * count as u32 + level;
                if let Reading::Ids(_) = variable.reading {
                    vectorised!(_ => codes.iter_mut().zip(levels).for_each(|(cell, &level)| extend(cell, level)));
                } else {
                    each_bin(
                        variable.edges(),
                        &Vec::from_iter(levels.iter().copied().map(amount_of)),
                        codes,
                        extend,
                    );
                }
            }
            for (row, code) in part.zip(codes) {
                let group = &mut groups[*code as usize];
                if *group == UNSEEN {
                    *group = keys.len() as u32;
                    keys.push(block.key(self, row));
                }
                *code = *group;
            }
        }
        Ok(Some(Grouping::plain(codes, keys)))
    }

    /// The groups of all the rows in each of some blocks.
    pub fn groupings(&self, blocks: &[&Block], job: &Job) -> Result<Vec<Arc<Grouping>>> {
        let blocks_a_task = if self.rows() < SHARED_ROWS { usize::MAX } else { 1 };
        in_order(
            blocks
                .par_iter()
                .with_min_len(blocks_a_task)
                .map(|block| self.grouping(block, self.rows(), job).map(Arc::new)),
        )
    }

    /// Numbers a block's groups in the first `rows`.
    pub fn grouping(&self, block: &Block, rows: usize, job: &Job) -> Result<Grouping> {
        let mut interner = Interner::default();
        if block.is_plain(self) {
            if let Some(&Variable { field, reading: Reading::Ids(_) }) = block.only_variable()
                && self.fields[field].numbers_groups
            {
                return self.fields[field].grouping(rows);
            }
            if let Some(grouping) = self.grouping_by_cells(block, rows)? {
                return Ok(grouping);
            }
            let codes = interner.intern(rows, job, |rows| Ok(self.plain_keys(block, rows)))?;
            return Ok(Grouping::plain(codes, interner.into_keys()));
        }
        block.check(self, rows)?;
        let mut keys = Vec::new();
        let mut ragged = RaggedRows { starts: vec![0], values: Vec::new() };
        for row in 0..rows {
            block.each_key(self, row, |key, value| {
                keys.push(key);
                ragged.values.push(value);
            });
            ragged.starts.push(keys.len());
        }
        Ok(Grouping {
            codes: interner.intern_slice(&keys, job)?,
            keys: interner.into_keys(),
            ragged: Some(ragged),
        })
    }
}
