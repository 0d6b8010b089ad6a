//! A posterior as the [`Scorer`] of `Effects`, with each column's and cross's contribution to a score.

use std::collections::BTreeSet;

use serde::Serialize;

use super::block::{Block, Reading, Variable};
use super::drift::FadingSummary;
use super::inference::Belief;
use super::posterior::Posterior;
use super::score_scale::ScoreScale;
use super::table::EffectTable;
use crate::archive::Parts;
use crate::data::TableView;
use crate::error::Result;
use crate::features::Schema;
use crate::predict::scorer::{Detail, Scorer};
use crate::runtime::Job;

/// A slope is measured over at least this far on each side, since rounding would swamp a shorter step.
const LEAST_STEP: f32 = 0.01;

#[derive(Serialize)]
pub struct BlockSummary {
    pub block: String,
    /// In the units of the score.
    pub variance: f64,
    pub gain: f32,
    pub lifetimes: Vec<FadingSummary>,
}

/// The columns of a block, ascending. All blocks of the same columns are one *term* of an explanation.
type TermColumns = Vec<usize>;

/// Appends the bias's score and each term's contribution, which sum to the score of the `whole` row.
///
/// A term moves the marginal latent score by its mean, and by its share of the variance. The score is not
/// linear in that, so all terms get its mean slope between the bias alone and the whole row.
fn push_contributions(
    to_score: ScoreScale,
    bias: Belief,
    terms: &[Belief],
    whole: Belief,
    out: &mut Vec<f32>,
) {
    let latent = |mean, variance| to_score.link().marginal_latent(mean, variance);
    let start = latent(bias.mean, bias.variance);
    let end = latent(whole.mean, whole.variance);
    let per_mean = latent(1.0, whole.variance) - latent(0.0, whole.variance);
    let variance = terms.iter().map(|term| term.variance).sum::<f32>().max(f32::MIN_POSITIVE);
    let per_variance = (latent(bias.mean, whole.variance) - start) / variance;

    let middle = start.midpoint(end);
    let (from, to) = if (end - start).abs() > LEAST_STEP {
        (start, end)
    } else {
        (middle - LEAST_STEP, middle + LEAST_STEP)
    };
    let slope = to_score.slope(from, to);
    out.push(to_score.of_latent(start));
    out.extend(terms.iter().map(|term| slope * (per_mean * term.mean + per_variance * term.variance)));
}

impl Posterior {
    fn term_of(&self, block: &Block) -> TermColumns {
        Vec::from_iter(BTreeSet::from_iter(block.fields().map(|field| self.config.fields[field].column)))
    }

    /// Every column alone, and then the crosses.
    fn terms(&self) -> Vec<TermColumns> {
        let columns = self.config.columns();
        let mut terms = Vec::from_iter((0..columns).map(|column| vec![column]));
        for term in self.blocks().map(|block| self.term_of(block)) {
            if term.len() > 1 && !terms[columns..].contains(&term) {
                terms.push(term);
            }
        }
        terms
    }

    /// The blocks by falling gain. The bias is among them only for its fading effects, under the name of the time.
    pub fn summaries(&self, schema: &Schema) -> Vec<BlockSummary> {
        let fields = schema.field_names();
        let name = |variable: &Variable| match &variable.reading {
            Reading::Ids(_) | Reading::Nearest(_) => fields[variable.field].clone(),
            Reading::Trend(_) => format!("{} (trend)", fields[variable.field]),
            Reading::Bins(edges) => format!("{} ({} bins)", fields[variable.field], edges.len() + 1),
        };
        let factor = f64::from(self.score_scales()[0].factor).powi(2);
        let lifetimes =
            |place| self.drift.as_ref().map(|drift| drift.summaries(place, factor)).unwrap_or_default();
        let summary = |(place, EffectTable { prior, .. }): (usize, &EffectTable)| BlockSummary {
            block: Vec::from_iter(prior.block.variables.iter().map(name)).join("+"),
            variance: factor * f64::from(prior.mean_variance()),
            gain: prior.gain,
            lifetimes: lifetimes(place),
        };
        let mut summaries = Vec::from_iter(self.tables.iter().enumerate().skip(1).map(summary));
        let of_time = |field: usize| BlockSummary {
            block: fields[field].clone(),
            variance: 0.0,
            gain: 0.0,
            lifetimes: lifetimes(0),
        };
        summaries.extend(self.drift.as_ref().map(|drift| of_time(drift.field)));
        summaries.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        summaries
    }
}

impl Scorer for Posterior {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, &self.config)?;
        Ok(self.scores(&self.beliefs_where(&encoded, &|field| encoded.varies(field), job)?))
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let name = |columns: Vec<usize>| {
            Vec::from_iter(columns.iter().map(|&column| &*schema.columns[column].name)).join("+")
        };
        self.terms().into_iter().map(name).collect()
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let rows = &schema.encode_view(input, &self.config)?;
        let terms = self.terms();
        let width = 1 + terms.len();
        let outputs = self.config.outputs();
        let mut by_term = vec![Belief::default(); rows.rows * outputs * width];
        for table in &self.tables {
            let place = match &self.term_of(&table.prior.block)[..] {
                [] => 0,
                [column] => 1 + column,
                cross => 1 + terms.iter().position(|term| term == cross).expect("every cross is a term"),
            };
            table.each_effect(rows, 0..rows.rows, |found| {
                by_term[(found.row * outputs + found.output) * width + place].add(found.effect, found.value)
            })?;
        }
        if let Some(drift) = &self.drift {
            drift.each_row(&self.tables, rows, |found| {
                // The drift of the bias is the part of the time.
                let field = self.tables[found.place].prior.block.fields().next().unwrap_or(drift.field);
                let first = (found.lasting.row * outputs + found.lasting.output) * width;
                by_term[first + 1 + self.config.fields[field].column].add(found.added, 1.0)
            })?;
        }
        let scales = self.score_scales();
        let mut contributions = Vec::with_capacity(by_term.len());
        for ((row, whole), &scale) in
            by_term.chunks(width).zip(self.beliefs(rows, job)?).zip(scales.iter().cycle())
        {
            push_contributions(scale, row[0], &row[1..], whole, &mut contributions);
        }
        Ok(contributions)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.save_priors(parts);
        self.residuals.save(parts, "residuals");
        self.drift.iter().for_each(|drift| parts.nest("drift", drift.saved()));
        parts.put("rows", vec![self.learned, self.learned_at_variances]);
        for (place, table) in self.tables.iter().enumerate() {
            table.save(parts, &format!("block.{place}"), detail);
        }
        Ok(())
    }
}
