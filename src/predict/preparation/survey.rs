//! A cheap look at all the rows of a fit: sums of their labels and weights, their order, and a random sample.

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use rayon::prelude::*;

use super::repeats::Census;
use super::{LabelOrder, WeightSums};
use crate::data::{Column, Labelled, Table, WINDOW, arrays};
use crate::error::Result;
use crate::features::Schema;
use crate::hash::mix;
use crate::loss::Loss;
use crate::predict::Moments;
use crate::runtime::{Job, Tasks, join, spans};

/// A sample of so many times the root of the rows holds about 30 pairs of copies, if each row is there twice.
const ROWS_PER_ROOT: f64 = 8.0;

/// It depends only on the rows, and not on how they are cut into windows.
pub struct RowSurvey {
    loss: Loss,
    /// The sample has about so many rows at least.
    min_sample: usize,
    /// From each batch, the rows that may end up in the sample; and the random draw of each of them.
    candidates: Vec<Labelled<f32>>,
    draws: Vec<u64>,
    pub order: LabelOrder,
    pub sums: WeightSums,
    pub moments: Moments,
}

/// Arrays one after another. A file's numbers may have been text in its first windows.
fn joined(parts: &[ArrayRef]) -> Result<ArrayRef> {
    let as_text = |part: &ArrayRef| arrays::cast(part, &DataType::LargeUtf8);
    arrays::joined(parts).or_else(|_| arrays::joined(&parts.iter().map(as_text).collect::<Result<Vec<_>>>()?))
}

impl RowSurvey {
    pub fn new(loss: Loss, min_sample: usize) -> Self {
        Self {
            loss,
            min_sample,
            candidates: Vec::new(),
            draws: Vec::new(),
            order: LabelOrder::default(),
            sums: WeightSums::default(),
            moments: Moments::default(),
        }
    }

    pub fn rows(&self) -> usize {
        self.order.rows
    }

    /// The largest draw that is in the sample of so many rows. It only falls as rows come.
    fn limit_at(&self, rows: usize) -> u64 {
        let rows = rows as f64;
        ((ROWS_PER_ROOT * rows.sqrt()).max(self.min_sample as f64) / rows * u64::MAX as f64) as u64
    }

    pub fn add(&mut self, rows: &Labelled<f32>) -> Result<()> {
        let first = self.rows() as u64;
        let limit = self.limit_at(self.rows() + rows.table.rows);
        let draw = |row: u32| mix(first + u64::from(row) + 1);
        let pick = || Vec::from_iter((0..rows.table.rows as u32).filter(|&row| draw(row) <= limit));
        let ((), picks) = join(|| self.order.add(&rows.labels), pick);
        let sum_up = |window| {
            let window = rows.slice(window);
            (WeightSums::of(self.loss, &window), (!self.loss.has_classes()).then(|| Moments::of(&window)))
        };
        for (sums, moments) in spans(0..rows.table.rows, WINDOW).into_par_iter().map(sum_up).collect_vec() {
            self.sums.add(&sums);
            moments.into_iter().for_each(|moments| self.moments.add(moments));
        }
        self.draws.extend(picks.iter().map(|&row| draw(row)));
        self.candidates.push(rows.take(&picks)?);
        Ok(())
    }

    /// The sampled rows, in their order. None if the batches' types cannot be joined.
    pub fn sample(&self) -> Option<Labelled<f32>> {
        let parts = || self.candidates.iter();
        let join = |(place, column): (usize, &Column)| {
            let chunks = Vec::from_iter(parts().flat_map(|part| part.table.columns[place].chunks()).cloned());
            Some(Column::of(&column.name, joined(&chunks).ok()?))
        };
        let columns = parts()
            .next()?
            .table
            .columns
            .par_iter()
            .enumerate()
            .map(join)
            .collect_vec()
            .into_iter()
            .collect::<Option<_>>()?;
        let all = Labelled {
            table: Table { columns, rows: self.draws.len(), first_row: 0 },
            labels: parts().flat_map(|part| &part.labels).copied().collect(),
            weights: parts().flat_map(|part| &part.weights).copied().collect(),
            exposures: parts().flat_map(|part| &part.exposures).copied().collect(),
        };
        let limit = self.limit_at(self.rows());
        let kept = (0..).zip(&self.draws).filter(|(_, draw)| **draw <= limit).map(|(row, _)| row);
        all.take(&Vec::from_iter(kept)).ok()
    }

    /// Whether its `sample` gives a reason to take a census of all the rows.
    pub fn suspects_repeats(&self, schema: &Schema, sample: &Labelled<f32>, job: &Job) -> bool {
        let mut census = Census::new(self.loss);
        // Faulty values are refused later, with their row.
        self.rows() <= Census::MAX_ROWS && census.add(schema, sample, job).is_ok() && census.finds_suspects()
    }
}
