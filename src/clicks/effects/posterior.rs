//! The fitted effects: scoring, learning more rows in one pass, and saving.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::blocks::{Block, Part, Reading};
use super::columns::Columns;
use super::fitting::{Fitted, Fitting};
use super::normal::logit_of_probit;
use super::propagation::{BIAS_VARIANCE, Belief, Factor, Propagation, Site, VARIANCES, next_variance};
use super::settings::Plan;
use crate::archive::{Archive, Parts, sound};
use crate::clicks::learner::encode_known;
use crate::clicks::merging::Mergeable;
use crate::clicks::sampling::Sampled;
use crate::clicks::scorer::Online;
use crate::clicks::{Detail, Scorer};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::features::{Input, Rows, Schema};
use crate::memory::{release, zeroed};
use crate::metrics::Loss;
use crate::runtime::{Job, in_order};

/// A block costs about as much a row as this many of a factorization machine's weights.
const BLOCK_WORK: usize = 64;

#[derive(Clone, Deserialize, Serialize)]
pub struct Prior {
    pub block: Block,
    pub variance: f32,
    /// The log Bayes factor for the block, in the first fit.
    pub gain: f32,
}

/// The effects of one block.
#[derive(Clone)]
pub struct Table {
    pub prior: Prior,
    pub groups: Interner,
    pub sites: Vec<Site>,
}

#[derive(Clone)]
pub struct Effects {
    pub plan: Plan,
    /// The bias first; none before the first rows.
    pub tables: Vec<Table>,
    /// The rows learned, and how many of them the variances were last learned from.
    rows: u64,
    rows_at_variances: u64,
}

#[derive(Serialize)]
pub struct BlockSummary {
    pub block: String,
    pub variance: f32,
    pub gain: f32,
}

impl Table {
    /// Visits the key, the value and the effect of each group of each row.
    #[inline(always)]
    pub fn each_effect(&self, rows: &Rows, visit: impl FnMut(usize, Key, f32, Belief)) -> Result<()> {
        self.each_effect_in(rows, 0..rows.rows, visit)
    }

    #[inline(always)]
    fn each_effect_in(
        &self,
        rows: &Rows,
        range: Range<usize>,
        mut visit: impl FnMut(usize, Key, f32, Belief),
    ) -> Result<()> {
        let Prior { block, variance, .. } = &self.prior;
        let find = self.groups.finder();
        let effect = |key| self.sites.get(find(key) as usize).copied().unwrap_or_default().belief(*variance);
        if block.is_plain(rows) {
            for row in range {
                let key = block.key(rows, row);
                visit(row, key, 1.0, effect(key));
            }
        } else {
            block.check(rows, range.end)?;
            range.for_each(|row| block.each_key(rows, row, |key, value| visit(row, key, value, effect(key))));
        }
        Ok(())
    }

    /// Where each of some groups is. New ones are added.
    pub fn places(&mut self, keys: &[Key], job: &Job) -> Result<Vec<u32>> {
        let places = self.groups.intern_slice(keys, job)?;
        self.sites.resize(self.groups.keys().len(), Site::default());
        Ok(places)
    }

    /// A factor for more rows that starts from these effects, and where each of its groups is here.
    fn factor(&mut self, columns: &Columns, job: &Job) -> Result<(Factor, Vec<u32>)> {
        let coded = self.prior.block.coded(columns, columns.rows(), job)?;
        let places = self.places(&coded.keys, job)?;
        let mut factor = Factor::new(Arc::new(coded), self.prior.variance)?;
        factor.sites.iter_mut().zip(&places).for_each(|(site, &place)| *site = self.sites[place as usize]);
        Ok((factor, places))
    }
}

impl Effects {
    pub fn new(plan: Plan) -> Self {
        Self { plan, tables: Vec::new(), rows: 0, rows_at_variances: 0 }
    }

    pub fn logit(&self, score: Belief) -> f32 {
        logit_of_probit(score.probit()) + self.plan.offset()
    }

    /// The belief about each row's score.
    pub fn scores(&self, rows: &Rows, job: &Job) -> Result<Vec<Belief>> {
        self.scores_where(rows, |_| true, job)
    }

    /// The same, where a block with no field that `varies` is looked up once.
    pub fn scores_where(
        &self,
        rows: &Rows,
        varies: impl Fn(usize) -> bool,
        job: &Job,
    ) -> Result<Vec<Belief>> {
        let mut scores = vec![Belief::default(); rows.rows];
        for table in &self.tables {
            job.check()?;
            if table.prior.block.0.iter().any(|part| varies(part.field)) {
                table.each_effect(rows, |row, _, value, effect| scores[row].add(effect, value))?;
            } else {
                let add_to_all =
                    |_, _, value, effect| scores.iter_mut().for_each(|score| score.add(effect, value));
                table.each_effect_in(rows, 0..rows.rows.min(1), add_to_all)?;
            }
        }
        Ok(scores)
    }

    fn columns_of(&self, blocks: &[&Rows], job: &Job) -> Result<Columns> {
        Columns::shuffled(blocks, self.plan.fields.len(), self.plan.seed, self.rows, job)
    }

    /// Like [`Self::columns_of`], and frees the blocks.
    pub fn columns_from(&self, blocks: Vec<Rows>, job: &Job) -> Result<Columns> {
        let columns = self.columns_of(&Vec::from_iter(&blocks), job)?;
        release(blocks.into_iter().map(|rows| size_of_val(&rows.ids[..])).sum());
        Ok(columns)
    }

    fn learn_columns(&mut self, columns: &Columns, job: &Job) -> Result<Loss> {
        let loss = match columns.rows() {
            0 => Loss::default(),
            _ if self.tables.is_empty() => self.fit_first(columns, false, job)?.1,
            _ => self.learn_more(columns, job)?,
        };
        job.advance(columns.rows());
        Ok(loss)
    }

    /// The loss of rows by the scores that they saw, which had not learned from their own labels.
    fn loss_of(&self, fit: &Propagation, columns: &Columns) -> Loss {
        let logits: Vec<f32> = (0..columns.rows())
            .into_par_iter()
            .with_min_len(1 << 12)
            .map(|row| self.logit(fit.seen.score(row)))
            .collect();
        let mut loss = Loss::default();
        loss.add(&logits, &columns.labels, &columns.weights);
        loss
    }

    /// Chooses the blocks from the first rows, and learns those in several passes.
    pub fn fit_first(
        &mut self,
        columns: &Columns,
        wants_disagreeing: bool,
        job: &Job,
    ) -> Result<(Fitted, Loss)> {
        let fitting = Fitting { plan: &self.plan, columns, job };
        let fitted = fitting.run(wants_disagreeing)?;
        let gains = fitting.gains(&fitted.propagation, columns.rows());
        let table = |((block, factor), gain): ((&Block, &Factor), f32)| Table {
            prior: Prior { block: block.clone(), variance: factor.variance, gain },
            groups: Interner::from_keys(factor.coded.keys.clone()),
            sites: factor.sites[..factor.coded.keys.len()].to_vec(),
        };
        self.tables =
            fitted.blocks.par_iter().zip(&fitted.propagation.factors).zip(gains).map(table).collect();
        self.rows = columns.rows() as u64;
        self.rows_at_variances = self.rows;
        let loss = self.loss_of(&fitted.propagation, columns);
        Ok((fitted, loss))
    }

    /// One pass, after which the rows' messages are forgotten.
    fn learn_more(&mut self, columns: &Columns, job: &Job) -> Result<Loss> {
        let started =
            in_order(self.tables.par_iter_mut().with_max_len(1).map(|table| table.factor(columns, job)))?;
        let (factors, places): (Vec<Factor>, Vec<Vec<u32>>) = started.into_iter().unzip();
        let mut pass = Propagation::new(
            factors,
            &columns.labels,
            self.plan.sampled_weights(&columns.labels, &columns.weights),
        )?;
        pass.sweep(|_| true, job)?;
        (&mut self.tables, &pass.factors, places).into_par_iter().for_each(|(table, factor, places)| {
            places
                .into_iter()
                .zip(&factor.sites)
                .for_each(|(place, &site)| table.sites[place as usize] = site);
        });
        self.count_rows(columns.rows());
        Ok(self.loss_of(&pass, columns))
    }

    /// The variances are learned again whenever the rows have doubled.
    pub fn count_rows(&mut self, rows: usize) {
        if self.rows == 0 {
            self.rows_at_variances = rows as u64;
        }
        self.rows += rows as u64;
        if self.rows >= 2 * self.rows_at_variances {
            self.rows_at_variances = self.rows;
            self.tables.par_iter_mut().skip(1).for_each(|Table { prior, sites, .. }| {
                prior.variance = (0..3).fold(prior.variance, |variance, _| next_variance(sites, variance));
            });
        }
    }

    fn columns_in(&self, block: &Block) -> Vec<usize> {
        Vec::from_iter(BTreeSet::from_iter(block.0.iter().map(|part| self.plan.fields[part.field].column)))
    }

    /// The columns of each term of an explanation: every column alone, and then the crosses.
    pub fn terms(&self, columns: usize) -> Vec<Vec<usize>> {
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

    /// Each row's bias and terms. The link is not linear, so each term gets its share of the way from the
    /// bias alone to the whole score.
    pub fn shares(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let columns = self.plan.fields.last().map_or(0, |field| field.column + 1);
        let terms = self.terms(columns);
        let width = 1 + terms.len();
        let mut parts = vec![Belief::default(); rows.rows * width];
        for table in &self.tables {
            let term = match &self.columns_in(&table.prior.block)[..] {
                [] => 0,
                [column] => 1 + column,
                cross => 1 + terms.iter().position(|term| term == cross).expect("every cross is a term"),
            };
            table.each_effect(rows, |row, _, value, effect| parts[row * width + term].add(effect, value))?;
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
                true => (self.logit(score) - self.logit(bias)) / way,
                false => {
                    (logit_of_probit(bias.probit() + way / 2.0 + 0.01)
                        - logit_of_probit(bias.probit() + way / 2.0 - 0.01))
                        / 0.02
                }
            };
            shares.push(self.logit(bias));
            shares
                .extend(terms.iter().map(|term| slope * (term.mean * per_deviation + pull * term.variance)));
        }
        Ok(shares)
    }

    /// The blocks but the bias, by falling gain.
    pub fn summaries(&self, schema: &Schema) -> Vec<BlockSummary> {
        let fields = schema.field_names();
        let name = |part: &Part| match &part.reading {
            Reading::Ids(_) => fields[part.field].clone(),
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

    pub fn is_sound(&self, block: &Block) -> bool {
        block.0.len() <= 64 && block.0.iter().all(|part| part.field < self.plan.fields.len())
    }

    pub fn load(plan: Plan, archive: &Archive, compact: bool) -> Result<Self> {
        let [rows, rows_at_variances] = archive.take_array("rows", |rows: u64| rows < 1 << 62)?;
        let mut effects = Self { rows, rows_at_variances, ..Self::new(plan) };
        for (place, prior) in archive.take_json::<Vec<Prior>>("blocks")?.into_iter().enumerate() {
            let name = format!("block.{place}");
            let is_bounded = (VARIANCES.start..=BIAS_VARIANCE).contains(&prior.variance);
            sound(
                &name,
                is_bounded && effects.is_sound(&prior.block) && prior.block.0.is_empty() == (place == 0),
            )?;
            let groups = Interner::load(archive, &name)?;
            let mut sites: Vec<Site> = zeroed(groups.keys().len())?;
            let name = format!("{name}.sites");
            let numbers: &mut [f64] = bytemuck::cast_slice_mut(&mut sites);
            if compact {
                archive.each_chunk(&name, [numbers.len(), 1], f32::is_finite, |first, chunk| {
                    numbers[first..]
                        .iter_mut()
                        .zip(chunk)
                        .for_each(|(number, &saved)| *number = saved.into());
                })?;
            } else {
                archive.each_chunk(
                    &name,
                    [numbers.len(), 1],
                    |number: f64| number.abs() < 1e30,
                    |first, chunk| {
                        numbers[first..][..chunk.len()].copy_from_slice(chunk);
                    },
                )?;
            }
            effects.tables.push(Table { prior, groups, sites });
        }
        Ok(effects)
    }
}

impl Scorer for Effects {
    fn score(&self, schema: &Schema, input: &Input, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_input(input, &self.plan)?;
        let scores = self.scores_where(&encoded.rows, |field| encoded.varies(field), job)?;
        Ok(scores.into_iter().map(|score| self.logit(score)).collect())
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let name = |term: Vec<usize>| {
            Vec::from_iter(term.iter().map(|&column| &*schema.columns[column].name)).join("+")
        };
        self.terms(schema.columns.len()).into_iter().map(name).collect()
    }

    fn explain(&self, schema: &Schema, input: &Input, job: &Job) -> Result<Vec<f32>> {
        let rows = &schema.encode_input(input, &self.plan)?.rows;
        if self.tables.is_empty() {
            return Ok(vec![
                0.0;
                rows.rows * (1 + self.plan.fields.last().map_or(0, |field| field.column + 1))
            ]);
        }
        self.shares(rows, job)
    }

    fn check(&self, schema: &Schema, input: &Input) -> Result<()> {
        let rows = &schema.encode_input(input, &self.plan)?.rows;
        self.tables.iter().try_for_each(|table| table.prior.block.check(rows, rows.rows))
    }

    fn work_per_row(&self, _: &Schema) -> usize {
        BLOCK_WORK * self.tables.len().max(1)
    }

    fn online(&mut self) -> Option<&mut dyn Online> {
        Some(self)
    }

    fn mergeable(&mut self) -> Option<&mut dyn Mergeable> {
        Some(self)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        parts.put_json("blocks", &Vec::from_iter(self.tables.iter().map(|table| &table.prior)));
        parts.put("rows", vec![self.rows, self.rows_at_variances]);
        for (place, table) in self.tables.iter().enumerate() {
            table.groups.save(parts, &format!("block.{place}"));
            let name = format!("block.{place}.sites");
            let numbers: &[f64] = bytemuck::cast_slice(&table.sites);
            match detail {
                Detail::Compact => {
                    parts.stream(&name, numbers.len(), || numbers.iter().map(|&number| number as f32))
                }
                Detail::Full | Detail::Weights => parts.put(&name, numbers),
            }
        }
        Ok(())
    }
}

impl Online for Effects {
    fn sweep(&mut self, schema: &Schema, input: &Sampled, loss: &mut Loss, job: &Job) -> Result<()> {
        let blocks = encode_known(&self.plan, schema, input, job)?;
        let columns = self.columns_of(&Vec::from_iter(blocks.iter().map(|block| &block.training)), job)?;
        *loss += self.learn_columns(&columns, job)?;
        Ok(())
    }
}

impl Effects {
    pub fn fit(&mut self, training: Vec<Rows>, job: &Job) -> Result<Loss> {
        let columns = self.columns_from(training, job)?;
        self.learn_columns(&columns, job)
    }
}
