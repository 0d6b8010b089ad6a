//! The boosted models on a cluster.
//!
//! The driver chooses the blocks and the features on a sample. The workers add all the other rows to the effects and to
//! the groups' sums. The driver then fits the trees to the sample, with features that all the rows have taught.

use std::sync::Arc;

use rayon::prelude::*;

use super::inputs::choose_features;
use super::model::BoostedModel;
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::predict::effects::{FitRows, FitUse, FittedBlocks, Grouping, Posterior};
use crate::runtime::{Job, Tasks};

/// What a model made of its sample.
pub struct LearnedSample {
    pub loss: MeanLoss,
    fitted: FittedBlocks,
    /// The rows' groups in each table of the features.
    groupings: Vec<Arc<Grouping>>,
}

fn table_name(place: usize) -> String {
    format!("tallied.{place}")
}

impl BoostedModel {
    /// For a model that has learned nothing: all of a fit but the trees.
    pub fn learn_sample(&mut self, rows: &FitRows, job: &Job) -> Result<LearnedSample> {
        let (fitted, loss) = self.posterior.fit(&rows.first, FitUse::Trees, job)?;
        let groupings;
        (self.features, groupings) = choose_features(&self.posterior, &fitted, rows, false, job)?;
        self.features.add(&self.posterior, &rows.first.training, &fitted.outliers, &groupings, job)?;
        Ok(LearnedSample { loss, fitted, groupings })
    }

    /// For a worker, whose tables of groups started empty.
    pub fn changes_since(&self, before: &Posterior) -> Parts<'static> {
        let mut parts = self.posterior.changes_since(before);
        for (place, table) in self.features.groups.iter().enumerate() {
            table.save_sums(&mut parts, &table_name(place));
        }
        parts
    }

    pub fn merge(&mut self, changes: &[Archive], job: &Job) -> Result<()> {
        self.posterior.merge(changes, job)?;
        let levels = self.features.layout.mean_levels(&self.posterior);
        self.features.groups.par_iter_mut().enumerate().try_run_each(|(place, table)| {
            changes.iter().try_for_each(|archive| table.merge(archive, &table_name(place), &levels, job))
        })
    }

    /// The sample's messages are too large to keep through the rounds, so it is fitted once more, which gives the same.
    pub fn fit_trees_to_sample(&mut self, rows: &FitRows, job: &Job) -> Result<()> {
        let mut again = Self::new(Posterior::new(self.posterior.config.clone()));
        let LearnedSample { mut fitted, groupings, .. } = again.learn_sample(rows, job)?;
        // A checkpoint may be of other rows.
        let tables = again.features.groups.iter().zip(&self.features.groups);
        let is_same = again.posterior.blocks().eq(self.posterior.blocks())
            && again.features.groups.len() == self.features.groups.len()
            && tables
                .into_iter()
                .all(|(first, all)| first.block == all.block && first.group_count() <= all.group_count());
        sound("sample", is_same)?;
        if rows.has_later_rows() {
            self.catch_up(&mut fitted);
        }
        self.fit_trees(&fitted, &groupings, &rows.first.training, &[], job)
    }
}
