//! Gathering an encoder's statistics back to the rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::counts::Counts;
use super::engine::Feature;
use super::folds::{Folds, Others, Reach};
use super::likelihood::Prior;
use super::plan::Output;
use super::tally::{Hits, Labels, Summand, Sums};
use super::unit::Weights;
use crate::data::{Table, Value};
use crate::error::{Error, Result, ensure, invalid};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order};
use crate::simd::prefetch_far;

pub(super) fn each_row<T: Send>(rows: usize, value: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
    const CHUNK: usize = 1 << 13;
    // A single row is served outside the thread pool.
    if rows < CHUNK {
        return (0..rows).map(value).collect();
    }
    (0..rows).into_par_iter().with_min_len(CHUNK).map(value).collect()
}

/// Like [`each_row`], for values that depend on the row's group alone, which is fetched ahead.
fn each_group<T: Send>(
    ids: &[u32],
    prefetch: impl Fn(u32) + Sync,
    value: impl Fn(u32) -> T + Sync,
) -> Vec<T> {
    const AHEAD: usize = 64;
    each_row(ids.len(), |row| {
        prefetch(*ids.get(row + AHEAD).unwrap_or(&0));
        value(ids[row])
    })
}

/// The held-out sums of each (group, fold) cell of an encoder that tallies by fold.
pub struct HeldCells {
    priors: Vec<Prior>,
    others: BTreeMap<usize, Vec<Sums>>,
}

impl Counts {
    /// One output from all fitted rows, given the ids of the rows in each of its nodes.
    fn feature(&self, output: &Output<usize>, levels: &[&[u32]]) -> Feature {
        let ids = levels[0];
        let rows = levels[0].len();
        match output {
            Output::Id(_) => Feature::Small(bytemuck::cast_slice(ids).to_vec()),
            Output::Count(node) => {
                let tally = &self.tallies[node];
                Feature::Counts(each_group(ids, |id| tally.prefetch(id), |id| tally.rows(id) as i64))
            }
            Output::Unique(node) => {
                let counts = &self.uniques[node].counts;
                let count = |id: u32| *counts.get(id as usize).unwrap_or(&0) as i32;
                Feature::Small(each_group(ids, |id| prefetch_far(counts, id as usize), count))
            }
            Output::Mean(node) => {
                let prior = self.prior();
                let tally = &self.tallies[node];
                let mean = |id| prior.mean(tally.sums(id), self.layout.smoothing);
                Feature::Means(each_group(ids, |id| tally.prefetch(id), mean))
            }
            Output::Hierarchy(_) => {
                let prior = self.prior();
                let tallies = output.blocks().iter().map(|node| &self.tallies[node]);
                let sums = tallies.zip(levels).map(|(tally, &ids)| move |row: usize| tally.sums(ids[row]));
                self.likelihood(output, rows, |_| &prior, sums)
            }
        }
    }

    /// A label statistic, from each row's prior and, for each of its nodes, a function from row to sums.
    fn likelihood<'a>(
        &self,
        output: &Output<usize>,
        rows: usize,
        prior: impl Fn(usize) -> &'a Prior + Sync,
        levels: impl Iterator<Item = impl Fn(usize) -> Sums + Sync>,
    ) -> Feature {
        let levels: Vec<_> = levels.collect();
        let smoothing = self.layout.smoothing;
        let midpoint = self.layout.midpoint;
        Feature::Means(match (output, &levels[..]) {
            (Output::Mean(_), [sums]) => each_row(rows, |row| prior(row).mean(sums(row), smoothing)),
            _ => each_row(rows, |row| prior(row).hierarchy(levels.iter().map(|sums| sums(row)), midpoint)),
        })
    }

    /// Every output: by `held_out` if it gives one, else from all fitted rows.
    fn features(
        &self,
        ids: Vec<Vec<u32>>,
        rows: usize,
        job: &Job,
        held_out: impl Fn(&Output<usize>, &[&[u32]]) -> Option<Feature> + Sync,
    ) -> Result<Vec<Feature>> {
        let count = self.plan.outputs.len();
        let what = format!("{count} features of {rows} rows");
        ensure_room(8.0 * rows as f64 * count as f64, &what, "ask for fewer blocks, or pass fewer rows")?;
        // A node's ids are freed with the last output that needs them, and their memory serves the next.
        let ids: Vec<_> = ids.into_iter().map(Arc::new).collect();
        let needed = |output: &Output<usize>| output.blocks().iter().map(|&node| ids[node].clone()).collect();
        let shares: Vec<Vec<_>> = self.plan.outputs.iter().map(needed).collect();
        drop(ids);
        in_order(self.plan.outputs.par_iter().zip(shares).with_max_len(1).map(|(output, ids)| {
            job.check()?;
            let levels: Vec<&[u32]> = ids.iter().map(|ids| &ids[..]).collect();
            let held = held_out(output, &levels);
            Ok(held.unwrap_or_else(|| self.feature(output, &levels)))
        }))
    }

    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        let ids = self.grouper.find(table, self.plan.looked_up, job)?;
        self.features(ids, table.rows, job, |_, _| None)
    }

    /// Like [`Self::transform`], on the calling thread.
    pub fn transform_few(&self, table: &Table) -> Result<Vec<Feature>> {
        let columns = self.grouper.columns.iter().zip(&table.columns);
        let found = columns.map(|(vocabulary, column)| vocabulary.find(column, 0..table.rows));
        let found = found.collect::<Result<Vec<_>>>()?;
        let mut by_output = vec![Vec::new(); self.plan.outputs.len()];
        for row in 0..table.rows {
            let features = self.features_of(found.iter().map(|ids| ids[row]).collect());
            by_output.iter_mut().zip(features).for_each(|(all, feature)| all.extend(feature.into_floats()));
        }
        Ok(by_output.into_iter().map(Feature::Means).collect())
    }

    /// The outputs for one row, whose columns have these names.
    pub fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        let found = self.grouper.columns.iter().zip(names).zip(row).map(|((vocabulary, name), value)| {
            let no_id = || {
                Error::Unsupported(format!("column '{name}' holds a list or a dict, which cannot be an id"))
            };
            vocabulary
                .find_one(value.scalar().ok_or_else(no_id)?)
                .map_err(|problem| invalid!("column '{name}': {problem}"))
        });
        Ok(self.features_of(found.collect::<Result<_>>()?))
    }

    /// The outputs for one row, from its id in each column.
    fn features_of(&self, mut ids: Vec<u32>) -> Vec<Feature> {
        self.grouper.find_one(&mut ids, self.plan.looked_up);
        let levels = |output: &Output<usize>| {
            output.blocks().iter().map(|&node| &ids[node..=node]).collect::<Vec<_>>()
        };
        self.plan.outputs.iter().map(|output| self.feature(output, &levels(output))).collect()
    }

    /// Encodes the rows that were just learned, with each one's label statistics taken from other folds.
    pub fn encode_learned(
        &self,
        ids: Vec<Vec<u32>>,
        rows: usize,
        labels: Labels,
        folds: Option<&Folds>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let Some(folds) = folds else { return self.features(ids, rows, job, |_, _| None) };
        ensure!(folds.of.len() == rows, "expected a fold for each row");
        let units = match labels.weights {
            [] => vec![self.unit(&Weights::default()); folds.count],
            _ => self.units(folds, |row| Weights::of_row(labels, row)),
        };
        match labels.as_flags() {
            Some(flags) => {
                self.held_features(ids, folds, &units, |row| Hits { rows: 1, ones: flags[row].into() }, job)
            }
            None => self.held_features(ids, folds, &units, |row| labels.sums(row), job),
        }
    }

    /// For each fold, the weight of one event in the folds that count for it.
    fn units(&self, folds: &Folds, weights_of: impl Fn(usize) -> Weights) -> Vec<f64> {
        let mut own = vec![Weights::default(); folds.count];
        folds.of.iter().enumerate().for_each(|(item, &fold)| own[fold as usize] += weights_of(item));
        let mut others = own.clone();
        folds.reach.gather(&own, &mut others);
        others.iter().map(|weights| self.unit(weights)).collect()
    }

    fn held_features<T: Summand>(
        &self,
        ids: Vec<Vec<u32>>,
        folds: &Folds,
        units: &[f64],
        sums_of: impl Fn(usize) -> T + Copy + Sync,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let of = folds.of;
        let rows = of.len();
        let priors = self.priors(folds, units, sums_of);
        self.features(ids, rows, job, |output, levels| {
            if let (Output::Count(node), true) = (output, folds.reach.holds_counts) {
                let ids = levels[0];
                let once = Hits { rows: 1, ones: 0 };
                let others = folds.others(self.grouper.groups(*node), |row| ids[row] as usize, |_| once);
                return Some(Feature::Counts(each_row(rows, |row| {
                    others.get(row, ids[row], of[row]).weight as i64
                })));
            } else if !output.uses_labels() {
                return None;
            }
            let held = |(&node, &ids): (&usize, &&[u32])| {
                folds.others(self.grouper.groups(node), |row| ids[row] as usize, sums_of)
            };
            let others: Vec<Others<T>> = output.blocks().iter().zip(levels).map(held).collect();
            if let (Output::Mean(_), Others::ByGroupAndFold(cells, count)) = (output, &others[0]) {
                // There are fewer cells than rows, and a mean takes three divisions.
                let means = each_row(cells.len(), |cell| {
                    priors[cell % count].mean(cells[cell].into(), self.layout.smoothing)
                });
                return Some(Feature::Means(each_row(rows, |row| {
                    means[levels[0][row] as usize * count + of[row] as usize]
                })));
            }
            let sums =
                others.iter().zip(levels).map(|(others, ids)| move |row| others.get(row, ids[row], of[row]));
            Some(self.likelihood(output, rows, |row| &priors[of[row] as usize], sums))
        })
    }

    fn priors<T: Summand>(&self, folds: &Folds, units: &[f64], sums_of: impl Fn(usize) -> T) -> Vec<Prior> {
        let others = folds.others(1, |_| 0, sums_of);
        let prior = |sums: Sums| match folds.reach.prior {
            Some(mean) if sums.weight == 0.0 => Prior::new(sums, &self.labels).assuming(mean),
            _ => Prior::new(sums, &self.labels),
        };
        (0..).zip(units).map(|(fold, &unit)| prior(others.get(0, 0, fold)).with_unit(unit)).collect()
    }

    /// Holds out the cells of an encoder that tallies by fold. Its fold column has whole numbers
    /// below `count`.
    pub fn hold_out(&self, count: usize, reach: Reach) -> Result<HeldCells> {
        ensure!(self.layout.by_fold, "this encoder does not tally by fold");
        let fold_node = self.layout.columns - 1;
        let fold_of: Vec<u32> =
            self.grouper.columns[fold_node].keys().iter().map(|&key| key as u32).collect();
        let folds = Folds::new(&fold_of, count, reach)?;
        let units = self.units(&folds, |id| self.weights.get(id).copied().unwrap_or_default());
        let priors = self.priors(&folds, &units, |id| self.tallies[&fold_node].sums(id as u32));
        let others = self.plan.by_fold.par_iter().map(|(&node, cells)| {
            let parents = self.grouper.parents(*cells, 0).map(|(group, fold)| (group as u32, fold_of[fold]));
            let (groups, of): (Vec<u32>, Vec<u32>) = parents.unzip();
            let folds = Folds::new(&of, count, reach)?;
            let tally = &self.tallies[cells];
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
        let folds = &ids[self.layout.columns - 1];
        let known = |ids: &[u32], count: usize| ids.iter().all(|&id| (id as usize) < count);
        let cells_known =
            self.plan.by_fold.iter().all(|(node, &cells)| known(&ids[cells], held.others[node].len()));
        ensure!(cells_known && known(folds, held.priors.len()), "the rows changed after they were counted");
        self.features(ids.clone(), table.rows, job, |output, _| {
            output.uses_labels().then_some(())?;
            let sums = output.blocks().iter().map(|node| {
                let others = &held.others[node];
                let cells = &ids[self.plan.by_fold[node]];
                move |row: usize| others[cells[row] as usize]
            });
            Some(self.likelihood(output, table.rows, |row| &held.priors[folds[row] as usize], sums))
        })
    }
}
