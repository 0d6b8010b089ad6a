//! The rows of one fit: those that choose the model's form, and then the steps in which any others are learned.

use std::ops::Range;

use super::drawn::DrawnRows;
use super::patterns::PatternRows;
use super::prepared::PreparedRows;
use super::preparing::prepare;
use super::spool::{Spool, SpoolOrder};
use crate::data::WINDOW;
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::predict::effects::{EffectsConfig, EncodedRows};
use crate::runtime::{Job, join, pipelined, spans};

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

/// Where the rows after the first are.
enum LaterRows {
    None,
    /// All the observations, the first included.
    InMemory(Box<DrawnRows>),
    Spooled(Spool),
    /// So many, which the workers of a cluster learn.
    Elsewhere(usize),
}

pub struct FitRows {
    /// All the rows; or where they are many, a random sample.
    pub first: PreparedRows,
    config: EffectsConfig,
    held_share: f32,
    later: LaterRows,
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

    /// `draw_first` is given the first patterns and the share to hold out. A stream gives about `wanted` of them. Without
    /// a time, all but the `most_first` rows in memory are left to the steps, which keep no messages.
    pub fn into_fit(
        mut self,
        config: &EffectsConfig,
        wanted: usize,
        most_first: usize,
        held_share: f32,
        draw_first: impl FnOnce(PatternRows, f32) -> Result<DrawnRows>,
        job: &Job,
    ) -> Result<FitRows> {
        let mut first = self.in_memory;
        let mut later = LaterRows::None;
        if let Some(spool) = self.spools.first_mut() {
            let all_fields = vec![true; config.fields.len()];
            first = spool.read_next(wanted, &all_fields, job)?;
            // Buckets are of about equal size, so these tell the size of the whole stream.
            let fits_in_memory = first.len() as f64 <= PATTERNS_IN_MEMORY as f64 * spool.share_read();
            while fits_in_memory && spool.rows_left() > 0 {
                first.append(spool.read_next(WINDOW, &all_fields, job)?);
            }
            if spool.rows_left() > 0 {
                later = self.spools.pop().map_or(later, LaterRows::Spooled);
            }
        }
        // In time the first rows come again, and could then be learned.
        let held_of_first = if matches!(later, LaterRows::Spooled(_)) && config.time_field().is_some() {
            0.0
        } else {
            held_share
        };
        let mut drawn = draw_first(first, held_of_first)?;
        let has_steps =
            matches!(later, LaterRows::None) && config.time_field().is_none() && drawn.count() > most_first;
        let (first, later) = match has_steps {
            true => (drawn.first(config, most_first, job)?, LaterRows::InMemory(drawn.into())),
            false => (drawn.gathered(config, job)?, later),
        };
        Ok(FitRows { first, config: config.clone(), held_share, later })
    }
}

impl FitRows {
    pub fn of(config: &EffectsConfig, first: PreparedRows) -> Self {
        Self { first, config: config.clone(), held_share: 0.0, later: LaterRows::None }
    }

    /// On a cluster, of which the `first` are a sample.
    pub fn beside(config: &EffectsConfig, first: PreparedRows, others: usize) -> Self {
        let later = if others > 0 { LaterRows::Elsewhere(others) } else { LaterRows::None };
        Self { later, ..Self::of(config, first) }
    }

    pub fn has_later_rows(&self) -> bool {
        !matches!(self.later, LaterRows::None)
    }

    /// About how many there are, before any step.
    pub fn later_rows(&self) -> usize {
        match &self.later {
            LaterRows::None => 0,
            LaterRows::InMemory(all) => all.count() - self.first.training.rows(),
            LaterRows::Spooled(spool) => spool.rows_left(),
            LaterRows::Elsewhere(rows) => *rows,
        }
    }

    /// Without a time, the rows after the first. With one, all the rows in its order. They may lack the fields that
    /// are not `needed`.
    pub fn each_step(&mut self, needed: &[bool], learn: StepLearner, job: &Job) -> Result<MeanLoss> {
        match std::mem::replace(&mut self.later, LaterRows::None) {
            LaterRows::None | LaterRows::Elsewhere(_) => self.each_step_in_time(learn),
            LaterRows::InMemory(all) => self.each_step_in_memory(*all, needed, learn, job),
            LaterRows::Spooled(spool) => self.each_spooled_step(spool, needed, learn, job),
        }
    }

    fn each_step_in_time(&self, learn: StepLearner) -> Result<MeanLoss> {
        let (mut loss, all) = (MeanLoss::default(), &self.first.training);
        let Some(field) = self.config.time_field() else { return Ok(loss) };
        let mut left = all.rows();
        let steps = left.div_ceil(4 * STEP_PATTERNS).max(1);
        for rows in all.order_in_time(left, field).chunks(left.div_ceil(steps).max(1)) {
            left -= rows.len();
            loss += learn(&self.first.select(rows), left)?;
        }
        Ok(loss)
    }

    fn each_step_in_memory(
        &self,
        mut all: DrawnRows,
        needed: &[bool],
        learn: StepLearner,
        job: &Job,
    ) -> Result<MeanLoss> {
        all.patterns.keep_fields(needed);
        let mut loss = MeanLoss::default();
        let first = self.first.training.rows();
        let mut steps = spans(first..all.count(), 2 * STEP_PATTERNS);
        // The short one goes first, since nothing is learned while the first is gathered.
        steps.reverse();
        let gather =
            |rows: &Range<usize>| Ok((all.step(&self.config, rows.clone(), job)?, rows.start - first));
        pipelined(&steps, 1, gather, |(step, left)| learn(&step, left).map(|of_step| loss += of_step))?;
        Ok(loss)
    }

    fn each_spooled_step(
        &mut self,
        mut spool: Spool,
        needed: &[bool],
        learn: StepLearner,
        job: &Job,
    ) -> Result<MeanLoss> {
        let mut loss = MeanLoss::default();
        let Self { first, config, held_share, .. } = self;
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
            // A pass in time takes one thread, so the others meanwhile prepare the next rows.
            let (learned, prepared) = join(|| learn(&rows, left), || read(rows.scales.clone(), step));
            loss += learned?;
            next = prepared?;
        }
        Ok(loss)
    }
}
