//! A cheap look at all the rows of a fit: sums of their labels and weights, their order, and a random sample.

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use rayon::prelude::*;

use super::moments::Moments;
use super::order::Order;
use super::repeats::Census;
use super::weighing::WeightSums;
use crate::data::{Column, Labelled, Table, WINDOW, arrays};
use crate::error::Result;
use crate::features::Schema;
use crate::hash::mix;
use crate::loss::Loss;
use crate::runtime::{Job, in_order, spans};

/// A sample of so many times the root of the rows holds about 30 pairs of copies, if each row is there twice.
const ROWS_PER_ROOT: f64 = 8.0;

/// The sampled rows of one batch.
struct Part {
    draws: Vec<u64>,
    columns: Vec<ArrayRef>,
    labels: Vec<f32>,
    weights: Vec<f32>,
}

/// It depends only on the rows, and not on how they are cut into windows.
pub struct Survey {
    link: Loss,
    /// The sample has about so many rows at least.
    min_sample: usize,
    names: Vec<String>,
    parts: Vec<Part>,
    pub order: Order,
    pub sums: WeightSums,
    pub moments: Moments,
}

/// Arrays one after another. A file's numbers may have been text in its first windows.
fn joined(parts: &[ArrayRef]) -> Result<ArrayRef> {
    arrays::joined(parts).or_else(|_| {
        arrays::joined(
            &parts.iter().map(|part| arrays::cast(part, &DataType::LargeUtf8)).collect::<Result<Vec<_>>>()?,
        )
    })
}

impl Survey {
    pub fn new(link: Loss, min_sample: usize) -> Self {
        Self {
            link,
            min_sample,
            names: Vec::new(),
            parts: Vec::new(),
            order: Order::default(),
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
        let ((), picks) = rayon::join(|| self.order.add(&rows.labels), pick);
        for window in spans(0..rows.table.rows, WINDOW) {
            let weights = rows.weights.get(window.clone()).unwrap_or_default();
            self.sums.add(WeightSums::of(self.link, &rows.labels[window.clone()], weights));
            if self.link != Loss::Logistic {
                self.moments.add(Moments::of(&rows.labels[window], weights));
            }
        }
        self.names = rows.table.columns.iter().map(|column| column.name.clone()).collect();
        self.parts.push(Part {
            draws: picks.iter().map(|&row| draw(row)).collect(),
            columns: in_order(rows.table.columns.par_iter().map(|column| column.take(&picks)))?,
            labels: picks.iter().map(|&row| rows.labels[row as usize]).collect(),
            weights: picks.iter().map(|&row| *rows.weights.get(row as usize).unwrap_or(&1.0)).collect(),
        });
        Ok(())
    }

    /// The sampled rows, in their order. None if the batches' types cannot be joined.
    pub fn sample(&self) -> Option<Labelled<f32>> {
        let limit = self.limit_at(self.rows());
        let draws = self.parts.iter().flat_map(|part| &part.draws);
        let kept = Vec::from_iter((0..).zip(draws).filter(|(_, draw)| **draw <= limit).map(|(row, _)| row));
        let column = |(place, name): (usize, &String)| {
            let parts = Vec::from_iter(self.parts.iter().map(|part| part.columns[place].clone()));
            Some(Column::of(name, arrays::take(&joined(&parts).ok()?, &kept).ok()?))
        };
        let numbers = |of_part: fn(&Part) -> &Vec<f32>| {
            let all = Vec::from_iter(self.parts.iter().flat_map(of_part));
            kept.iter().map(|&row| *all[row as usize]).collect()
        };
        let columns = self.names.par_iter().enumerate().map(column).collect::<Option<_>>()?;
        Some(Labelled {
            table: Table { columns, rows: kept.len(), first_row: 0 },
            labels: numbers(|part| &part.labels),
            weights: numbers(|part| &part.weights),
        })
    }

    /// Whether its `sample` gives a reason to take a census of all the rows.
    pub fn suspects_repeats(&self, schema: &Schema, sample: &Labelled<f32>, job: &Job) -> bool {
        let mut census = Census::new(self.link);
        // Faulty values are refused later, with their row.
        self.rows() <= Census::MAX_ROWS && census.add(schema, sample, job).is_ok() && census.finds_suspects()
    }
}
