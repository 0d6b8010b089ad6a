//! Teaching patterns to a posterior: in several passes with a search for blocks, or in one.

use std::sync::Arc;

use rand::Rng;
use rayon::prelude::*;

use super::blocks::Features;
use super::columns::Columns;
use super::dispersion::{Counting, Dispersion, WeightScale};
use super::fitting::{Fitted, Fitting, Goal};
use super::observations::Splitting;
use super::patterns::Patterns;
use super::plan::Plan;
use super::posterior::Posterior;
use super::propagation::{Factor, Propagation, next_variance};
use super::table::{Prior, Table};
use crate::data::Interner;
use crate::error::Result;
use crate::hash::Purpose;
use crate::loss::MeanLoss;
use crate::runtime::{Job, in_order};

/// Rows that come to fewer events than this share without their row ids hold copies that matter.
const SHARE_LEFT_BY_COPIES: f64 = 0.8;

/// Observations, and the scale that their weights are in.
pub struct Observed {
    pub training: Columns,
    pub held: Columns,
    pub scale: WeightScale,
}

/// A pass that is done, and whose messages are still to be kept.
pub struct Pass {
    pub factors: Vec<Factor>,
    /// Where each factor's groups are in its table.
    pub places: Vec<Vec<u32>>,
    pub loss: MeanLoss,
    observations: usize,
    scale: WeightScale,
}

impl Posterior {
    /// The observations of some patterns, of which `held_share` are held out. Each `stream` is another order.
    pub fn observe(&self, patterns: Patterns, held_share: f32, stream: u64, job: &Job) -> Result<Observed> {
        observe(&self.plan, self.tables.first().map(|_| self.scale), patterns, held_share, stream, job)
    }

    /// The loss of observations by the scores that they saw, which had not learned from their own labels.
    fn loss_of(&self, fit: &Propagation, columns: &Columns) -> MeanLoss {
        let logit = self.logit();
        let rows = (0..columns.rows()).into_par_iter().with_min_len(1 << 12);
        columns.loss(&rows.map(|row| logit(fit.seen.score(row))).collect::<Vec<_>>())
    }

    /// Adds the blocks that the observations speak for, and learns them and their variances in several passes.
    pub fn fit(&mut self, observed: &Observed, goal: Goal, job: &Job) -> Result<(Fitted, MeanLoss)> {
        let columns = &observed.training;
        let fitting = Fitting {
            plan: &self.plan,
            earlier: &self.tables,
            earlier_rows: self.rows as usize,
            columns,
            goal,
            job,
        };
        let fitted = fitting.run()?;
        let gains = fitted.propagation.gains(columns.rows());
        let (known, new) = fitted.propagation.factors.split_at(self.tables.len());
        in_order((&mut self.tables, known, &gains[..known.len()]).into_par_iter().map(
            |(table, factor, gain)| {
                for (place, &site) in table.places(&factor.coded.keys, job)?.into_iter().zip(&factor.sites) {
                    table.sites[place as usize] = site;
                }
                table.prior.variance = factor.variance;
                table.prior.gain += gain;
                Ok(())
            },
        ))?;
        let new = (&fitted.blocks[known.len()..], new, &gains[known.len()..]).into_par_iter();
        self.tables.par_extend(new.map(|(block, factor, &gain)| Table {
            prior: Prior { block: block.clone(), variance: factor.variance, gain },
            groups: Interner::from_keys(factor.coded.keys.clone()),
            sites: factor.sites[..factor.coded.keys.len()].to_vec(),
        }));
        self.scale = observed.scale;
        self.rows += columns.rows() as u64;
        self.rows_at_variances = self.rows;
        let loss = self.loss_of(&fitted.propagation, columns);
        Ok((fitted, loss))
    }

    /// One pass from the effects as they are. It adds the new groups, which changes no score.
    pub fn pass(&mut self, observed: &Observed, job: &Job) -> Result<Pass> {
        let columns = &observed.training;
        let started = in_order(self.tables.par_iter_mut().with_max_len(1).map(|table| {
            let coded = table.prior.block.coded(columns, columns.rows(), job)?;
            let places = table.places(&coded.keys, job)?;
            let mut factor = Factor::new(Arc::new(coded), table.prior.variance)?;
            factor
                .sites
                .iter_mut()
                .zip(&places)
                .for_each(|(site, &place)| *site = table.sites[place as usize]);
            Ok((factor, places))
        }))?;
        let (factors, places) = started.into_iter().unzip();
        let mut pass = Propagation::new(factors, &columns.weights, columns.rows())?;
        pass.sweep(|_| true, job)?;
        let loss = self.loss_of(&pass, columns);
        Ok(Pass { factors: pass.factors, places, loss, observations: columns.rows(), scale: observed.scale })
    }

    /// Takes the effects that a pass ended with, and forgets its messages.
    pub fn keep(&mut self, pass: Pass) -> MeanLoss {
        (&mut self.tables, pass.factors, pass.places).into_par_iter().for_each(|(table, factor, places)| {
            places.into_iter().zip(factor.sites).for_each(|(place, site)| table.sites[place as usize] = site);
        });
        self.scale = pass.scale;
        self.count_rows(pass.observations);
        pass.loss
    }

    /// The variances are learned again whenever the observations have doubled.
    pub fn count_rows(&mut self, rows: usize) {
        /// Each step gets about half of the way.
        const STEPS: usize = 3;
        if self.rows == 0 {
            self.rows_at_variances = rows as u64;
        }
        self.rows += rows as u64;
        if self.rows >= 2 * self.rows_at_variances {
            self.rows_at_variances = self.rows;
            self.tables.par_iter_mut().skip(1).for_each(|Table { prior, sites, .. }| {
                prior.variance =
                    (0..STEPS).fold(prior.variance, |variance, _| next_variance(sites, variance));
            });
        }
    }
}

/// `scale` is that of the rows before these, if there were any.
pub fn observe(
    plan: &Plan,
    scale: Option<WeightScale>,
    patterns: Patterns,
    held_share: f32,
    stream: u64,
    job: &Job,
) -> Result<Observed> {
    let mut random = Purpose::Shuffle.generator(plan.seed, stream);
    let salt = random.next_u64();
    let mut distinct = patterns.distinct(salt)?;
    let mut dispersion = Dispersion::of(&distinct.outcomes);
    // Copies differ in a row id that was given after a join.
    if scale.is_none()
        && let Some(fewer) = patterns.distinct_but_for_row_ids(plan, salt)?
    {
        let theirs = Dispersion::of(&fewer.outcomes);
        // Uneven weights make fewer events of any rows that are merged.
        if theirs.counting != Counting::Rows
            && theirs.all_events(&fewer.outcomes)
                < SHARE_LEFT_BY_COPIES * dispersion.all_events(&distinct.outcomes)
        {
            (distinct, dispersion) = (fewer, theirs);
        }
    }
    let scale = scale.unwrap_or(WeightScale::starting(dispersion)).with(&distinct.outcomes, dispersion);
    let units = scale.units();
    let splitting = Splitting { dispersion, units, negative_rate: plan.negative_rate };
    let observations = splitting.observations(&distinct, &mut random)?;
    drop(distinct);
    let (held, training) = observations.split_at((held_share * observations.len() as f32) as usize);
    let given_units = [units[0] / f64::from(plan.negative_rate), units[1]];
    let [training, held] = Columns::of(plan, patterns, [training, held], given_units, job)?;
    Ok(Observed { training, held, scale })
}
