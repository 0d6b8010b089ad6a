//! The ways to read each column, and whether the data speaks for them.

use std::sync::Arc;

use super::blocks::{Block, Coded, Features, Part, Reading};
use super::columns::Columns;
use super::evidence::{Evidence, Residual, evidence, sums_by};
use super::plan::Plan;
use super::propagation::Factor;
use crate::data::key::MISSING;
use crate::error::Result;
use crate::features::{Aspect, Numbering, amount_of, choosing};
use crate::runtime::Job;

const COARSE_BINS: usize = 8;
const FINE_BINS: usize = 64;

/// A reading of one column.
#[derive(Clone)]
pub struct Single {
    pub part: Part,
    pub column: usize,
    pub coded: Arc<Coded>,
    /// A main reading stays even with no evidence, for the rows that may come later. The others are bins
    /// of a main one, if their column has any.
    pub is_main: bool,
}

impl Single {
    pub fn new(plan: &Plan, part: Part, coded: Arc<Coded>, is_main: bool) -> Self {
        Self { column: plan.fields[part.field].column, part, coded, is_main }
    }

    pub fn block(&self) -> Block {
        Block(vec![self.part.clone()])
    }

    pub fn is_ids(&self) -> bool {
        matches!(self.part.reading, Reading::Ids(_))
    }

    pub fn is_crossable(&self) -> bool {
        self.coded.lists.is_none() && self.coded.keys.len() > 1
    }

    /// The evidence that the values of `finer` have effects alike within these bins: that their order
    /// means something. Each value counts as one observation, with its own effect integrated out.
    pub fn evidence_above(&self, finer: &Factor, rows: usize) -> Evidence {
        let mut bins = vec![0; finer.sites.len()];
        let entries = if finer.coded.lists.is_some() { usize::MAX } else { rows };
        for (&value, &bin) in finer.coded.codes.iter().zip(&self.coded.codes).take(entries) {
            bins[value as usize] = bin;
        }
        let observations = finer.sites.iter().map(|site| {
            let spread = 1.0 + site.precision * f64::from(finer.variance);
            Residual::new((site.shift / spread) as f32, (site.precision / spread) as f32)
        });
        evidence(&sums_by(&bins, self.coded.keys.len().max(1), observations))
    }
}

fn bins(
    columns: &Columns,
    field: usize,
    rows: usize,
    is_open_ended: bool,
    is_also_ids: bool,
) -> [Reading; 2] {
    let entries = (0..rows.min(choosing::SAMPLE_ROWS)).flat_map(|row| columns.span(row, field));
    let amounts = entries.map(|at| f64::from(amount_of(columns.id(field, at) as u32)));
    let mut amounts = Vec::from_iter(amounts.filter(|amount| !amount.is_nan()));
    amounts.sort_unstable_by(f64::total_cmp);
    let fine =
        if is_open_ended && choosing::are_too_few(&amounts) { choosing::open_edges } else { choosing::edges };
    // Bins show that order matters only if they hold several values each.
    let coarse = amounts.chunk_by(|a, b| a == b).count().div_ceil(2).clamp(2, COARSE_BINS);
    let coarse = if is_also_ids { coarse } else { COARSE_BINS };
    [fine(&amounts, FINE_BINS), choosing::edges(&amounts, coarse)]
        .map(|edges| Reading::Bins(edges.into_iter().map(|edge| edge as f32).collect()))
}

/// What brings a field's values to a mean square of 1, so that one range of variances suits any unit.
fn scale(columns: &Columns, field: usize, rows: usize) -> f32 {
    let entries = 0..columns.span(rows - 1, field).end;
    let squares: f64 = entries.clone().map(|at| f64::from(columns.value(field, at)).powi(2)).sum();
    if squares > 0.0 { (entries.len() as f64 / squares).sqrt().min(1e30) as f32 } else { 1.0 }
}

/// The readings of a field in the first `rows`.
pub fn singles_of(
    plan: &Plan,
    columns: &Columns,
    field: usize,
    rows: usize,
    job: &Job,
) -> Result<Vec<Single>> {
    let single = |reading, is_main| -> Result<Single> {
        let part = Part { field, reading };
        let coded = Arc::new(Block(vec![part.clone()]).coded(columns, rows, job)?);
        Ok(Single::new(plan, part, coded, is_main))
    };
    let aspect = plan.fields[field].aspect;
    let missing = plan.id(field, MISSING);
    let is_empty = (0..columns.span(rows - 1, field).end).all(|at| columns.id(field, at) == missing);
    if is_empty && !matches!(aspect, Aspect::Id | Aspect::Linear | Aspect::Amount) {
        return Ok(Vec::new());
    } else if !aspect.is_amount() {
        return Ok(vec![single(Reading::Ids(scale(columns, field, rows)), true)?]);
    }
    let is_main = aspect == Aspect::Amount;
    let [fine, coarse] = bins(columns, field, rows, plan.is_open_ended, !is_main);
    let coarse = (coarse != fine).then(|| single(coarse, false));
    [single(fine, is_main)].into_iter().chain(coarse).collect()
}
