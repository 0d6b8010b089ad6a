//! The count and the mean labels of each group of a block, as features for trees.

use std::sync::Arc;

use crate::archive::{Archive, Parts};
use crate::data::Interner;
use crate::error::Result;
use crate::loss::Link;
use crate::memory::{with_capacity, zeroed};
use crate::predict::effects::{Block, EncodedRows, Grouping, Observations, Outlier, Posterior, resolution};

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
        (0..self.labels.len()).for_each(|row| all.add(1.0, self, row));
        let mean = all.labels / all.weights;
        (match link {
            Link::Identity => mean,
            Link::Log => mean.max(LEAST_MEAN),
            Link::Logit => mean.clamp(LEAST_MEAN, 1.0 - LEAST_MEAN),
        }) as f32
    }
}

/// Over some observations: the sum of their weights, and that of their weighted labels.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub struct WeightedLabels {
    weights: f64,
    labels: f64,
}

impl WeightedLabels {
    /// Adds an observation so many times: once, or −1 to take it out.
    #[inline]
    pub fn add(&mut self, times: f64, of: &OutputLabels, row: usize) {
        let weight = times * f64::from(of.weights[row]);
        self.weights += weight;
        self.labels += weight * f64::from(of.labels[row]);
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
        let per_unit = crate::knob("LEVELS", LEVELS_OF_A_DEVIATION) / resolution(dispersion).sqrt();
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
        level.round()
    }
}

/// A plain block during a fit: each training row's group, and each group's sums.
pub struct GroupSums {
    pub block: Block,
    pub grouping: Arc<Grouping>,
    /// For each averaged output.
    pub labels: Vec<Vec<WeightedLabels>>,
    /// Weights would not do as counts: without an observation's own, they would tell its class.
    pub events: Vec<f64>,
}

impl GroupSums {
    pub fn new(
        block: Block,
        grouping: Arc<Grouping>,
        events: &[f32],
        averaged: &[OutputLabels],
    ) -> Result<Self> {
        let codes = &grouping.codes[..events.len()];
        let of_output = |labels: &OutputLabels| {
            let mut sums: Vec<WeightedLabels> = zeroed(grouping.groups())?;
            codes.iter().enumerate().for_each(|(row, &code)| sums[code as usize].add(1.0, labels, row));
            Ok(sums)
        };
        let labels = averaged.iter().map(of_output).collect::<Result<_>>()?;
        let mut counts: Vec<f64> = zeroed(grouping.groups())?;
        codes.iter().zip(events).for_each(|(&code, &events)| counts[code as usize] += f64::from(events));
        Ok(Self { block, grouping, labels, events: counts })
    }

    #[inline]
    pub fn group_of(&self, row: usize) -> usize {
        self.grouping.codes[row] as usize
    }
}

/// What a fitted model keeps of a [`GroupSums`].
#[derive(Clone)]
pub struct GroupTable {
    pub block: Block,
    groups: Interner,
    /// What each group gives a new row: its count, and then its mean for each averaged output.
    features: Vec<f32>,
}

impl GroupTable {
    pub fn new(sums: &GroupSums, levels: &[MeanLevels]) -> Result<Self> {
        let mut features = with_capacity(sums.events.len() * (1 + levels.len()))?;
        for (group, &events) in sums.events.iter().enumerate() {
            features.push(events as f32);
            features.extend(levels.iter().zip(&sums.labels).map(|(levels, labels)| levels.of(labels[group])));
        }
        Ok(Self {
            block: sums.block.clone(),
            groups: Interner::from_keys(sums.grouping.keys.clone()),
            features,
        })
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
        let is_plain = self.block.is_plain(rows);
        let find = self.groups.finder();
        for row in 0..rows.rows() {
            let has_group = is_plain || self.block.fields().all(|field| !rows.entries(row, field).is_empty());
            let first = has_group.then(|| find(self.block.key(rows, row)) as usize * width);
            visit(
                row,
                first.and_then(|first| self.features.get(first..first + width)).unwrap_or(of_new_group),
            );
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        self.groups.save(parts, name);
        parts.put(&format!("{name}.statistics"), &self.features);
    }

    /// For so many averaged outputs.
    pub fn load(block: Block, averaged: usize, archive: &Archive, name: &str) -> Result<Self> {
        let groups = Interner::load(archive, name)?;
        let length = groups.keys().len() * (1 + averaged);
        Ok(Self {
            block,
            groups,
            features: archive.take_checked(&format!("{name}.statistics"), length, |_| true)?,
        })
    }
}
