//! The count and the mean labels of each group of a block, as features for trees.

use std::ops::Range;

use crate::archive::{Archive, Parts};
use crate::data::{Interner, Key, UNSEEN};
use crate::error::Result;
use crate::loss::Link;
use crate::memory::reserve;
use crate::predict::Detail;
use crate::predict::effects::{Block, EncodedRows, Grouping, Observations, Outlier, Posterior, resolution};
use crate::runtime::Job;
use crate::simd::prefetch;

/// A group's mean label is rounded to about so many levels. Unrounded, it would differ between the folds by
/// just their own labels, and trees could recover those.
const LEVELS_OF_A_RATE: f32 = 16.0;
/// For numbers: so many in a standard deviation of their noise.
const LEVELS_OF_A_DEVIATION: f32 = 6.0;
/// The mean of all labels stays this far from the ends of its range, so that its score is finite.
const LEAST_MEAN: f64 = 1e-6;

/// One output's label for each observation, and their weights.
pub struct OutputLabels<'a> {
    pub labels: Vec<f32>,
    pub weights: &'a [f32],
}

impl<'a> OutputLabels<'a> {
    /// Of the first `rows`, as the effects learned them.
    pub fn of(observations: &'a Observations, outliers: &[Outlier], output: usize, rows: usize) -> Self {
        let mut labels = observations.labels.of_output(output, rows);
        outliers
            .iter()
            .filter(|outlier| outlier.row < rows)
            .for_each(|outlier| labels[outlier.row] = outlier.label);
        Self { labels, weights: &observations.labels.weights }
    }

    pub fn mean(&self, link: Link) -> f32 {
        let mut all = WeightedLabels::default();
        self.labels.iter().zip(self.weights).for_each(|(&label, &weight)| all.add(label, weight));
        let mean = all.labels / all.weights;
        (match link {
            Link::Identity => mean,
            Link::Log => mean.max(LEAST_MEAN),
            Link::Logit => mean.clamp(LEAST_MEAN, 1.0 - LEAST_MEAN),
        }) as f32
    }
}

/// Over some observations: the sum of their weights, and that of their weighted labels.
#[derive(Clone, Copy, Default)]
pub struct WeightedLabels {
    weights: f64,
    labels: f64,
}

impl WeightedLabels {
    /// A negative weight takes an observation out.
    #[inline]
    pub fn add(&mut self, label: f32, weight: f32) {
        self.weights += f64::from(weight);
        self.labels += f64::from(weight) * f64::from(label);
    }
}

/// How one output's mean labels become whole numbers.
#[derive(Clone, Copy)]
pub struct MeanLevels {
    link: Link,
    overall_mean: f32,
    /// A mean is shrunk toward the overall one by this weight: one row's, or that of enough rows to expect one count.
    prior_weight: f32,
    per_unit: f32,
}

impl MeanLevels {
    pub fn new(posterior: &Posterior, overall_mean: f32) -> Self {
        let dispersion = posterior.scales.labels.dispersion;
        let per_unit = LEVELS_OF_A_DEVIATION / resolution(dispersion).sqrt();
        Self { link: posterior.config.loss.link(), overall_mean, prior_weight: dispersion.max(1.0), per_unit }
    }

    /// Levels are evenly spaced where the noise is even, so they are finer near the ends of the means' range.
    #[inline]
    pub fn of(self, sums: WeightedLabels) -> f32 {
        let mean = (sums.labels as f32 + self.prior_weight * self.overall_mean)
            / (sums.weights as f32 + self.prior_weight);
        let level = match self.link {
            Link::Identity => self.per_unit * mean,
            Link::Log => self.per_unit * 2.0 * mean.max(0.0).sqrt(),
            Link::Logit => {
                let rate = mean.clamp(0.0, 1.0);
                LEVELS_OF_A_RATE / 2.0 * (rate.sqrt() - (1.0 - rate).sqrt())
            }
        };
        // The same as `round`, which is a library call on the oldest CPUs, and so wherever no kernel inlines it.
        (level + 0.5f32.next_down().copysign(level)) as i64 as f32
    }
}

/// A group's sums start with its events and its weight. Weights would not do as counts: without an observation's
/// own, they would tell its class.
const EVENTS: usize = 0;
const WEIGHT: usize = 1;
const FIRST_LABEL: usize = 2;

/// Rows that are learned together. One in `every` so many is first *noted*, with the features that it has until then.
pub struct Period {
    pub rows: Range<usize>,
    pub every: Option<usize>,
}

impl Period {
    pub fn noted(&self) -> impl Iterator<Item = usize> {
        self.every.into_iter().flat_map(|every| self.rows.clone().step_by(every))
    }
}

/// What every table learns of some rows.
pub struct AddedRows<'a> {
    pub events: &'a [f32],
    /// For each averaged output.
    pub labels: Vec<OutputLabels<'a>>,
    pub levels: Vec<MeanLevels>,
    /// They hold all the rows, in order.
    pub periods: &'a [Period],
}

/// The groups of one block.
#[derive(Clone)]
pub struct GroupTable {
    pub block: Block,
    /// How many outputs are averaged.
    averaged: usize,
    groups: Interner,
    /// What each group gives a new row: its count, and then its mean for each averaged output.
    features: Vec<f32>,
    /// What those come from. A compact model has none.
    sums: Vec<f64>,
}

impl GroupTable {
    pub fn new(block: Block, averaged: usize) -> Self {
        Self { block, averaged, groups: Interner::default(), features: Vec::new(), sums: Vec::new() }
    }

    pub fn group_count(&self) -> usize {
        self.groups.keys().len()
    }

    fn sums_of(&self, group: usize) -> &[f64] {
        &self.sums[group * (FIRST_LABEL + self.averaged)..][..FIRST_LABEL + self.averaged]
    }

    pub fn events(&self, group: usize) -> f64 {
        self.sums_of(group)[EVENTS]
    }

    fn label_sum(&self, averaged: usize, group: usize) -> WeightedLabels {
        WeightedLabels {
            weights: self.sums_of(group)[WEIGHT],
            labels: self.sums_of(group)[FIRST_LABEL + averaged],
        }
    }

    /// Those of the first `groups`.
    pub fn label_sums(&self, averaged: usize, groups: usize) -> Vec<WeightedLabels> {
        (0..groups).map(|group| self.label_sum(averaged, group)).collect()
    }

    fn features_of<'a>(&'a self, group: usize, levels: &'a [MeanLevels]) -> impl Iterator<Item = f32> + 'a {
        let means = levels
            .iter()
            .enumerate()
            .map(move |(averaged, levels)| levels.of(self.label_sum(averaged, group)));
        std::iter::once(self.events(group) as f32).chain(means)
    }

    /// Where each of some groups is. New ones are added, with sums of 0.
    fn places(&mut self, keys: &[Key], job: &Job) -> Result<Vec<u32>> {
        let (width, sums_width) = (1 + self.averaged, FIRST_LABEL + self.averaged);
        let most = self.group_count() + keys.len();
        reserve(&mut self.features, most * width)?;
        reserve(&mut self.sums, most * sums_width)?;
        let places = if self.sums.is_empty() {
            self.groups = Interner::from_keys(keys.to_vec());
            (0..keys.len() as u32).collect()
        } else {
            self.groups.intern_slice(keys, job)?
        };
        self.features.resize(self.groups.keys().len() * width, 0.0);
        self.sums.resize(self.groups.keys().len() * sums_width, 0.0);
        Ok(places)
    }

    /// Brings the features of some groups up to their sums.
    fn refresh(&mut self, places: &[u32], levels: &[MeanLevels]) {
        let (mut features, width) = (std::mem::take(&mut self.features), 1 + self.averaged);
        for &group in places {
            let slots = features[group as usize * width..].iter_mut();
            slots.zip(self.features_of(group as usize, levels)).for_each(|(slot, feature)| *slot = feature);
        }
        self.features = features;
    }

    /// Adds rows with these groups. Returns the features that each noted row had before its period, row after row.
    pub fn add(&mut self, grouping: &Grouping, rows: &AddedRows, job: &Job) -> Result<Vec<f32>> {
        let AddedRows { events, labels, levels, periods } = rows;
        let sums_width = FIRST_LABEL + self.averaged;
        let places = self.places(&grouping.keys, job)?;
        let group_of = |row: usize| grouping.first_group(row).map(|group| places[group] as usize);
        let mut noted = Vec::new();
        for period in *periods {
            for row in period.noted() {
                match group_of(row) {
                    Some(group) => noted.extend(self.features_of(group, levels)),
                    None => noted.extend(Self::of_new_group(levels)),
                }
            }
            for row in period.rows.clone() {
                let Some(group) = group_of(row) else { continue };
                let sums = &mut self.sums[group * sums_width..][..sums_width];
                let weight = f64::from(labels[0].weights[row]);
                sums[EVENTS] += f64::from(events[row]);
                sums[WEIGHT] += weight;
                for (sum, output) in sums[FIRST_LABEL..].iter_mut().zip(labels) {
                    *sum += weight * f64::from(output.labels[row]);
                }
            }
        }
        self.refresh(&places, levels);
        Ok(noted)
    }

    /// On a cluster: what a worker's table, which started empty, has learned.
    pub fn save_sums(&self, parts: &mut Parts<'static>, name: &str) {
        parts.put(&format!("{name}.keys"), self.groups.keys().to_vec());
        parts.put(&format!("{name}.sums"), self.sums.clone());
    }

    /// Adds those.
    pub fn merge(&mut self, archive: &Archive, name: &str, levels: &[MeanLevels], job: &Job) -> Result<()> {
        let width = FIRST_LABEL + self.averaged;
        let keys: Vec<Key> = archive.take(&format!("{name}.keys"))?;
        let added = archive.take_checked(&format!("{name}.sums"), keys.len() * width, f64::is_finite)?;
        let places = self.places(&keys, job)?;
        for (&group, added) in places.iter().zip(added.chunks(width)) {
            self.sums[group as usize * width..].iter_mut().zip(added).for_each(|(sum, added)| *sum += added);
        }
        self.refresh(&places, levels);
        Ok(())
    }

    pub fn emptied(&self) -> Self {
        Self::new(self.block.clone(), self.averaged)
    }

    pub fn of_new_group(levels: &[MeanLevels]) -> Vec<f32> {
        [0.0].into_iter().chain(levels.iter().map(|levels| levels.of(WeightedLabels::default()))).collect()
    }

    /// Visits each row's features. A row with a list here has those of its first group.
    pub fn each_row(
        &self,
        rows: &impl EncodedRows,
        of_new_group: &[f32],
        mut visit: impl FnMut(usize, &[f32]),
    ) {
        let width = of_new_group.len();
        let mut visit_group = |row, group: u32| {
            let first = group as usize * width;
            visit(row, self.features.get(first..first + width).unwrap_or(of_new_group));
        };
        if self.block.is_plain(rows) {
            let fetch = |group| prefetch(&self.features, group as usize * width);
            return self.block.each_group(&self.groups, rows, 0..rows.rows(), fetch, |row, _, group| {
                visit_group(row, group)
            });
        }
        let find = self.groups.finder();
        for row in 0..rows.rows() {
            visit_group(
                row,
                if self.block.has_group(rows, row) { find(self.block.key(rows, row)) } else { UNSEEN },
            );
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str, detail: Detail) {
        self.groups.save(parts, name);
        parts.put(&format!("{name}.statistics"), &self.features);
        if detail == Detail::Full {
            parts.put(&format!("{name}.sums"), &self.sums);
        }
    }

    pub fn load(
        block: Block,
        averaged: usize,
        archive: &Archive,
        name: &str,
        detail: Detail,
    ) -> Result<Self> {
        let groups = Interner::load(archive, name)?;
        let count = groups.keys().len();
        let features =
            archive.take_checked(&format!("{name}.statistics"), count * (1 + averaged), |_| true)?;
        let sums = match detail {
            Detail::Full => archive.take_checked(
                &format!("{name}.sums"),
                count * (FIRST_LABEL + averaged),
                f64::is_finite,
            )?,
            _ => Vec::new(),
        };
        Ok(Self { block, averaged, groups, features, sums })
    }
}
