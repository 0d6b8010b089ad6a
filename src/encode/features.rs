//! Gathering an encoder's statistics back to the rows.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::holdout::{Folds, Others};
use super::likelihood::Prior;
use super::plan::Output;
use super::tally::Sums;
use super::{Encoder, Labels};
use crate::data::{Scalar, Table};
use crate::error::{Error, Result, ensure};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order};

pub enum Feature {
    Small(Vec<i32>),
    Counts(Vec<i64>),
    Means(Vec<f64>),
}

fn each_row<T: Send>(rows: usize, value: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
    const CHUNK: usize = 1 << 13;
    // A single row is served outside the thread pool.
    if rows < CHUNK {
        return (0..rows).map(value).collect();
    }
    (0..rows).into_par_iter().with_min_len(CHUNK).map(value).collect()
}

/// The held-out sums of each (group, fold) cell of an encoder that tallies by fold.
pub struct HeldCells {
    priors: Vec<Prior>,
    others: BTreeMap<usize, Vec<Sums>>,
}

impl Encoder {
    /// One output from all fitted rows, given the ids of the rows in each node.
    fn feature(&self, output: &Output<usize>, ids: &[impl AsRef<[u32]> + Sync], rows: usize) -> Feature {
        match output {
            Output::Id(node) => Feature::Small(bytemuck::cast_slice(ids[*node].as_ref()).to_vec()),
            Output::Count(node) => {
                let (tally, ids) = (&self.tallies[node], ids[*node].as_ref());
                Feature::Counts(each_row(rows, |row| tally.rows(ids[row]) as i64))
            }
            Output::Unique(node) => {
                let (counts, ids) = (&self.uniques[node].counts, ids[*node].as_ref());
                Feature::Small(each_row(rows, |row| *counts.get(ids[row] as usize).unwrap_or(&0) as i32))
            }
            Output::Mean(_) | Output::Hierarchy(_) => {
                let prior = Prior::new(self.all, &self.labels);
                self.likelihood(
                    output,
                    rows,
                    |_| &prior,
                    |node| {
                        let (tally, ids) = (&self.tallies[&node], ids[node].as_ref());
                        move |row| tally.sums(ids[row])
                    },
                )
            }
        }
    }

    /// A label statistic, from each row's prior and, for each node, a function from row to sums.
    fn likelihood<'a, F: Fn(usize) -> Sums + Sync>(
        &self,
        output: &Output<usize>,
        rows: usize,
        prior: impl Fn(usize) -> &'a Prior + Sync,
        sums_in: impl Fn(usize) -> F,
    ) -> Feature {
        let levels: Vec<F> = output.nodes().iter().map(|&node| sums_in(node)).collect();
        let (smoothing, midpoint) = (self.settings.smoothing, self.settings.midpoint);
        Feature::Means(match (output, &levels[..]) {
            (Output::Mean(_), [sums]) => each_row(rows, |row| prior(row).mean(sums(row), smoothing)),
            _ => each_row(rows, |row| prior(row).hierarchy(levels.iter().map(|sums| sums(row)), midpoint)),
        })
    }

    /// Every output: by `held_out` for label statistics if it gives one, else from all fitted rows.
    fn features(
        &self,
        ids: &[Vec<u32>],
        rows: usize,
        job: &Job,
        held_out: impl Fn(&Output<usize>) -> Option<Feature> + Sync,
    ) -> Result<Vec<Feature>> {
        let count = self.plan.outputs.len();
        let what = format!("{count} features of {rows} rows");
        ensure_room(8.0 * rows as f64 * count as f64, &what, "ask for fewer blocks, or pass fewer rows")?;
        in_order(self.plan.outputs.par_iter().with_max_len(1).map(|output| {
            job.check()?;
            let uses_labels = matches!(output, Output::Mean(_) | Output::Hierarchy(_));
            Ok(uses_labels
                .then(|| held_out(output))
                .flatten()
                .unwrap_or_else(|| self.feature(output, ids, rows)))
        }))
    }

    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        let ids = self.grouper.find(table, self.plan.looked_up, job)?;
        self.features(&ids, table.rows, job, |_| None).inspect(|_| job.advance(table.rows))
    }

    /// The outputs for one row, whose values come with the names of their columns.
    pub fn transform_one(&self, values: &[(&str, Scalar)]) -> Result<Vec<Feature>> {
        ensure!(values.len() == self.settings.columns, "expected a value for each column");
        let found = self.grouper.columns.iter().zip(values).map(|(vocabulary, &(name, value))| {
            vocabulary
                .find_one(value)
                .map_err(|problem| Error::Invalid(format!("column '{name}': {problem}")))
        });
        let mut ids = found.collect::<Result<_>>()?;
        self.grouper.find_one(&mut ids, self.plan.looked_up);
        Ok(self.plan.outputs.iter().map(|output| self.feature(output, ids.as_chunks::<1>().0, 1)).collect())
    }

    /// Learns the table and encodes it, with each row's label statistics taken from other folds.
    pub fn fit_transform(
        &mut self,
        table: &Table,
        labels: Labels,
        folds: Option<Folds>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let ids = self.learn(table, labels, job)?;
        let Some(folds) = folds else { return self.features(&ids, table.rows, job, |_| None) };
        ensure!(folds.of.len() == table.rows, "expected a fold for each row");
        let priors = self.priors(&folds, |row| labels.sums(row));
        self.features(&ids, table.rows, job, |output| {
            Some(self.likelihood(
                output,
                table.rows,
                |row| &priors[folds.of[row] as usize],
                |node| {
                    let (ids, of) = (&ids[node][..], folds.of);
                    let others = folds.others(
                        self.grouper.groups(node),
                        |row| ids[row] as usize,
                        |row| labels.sums(row),
                    );
                    move |row| others.get(row, ids[row], of[row])
                },
            ))
        })
    }

    fn priors(&self, folds: &Folds, sums_of: impl Fn(usize) -> Sums) -> Vec<Prior> {
        let others: Others = folds.others(1, |_| 0, sums_of);
        (0..folds.count as u32).map(|fold| Prior::new(others.get(0, 0, fold), &self.labels)).collect()
    }

    /// Holds out the cells of an encoder that tallies by fold. Its fold column has whole numbers
    /// below `count`.
    pub fn hold_out(&self, count: usize, ordered: bool) -> Result<HeldCells> {
        ensure!(self.settings.by_fold, "this encoder does not tally by fold");
        let fold_node = self.settings.columns - 1;
        let fold_of: Vec<u32> =
            self.grouper.columns[fold_node].keys().iter().map(|&key| key as u32).collect();
        let priors = self
            .priors(&Folds::new(&fold_of, count, ordered)?, |id| self.tallies[&fold_node].sums(id as u32));
        let others = self.plan.by_fold.par_iter().map(|(&node, cells)| {
            let parents = self.grouper.parents(*cells, 0).map(|(group, fold)| (group as u32, fold_of[fold]));
            let (groups, of): (Vec<u32>, Vec<u32>) = parents.unzip();
            let (folds, tally) = (Folds::new(&of, count, ordered)?, &self.tallies[cells]);
            let others = folds.others(
                self.grouper.groups(node),
                |cell| groups[cell] as usize,
                |cell| tally.sums(cell as u32),
            );
            Ok((node, (0..of.len()).map(|cell| others.get(cell, groups[cell], of[cell])).collect()))
        });
        let priors = fold_of.iter().map(|&fold| priors[fold as usize]).collect();
        Ok(HeldCells { priors, others: others.collect::<Result<_>>()? })
    }

    /// Encodes rows that this encoder has tallied by fold, as `fit_transform` would have.
    pub fn transform_held(&self, table: &Table, held: &HeldCells, job: &Job) -> Result<Vec<Feature>> {
        let ids = self.grouper.find(table, self.plan.looked_up, job)?;
        let folds = &ids[self.settings.columns - 1];
        let known = |ids: &[u32], count: usize| ids.iter().all(|&id| (id as usize) < count);
        let cells_known =
            self.plan.by_fold.iter().all(|(node, &cells)| known(&ids[cells], held.others[node].len()));
        ensure!(cells_known && known(folds, held.priors.len()), "the rows changed after they were counted");
        self.features(&ids, table.rows, job, |output| {
            Some(self.likelihood(
                output,
                table.rows,
                |row| &held.priors[folds[row] as usize],
                |node| {
                    let (others, cells) = (&held.others[&node], &ids[self.plan.by_fold[&node]]);
                    move |row| others[cells[row] as usize]
                },
            ))
        })
    }
}
