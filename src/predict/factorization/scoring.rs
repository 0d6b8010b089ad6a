//! Scoring rows, and splitting their scores into terms.

use super::kernels::add_partial;
use super::{FactorizationMachine, ffm, prefetch_cell};
use crate::archive::Parts;
use crate::data::TableView;
use crate::error::Result;
use crate::features::{Rows, Schema};
use crate::predict::{Detail, Scorer};
use crate::runtime::{Job, spans};
use crate::simd::Line;

/// Rows that are scored shard by shard. With more, their partial results would leave the first cache.
const SCORING_BATCH: usize = 256;

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

impl FactorizationMachine {
    /// A shard in whose fields the rows do not vary is scored once for a batch.
    pub fn score_encoded(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let config = &self.config;
        if rows.is_plain() {
            // The kernels fetch only for later rows, and a request may have no other.
            for table in self.tables() {
                let slot = *rows.ids.get(table.field).unwrap_or(&0) as usize;
                prefetch_cell(&table.cells, slot * table.stride, false);
            }
        }
        let mut scores = vec![0.0; rows.rows];
        let mut scratch = vec![Line::default(); 2 * config.partial_lines(rows.rows.min(SCORING_BATCH))];
        for batch in spans(0..rows.rows, SCORING_BATCH) {
            job.check()?;
            let lines = config.partial_lines(batch.len());
            let (sums, part) = scratch[..2 * lines].split_at_mut(lines);
            sums.fill(Line::default());
            for shard in &self.shards {
                if shard.tables.iter().any(|table| rows.varies(table.field)) {
                    config.forward(shard, (rows, batch.clone()), part);
                } else {
                    config.forward(shard, (rows, 0..1), part);
                    config.repeat_first(part);
                }
                add_partial(sums, part);
            }
            config.finish(sums, self.bias.weight, &mut scores[batch]);
        }
        Ok(self.loss.scores(scores))
    }
}

impl Scorer for FactorizationMachine {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        self.score_encoded(&schema.encode_view(input, self)?, job)
    }

    /// A term for each field and, for FFM, one for each pair of fields.
    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let fields = schema.field_names();
        let mut names = fields.clone();
        for (place, left) in fields.iter().enumerate().filter(|_| self.config.field_aware) {
            names.extend(fields[place + 1..].iter().map(|right| format!("{left}+{right}")));
        }
        names
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let rows = &schema.encode_view(input, self)?;
        let fields = rows.fields;
        let factors = self.config.factors;
        let width = self.config.parameters(fields);
        let mut terms = Vec::new();
        let mut sums = vec![0.0; fields * width];
        let linear = if self.config.field_aware { ffm::linear_scale(fields) } else { 1.0 };
        for row in 0..rows.rows {
            job.check()?;
            // For each field, the sum of its features' parameters times their values.
            sums.fill(0.0);
            for table in self.tables() {
                for at in rows.field(row, table.field) {
                    table.add_to(&mut sums[table.field * width..], rows.ids[at] as usize, rows.value(at));
                }
            }
            terms.push(self.bias.weight);
            let first = terms.len();
            terms.extend(sums.chunks(width).map(|field| linear * field[width - 1]));
            let vector = |field: usize, block: usize| &sums[field * width + block * factors..][..factors];
            if self.config.field_aware {
                for (left, right) in
                    (0..fields).flat_map(|left| (left + 1..fields).map(move |right| (left, right)))
                {
                    terms.push(2.0 / fields as f32 * dot(vector(left, right - 1), vector(right, left)));
                }
                continue;
            }
            // In FM a feature takes half of each pair that it is in.
            let total: Vec<f32> =
                (0..factors).map(|factor| sums[factor..].iter().step_by(width).sum()).collect();
            for table in self.tables() {
                for at in rows.field(row, table.field) {
                    let mut own = vec![0.0; width];
                    table.add_to(&mut own, rows.ids[at] as usize, rows.value(at));
                    let own = &own[..factors];
                    terms[first + table.field] += (dot(own, &total) - dot(own, own)) / 2.0;
                }
            }
        }
        let width = terms.len().checked_div(rows.rows).unwrap_or(1);
        Ok(self.loss.terms(terms, width))
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.save_parameters(parts, detail);
        Ok(())
    }
}
