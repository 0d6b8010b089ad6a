//! The two ways in which a posterior learns rows.
//!
//! [`Posterior::fit`] chooses blocks and makes several passes. [`Posterior::learn_more`] keeps the blocks and
//! makes one, which is assumed-density filtering: the posterior so far is the prior, and the messages are then forgotten.

use std::sync::Arc;

use rayon::prelude::*;

use super::drift::{Drift, FilteredBlock, FilteredRows};
use super::encoded::EncodedRows;
use super::events::{
    DrawnRows, FitRows, GivenNumber, LabelScale, PatternRows, PreparedRows, SHARED_ROWS, draw,
};
use super::grouping::Grouping;
use super::inference::{JointFit, Outlier, Propagation};
use super::posterior::Posterior;
use super::quantiles::{HeldResidual, MOST_RESIDUALS};
use super::selection::{FitUse, FittedBlocks, select_and_fit};
use super::table::{BlockPrior, EffectTable};
use crate::data::{Interner, TableView};
use crate::error::Result;
use crate::features::Schema;
use crate::loss::MeanLoss;
use crate::memory::zeroed;
use crate::runtime::{Job, Tasks, costliest_first, in_order};

/// A block with no more groups learns its variance about as quickly as one row.
const FEW_GROUPS: usize = 32;
/// So few groups tell it only roughly, so a smaller rise is noise.
const CLEAR_RISE: f32 = 3.0;

/// A block costs about as much a row as this many of a factorization machine's weights.
const BLOCK_WORK: usize = 64;

/// Is shown a table's place, the table, and the groups of it that are about to change.
pub type ChangeListener<'a> = &'a mut dyn FnMut(usize, &EffectTable, &[u32]);

pub struct LearnedRows {
    /// Of scores that had not seen their rows' labels.
    pub loss: MeanLoss,
    pub outliers: Vec<Outlier>,
    /// What these rows alone would make of it.
    pub dispersion: f32,
}

impl Posterior {
    /// Refuses rows that could not be learned.
    pub fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        let rows = schema.encode_view(input, &self.config)?;
        self.blocks().try_for_each(|block| block.check(&rows, rows.rows))
    }

    pub fn work_per_row(&self) -> usize {
        BLOCK_WORK * self.tables.len().max(1) * self.config.outputs()
    }

    /// The observations of the patterns that come next, of which `held_share` are held out.
    pub fn draw(&self, patterns: PatternRows, held_share: f32) -> Result<DrawnRows> {
        let scales = (!self.is_blank()).then(|| self.scales.clone());
        draw(&self.config, scales, patterns, held_share, self.learned)
    }

    /// Likewise with their features, and none held out.
    pub fn prepare(&self, patterns: PatternRows, job: &Job) -> Result<PreparedRows> {
        self.draw(patterns, 0.0)?.gathered(&self.config, job)
    }

    /// Takes the scales and the residuals of a fit, and returns its leave-one-out loss.
    fn record(&mut self, fit: &JointFit, outliers: &[Outlier], rows: &PreparedRows) -> MeanLoss {
        let LabelScale { excess, dispersion, .. } = self.scales.labels;
        self.scales = rows.scales.clone();
        self.scales.labels.dispersion = dispersion;
        let labels = &rows.training.labels;
        if !self.config.loss.has_classes() {
            self.scales.labels.excess =
                labels.excess(excess, outliers.iter().map(|outlier| (outlier.row, outlier.label)));
        }
        let scales = self.score_scales();
        let cavity = |row: usize, output: usize| fit.outputs[output].cavities.score(row);
        let kept = rows.training.rows().min(self.config.most_kept_rows());

        let residual = |(row, &GivenNumber { label, exposure, weight }): (usize, &GivenNumber)| {
            let belief = cavity(row, 0);
            HeldResidual {
                forecast: scales[0].forecast(scales[0].standard(belief), belief.variance, exposure),
                label,
                weight,
            }
        };
        self.residuals.extend(
            labels
                .numbers
                .iter()
                .enumerate()
                .take(kept)
                .skip(kept.saturating_sub(MOST_RESIDUALS))
                .map(residual),
        );

        let outputs = scales.len();
        let score =
            |place: usize| scales[place % outputs].of_belief(cavity(place / outputs, place % outputs));
        let scores: Vec<f32> =
            (0..kept * outputs).into_par_iter().with_min_len(1 << 12).map(score).collect_vec();
        labels
            .mean_loss(&self.config, self.scales.labels, &scores)
            .times(rows.training.rows() as f64 / kept.max(1) as f64)
    }

    /// Adds the blocks that the rows give evidence for, and learns all effects and variances.
    pub fn fit(
        &mut self,
        rows: &PreparedRows,
        purpose: FitUse,
        job: &Job,
    ) -> Result<(FittedBlocks, MeanLoss)> {
        let fitted = select_and_fit(self, rows, purpose, job)?;
        let FittedBlocks { blocks, fit, gains, .. } = &fitted;
        let variances = |place| Vec::from_iter(fit.block(place).map(|fit| fit.variance));
        in_order(self.tables.par_iter_mut().enumerate().map(|(place, table)| {
            let places = table.places(&fit.grouping(place).keys, job)?;
            table.store(places.iter().copied(), fit.block(place));
            table.prior.variances = variances(place);
            table.prior.gain += gains[place];
            Ok(())
        }))?;
        let new_tables = in_order((self.tables.len()..blocks.len()).into_par_iter().map(|place| {
            let (block, keys) = (blocks[place].clone(), &fit.grouping(place).keys);
            let direction = block.direction(&self.config);
            let mut table = EffectTable {
                prior: BlockPrior { block, variances: variances(place), direction, gain: gains[place] },
                groups: Interner::from_keys(keys.clone()),
                sites: zeroed(keys.len() * self.config.outputs())?,
            };
            table.store(0..keys.len() as u32, fit.block(place));
            Ok(table)
        }))?;
        self.tables.extend(new_tables);
        self.learned += rows.training.rows() as u64;
        self.learned_at_variances = self.learned;
        self.scales.labels.dispersion = fit.dispersion();
        let loss = self.record(fit, &fitted.outliers, rows);
        Ok((fitted, loss))
    }

    /// Learns the steps of a fit, each in one pass.
    pub fn learn_steps(&mut self, rows: &mut FitRows, job: &Job) -> Result<MeanLoss> {
        let mut is_needed = vec![false; self.config.fields.len()];
        let fields = self.blocks().flat_map(|block| block.fields()).chain(self.config.time_field());
        fields.for_each(|field| is_needed[field] = true);
        let has_later_rows = rows.has_later_rows();
        let loss = rows.each_step(&is_needed, &mut |step, _| Ok(self.learn_more(step, job)?.loss), job)?;
        if has_later_rows {
            self.learn_variances();
        }
        Ok(loss)
    }

    /// A batch that follows all earlier rows, ready for [`Self::learn_more`].
    pub fn next_batch(&mut self, patterns: PatternRows, job: &Job) -> Result<PreparedRows> {
        let rows = self.prepare(patterns, job)?.in_time(&self.config);
        if let Some(drift) = &mut self.drift {
            drift.chronology.extend(&rows.training.times(drift.field));
        }
        Ok(rows)
    }

    /// One pass. With a time, the rows must be in its order.
    pub fn learn_more(&mut self, rows: &PreparedRows, job: &Job) -> Result<LearnedRows> {
        self.learn_showing(rows, &mut |_, _, _| (), job)
    }

    /// Likewise. Without a time, a failure has only added new groups, which changes no score.
    pub fn learn_showing(
        &mut self,
        rows: &PreparedRows,
        listener: ChangeListener,
        job: &Job,
    ) -> Result<LearnedRows> {
        let groupings = rows.training.groupings(&Vec::from_iter(self.blocks()), job)?;
        self.learn_grouped(rows, &groupings, listener, job)
    }

    /// Likewise, given their groups in each block.
    pub fn learn_grouped(
        &mut self,
        rows: &PreparedRows,
        groupings: &[Arc<Grouping>],
        listener: ChangeListener,
        job: &Job,
    ) -> Result<LearnedRows> {
        let observations = &rows.training;
        let count = observations.rows();
        let blocks_a_task = if count < SHARED_ROWS { usize::MAX } else { 1 };
        let tables = self.tables.par_iter_mut().zip(groupings).with_min_len(blocks_a_task);
        let grouped = in_order(
            tables.map(|(table, grouping)| Ok((table.places(&grouping.keys, job)?, grouping.clone()))),
        )?;
        let likelihood = self.likelihood(self.scales.labels.dispersion, count);
        let Self { config, tables, drift, .. } = self;
        let times = &drift.as_ref().map(|drift| observations.times(drift.field)).unwrap_or_default();
        let mut filters = Vec::from_iter((0..config.outputs()).map(|_| None));
        let mut in_time = None;
        if let Some(Drift { chronology, places, outputs, .. }) = drift {
            let trusted = times.iter().copied().filter(|&time| time <= chronology.end);
            chronology.latest = trusted.fold(chronology.latest, f64::max);
            let block = |&place: &usize| FilteredBlock {
                place,
                grouping: &grouped[place].1,
                groups: &grouped[place].0,
            };
            in_time = Some(FilteredRows { times, chronology, blocks: places.iter().map(block).collect() });
            filters = outputs.iter_mut().map(Some).collect();
        }
        let by_output =
            in_order(filters.into_par_iter().with_max_len(1).enumerate().map(|(output, filter)| {
                let starts = tables.par_iter().zip(&grouped).with_min_len(blocks_a_task);
                let fits = in_order(starts.map(|(table, (places, grouping))| {
                    table.for_one_pass(grouping.clone(), places, output)
                }))?;
                let mut fit = Propagation::new(likelihood, fits, observations, output, count)?;
                match filter.zip(in_time.as_ref()) {
                    Some((filter, rows)) => fit.sweep_in_time(filter.start(rows)?, job)?,
                    None => fit.sweep(|_| true, job)?,
                }
                let outliers = fit.outliers();
                fit.learn_dispersion();
                fit.keep_first(config.most_kept_rows());
                Ok((fit, outliers))
            }))?;
        let (outputs, outliers): (_, Vec<_>) = by_output.into_iter().unzip();
        let (fit, outliers) = (JointFit { outputs }, outliers.concat());
        for (place, (table, (places, _))) in self.tables.iter().zip(&grouped).enumerate() {
            listener(place, table, places);
        }
        let tables = self.tables.par_iter_mut().zip(&grouped).enumerate().with_min_len(blocks_a_task);
        tables
            .run_each(|(place, (table, (places, _)))| table.store(places.iter().copied(), fit.block(place)));
        self.count_learned(count);
        Ok(LearnedRows { loss: self.record(&fit, &outliers, rows), outliers, dispersion: fit.dispersion() })
    }

    /// Brings a fit of the first rows up to all that the tables have learned since. Its groups are their first.
    pub fn refresh(&self, fit: &mut JointFit) {
        for (place, table) in self.tables.iter().enumerate() {
            for (output, fit) in fit.block_mut(place).enumerate() {
                fit.sites.iter_mut().zip(table.sites_of(output)).for_each(|(own, site)| *own = *site);
                fit.variance = table.prior.variances[output];
            }
        }
    }

    /// Those of all blocks but the bias, from their sites.
    pub fn learn_variances(&mut self) {
        let dispersion = self.scales.labels.dispersion;
        self.learned_at_variances = self.learned;
        let learn = |table: &mut EffectTable| table.prior.variances = table.learned_variances(dispersion);
        costliest_first(self.tables.iter_mut().skip(1), |table| table.group_count(), learn);
    }

    /// The variances are learned again whenever the observations have doubled. In time a column may begin to matter at
    /// any moment, so blocks of few groups, for which it costs nothing, may raise theirs after each new batch.
    pub fn count_learned(&mut self, observations: usize) {
        if self.learned_at_variances == 0 {
            self.learned_at_variances = observations as u64;
        }
        self.learned += observations as u64;
        let dispersion = self.scales.labels.dispersion;
        if self.learned >= 2 * self.learned_at_variances {
            self.learn_variances();
        } else if self.drift.is_some() && self.learned > self.learned_at_variances {
            for table in self.tables.iter_mut().skip(1).filter(|table| table.group_count() <= FEW_GROUPS) {
                let learned = table.learned_variances(dispersion);
                for (variance, learned) in table.prior.variances.iter_mut().zip(learned) {
                    if learned > CLEAR_RISE * *variance {
                        *variance = learned;
                    }
                }
            }
        }
    }
}
