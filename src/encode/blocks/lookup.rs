//! From the statistics of groups to the features of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::spec::BlockOutput;
use super::statistics::GroupStatistics;
use super::sums::AHEAD;
use crate::data::{TASK_ROWS, Table, Value};
use crate::encode::{
    BinarySums, Feature, Folds, LabelPrior, LabelSums, LabelView, OutOfFold, RowLabels, Statistic, Summand,
    WeightSummary, each_row, scalar,
};
use crate::error::{Result, invalid};
use crate::memory::{GradualRelease, ensure_room};
use crate::runtime::{Job, Tasks, costliest_first};
use crate::simd::prefetch_far;

/// Like [`each_row`], for values that depend on the row's group alone, which is fetched ahead.
fn each_group<T: Send>(
    ids: &[u32],
    prefetch: impl Fn(u32) + Sync,
    value: impl Fn(u32) -> T + Sync,
) -> Vec<T> {
    each_row(ids.len(), |row| {
        prefetch(*ids.get(row + AHEAD).unwrap_or(&0));
        value(ids[row])
    })
}

impl GroupStatistics {
    /// The output behind each feature, and its view of the labels.
    fn each_feature(&self) -> impl Iterator<Item = (&BlockOutput<usize>, LabelView)> {
        self.outputs
            .iter()
            .flat_map(|output| self.spec.views_of(output.statistic).map(move |view| (output, view)))
    }

    /// One output from all the rows that were learned, given the ids of some rows in each of its levels.
    fn feature(&self, output: &BlockOutput<usize>, view: LabelView, levels: &[&[u32]]) -> Feature {
        let node = &output.levels[0];
        let ids = levels[0];
        match output.statistic {
            Statistic::Id => Feature::Small(bytemuck::cast_slice(ids).to_vec()),
            Statistic::Count => {
                let sums = &self.sums[node];
                Feature::Counts(each_group(ids, |id| sums.prefetch(id), |id| sums.rows(id) as i64))
            }
            Statistic::Unique => {
                let counts = &self.uniques[node].counts;
                let count = |id: u32| *counts.get(id as usize).unwrap_or(&0) as i32;
                Feature::Small(each_group(ids, |id| prefetch_far(counts, id as usize), count))
            }
            Statistic::Mean => {
                let prior = self.prior(view);
                let sums = &self.sums[node];
                let mean = |id| prior.mean(sums.sums_as(view, id), self.spec.smoothing);
                Feature::Means(each_group(ids, |id| sums.prefetch(id), mean))
            }
            Statistic::Hierarchy => {
                let prior = self.prior(view);
                let blocks = output.levels.iter().map(|node| &self.sums[node]);
                let sums =
                    blocks.zip(levels).map(|(sums, &ids)| move |row: usize| sums.sums_as(view, ids[row]));
                self.means(output.statistic, ids.len(), |_| &prior, sums.collect())
            }
            Statistic::Since => unreachable!("it is refused in a spec"),
        }
    }

    /// A statistic of labels, from each row's prior and its sums in each level.
    pub fn means<'a>(
        &self,
        statistic: Statistic,
        rows: usize,
        prior: impl Fn(usize) -> &'a LabelPrior + Sync,
        levels: Vec<impl Fn(usize) -> LabelSums + Sync>,
    ) -> Feature {
        let smoothing = self.spec.smoothing;
        let midpoint = self.spec.midpoint;
        Feature::Means(match (statistic, &levels[..]) {
            (Statistic::Mean, [sums]) => each_row(rows, |row| prior(row).mean(sums(row), smoothing)),
            _ => each_row(rows, |row| prior(row).hierarchy(levels.iter().map(|sums| sums(row)), midpoint)),
        })
    }

    /// Every output: by `held_out` if it gives one, else from all the rows that were learned.
    pub fn features(
        &self,
        ids: Vec<Vec<u32>>,
        rows: usize,
        job: &Job,
        held_out: impl Fn(&BlockOutput<usize>, LabelView, &[&[u32]]) -> Option<Feature> + Sync,
    ) -> Result<Vec<Feature>> {
        let features = Vec::from_iter(self.each_feature());
        let count = features.len();
        let what = format!("{count} features of {rows} rows");
        ensure_room(8.0 * rows as f64 * count as f64, &what, "ask for fewer blocks, or pass fewer rows")?;
        // A node's ids are freed with the last output that needs them, and their memory serves the next.
        let release = GradualRelease::of(ids.iter().map(|ids| size_of_val(&ids[..])).sum());
        let ids: Vec<_> = ids.into_iter().map(Arc::new).collect();
        let needed = |(output, _): &(&BlockOutput<usize>, _)| {
            output.levels.iter().map(|&node| ids[node].clone()).collect()
        };
        let shares: Vec<Vec<_>> = features.iter().map(needed).collect();
        drop(ids);
        let groups = |((output, _), _): &((&BlockOutput<usize>, _), _)| {
            output.levels.iter().map(|&node| self.grouper.groups(node)).sum()
        };
        let made = costliest_first(features.into_iter().zip(shares), groups, |((output, view), ids)| {
            job.check()?;
            let levels: Vec<&[u32]> = ids.iter().map(|ids| &ids[..]).collect();
            let feature =
                held_out(output, view, &levels).unwrap_or_else(|| self.feature(output, view, &levels));
            for ids in ids.into_iter().filter_map(Arc::into_inner) {
                release.free(size_of_val(&ids[..]), ids);
            }
            Ok(feature)
        });
        made.into_iter().collect()
    }

    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        self.features(self.grouper.find(table, self.looked_up, job)?, table.rows, job, |_, _, _| None)
    }

    /// Like [`Self::transform`], on the calling thread.
    pub fn transform_few(&self, table: &Table) -> Result<Vec<Feature>> {
        let columns = self.grouper.columns.iter().zip(&table.columns);
        let found = columns.map(|(vocabulary, column)| vocabulary.find(column, 0..table.rows));
        let found = found.collect::<Result<Vec<_>>>()?;
        let mut by_output = vec![Vec::new(); self.each_feature().count()];
        for row in 0..table.rows {
            let features = self.features_of(found.iter().map(|ids| ids[row]).collect());
            by_output.iter_mut().zip(features).for_each(|(all, feature)| all.extend(feature.into_floats()));
        }
        Ok(by_output.into_iter().map(Feature::Means).collect())
    }

    /// The outputs for one row, whose columns have these names.
    pub fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        let found = self.grouper.columns.iter().zip(names).zip(row).map(|((vocabulary, name), value)| {
            let id = vocabulary.find_one(scalar(name, value)?);
            id.map_err(|problem| invalid!("column '{name}': {problem}"))
        });
        Ok(self.features_of(found.collect::<Result<_>>()?))
    }

    /// The outputs for one row, from its id in each column.
    fn features_of(&self, mut ids: Vec<u32>) -> Vec<Feature> {
        self.grouper.find_one(&mut ids, self.looked_up);
        let levels = |nodes: &[usize]| Vec::from_iter(nodes.iter().map(|&node| &ids[node..=node]));
        self.each_feature()
            .map(|(output, view)| self.feature(output, view, &levels(&output.levels)))
            .collect()
    }

    /// Encodes the rows that were just learned, with each one's statistics of labels taken from other folds.
    pub fn cross_fit(
        &self,
        ids: Vec<Vec<u32>>,
        labels: RowLabels,
        folds: &Folds,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let weights = match labels.weights {
            [] => vec![WeightSummary::default(); folds.count],
            _ => folds.totals(|row| WeightSummary::of_row(labels, row)),
        };
        let units = Vec::from_iter(weights.iter().map(|weights| self.unit(weights)));
        let Some(flags) = labels.as_flags().filter(|_| self.spec.classes == 0) else {
            return self.out_of_fold(ids, folds, &units, |view, row| labels.sums_as(view, row), job);
        };
        self.out_of_fold(ids, folds, &units, |_, row| BinarySums { rows: 1, ones: flags[row].into() }, job)
    }

    fn out_of_fold<T: Summand>(
        &self,
        ids: Vec<Vec<u32>>,
        folds: &Folds,
        units: &[f64],
        sums_of: impl Fn(LabelView, usize) -> T + Copy + Sync,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let of = &folds.of[..];
        let rows = of.len();
        let priors = self.priors(folds, units, sums_of);
        self.features(ids, rows, job, |&BlockOutput { statistic, levels: ref nodes }, view, levels| {
            let ids = levels[0];
            if statistic == Statistic::Count && folds.policy.holds_counts {
                let one = |_| BinarySums { rows: 1, ones: 0 };
                let others = folds.out_of_fold(self.grouper.groups(nodes[0]), ids, one);
                let count = |row: usize| others.get(row, ids[row], of[row]).weight as i64;
                return Some(Feature::Counts(each_row(rows, count)));
            } else if !statistic.uses_labels() {
                return None;
            }
            let priors = &priors[&view];
            let sums_of = |row| sums_of(view, row);
            let of_level =
                |(&node, ids): (&usize, &&[u32])| folds.out_of_fold(self.grouper.groups(node), ids, sums_of);
            let others = Vec::from_iter(nodes.iter().zip(levels).map(of_level));
            if let (Statistic::Mean, OutOfFold::ByGroupAndFold(cells, count)) = (statistic, &others[0]) {
                // There are fewer cells than rows, and a mean takes three divisions.
                let mean = |cell: usize| priors[cell % count].mean(cells[cell].into(), self.spec.smoothing);
                let means = each_row(cells.len(), mean);
                let (means, count) = (&means[..], *count);
                let mean_of_row =
                    move |(&id, &fold): (&u32, &u32)| means[id as usize * count + fold as usize];
                let by_row = ids.par_iter().zip(of).with_min_len(TASK_ROWS).map(mean_of_row);
                return Some(Feature::Means(by_row.collect_vec()));
            }
            let sums =
                others.iter().zip(levels).map(|(others, ids)| move |row| others.get(row, ids[row], of[row]));
            Some(self.means(statistic, rows, |row| &priors[of[row] as usize], sums.collect()))
        })
    }

    /// For each view, each fold's prior, from the folds that count for it. `units` has the weight of one event for each.
    pub fn priors<T: Summand>(
        &self,
        folds: &Folds,
        units: &[f64],
        sums_of: impl Fn(LabelView, usize) -> T,
    ) -> BTreeMap<LabelView, Vec<LabelPrior>> {
        let prior = |(sums, &unit): (T, &f64)| {
            let sums: LabelSums = sums.into();
            let prior = self.prior_from(sums, unit);
            folds.policy.prior.filter(|_| sums.weight == 0.0).map_or(prior, |mean| prior.assuming(mean))
        };
        let of_view =
            |view| folds.totals(|item| sums_of(view, item)).into_iter().zip(units).map(prior).collect();
        self.spec.views().map(|view| (view, of_view(view))).collect()
    }
}
