//! FM and FFM as a learner. It encodes training rows while their values are still being counted.
//!
//! A value with no slot yet gets a provisional id. When all rows are counted, those are replaced by slots, so the
//! input is read only once.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::{FactorizationMachine, FieldVocabulary};
use crate::archive::Archive;
use crate::data::Key;
use crate::error::Result;
use crate::features::{BLOCK, RowStore, Rows, Schema};
use crate::loss::MeanLoss;
use crate::predict::gradient::{Learner, ScaledLoss};
use crate::predict::{BlockTargets, HoldoutSplit, Objective, TrainingRows};
use crate::runtime::{Job, Tasks, in_order, spans};
use crate::simd::positions_in;

/// The bit that marks a provisional id.
const PROVISIONAL: u32 = 1 << 31;
/// The blocks of the first rounds. These are short and give the common values slots, so most later rows only look up.
const FIRST_ROUNDS: [usize; 2] = [4, 28];
/// The blocks of each later round. With more, their unknown keys would take more memory.
const LATER_ROUNDS: usize = 1024;

impl Learner for FactorizationMachine {
    const HAS_VOCABULARY: bool = true;

    fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        self.score_encoded(rows, job)
    }

    fn learn(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()> {
        self.learn_blocks(blocks, loss, job)
    }

    /// It has learned nothing yet, since it sees all its rows first.
    fn set_objective(&mut self, objective: Objective) -> Result<()> {
        self.loss = ScaledLoss::new(objective);
        Ok(())
    }

    fn encode_new(&mut self, rows: &TrainingRows, job: &Job) -> Result<Vec<HoldoutSplit>> {
        self.encode_and_count(rows, self.config.min_count as u32, job)
    }

    fn resolve_ids(&mut self, store: &mut RowStore, job: &Job) -> Result<()> {
        self.allocate()?;
        store.rewrite(job, |rows| {
            let mut span = 0;
            for at in positions_in(PROVISIONAL..=u32::MAX, &rows.ids) {
                // Which field of which row it is in.
                if rows.starts.is_empty() {
                    span = at as usize;
                } else {
                    span += rows.starts[span + 1..].iter().take_while(|&&end| end <= at).count();
                }
                let id = &mut rows.ids[at as usize];
                *id = self.vocabularies[span % rows.fields].resolve(*id - PROVISIONAL);
            }
        })
    }

    fn count_values(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.encode_and_count(rows, u32::MAX, job).map(drop)
    }

    fn add_counts(&mut self, workers: &[Archive], job: &Job) -> Result<()> {
        let min_count = self.config.min_count as u32;
        for saved in workers {
            let fields = Arc::make_mut(&mut self.vocabularies).par_iter_mut().enumerate();
            in_order(fields.map(|(field, vocabulary)| {
                let (keys, counts) = FieldVocabulary::load_rare(saved, &format!("field.{field}"))?;
                vocabulary.add_counts(&keys, counts.into_iter(), min_count, job).map(drop)
            }))?;
        }
        self.allocate()
    }
}

/// The features of one field of a block that have no slot.
#[derive(Default)]
struct UnknownFeatures {
    keys: Vec<Key>,
    /// Among the ids of the block.
    positions: Vec<u32>,
    is_trained: Vec<bool>,
}

/// A block in which the unknown features still have slot 0.
struct PendingBlock {
    rows: Rows,
    targets: BlockTargets,
    unknown: Vec<UnknownFeatures>,
}

/// Those of one field's unknown features, and where each block's start.
struct ProvisionalIds {
    ids: Vec<u32>,
    starts: Vec<usize>,
}

impl FactorizationMachine {
    /// A value gets a slot once it has been in `min_count` training rows.
    fn encode_and_count(
        &mut self,
        rows: &TrainingRows,
        min_count: u32,
        job: &Job,
    ) -> Result<Vec<HoldoutSplit>> {
        let blocks = spans(0..rows.count(), BLOCK);
        let mut encoded = Vec::new();
        for length in FIRST_ROUNDS.into_iter().chain(std::iter::repeat(LATER_ROUNDS)) {
            let round = &blocks[encoded.len()..blocks.len().min(encoded.len() + length)];
            if round.is_empty() {
                break;
            }
            let look_up = |block: &Range<usize>| job.check().and_then(|()| self.look_up(rows, block.clone()));
            let pending = in_order(round.par_iter().map(look_up))?;
            let by_field = self.count_unknown(rows.schema, &pending, min_count, job)?;
            let completed = pending.into_par_iter().enumerate().map(|(number, mut block)| {
                for (unknown, ProvisionalIds { ids, starts }) in block.unknown.iter().zip(&by_field) {
                    for (&position, id) in unknown.positions.iter().zip(&ids[starts[number]..]) {
                        block.rows.ids[position as usize] = PROVISIONAL | id;
                    }
                }
                block.targets.split(block.rows)
            });
            completed.append_to(&mut encoded);
        }
        Ok(encoded)
    }

    fn look_up(&self, input: &TrainingRows, block: Range<usize>) -> Result<PendingBlock> {
        let targets = input.targets(block.clone());
        let cells = input.schema.extract(&input.rows.table, block.clone())?;
        let fields = cells.iter().zip(self.vocabularies.iter());
        let ids = Vec::from_iter(fields.map(|(cells, vocabulary)| vocabulary.find_each(&cells.keys)));
        let rows = Rows::assemble(block.len(), &cells, &ids);
        let unknown = Vec::from_iter(cells.iter().zip(&ids).enumerate().map(|(field, (cells, ids))| {
            let mut unknown = UnknownFeatures::default();
            for at in positions_in(0..=0, ids).into_iter().map(|at| at as usize) {
                let row = if cells.ends.is_empty() {
                    at
                } else {
                    cells.ends.partition_point(|&end| end as usize <= at)
                };
                unknown.keys.push(cells.keys[at]);
                unknown.positions.push((rows.field(row, field).start + at - cells.span(row).start) as u32);
                unknown.is_trained.push(targets.is_trained(row));
            }
            unknown
        }));
        Ok(PendingBlock { rows, targets, unknown })
    }

    fn count_unknown(
        &mut self,
        schema: &Schema,
        blocks: &[PendingBlock],
        min_count: u32,
        job: &Job,
    ) -> Result<Vec<ProvisionalIds>> {
        let fields = Arc::make_mut(&mut self.vocabularies).par_iter_mut().enumerate().with_max_len(1);
        in_order(fields.map(|(field, vocabulary)| {
            // A row id would only be memorised, so it has no weights of its own until it comes again.
            let is_unique = schema.columns.get(field).is_some_and(|column| column.is_unique);
            let min_count = min_count.max(1 + u32::from(is_unique));
            let unknown = || blocks.iter().map(|block| &block.unknown[field]);
            let mut keys = Vec::with_capacity(unknown().map(|block| block.keys.len()).sum());
            let mut starts = Vec::new();
            for block in unknown() {
                starts.push(keys.len());
                keys.extend_from_slice(&block.keys);
            }
            let counts = unknown().flat_map(|block| &block.is_trained).map(|&is_trained| is_trained.into());
            Ok(ProvisionalIds { ids: vocabulary.add_counts(&keys, counts, min_count, job)?, starts })
        }))
    }
}
