//! Encodes training rows while their values are still being counted.
//!
//! A value with no slot yet gets a ticket. When all rows are counted, tickets are exchanged for
//! slots, so the input is read only once.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::Machine;
use crate::data::Key;
use crate::error::Result;
use crate::features::{BLOCK, Rows, Schema};
use crate::predict::sampling::{Roles, Sampled, Split};
use crate::runtime::{Job, in_order, spans};
use crate::simd::positions_in;

const TICKET: u32 = 1 << 31;

/// The features of one field of a block that have no slot.
#[derive(Default)]
struct Misses {
    keys: Vec<Key>,
    positions: Vec<u32>,
    trained: Vec<bool>,
}

impl Machine {
    /// The training and validation rows of each block.
    pub(super) fn stage_rows(&mut self, schema: &Schema, input: &Sampled, job: &Job) -> Result<Vec<Split>> {
        let blocks = spans(0..input.table().rows, BLOCK);
        let mut staged = Vec::new();
        // Two short rounds give the common values their slots, so that most later rows only look up.
        for length in [4, 28].into_iter().chain(std::iter::repeat(1024)) {
            let round = &blocks[staged.len()..blocks.len().min(staged.len() + length)];
            if round.is_empty() {
                break;
            }
            let look_up = |rows: &Range<usize>| {
                job.check()?;
                let roles = input.roles(rows.clone());
                self.look_up(schema, input, rows.clone(), &roles).map(|(rows, misses)| (rows, roles, misses))
            };
            let found = in_order(round.par_iter().map(look_up))?;
            let tickets =
                self.count_misses(schema, &found.iter().map(|block| &block.2[..]).collect::<Vec<_>>(), job)?;
            staged.par_extend(found.into_par_iter().enumerate().map(|(block, (mut rows, roles, misses))| {
                for (misses, (tickets, starts)) in misses.iter().zip(&tickets) {
                    for (&position, ticket) in misses.positions.iter().zip(&tickets[starts[block]..]) {
                        rows.ids[position as usize] = TICKET | ticket;
                    }
                }
                roles.split(rows)
            }));
        }
        Ok(staged)
    }

    fn look_up(
        &self,
        schema: &Schema,
        input: &Sampled,
        block: Range<usize>,
        roles: &Roles,
    ) -> Result<(Rows, Vec<Misses>)> {
        let cells = schema.extract(input.table(), block.clone())?;
        let slots = cells.iter().zip(self.slots.iter());
        let ids = Vec::from_iter(slots.map(|(cells, slots)| slots.find_each(&cells.keys.keys)));
        let rows = Rows::assemble(block.len(), &cells, &ids);
        let misses = cells.iter().zip(&ids).enumerate().map(|(field, (cells, ids))| {
            let mut misses = Misses::default();
            for at in positions_in(0..=0, ids).into_iter().map(|at| at as usize) {
                let row = if cells.ends.is_empty() {
                    at
                } else {
                    cells.ends.partition_point(|&end| end as usize <= at)
                };
                misses.keys.push(cells.keys.keys[at]);
                misses.positions.push((rows.field(row, field).start + at - cells.span(row).start) as u32);
                misses.trained.push(roles.is_trained(row));
            }
            misses
        });
        let misses = misses.collect();
        Ok((rows, misses))
    }

    /// For each field, the tickets of its misses and where each block's start.
    fn count_misses(
        &mut self,
        schema: &Schema,
        blocks: &[&[Misses]],
        job: &Job,
    ) -> Result<Vec<(Vec<u32>, Vec<usize>)>> {
        // A row id would only be memorised, so it has no weights of its own until it comes again.
        let is_unique = |field: usize| schema.columns.get(field).is_some_and(|column| column.is_unique);
        let min_count = |field| self.method.min_count.max(1 + u32::from(is_unique(field)));
        in_order(Arc::make_mut(&mut self.slots).par_iter_mut().enumerate().with_max_len(1).map(
            |(field, slots)| {
                let mut keys = Vec::with_capacity(blocks.iter().map(|block| block[field].keys.len()).sum());
                let mut starts = Vec::new();
                for block in blocks {
                    starts.push(keys.len());
                    keys.extend_from_slice(&block[field].keys);
                }
                let counts =
                    blocks.iter().flat_map(|block| &block[field].trained).map(|&trained| trained.into());
                Ok((slots.tally(&keys, counts, min_count(field), job)?, starts))
            },
        ))
    }

    /// Exchanges the tickets in staged rows for slots.
    pub(super) fn redeem_tickets(&self, rows: &mut Rows) {
        let mut span = 0;
        for at in positions_in(TICKET..=u32::MAX, &rows.ids) {
            // Which field of which row it is in.
            if rows.starts.is_empty() {
                span = at as usize;
            } else {
                span += rows.starts[span + 1..].iter().take_while(|&&end| end <= at).count();
            }
            let id = &mut rows.ids[at as usize];
            *id = self.slots[span % rows.fields].redeem(*id - TICKET);
        }
    }
}
