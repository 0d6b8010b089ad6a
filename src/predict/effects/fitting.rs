//! A fit in several passes: which readings of the columns are kept, which are crossed, and their effects.

use std::sync::Arc;

use rayon::prelude::*;

use super::blocks::{Block, Features};
use super::columns::Columns;
use super::evidence::{evidence, group_sums};
use super::plan::Plan;
use super::propagation::{BIAS_VARIANCE, FIRST_VARIANCE, Factor, Propagation};
use super::readings::{Single, singles_of};
use super::search::{LEAST_GAIN, Search};
use super::table::Table;
use crate::error::Result;
use crate::features::FieldKind;
use crate::runtime::{Job, in_order};
use crate::simd::LANES;

/// The observations that the search looks at. They were enough to find every pair planted in `datasets.clicks`.
pub const SAMPLE_ROWS: usize = 300_000;
/// The passes before the bins are judged, after each round of the search, and at the end.
const FIRST_PASSES: usize = 3;
const PASSES_A_ROUND: usize = 2;
const LAST_PASSES: usize = 3;
/// Beyond the sample there is one pass, and then one over its first rows, which sent their messages when least was known.
const REVISITED_SHARE: f64 = 1.0 / 3.0;
const ROUNDS: usize = 6;
/// Bins cost little if they are wrong, so any real sign of order is enough.
const LEAST_GAIN_OF_BINS: f32 = 0.2;
/// With more readings than this, only those with most evidence are crossed.
const MOST_CROSSABLE: usize = 256;
/// Each cross is a lookup for every row, so the search ends once a model has about two fits' worth.
const MOST_CROSSES: usize = 72;
/// Where so many rows have no value twice, the column is a row id.
const ROW_ID_ROWS: usize = 1000;
/// Until a model has learned so many, such a column may still be of users who will come again.
const ROW_ID_ROWS_OF_UPDATES: usize = 1 << 21;

/// What a fit is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Effects,
    /// Effects that trees will correct.
    Trees,
    /// Effects that more rows will follow.
    Update,
}

pub struct Fitted {
    /// One for each of the factors. Those of the earlier tables come first.
    pub blocks: Vec<Block>,
    pub propagation: Propagation,
    /// Blocks that only trees can use.
    pub disagreeing: Vec<Block>,
}

impl Fitted {
    fn add(&mut self, single: &Single, variance: f32) -> Result<()> {
        self.blocks.push(single.block());
        self.propagation.factors.push(Factor::new(single.coded.clone(), variance)?);
        Ok(())
    }

    fn place(&self, single: &Single) -> Option<usize> {
        self.blocks.iter().position(|block| block.0 == std::slice::from_ref(&single.part))
    }
}

/// A reading, and the evidence for it.
struct Judged {
    single: Single,
    gain: f32,
}

pub struct Fitting<'a> {
    pub plan: &'a Plan,
    /// The effects of earlier rows, which are the prior of this fit, and how many those were.
    pub earlier: &'a [Table],
    pub earlier_rows: usize,
    pub columns: &'a Columns,
    pub goal: Goal,
    pub job: &'a Job,
}

impl Fitting<'_> {
    fn sample_rows(&self) -> usize {
        self.columns.rows().min(SAMPLE_ROWS)
    }

    /// The factors of the `blocks` from `first` on.
    fn factors(&self, blocks: &[Block], first: usize, rows: usize) -> Result<Vec<Factor>> {
        in_order((first..blocks.len()).into_par_iter().with_max_len(1).map(|place| {
            let coded = Arc::new(blocks[place].coded(self.columns, rows, self.job)?);
            match self.earlier.get(place) {
                Some(table) => table.factor(coded),
                None => Factor::new(coded, if place == 0 { BIAS_VARIANCE } else { FIRST_VARIANCE }),
            }
        }))
    }

    /// A fit on the sample of the earlier blocks, or else of the bias alone.
    fn start(&self) -> Result<Fitted> {
        let rows = self.sample_rows();
        let mut blocks = Vec::from_iter(self.earlier.iter().map(|table| table.prior.block.clone()));
        blocks.resize(blocks.len().max(1), Block::default());
        let propagation = Propagation::new(self.factors(&blocks, 0, rows)?, &self.columns.weights, rows)?;
        Ok(Fitted { blocks, propagation, disagreeing: Vec::new() })
    }

    fn is_row_id(&self, single: &Single) -> bool {
        let rows = self.sample_rows();
        let has_seen_enough = match self.goal {
            Goal::Update => self.earlier_rows + rows >= ROW_ID_ROWS_OF_UPDATES,
            Goal::Effects | Goal::Trees => rows >= ROW_ID_ROWS,
        };
        has_seen_enough && single.is_ids() && single.coded.lists.is_none() && single.coded.keys.len() == rows
    }

    /// The readings that the earlier rows chose, and those that these rows suggest, field by field.
    fn singles(&self, fitted: &Fitted) -> Result<Vec<Single>> {
        let mut earlier = vec![Vec::new(); self.plan.fields.len()];
        for (block, factor) in fitted.blocks.iter().zip(&fitted.propagation.factors) {
            if let [part] = &block.0[..] {
                earlier[part.field].push(Single::new(self.plan, part.clone(), factor.coded.clone(), true));
            }
        }
        let of_field = |(field, mut singles): (usize, Vec<Single>)| {
            let has_earlier = !singles.is_empty();
            for single in singles_of(self.plan, self.columns, field, self.sample_rows(), self.job)? {
                let is_known =
                    |known: &Single| known.part == single.part || (known.is_ids() && single.is_ids());
                if !singles.iter().any(is_known) && !self.is_row_id(&single) {
                    singles.push(Single { is_main: single.is_main && !has_earlier, ..single });
                }
            }
            Ok(singles)
        };
        Ok(in_order(earlier.into_par_iter().enumerate().map(of_field))?.concat())
    }

    /// Fits the main readings, and adds the bins that those give a reason for. Returns the readings that
    /// are worth crossing.
    fn read_columns(&self, fitted: &mut Fitted) -> Result<Vec<Judged>> {
        let rows = self.sample_rows();
        let singles = self.singles(fitted)?;
        let mut places = Vec::new();
        for single in &singles {
            let earlier = if self.earlier.is_empty() { None } else { fitted.place(single) };
            places.push(earlier.or(single.is_main.then_some(fitted.blocks.len())));
            if earlier.is_none() && single.is_main {
                fitted.add(single, FIRST_VARIANCE)?;
            }
        }
        fitted.propagation.fit(FIRST_PASSES, self.job)?;

        let gains = fitted.propagation.gains(rows);
        let residuals = fitted.propagation.residuals(rows);
        // For each column, the factor of its main reading with most groups.
        let mut finest: Vec<Option<usize>> = vec![None; self.plan.columns()];
        for (single, &place) in singles.iter().zip(&places).filter(|(single, _)| single.is_main) {
            let groups =
                |place: Option<usize>| place.map(|place| fitted.propagation.factors[place].coded.keys.len());
            if groups(place) >= groups(finest[single.column]) {
                finest[single.column] = place;
            }
        }
        let mut judged = Vec::new();
        let mut outdone = Vec::new();
        for (single, place) in singles.into_iter().zip(places) {
            if let Some(place) = place {
                let single = self.by_nearest(single, place, fitted)?;
                judged.push(Judged { single, gain: gains[place] });
                continue;
            }
            let finer = finest[single.column];
            let is_settled = finer.is_some_and(|finer| finer < self.earlier.len());
            let finer = finer.filter(|_| !is_settled);
            let above =
                finer.and_then(|finer| single.evidence_above(&fitted.propagation.factors[finer], rows));
            let found =
                above.unwrap_or_else(|| evidence(&group_sums(&single.coded, residuals.iter().copied())));
            // A column that earlier rows have read one way needs as good a reason for another as a cross does.
            if found.gain >= if is_settled { LEAST_GAIN } else { LEAST_GAIN_OF_BINS } {
                fitted.add(&single, found.variance)?;
                outdone.extend(above.and(finer).map(|finer| (finer, found.variance)));
            } else if is_settled || self.plan.fields[single.part.field].kind != FieldKind::Amount {
                continue;
            }
            judged.push(Judged { single, gain: found.gain });
        }
        for (finer, of_bins) in outdone {
            fitted.propagation.factors[finer].yield_to(of_bins);
        }
        Ok(judged)
    }

    /// Reads new ids that turn out to be a whole quantity as such. Their groups stay as they are.
    fn by_nearest(&self, single: Single, place: usize, fitted: &mut Fitted) -> Result<Single> {
        let rows = self.sample_rows();
        let factor = &mut fitted.propagation.factors[place];
        let part =
            (place >= self.earlier.len()).then(|| single.as_quantity(self.plan, self.columns, factor, rows));
        let Some(part) = part.flatten() else { return Ok(single) };
        fitted.blocks[place] = Block(vec![part.clone()]);
        factor.coded = Arc::new(fitted.blocks[place].coded(self.columns, rows, self.job)?);
        Ok(Single { part, coded: factor.coded.clone(), ..single })
    }

    /// The block for a cross that the settings name. A column that has bins is crossed by its coarsest.
    fn named_cross(cross: &[usize], readings: &[Judged]) -> Option<Block> {
        let part = |&column: &usize| readings.iter().rfind(|reading| reading.single.column == column);
        cross.iter().map(|column| Some(part(column)?.single.part.clone())).collect::<Option<_>>().map(Block)
    }

    /// Adds the crosses that the settings name, and those that the search finds.
    fn cross(&self, fitted: &mut Fitted, mut readings: Vec<Judged>) -> Result<()> {
        let rows = self.sample_rows();
        let is_new = |cross: &&Vec<usize>| {
            let column = |field: usize| self.plan.fields[field].column;
            let has_columns = |table: &Table| {
                table.prior.block.0.iter().map(|part| column(part.field)).eq(cross.iter().copied())
            };
            !self.earlier.iter().any(has_columns)
        };
        let known = fitted.blocks.len();
        fitted.blocks.extend(
            self.plan.crosses.iter().filter(is_new).filter_map(|cross| Self::named_cross(cross, &readings)),
        );
        fitted.propagation.factors.extend(self.factors(&fitted.blocks, known, rows)?);
        fitted.propagation.fit(PASSES_A_ROUND, self.job)?;
        if !self.plan.searches {
            return Ok(());
        }
        readings.retain(|reading| reading.single.is_crossable());
        readings.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        readings.truncate(MOST_CROSSABLE);
        readings.sort_by_key(|reading| reading.single.part.field);
        let mut search =
            Search::new(self.columns, rows, readings.into_iter().map(|reading| reading.single).collect());
        for (block, factor) in fitted.blocks.iter().zip(&fitted.propagation.factors) {
            search.start_from(block, &factor.coded);
        }
        for _ in 0..ROUNDS {
            if fitted.blocks.iter().filter(|block| block.0.len() > 1).count() >= MOST_CROSSES {
                break;
            }
            let taken = search.round(&mut fitted.propagation, self.job)?;
            if taken.is_empty() {
                break;
            }
            fitted.blocks.extend(taken);
            fitted.propagation.fit(PASSES_A_ROUND, self.job)?;
        }
        if self.goal == Goal::Trees {
            fitted.disagreeing = search.disagreeing(&fitted.propagation, self.job)?;
        }
        Ok(())
    }

    /// Searches on a sample of the observations, which are in random order, and then fits them all.
    pub fn run(&self) -> Result<Fitted> {
        let mut fitted = self.start()?;
        let readings = self.read_columns(&mut fitted)?;
        let rows = self.columns.rows();
        if rows == self.sample_rows() {
            self.cross(&mut fitted, readings)?;
            return fitted.propagation.fit(LAST_PASSES, self.job).map(|()| fitted);
        }
        // The search's passes take one thread, so the others meanwhile number all the rows in these blocks.
        let uncrossed = fitted.blocks.clone();
        let (crossed, factors) =
            rayon::join(|| self.cross(&mut fitted, readings), || self.factors(&uncrossed, 0, rows));
        let mut factors = crossed.and(factors)?;
        let variances = Vec::from_iter(fitted.propagation.factors.drain(..).map(|factor| factor.variance));
        factors.extend(self.factors(&fitted.blocks, uncrossed.len(), rows)?);
        factors.iter_mut().zip(variances).for_each(|(factor, variance)| factor.variance = variance);
        fitted.propagation = Propagation::new(factors, &self.columns.weights, rows)?;
        fitted.propagation.fit(1, self.job)?;
        let revisited = (SAMPLE_ROWS.max((REVISITED_SHARE * rows as f64) as usize)).div_ceil(LANES);
        fitted.propagation.sweep(|tile| tile < revisited, self.job)?;
        fitted.propagation.learn_variances();
        Ok(fitted)
    }
}
