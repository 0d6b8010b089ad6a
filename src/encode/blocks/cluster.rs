//! Out-of-fold features for rows that are spread over workers.
//!
//! Each worker counts its rows by group and fold. Those counts add up, and their sum holds labels out
//! exactly as one machine would.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::UInt32Array;
use rayon::prelude::*;

use super::aggregator::BlockAggregator;
use super::statistics::GroupStatistics;
use crate::archive::{Archive, Parts};
use crate::data::{Batch, Column, Periods, Table};
use crate::encode::copies::{CellSample, cells};
use crate::encode::holdout::folds_by_cell;
use crate::encode::{
    Encoder, Feature, Folds, Holdout, LabelPrior, LabelSums, LabelView, RowLabels, WeightSummary,
};
use crate::error::{Result, ensure, invalid};
use crate::runtime::{Cached, Job, in_order};

/// The name of the column of folds, which no table has.
const FOLD: &str = "\0fold";

/// What decides a row's fold.
pub enum FoldAssignment {
    RowNumber,
    /// The values of all its columns, since equal rows are copies.
    Cell,
    /// The holdout's column, with the periods of all the rows if it holds times.
    Column(String, Periods),
}

pub struct FoldCounts {
    encoder: Arc<Encoder>,
    holdout: Holdout,
    assignment: FoldAssignment,
    multiplicity: f64,
    /// Each block that uses labels has the fold as its last column.
    statistics: GroupStatistics,
    /// By fold.
    sums: BTreeMap<LabelView, Vec<LabelSums>>,
    weights: Vec<WeightSummary>,
    /// For each view: each fold's prior; and by node, each group's sums over the folds that count for its own.
    priors: Cached<BTreeMap<LabelView, Vec<LabelPrior>>>,
    out_of_fold: Cached<BTreeMap<(usize, LabelView), Vec<LabelSums>>>,
}

impl Encoder {
    /// A worker's part of what [`Self::has_copies`] needs.
    pub fn sample_cells(&self, batch: &Batch, job: &Job) -> Result<Vec<u8>> {
        let labels = self.labelled(&batch.select_named(&self.inputs.used)?)?.labels;
        CellSample::of(&cells(&self.with_other_columns(&batch.table)?, job)?, &labels, self.class_outputs())
            .to_bytes()
    }

    /// Whether some of the rows that it has counted are copies. Workers then keep each cell in one fold.
    pub fn has_copies<'a>(&self, samples: impl IntoIterator<Item = &'a [u8]>) -> Result<bool> {
        let mut all = CellSample::of(&[], &[], self.class_outputs());
        samples.into_iter().try_for_each(|sample| all.absorb(sample))?;
        Ok(all.equal_rows(self.blocks().map_or(0, BlockAggregator::most_groups)).has_copies())
    }

    /// How many times every row that it has counted is there.
    pub fn multiplicity(&self) -> f64 {
        self.blocks().map_or(1.0, |blocks| blocks.first().multiplicity)
    }
}

impl FoldCounts {
    /// The encoder need only be set up. `multiplicity` is that of one which has counted all the rows.
    pub fn new(encoder: Arc<Encoder>, assignment: FoldAssignment, multiplicity: f64) -> Result<Self> {
        let holdout = encoder.holdout().ok_or_else(|| invalid!("this encoder holds no labels out"))?.clone();
        let spec = encoder.blocks().map(|blocks| blocks.spec.clone());
        let mut spec = spec.filter(|spec| spec.lists.is_empty() && !holdout.policy().holds_counts).ok_or_else(|| {
            invalid!("list columns and Earlier(counts=True) need all the rows in one place; use the encoder's own fit_transform")
        })?;
        let outputs = spec.outputs.iter_mut().filter(|output| output.statistic.uses_labels());
        outputs.flat_map(|output| &mut output.levels).for_each(|block| block.push(FOLD.to_owned()));
        let folds = match &assignment {
            FoldAssignment::Column(_, periods) => holdout.folds(periods),
            _ => holdout.folds(&Periods::default()),
        };
        Ok(Self {
            encoder,
            holdout,
            assignment,
            multiplicity,
            sums: spec.views().map(|view| (view, vec![LabelSums::default(); folds])).collect(),
            statistics: GroupStatistics::new(spec)?,
            weights: vec![WeightSummary::default(); folds],
            priors: Cached::default(),
            out_of_fold: Cached::default(),
        })
    }

    fn folds(&self, of: Vec<u32>) -> Result<Folds> {
        Folds::new(of, self.weights.len(), self.holdout.policy())
    }

    /// The columns of the statistics, and each row's fold.
    fn with_folds(&self, table: &Table, job: &Job) -> Result<(Table, Vec<u32>)> {
        let seed = self.encoder.settings.seed;
        let of = match &self.assignment {
            FoldAssignment::RowNumber => self.holdout.assign(table, None, &Periods::default(), seed)?,
            FoldAssignment::Column(name, periods) => {
                self.holdout.assign(table, Some(table.column(name)?), periods, seed)?
            }
            FoldAssignment::Cell => folds_by_cell(
                &cells(&self.encoder.with_other_columns(table)?, job)?,
                self.weights.len(),
                seed,
            ),
        };
        let mut table = table.clone();
        table.columns.push(Column::of(FOLD, Arc::new(UInt32Array::from(of.clone()))));
        Ok((table.select_named(&self.statistics.spec.columns())?, self.folds(of)?.of))
    }

    pub fn learn(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        let rows = self.encoder.labelled(&batch.select_named(&self.encoder.inputs.used)?)?;
        let labels = RowLabels::of(&rows);
        let (table, folds) = self.with_folds(&batch.table, job)?;
        for (row, fold) in folds.into_iter().enumerate() {
            self.sums.iter_mut().for_each(|(&view, sums)| sums[fold as usize] += labels.sums_as(view, row));
            self.weights[fold as usize] += WeightSummary::of_row(labels, row);
        }
        self.statistics.learn(&table, labels, job).map(drop)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let sums = Vec::from_iter(self.sums.values().flatten().copied());
        let mut parts = Parts::default();
        self.statistics.save(&mut parts);
        parts.put::<f64>("folds.sums", bytemuck::cast_slice(&sums));
        parts.put::<f64>("folds.weights", bytemuck::cast_slice(&self.weights));
        parts.to_bytes()
    }

    pub fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        let archive = Archive::open(&bytes)?;
        let mut sums = vec![LabelSums::default(); self.sums.len() * self.weights.len()];
        let mut weights = self.weights.clone();
        archive.read_into::<f64>("folds.sums", 0, bytemuck::cast_slice_mut(&mut sums))?;
        archive.read_into::<f64>("folds.weights", 0, bytemuck::cast_slice_mut(&mut weights))?;
        self.sums.values_mut().flatten().zip(sums).for_each(|(ours, theirs)| *ours += theirs);
        self.weights.iter_mut().zip(weights).for_each(|(ours, theirs)| *ours += theirs);
        let mut theirs = GroupStatistics::new(self.statistics.spec.clone())?;
        theirs.load(&archive)?;
        self.statistics.merge(&theirs)
    }

    /// The folds that have rows, in the order of their ids in the grouper.
    fn used_folds(&self) -> Vec<u32> {
        let columns = self.statistics.spec.columns().into_iter().zip(&self.statistics.grouper.columns);
        let folds = columns.filter(|(name, _)| name == FOLD).flat_map(|(_, vocabulary)| vocabulary.keys());
        folds.map(|&key| key as u32).collect()
    }

    /// Refuses a holdout that the rows cannot fill.
    pub fn check(&self) -> Result<()> {
        self.holdout.check(self.statistics.rows, self.used_folds().len() > 1)
    }

    fn priors(&self) -> Result<BTreeMap<LabelView, Vec<LabelPrior>>> {
        let folds = self.folds((0..self.weights.len() as u32).collect())?;
        let unit = |weights: WeightSummary| self.multiplicity * weights.unit(&self.statistics.labels);
        let units = Vec::from_iter(folds.totals(|fold| self.weights[fold]).into_iter().map(unit));
        Ok(self.statistics.priors(&folds, &units, |view, fold| self.sums[&view][fold]))
    }

    fn out_of_fold(&self) -> Result<BTreeMap<(usize, LabelView), Vec<LabelSums>>> {
        let used = self.used_folds();
        let of_node = |(node, view): (usize, LabelView)| {
            let cells =
                self.statistics.grouper.parents(node, 0).map(|(group, fold)| (group as u32, used[fold]));
            let (groups, of): (Vec<u32>, Vec<u32>) = cells.unzip();
            let count = groups.iter().max().map_or(0, |&last| last as usize + 1);
            let folds = self.folds(of)?;
            let sums = &self.statistics.sums[&node];
            let others = folds.out_of_fold(count, &groups, |cell| sums.sums_as(view, cell as u32));
            Ok((
                (node, view),
                (0..groups.len()).map(|cell| others.get(cell, groups[cell], folds.of[cell])).collect(),
            ))
        };
        let nodes = Vec::from_iter(
            self.statistics.label_nodes().flat_map(|node| self.sums.keys().map(move |&view| (node, view))),
        );
        in_order(nodes.into_par_iter().map(of_node)).map(BTreeMap::from_iter)
    }

    /// Encodes rows that were counted, as `fit_transform` on all of them would have.
    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        let priors = self.priors.get(|| self.priors())?;
        let others = self.out_of_fold.get(|| self.out_of_fold())?;
        let (table, folds) = self.with_folds(table, job)?;
        let ids = self.statistics.grouper.find(&table, self.statistics.looked_up, job)?;
        let are_known =
            others.iter().all(|(&(node, _), sums)| ids[node].iter().all(|&id| (id as usize) < sums.len()));
        ensure!(are_known, "the rows changed after they were counted");
        self.statistics.features(ids, table.rows, job, |output, view, levels| {
            output.statistic.uses_labels().then(|| {
                let priors = &priors[&view];
                let blocks = output.levels.iter().map(|&node| &others[&(node, view)]).zip(levels);
                let sums = blocks.map(|(sums, ids)| move |row: usize| sums[ids[row] as usize]).collect();
                self.statistics.means(output.statistic, table.rows, |row| &priors[folds[row] as usize], sums)
            })
        })
    }
}
