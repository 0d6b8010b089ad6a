//! What the effects found, and each one's share of a score.

use std::collections::BTreeSet;

use serde::Serialize;

use super::blocks::{Block, Part, Reading};
use super::normal::logit_of_probit;
use super::plan::Id;
use super::posterior::Posterior;
use super::propagation::Belief;
use super::table::Table;
use crate::error::Result;
use crate::features::{Rows, Schema};
use crate::runtime::Job;

#[derive(Serialize)]
pub struct BlockSummary {
    pub block: String,
    pub variance: f32,
    pub gain: f32,
}

impl Posterior {
    fn columns_in(&self, block: &Block) -> Vec<usize> {
        Vec::from_iter(BTreeSet::from_iter(block.0.iter().map(|part| self.plan.fields[part.field].column)))
    }

    /// The columns of each term of an explanation: every column alone, and then the crosses.
    fn terms(&self) -> Vec<Vec<usize>> {
        let columns = self.plan.columns();
        let mut terms = Vec::from_iter((0..columns).map(|column| vec![column]));
        for cross in self
            .tables
            .iter()
            .map(|table| self.columns_in(&table.prior.block))
            .filter(|cross| cross.len() > 1)
        {
            if !terms[columns..].contains(&cross) {
                terms.push(cross);
            }
        }
        terms
    }

    pub fn term_names(&self, schema: &Schema) -> Vec<String> {
        let name = |term: Vec<usize>| {
            Vec::from_iter(term.iter().map(|&column| &*schema.columns[column].name)).join("+")
        };
        self.terms().into_iter().map(name).collect()
    }

    /// Each row's bias and terms. The link is not linear, so each term gets its share of the way from the
    /// bias alone to the whole score.
    pub fn shares(&self, rows: &Rows<Id>, job: &Job) -> Result<Vec<f32>> {
        let logit = self.logit();
        let terms = self.terms();
        let width = 1 + terms.len();
        let mut parts = vec![Belief::default(); rows.rows * width];
        for table in &self.tables {
            let term = match &self.columns_in(&table.prior.block)[..] {
                [] => 0,
                [column] => 1 + column,
                cross => 1 + terms.iter().position(|term| term == cross).expect("every cross is a term"),
            };
            table.each_effect(rows, 0..rows.rows, |row, _, value, effect| {
                parts[row * width + term].add(effect, value)
            })?;
        }
        let mut shares = Vec::with_capacity(parts.len());
        for (parts, score) in parts.chunks(width).zip(self.scores(rows, job)?) {
            let (&bias, terms) = parts.split_first().expect("there is a bias");
            let per_deviation = (1.0 + score.variance).sqrt().recip();
            // Doubt pulls the bias toward even odds, and each term answers for its own.
            let doubt = terms.iter().map(|term| term.variance).sum::<f32>().max(f32::MIN_POSITIVE);
            let pull = (bias.mean * per_deviation - bias.probit()) / doubt;
            let way = score.probit() - bias.probit();
            let slope = match way.abs() > 1e-2 {
                true => (logit(score) - logit(bias)) / way,
                false => {
                    (logit_of_probit(bias.probit() + way / 2.0 + 0.01)
                        - logit_of_probit(bias.probit() + way / 2.0 - 0.01))
                        / 0.02
                }
            };
            shares.push(logit(bias));
            shares
                .extend(terms.iter().map(|term| slope * (term.mean * per_deviation + pull * term.variance)));
        }
        Ok(shares)
    }

    /// The blocks but the bias, by falling gain.
    pub fn summaries(&self, schema: &Schema) -> Vec<BlockSummary> {
        let fields = schema.field_names();
        let name = |part: &Part| match &part.reading {
            Reading::Ids(_) | Reading::Nearest(_) => fields[part.field].clone(),
            Reading::Bins(edges) => format!("{} ({} bins)", fields[part.field], edges.len() + 1),
        };
        let summary = |Table { prior, .. }: &Table| BlockSummary {
            block: Vec::from_iter(prior.block.0.iter().map(name)).join("+"),
            variance: prior.variance,
            gain: prior.gain,
        };
        let mut summaries = Vec::from_iter(self.tables.iter().skip(1).map(summary));
        summaries.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        summaries
    }
}
