//! The ways to read each field, and the tests of whether its values' order means something.

use std::sync::Arc;

use super::evidence::{Evidence, Residual, evidence, residuals, sums_by};
use crate::data::key::MISSING;
use crate::error::Result;
use crate::features::{FieldKind, Numbering, SAMPLE_ROWS, amount_of, bins};
use crate::math::Direction;
use crate::predict::effects::inference::{BlockFit, JointFit};
use crate::predict::effects::{Block, EffectsConfig, EncodedRows, Grouping, Observations, Reading, Variable};
use crate::runtime::Job;

/// An amount is binned twice. The fine bins follow its curve; the coarse ones lend strength to neighbouring
/// fine ones, and leave enough rows in each group of a cross.
const FINE_BINS: usize = 64;
const COARSE_BINS: usize = 8;
/// More whole numbers than this are close enough together for the fine bins.
const MOST_NEAREST: usize = 256;
/// In standard deviations. Five values in a line just pass, and about one column of true ids in a hundred.
const LEAST_SMOOTHNESS: f32 = 2.2;
/// Values count as nested in bins if this share of their rows is. A date's rows stray where an edge falls within it.
const LEAST_NESTED_SHARE: f64 = 0.75;

/// A variable that may become a block of its own, and a part of crosses.
#[derive(Clone)]
pub struct CandidateVariable {
    pub variable: Variable,
    /// The table's column that its field comes from.
    pub column: usize,
    pub grouping: Arc<Grouping>,
    /// A required variable is kept even with no evidence, for the rows that may come later. The others are
    /// bins, which must earn their place.
    pub is_required: bool,
    /// For a required variable, its place among the blocks of the fit.
    pub place: Option<usize>,
    /// Its log Bayes factor, once it is scored.
    pub gain: f32,
}

impl CandidateVariable {
    pub fn block(&self) -> Block {
        Block::of(self.variable.clone())
    }

    pub fn is_ids(&self) -> bool {
        matches!(self.variable.reading, Reading::Ids(_))
    }

    /// The evidence that the values of the block at `place` which share one of these bins have effects alike. Each value
    /// counts as one observation, with its own effect integrated out. None unless the values nest in the bins.
    pub fn evidence_over(&self, fit: &JointFit, place: usize, rows: usize) -> Option<Evidence> {
        let finer = &fit.outputs[0].fits[place];
        let entries = finer.grouping.entries_before(rows);
        let pairs = finer.grouping.codes.iter().zip(&self.grouping.codes).take(entries);
        let mut bin_of = vec![0; finer.sites.len()];
        pairs.clone().for_each(|(&value, &bin)| bin_of[value as usize] = bin);
        let nested = pairs.clone().filter(|&(&value, &bin)| bin_of[value as usize] == bin).count();
        if (nested as f64) < LEAST_NESTED_SHARE * pairs.count() as f64 {
            return None;
        }
        let of_output = |finer: &BlockFit| {
            let values = finer.sites.iter().map(|site| {
                let damping = 1.0 + site.precision * f64::from(finer.variance);
                Residual::rescaled(
                    (site.shift / damping) as f32,
                    (site.precision / damping) as f32,
                    fit.dispersion(),
                )
            });
            evidence(&sums_by(&bin_of, self.grouping.groups().max(1), values))
        };
        Some(fit.block(place).map(of_output).collect())
    }
}

/// How many standard deviations more alike neighbours are than in a random order, by the ratio of von Neumann
/// 1941, "Distribution of the Ratio of the Mean Square Successive Difference to the Variance".
fn smoothness(series: &[f32]) -> f32 {
    let count = series.len() as f32;
    let mean = series.iter().sum::<f32>() / count;
    let spread: f32 = series.iter().map(|value| (value - mean).powi(2)).sum();
    let steps: f32 = series.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
    let deviation = (4.0 * (count - 2.0) / (count * count - 1.0)).sqrt();
    if count > 2.0 && spread > 0.0 { (2.0 - steps / spread) / deviation } else { 0.0 }
}

/// The first `rows` of some observations, which the blocks are chosen on.
#[derive(Clone, Copy)]
pub struct SearchSample<'a> {
    pub config: &'a EffectsConfig,
    pub observations: &'a Observations,
    pub rows: usize,
    /// The outputs whose residuals they are chosen by.
    pub outputs: &'a [usize],
    pub job: &'a Job,
}

impl SearchSample<'_> {
    pub fn grouping(self, block: &Block) -> Result<Arc<Grouping>> {
        self.observations.grouping(block, self.rows, self.job).map(Arc::new)
    }

    pub fn residuals(self, fit: &JointFit) -> Vec<Vec<Residual>> {
        self.outputs.iter().map(|&output| residuals(&fit.outputs[output], self.rows)).collect()
    }

    /// How many entries a field has.
    fn entries(self, field: usize) -> usize {
        self.observations.entries(self.rows - 1, field).end
    }

    fn amount(self, field: usize, entry: usize) -> f32 {
        amount_of(self.observations.id(field, entry) as u32)
    }

    /// What brings a field's values to a mean square of 1, so that one range of variances suits any unit.
    fn scale(self, field: usize) -> f32 {
        let entries = 0..self.entries(field);
        let squares: f64 =
            entries.clone().map(|entry| f64::from(self.observations.value(field, entry)).powi(2)).sum();
        if squares > 0.0 { (entries.len() as f64 / squares).sqrt().min(1e30) as f32 } else { 1.0 }
    }

    /// The fine bins of an amount, and the coarse ones.
    fn bins(self, field: usize) -> [Reading; 2] {
        let entries = Self { rows: self.rows.min(SAMPLE_ROWS), ..self }.entries(field);
        let amounts = (0..entries).map(|entry| f64::from(self.amount(field, entry)));
        let mut amounts = Vec::from_iter(amounts.filter(|amount| !amount.is_nan()));
        amounts.sort_unstable_by(f64::total_cmp);
        let is_open = self.config.is_open_ended && bins::are_too_few(&amounts);
        let fine = if is_open { bins::open_edges } else { bins::edges };
        [fine(&amounts, FINE_BINS), bins::edges(&amounts, COARSE_BINS)]
            .map(|edges| Reading::Bins(edges.into_iter().map(|edge| edge as f32).collect()))
    }

    /// The readings of a field that are worth trying.
    pub fn candidates(self, field: usize) -> Result<Vec<CandidateVariable>> {
        let candidate = |reading, is_required| {
            let variable = Variable { field, reading };
            let grouping = self.grouping(&Block::of(variable.clone()))?;
            Ok(CandidateVariable {
                variable,
                column: self.config.fields[field].column,
                grouping,
                is_required,
                place: None,
                gain: 0.0,
            })
        };
        let kind = self.config.fields[field].kind;
        if kind == FieldKind::Moment {
            return Ok(Vec::new());
        }
        let is_derived =
            !matches!(kind, FieldKind::Id | FieldKind::Linear | FieldKind::Amount | FieldKind::Words);
        let missing = self.config.id(field, MISSING);
        if is_derived && (0..self.entries(field)).all(|entry| self.observations.id(field, entry) == missing) {
            return Ok(Vec::new());
        }
        if matches!(kind, FieldKind::FirstWord | FieldKind::LastWord) {
            let words = candidate(Reading::Ids(1.0), true)?;
            let labels =
                Variable { field: self.config.first_field(words.column), reading: Reading::Ids(1.0) };
            let joins_labels =
                (2..self.grouping(&Block::of(labels))?.groups()).contains(&words.grouping.groups());
            return Ok(Vec::from_iter(joins_labels.then_some(words)));
        }
        if !kind.is_amount() {
            // A row's words together have the square 1 already.
            let scale = if kind == FieldKind::Words { 1.0 } else { self.scale(field) };
            return Ok(vec![candidate(Reading::Ids(scale), true)?]);
        }
        let [fine, coarse] = self.bins(field);
        // The order of a monotone column's bins lends them strength instead.
        let coarse = (coarse != fine && self.config.direction(field) == Direction::Any)
            .then(|| candidate(coarse, false));
        [candidate(fine, kind == FieldKind::Amount)].into_iter().chain(coarse).collect()
    }

    /// For ids that are a few whole numbers, whose column also has magnitudes: the same groups read as
    /// [`Reading::Nearest`], if neighbouring values have effects so alike that they must be a quantity.
    pub fn as_quantity(self, ids: &Variable, fit: &JointFit, place: usize) -> Option<Variable> {
        let grouping = fit.grouping(place);
        let fields = &self.config.fields;
        let mut of_column =
            (ids.field..fields.len()).take_while(|&field| fields[field].column == fields[ids.field].column);
        let field = of_column.find(|&field| fields[field].kind == FieldKind::Magnitude)?;
        let groups = grouping.groups();
        if fields[ids.field].kind != FieldKind::Id
            || !self.observations.is_plain(field)
            || groups > MOST_NEAREST
        {
            return None;
        }
        let mut values = vec![f32::NAN; groups];
        for (row, &code) in grouping.codes[..self.rows].iter().enumerate() {
            let amount = self.amount(field, row);
            let earlier = std::mem::replace(&mut values[code as usize], amount);
            if !earlier.is_nan() && earlier != amount {
                return None;
            }
        }
        let mut ordered = Vec::from_iter(values.into_iter().zip(0..).filter(|(value, _)| !value.is_nan()));
        ordered.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (values, ordered): (Vec<f32>, Vec<usize>) = ordered.into_iter().unzip();
        let of_output = |&output: &usize| {
            let BlockFit { sites, variance, .. } = &fit.outputs[output].fits[place];
            smoothness(&Vec::from_iter(ordered.iter().map(|&group| sites[group].belief(*variance).mean)))
        };
        let smoothness = self.outputs.iter().map(of_output).sum::<f32>() / (self.outputs.len() as f32).sqrt();
        // One group may be that of the missing values.
        let are_distinct = values.len() + 1 >= groups && values.is_sorted_by(|a, b| a < b);
        let edges = values.windows(2).map(|pair| pair[0].midpoint(pair[1]));
        (are_distinct && smoothness >= LEAST_SMOOTHNESS)
            .then(|| Variable { field, reading: Reading::Nearest(edges.collect()) })
    }
}
