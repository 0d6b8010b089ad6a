//! The two ways in which a posterior learns rows.
//!
//! [`Posterior::fit`] chooses blocks and makes several passes. [`Posterior::learn_online`] keeps the blocks and
//! makes one, which is assumed-density filtering: the posterior so far is the prior, and the messages are then forgotten.

use std::sync::Arc;

use rayon::prelude::*;

use super::encoded::EncodedRows;
use super::events::{Observations, PatternRows, PreparedRows, prepare};
use super::inference::{BlockFit, Propagation, next_variance};
use super::posterior::Posterior;
use super::selection::{FitUse, FittedBlocks, ForwardSelection, gains};
use super::table::{BlockPrior, EffectTable};
use crate::data::Interner;
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::runtime::{Job, Tasks, in_order};

/// When online passes have doubled the observations, the variances take so many steps. Each gets about half of the way.
const VARIANCE_STEPS: usize = 3;

/// Is shown a table's place, the table, and the groups of it that are about to change.
pub type ChangeListener<'a> = &'a mut dyn FnMut(usize, &EffectTable, &[u32]);

impl Posterior {
    /// The observations of the patterns that come next, of which `held_share` are held out.
    pub fn prepare(&self, patterns: PatternRows, held_share: f32, job: &Job) -> Result<PreparedRows> {
        let weight_scale = (!self.is_blank()).then_some(self.weight_scale);
        prepare(&self.config, weight_scale, patterns, held_share, self.learned, job)
    }

    /// The leave-one-out loss of the observations of a fit.
    fn cavity_loss(&self, propagation: &Propagation, observations: &Observations) -> MeanLoss {
        let to_score = self.latent_to_score();
        let rows = (0..observations.rows()).into_par_iter().with_min_len(1 << 12);
        let scores: Vec<f32> =
            rows.map(|row| to_score.of_belief(propagation.cavities.score(row))).collect_vec();
        observations.mean_loss(self.config.loss, &scores)
    }

    /// Adds the blocks that the rows give evidence for, and learns all effects and variances.
    pub fn fit(
        &mut self,
        rows: &PreparedRows,
        purpose: FitUse,
        job: &Job,
    ) -> Result<(FittedBlocks, MeanLoss)> {
        let observations = &rows.training;
        let fitted = ForwardSelection::new(self, observations, purpose, job).run()?;
        let fits = &fitted.propagation.fits;
        let gains = gains(&fitted.propagation, observations.rows());
        let known = self.tables.len();
        in_order(self.tables.par_iter_mut().enumerate().map(|(place, table)| {
            let places = table.places(&fits[place].grouping.keys, job)?;
            table.store(&places, &fits[place]);
            table.prior.variance = fits[place].variance;
            table.prior.gain += gains[place];
            Ok(())
        }))?;
        let table_of = |place: usize| {
            let BlockFit { grouping, variance, sites, .. } = &fits[place];
            EffectTable {
                prior: BlockPrior {
                    block: fitted.blocks[place].clone(),
                    variance: *variance,
                    gain: gains[place],
                },
                groups: Interner::from_keys(grouping.keys.clone()),
                sites: sites[..grouping.groups()].to_vec(),
            }
        };
        (known..fits.len()).into_par_iter().map(table_of).append_to(&mut self.tables);
        self.weight_scale = rows.weight_scale;
        self.learned += observations.rows() as u64;
        self.learned_at_variances = self.learned;
        let loss = self.cavity_loss(&fitted.propagation, observations);
        Ok((fitted, loss))
    }

    /// If it fails, it has only added new groups, which changes no score.
    pub fn learn_online(
        &mut self,
        rows: &PreparedRows,
        listener: ChangeListener,
        job: &Job,
    ) -> Result<MeanLoss> {
        let observations = &rows.training;
        let count = observations.rows();
        let started = in_order(self.tables.par_iter_mut().with_max_len(1).map(|table| {
            let grouping = observations.grouping(&table.prior.block, count, job)?;
            let places = table.places(&grouping.keys, job)?;
            let mut fit = BlockFit::new(Arc::new(grouping), table.prior.variance)?;
            fit.sites.iter_mut().zip(&places).for_each(|(site, &place)| *site = table.sites[place as usize]);
            Ok((fit, places))
        }))?;
        let (fits, places): (_, Vec<_>) = started.into_iter().unzip();
        let mut propagation = Propagation::new(self.config.loss, fits, observations, count)?;
        propagation.sweep(|_| true, job)?;
        let loss = self.cavity_loss(&propagation, observations);
        for (place, table) in self.tables.iter().enumerate() {
            listener(place, table, &places[place]);
        }
        (&mut self.tables, propagation.fits, places)
            .into_par_iter()
            .run_each(|(table, fit, places)| table.store(&places, &fit));
        self.weight_scale = rows.weight_scale;
        self.count_learned(count);
        Ok(loss)
    }

    /// The variances are learned again whenever the observations have doubled.
    pub fn count_learned(&mut self, observations: usize) {
        if self.learned == 0 {
            self.learned_at_variances = observations as u64;
        }
        self.learned += observations as u64;
        if self.learned >= 2 * self.learned_at_variances {
            self.learned_at_variances = self.learned;
            self.tables.par_iter_mut().skip(1).run_each(|EffectTable { prior, sites, .. }| {
                for _ in 0..VARIANCE_STEPS {
                    prior.variance = next_variance(sites, prior.variance);
                }
            });
        }
    }
}
