//! The rows of one fit: those that choose the model's form, and then the steps in which any others are learned.

use super::patterns::PatternRows;
use super::preparing::{PreparedRows, prepare};
use super::spool::{Spool, SpoolOrder};
use crate::data::WINDOW;
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::predict::effects::{EffectsConfig, EncodedRows};
use crate::runtime::Job;

/// A stream with no more patterns than this is fitted just as its table would be. More would take more memory.
const PATTERNS_IN_MEMORY: usize = 2 * WINDOW;
/// The patterns of a longer stream that are learned at a time. A field of so many stays in the cache.
const STEP_PATTERNS: usize = WINDOW / 2;

/// Is given a step's rows, and about how many are still to come. It returns their loss.
pub type StepLearner<'a> = &'a mut (dyn FnMut(&PreparedRows, usize) -> Result<MeanLoss> + Send);

/// The training patterns of a fit, while they come.
pub struct CollectedRows {
    pub in_memory: PatternRows,
    /// If it may spool, all go to disk once they have filled a window: in random order, and with a time in that too.
    may_spool: bool,
    spools: Vec<Spool>,
}

pub struct FitRows {
    /// All the rows; or of a long stream, a random sample.
    pub first: PreparedRows,
    config: EffectsConfig,
    held_share: f32,
    rest: Option<Spool>,
}

impl CollectedRows {
    pub fn new(may_spool: bool) -> Self {
        Self { in_memory: PatternRows::default(), may_spool, spools: Vec::new() }
    }

    pub fn is_spooled(&self) -> bool {
        !self.spools.is_empty()
    }

    pub fn add(&mut self, config: &EffectsConfig, patterns: PatternRows, job: &Job) -> Result<()> {
        self.in_memory.append(patterns);
        if self.may_spool && !self.is_spooled() && self.in_memory.len() >= WINDOW {
            let orders = [SpoolOrder::Random].into_iter().chain(config.time_field().map(SpoolOrder::Time));
            self.spools =
                orders.map(|order| Spool::new(config.fields.len(), order)).collect::<Result<_>>()?;
        }
        let Some((last, others)) = self.spools.split_last_mut() else { return Ok(()) };
        others.iter_mut().try_for_each(|spool| spool.push(self.in_memory.clone(), job))?;
        last.push(std::mem::take(&mut self.in_memory), job)
    }

    /// `prepare_first` is given the first patterns and the share to hold out. A stream gives about `wanted` of them.
    pub fn into_fit(
        mut self,
        config: &EffectsConfig,
        wanted: usize,
        held_share: f32,
        prepare_first: impl FnOnce(PatternRows, f32) -> Result<PreparedRows>,
        job: &Job,
    ) -> Result<FitRows> {
        let mut first = self.in_memory;
        let mut rest = None;
        if let Some(spool) = self.spools.first_mut() {
            let all_fields = vec![true; config.fields.len()];
            first = spool.read_next(wanted, &all_fields, job)?;
            // Buckets are of about equal size, so these tell the size of the whole stream.
            let fits_in_memory = first.len() as f64 <= PATTERNS_IN_MEMORY as f64 * spool.share_read();
            while fits_in_memory && spool.rows_left() > 0 {
                first.append(spool.read_next(WINDOW, &all_fields, job)?);
            }
            rest = (spool.rows_left() > 0).then(|| self.spools.pop()).flatten();
        }
        // In time the first rows come again, and could then be learned.
        let held_of_first = if rest.is_some() && config.time_field().is_some() { 0.0 } else { held_share };
        Ok(FitRows { first: prepare_first(first, held_of_first)?, config: config.clone(), held_share, rest })
    }
}

impl FitRows {
    pub fn of(config: &EffectsConfig, first: PreparedRows) -> Self {
        Self { first, config: config.clone(), held_share: 0.0, rest: None }
    }

    pub fn is_stream(&self) -> bool {
        self.rest.is_some()
    }

    /// Without a time, the rows after the first. With one, all the rows in its order. They may lack the fields that
    /// are not `needed`.
    pub fn each_step(&mut self, needed: &[bool], learn: StepLearner, job: &Job) -> Result<MeanLoss> {
        let mut loss = MeanLoss::default();
        let Self { first, config, held_share, rest } = self;
        let Some(spool) = rest else {
            let order = config
                .time_field()
                .map(|field| first.training.order_in_time(first.training.rows(), field))
                .unwrap_or_default();
            let mut left = order.len();
            for rows in
                order.chunks(order.len().div_ceil(order.len().div_ceil(4 * STEP_PATTERNS).max(1)).max(1))
            {
                left -= rows.len();
                loss += learn(&first.select(rows), left)?;
            }
            return Ok(loss);
        };
        let mut read = |scales, step| -> Result<Option<(PreparedRows, usize)>> {
            let patterns = spool.read_next(STEP_PATTERNS, needed, job)?;
            let prepared = (!patterns.is_empty())
                .then(|| prepare(config, Some(scales), patterns, *held_share, step, job));
            Ok(prepared.transpose()?.map(|rows| (rows.in_time(config), spool.rows_left())))
        };
        let mut next = read(first.scales.clone(), 1)?;
        for step in 2.. {
            let Some((mut rows, left)) = next else { break };
            first.held.append(&mut rows.held);
            // A pass may take one thread, so the others meanwhile prepare the next rows.
            let (learned, prepared) = rayon::join(|| learn(&rows, left), || read(rows.scales.clone(), step));
            loss += learned?;
            next = prepared?;
        }
        Ok(loss)
    }
}
