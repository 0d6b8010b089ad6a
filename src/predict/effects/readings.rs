//! The ways to read each column, and whether the data speaks for them.

use std::sync::Arc;

use super::blocks::{Block, Coded, Features, Part, Reading};
use super::columns::Columns;
use super::evidence::{Evidence, Residual, evidence, sums_by};
use super::plan::Plan;
use super::propagation::Factor;
use crate::data::key::MISSING;
use crate::error::Result;
use crate::features::{FieldKind, Numbering, SAMPLE_ROWS, amount_of, bins};
use crate::runtime::Job;

const COARSE_BINS: usize = 8;
const FINE_BINS: usize = 64;
/// More whole numbers than this are close enough together for the fine bins.
const MOST_NEAREST: usize = 256;
/// Five values in a line just pass, and about one column of true ids in a hundred.
const LEAST_SMOOTHNESS: f32 = 2.2;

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
    /// There is none where the bins tell more than the values do.
    pub fn evidence_above(&self, finer: &Factor, rows: usize) -> Option<Evidence> {
        let mut bins = vec![0; finer.sites.len()];
        let entries = if finer.coded.lists.is_some() { usize::MAX } else { rows };
        let pairs = finer.coded.codes.iter().zip(&self.coded.codes).take(entries);
        pairs.clone().for_each(|(&value, &bin)| bins[value as usize] = bin);
        let nested = pairs.clone().filter(|&(&value, &bin)| bins[value as usize] == bin).count();
        // A few may stray, as the rows of a date do where an edge falls within it.
        (4 * nested >= 3 * pairs.count()).then_some(())?;
        let observations = finer.sites.iter().map(|site| {
            let spread = 1.0 + site.precision * f64::from(finer.variance);
            Residual::new((site.shift / spread) as f32, (site.precision / spread) as f32)
        });
        Some(evidence(&sums_by(&bins, self.coded.keys.len().max(1), observations)))
    }

    /// For ids that are a few whole numbers, whose magnitudes are in the next field: the same groups read as
    /// [`Reading::Nearest`], if neighbouring values have effects so alike that they must be a quantity.
    pub fn as_quantity(&self, plan: &Plan, columns: &Columns, factor: &Factor, rows: usize) -> Option<Part> {
        let field = self.part.field + 1;
        let groups = self.coded.keys.len();
        let has_magnitudes = plan.fields.get(field)?.kind == FieldKind::Magnitude
            && plan.fields[self.part.field].kind == FieldKind::Id
            && columns.is_plain(field);
        (has_magnitudes && groups <= MOST_NEAREST).then_some(())?;
        let mut values = vec![f32::NAN; groups];
        for (row, &code) in self.coded.codes[..rows].iter().enumerate() {
            let amount = amount_of(columns.id(field, row) as u32);
            let known = std::mem::replace(&mut values[code as usize], amount);
            (known.is_nan() || known == amount).then_some(())?;
        }
        let effects = factor.sites.iter().map(|site| site.belief(factor.variance).mean);
        let mut known = Vec::from_iter(values.into_iter().zip(effects).filter(|(value, _)| !value.is_nan()));
        known.sort_by(|a, b| a.0.total_cmp(&b.0));
        let are_apart = known.len() + 1 >= groups && known.windows(2).all(|pair| pair[0].0 < pair[1].0);
        let is_ordered =
            smoothness(&Vec::from_iter(known.iter().map(|&(_, effect)| effect))) >= LEAST_SMOOTHNESS;
        let edges = known.windows(2).map(|pair| pair[0].0.midpoint(pair[1].0));
        (are_apart && is_ordered).then(|| Part { field, reading: Reading::Nearest(edges.collect()) })
    }
}

/// By how many standard deviations neighbours are more alike than in a random order (von Neumann 1941).
fn smoothness(series: &[f32]) -> f32 {
    let count = series.len() as f32;
    let mean = series.iter().sum::<f32>() / count;
    let spread: f32 = series.iter().map(|value| (value - mean).powi(2)).sum();
    let steps: f32 = series.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
    let deviation = (4.0 * (count - 2.0) / (count * count - 1.0)).sqrt();
    if count > 2.0 && spread > 0.0 { (2.0 - steps / spread) / deviation } else { 0.0 }
}

fn bins(columns: &Columns, field: usize, rows: usize, is_open_ended: bool) -> [Reading; 2] {
    let entries = (0..rows.min(SAMPLE_ROWS)).flat_map(|row| columns.span(row, field));
    let amounts = entries.map(|at| f64::from(amount_of(columns.id(field, at) as u32)));
    let mut amounts = Vec::from_iter(amounts.filter(|amount| !amount.is_nan()));
    amounts.sort_unstable_by(f64::total_cmp);
    let fine = if is_open_ended && bins::are_too_few(&amounts) { bins::open_edges } else { bins::edges };
    [fine(&amounts, FINE_BINS), bins::edges(&amounts, COARSE_BINS)]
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
    let kind = plan.fields[field].kind;
    let missing = plan.id(field, MISSING);
    let is_empty = (0..columns.span(rows - 1, field).end).all(|at| columns.id(field, at) == missing);
    if is_empty && !matches!(kind, FieldKind::Id | FieldKind::Linear | FieldKind::Amount) {
        return Ok(Vec::new());
    } else if !kind.is_amount() {
        return Ok(vec![single(Reading::Ids(scale(columns, field, rows)), true)?]);
    }
    let is_main = kind == FieldKind::Amount;
    let [fine, coarse] = bins(columns, field, rows, plan.is_open_ended);
    let coarse = (coarse != fine).then(|| single(coarse, false));
    [single(fine, is_main)].into_iter().chain(coarse).collect()
}
