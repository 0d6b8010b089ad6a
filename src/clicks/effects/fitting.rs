//! The first fit: which readings of the columns are kept, which are crossed, and their effects.

use std::sync::Arc;

use rayon::prelude::*;

use super::blocks::Block;
use super::columns::Columns;
use super::evidence::{Residual, evidence, group_sums};
use super::propagation::{BIAS_VARIANCE, ENTRY_BYTES, FIRST_VARIANCE, Factor, Propagation};
use super::readings::{Single, singles_of};
use super::search::{Search, calming, residuals};
use super::settings::Plan;
use crate::error::Result;
use crate::features::Aspect;
use crate::memory::release;
use crate::runtime::{Job, in_order};

/// The rows that the search looks at.
const SAMPLE_ROWS: usize = 300_000;
const FIRST_PASSES: usize = 3;
const ROUNDS: usize = 6;
const PASSES_A_ROUND: usize = 2;
const LAST_PASSES: usize = 3;
/// Beyond the sample, a third pass changes almost nothing.
const LAST_PASSES_ON_MANY_ROWS: usize = 2;
/// Bins cost little if they are wrong, so any real sign of order is enough.
const LEAST_GAIN_OF_BINS: f32 = 0.2;
/// With more readings than this, only those with most evidence are crossed.
const MOST_CROSSABLE: usize = 256;

/// A fit on rows that are all in memory.
pub struct Fitted {
    /// One for each of the factors.
    pub blocks: Vec<Block>,
    pub propagation: Propagation,
    /// Blocks that only trees can use.
    pub disagreeing: Vec<Block>,
}

impl Fitted {
    fn add(&mut self, single: &Single, variance: f32) -> Result<()> {
        self.blocks.push(Block(vec![single.part.clone()]));
        self.propagation.factors.push(Factor::new(single.coded.clone(), variance)?);
        Ok(())
    }
}

/// A reading, and the evidence for it.
struct Judged {
    single: Single,
    gain: f32,
}

pub struct Fitting<'a> {
    pub plan: &'a Plan,
    pub columns: &'a Columns,
    pub job: &'a Job,
}

impl Fitting<'_> {
    fn sample_rows(&self) -> usize {
        self.columns.rows().min(SAMPLE_ROWS)
    }

    fn factor(&self, block: &Block, rows: usize, variance: f32) -> Result<Factor> {
        Factor::new(Arc::new(block.coded(self.columns, rows, self.job)?), variance)
    }

    fn propagation(&self, factors: Vec<Factor>, rows: usize) -> Result<Propagation> {
        let labels = &self.columns.labels[..rows];
        Propagation::new(factors, labels, self.plan.sampled_weights(labels, &self.columns.weights))
    }

    /// The log Bayes factor of each block, beside all the others.
    pub fn gains(&self, fit: &Propagation, rows: usize) -> Vec<f32> {
        let scale = calming(&self.columns.weights[..rows]);
        let gain = |factor: &Factor| {
            let entries = if factor.coded.lists.is_some() { factor.shifts.len() } else { rows };
            let messages = factor.shifts[..entries].iter().zip(&factor.precisions);
            evidence(&group_sums(
                &factor.coded,
                messages.map(|(shift, precision)| Residual::new(shift * scale, precision * scale)),
            ))
            .gain
        };
        fit.factors.par_iter().with_max_len(1).map(gain).collect()
    }

    /// Fits the main readings, and adds the bins that those give a reason for. Returns the readings that
    /// are worth crossing.
    fn read_columns(&self, fitted: &mut Fitted) -> Result<Vec<Judged>> {
        let rows = self.sample_rows();
        let fields = (0..self.plan.fields.len()).into_par_iter();
        let singles =
            in_order(fields.map(|field| singles_of(self.plan, self.columns, field, rows, self.job)))?
                .concat();
        singles
            .iter()
            .filter(|single| single.is_main)
            .try_for_each(|single| fitted.add(single, FIRST_VARIANCE))?;
        fitted.propagation.fit(FIRST_PASSES, self.job)?;

        let gains = self.gains(&fitted.propagation, rows);
        let residuals = residuals(&fitted.propagation, &self.columns.weights[..rows]);
        let mut judged: Vec<Judged> = Vec::new();
        let mut main_factor = 0;
        let mut main_column = None;
        for single in singles {
            if single.is_main {
                main_factor += 1;
                main_column = Some(single.column);
                judged.push(Judged { single, gain: gains[main_factor] });
                continue;
            }
            let found = match &fitted.propagation.factors[main_factor] {
                finer if main_column == Some(single.column) => single.evidence_above(finer, rows),
                _ => evidence(&group_sums(&single.coded, residuals.iter().copied())),
            };
            if found.gain >= LEAST_GAIN_OF_BINS {
                fitted.add(&single, found.variance)?;
            } else if self.plan.fields[single.part.field].aspect != Aspect::Amount {
                continue;
            }
            judged.push(Judged { single, gain: found.gain });
        }
        Ok(judged)
    }

    /// The block for a cross that the settings name. A column that has bins is crossed by its coarsest.
    fn named_cross(cross: &[usize], readings: &[Judged]) -> Option<Block> {
        let part = |&column: &usize| readings.iter().rfind(|reading| reading.single.column == column);
        cross.iter().map(|column| Some(part(column)?.single.part.clone())).collect::<Option<_>>().map(Block)
    }

    /// A fit of the bias alone, on the sample.
    fn start(&self) -> Result<Fitted> {
        let rows = self.sample_rows();
        let bias = self.factor(&Block::default(), rows, BIAS_VARIANCE)?;
        Ok(Fitted {
            blocks: vec![Block::default()],
            propagation: self.propagation(vec![bias], rows)?,
            disagreeing: Vec::new(),
        })
    }

    /// Adds the crosses that the settings name, and those that the search finds.
    fn cross(&self, fitted: &mut Fitted, mut readings: Vec<Judged>, wants_disagreeing: bool) -> Result<()> {
        let rows = self.sample_rows();
        for block in self.plan.crosses.iter().filter_map(|cross| Self::named_cross(cross, &readings)) {
            fitted.propagation.factors.push(self.factor(&block, rows, FIRST_VARIANCE)?);
            fitted.blocks.push(block);
        }
        fitted.propagation.fit(PASSES_A_ROUND, self.job)?;
        if !self.plan.searches {
            return Ok(());
        }
        readings.retain(|reading| reading.single.is_crossable());
        readings.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        readings.truncate(MOST_CROSSABLE);
        readings.sort_by_key(|reading| reading.single.part.field);
        let mut search =
            Search::new(self.columns, rows, readings.into_iter().map(|reading| reading.single).collect());
        for _ in 0..ROUNDS {
            let taken = search.round(&mut fitted.propagation, self.job)?;
            if taken.is_empty() {
                break;
            }
            fitted.blocks.extend(taken);
            fitted.propagation.fit(PASSES_A_ROUND, self.job)?;
        }
        if wants_disagreeing {
            fitted.disagreeing = search.disagreeing(&fitted.propagation, self.job)?;
        }
        Ok(())
    }

    /// Their variances are still to be set.
    fn factors_of_all_rows(&self, blocks: &[Block]) -> Result<Vec<Factor>> {
        let factor = |block| self.factor(block, self.columns.rows(), FIRST_VARIANCE);
        in_order(blocks.par_iter().with_max_len(1).map(factor))
    }

    /// Searches on a sample of the rows, which are in random order, and then fits them all.
    pub fn run(&self, wants_disagreeing: bool) -> Result<Fitted> {
        let mut fitted = self.start()?;
        let readings = self.read_columns(&mut fitted)?;
        let rows = self.columns.rows();
        if rows == self.sample_rows() {
            self.cross(&mut fitted, readings, wants_disagreeing)?;
            return fitted.propagation.fit(LAST_PASSES, self.job).map(|()| fitted);
        }
        // The search's passes take one thread, so the others meanwhile number all the rows in these blocks.
        let uncrossed = fitted.blocks.clone();
        let (crossed, factors) = rayon::join(
            || self.cross(&mut fitted, readings, wants_disagreeing),
            || self.factors_of_all_rows(&uncrossed),
        );
        let mut factors = crossed.and(factors)?;
        let variances = Vec::from_iter(fitted.propagation.factors.drain(..).map(|factor| factor.variance));
        release(variances.len() * SAMPLE_ROWS * ENTRY_BYTES);
        factors.extend(self.factors_of_all_rows(&fitted.blocks[uncrossed.len()..])?);
        factors.iter_mut().zip(variances).for_each(|(factor, variance)| factor.variance = variance);
        fitted.propagation = self.propagation(factors, rows)?;
        fitted.propagation.fit(LAST_PASSES_ON_MANY_ROWS, self.job)?;
        Ok(fitted)
    }
}
