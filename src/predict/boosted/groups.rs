//! The count and the mean label of each group of a block, as features for trees.

use std::sync::Arc;

use crate::archive::{Archive, Parts};
use crate::data::Interner;
use crate::error::Result;
use crate::memory::zeroed;
use crate::predict::effects::{Block, EncodedRows, Grouping, Observations};

/// A group's mean label is rounded to about so many levels. Unrounded, it would differ between the folds by
/// just their own labels, and trees could recover those.
const MEAN_LEVELS: f32 = 16.0;
/// The mean of all labels stays this far from 0 and 1, so that its score is finite.
const LEAST_MEAN: f64 = 1e-6;

/// Over some observations: the sum of their weights, and that of their weighted labels.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub struct WeightedLabels {
    weights: f64,
    labels: f64,
}

impl WeightedLabels {
    /// Adds an observation so many times: once, or −1 to take it out.
    #[inline]
    pub fn add(&mut self, times: f64, observations: &Observations, row: usize) {
        let weight = times * f64::from(observations.weights[row]);
        self.weights += weight;
        self.labels += weight * f64::from(observations.labels[row]);
    }

    /// The mean label, shrunk toward the overall one by one row, as a level from −8 to 8. Levels are finer near 0 and 1.
    #[inline]
    pub fn mean_level(self, overall_mean: f32) -> f32 {
        let mean = ((self.labels as f32 + overall_mean) / (self.weights as f32 + 1.0)).clamp(0.0, 1.0);
        (MEAN_LEVELS / 2.0 * (mean.sqrt() - (1.0 - mean).sqrt())).round()
    }
}

pub fn mean_label(observations: &Observations) -> f32 {
    let mut all = WeightedLabels::default();
    (0..observations.rows()).for_each(|row| all.add(1.0, observations, row));
    (all.labels / all.weights).clamp(LEAST_MEAN, 1.0 - LEAST_MEAN) as f32
}

/// A plain block during a fit: each training row's group, and each group's sums.
pub struct GroupSums {
    pub block: Block,
    pub grouping: Arc<Grouping>,
    pub labels: Vec<WeightedLabels>,
    /// Weights would not do as counts: without an observation's own, they would tell its class.
    pub events: Vec<f64>,
}

impl GroupSums {
    pub fn new(block: Block, grouping: Arc<Grouping>, observations: &Observations) -> Result<Self> {
        let mut labels: Vec<WeightedLabels> = zeroed(grouping.groups())?;
        let mut events: Vec<f64> = zeroed(grouping.groups())?;
        for (row, &code) in grouping.codes[..observations.rows()].iter().enumerate() {
            labels[code as usize].add(1.0, observations, row);
            events[code as usize] += f64::from(observations.events[row]);
        }
        Ok(Self { block, grouping, labels, events })
    }

    #[inline]
    pub fn group_of(&self, row: usize) -> usize {
        self.grouping.codes[row] as usize
    }
}

/// The two features that a group gives a new row.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct GroupFeatures {
    pub count: f32,
    pub mean: f32,
}

impl GroupFeatures {
    fn of(labels: WeightedLabels, events: f64, overall_mean: f32) -> Self {
        Self { count: events as f32, mean: labels.mean_level(overall_mean) }
    }
}

/// What a fitted model keeps of a [`GroupSums`].
#[derive(Clone)]
pub struct GroupTable {
    pub block: Block,
    groups: Interner,
    features: Vec<GroupFeatures>,
}

impl GroupTable {
    pub fn new(sums: &GroupSums, overall_mean: f32) -> Self {
        let features = |(&labels, &events)| GroupFeatures::of(labels, events, overall_mean);
        Self {
            block: sums.block.clone(),
            groups: Interner::from_keys(sums.grouping.keys.clone()),
            features: sums.labels.iter().zip(&sums.events).map(features).collect(),
        }
    }

    /// Visits each row's features. A row with a list here has those of its first group.
    pub fn each_row(
        &self,
        rows: &impl EncodedRows,
        overall_mean: f32,
        mut visit: impl FnMut(usize, GroupFeatures),
    ) {
        let of_new_group = GroupFeatures::of(WeightedLabels::default(), 0.0, overall_mean);
        let is_plain = self.block.is_plain(rows);
        let find = self.groups.finder();
        for row in 0..rows.rows() {
            let has_group = is_plain || self.block.fields().all(|field| !rows.entries(row, field).is_empty());
            let known =
                has_group.then(|| self.features.get(find(self.block.key(rows, row)) as usize)).flatten();
            visit(row, known.copied().unwrap_or(of_new_group));
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        self.groups.save(parts, name);
        parts.put::<f32>(&format!("{name}.statistics"), bytemuck::cast_slice(&self.features));
    }

    pub fn load(block: Block, archive: &Archive, name: &str) -> Result<Self> {
        let groups = Interner::load(archive, name)?;
        let mut features: Vec<GroupFeatures> = zeroed(groups.keys().len())?;
        archive.read_into::<f32>(
            &format!("{name}.statistics"),
            0,
            bytemuck::cast_slice_mut(&mut features),
        )?;
        Ok(Self { block, groups, features })
    }
}
