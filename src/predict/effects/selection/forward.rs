//! One fit with a choice of blocks: the variables, then their crosses, and then the effects of all the rows.

use std::iter::repeat_n;
use std::sync::Arc;

use rayon::prelude::*;

use super::crosses::CrossSearch;
use super::evidence::{Evidence, LEAST_GAIN, Residual, block_evidence, evidence, gains, group_sums};
use super::moderator::{Replacement, replacements};
use super::periods::tells_the_period;
use super::trends::is_clear;
use super::variables::{CandidateVariable, SearchSample};
use crate::error::Result;
use crate::features::FieldKind;
use crate::math::Direction;
use crate::predict::effects::inference::{
    BIAS_VARIANCE, BlockFit, FIRST_VARIANCE, JointFit, Likelihood, Outlier, Propagation, learn_variances,
    resolution,
};
use crate::predict::effects::{
    Block, EffectsConfig, EncodedRows, Grouping, Posterior, PreparedRows, Variable,
};
use crate::runtime::{Job, Tasks, in_order};
use crate::simd::LANES;

/// The observations that blocks are chosen on. They were enough to find every pair planted in `datasets.clicks`.
pub const SEARCHED_ROWS: usize = 300_000;
/// With many classes there are fewer, so that the rows times the outputs are at most this.
const SEARCHED_ROW_OUTPUTS: usize = 5 * SEARCHED_ROWS;
/// Candidates are scored on the residuals of so many outputs, the commonest. Each costs a search of its own.
const SEARCHED_OUTPUTS: usize = 6;
/// The passes before the bins are scored, after each round of crosses, and at the end. More would settle the variances
/// further, and each costs a pass over all the blocks.
const FIRST_PASSES: usize = 3;
const PASSES_A_ROUND: usize = 2;
const LAST_PASSES: usize = 3;
/// A larger table gets one pass. This share of it gets another, since it sent its messages when least was known.
const REVISITED_SHARE: f64 = 1.0 / 3.0;
/// Each round adds a few crosses, which may extend those of the last. Every cross slows all later passes.
const ROUNDS: usize = 6;
/// Each cross is a lookup for every row, so updates add none once a model has about two fits' worth.
const MOST_CROSSES: usize = 72;
/// With many classes each cross costs more, so the crosses times the outputs stop at about this.
const MOST_CROSS_OUTPUTS: usize = 5 * MOST_CROSSES;
/// Candidates grow with the square of the variables, so only this many, those with most evidence, are crossed.
const MOST_CROSSED_VARIABLES: usize = 256;
/// Bins cost little if they are wrong, so any real sign of order is enough.
const LEAST_GAIN_OF_BINS: f32 = 0.2;
/// In a cross that the user named, bins take the place of the ids, so chance must hardly ever get them there.
const LEAST_GAIN_OF_NAMED_BINS: f32 = 2.0 * LEAST_GAIN;
/// Where so many rows have no value twice, the column is a row id.
const ROW_ID_ROWS: usize = 1000;
/// Until an updated model has learned so many, such a column may still be of users who will come again.
pub const ROW_ID_VALUES_OF_UPDATES: usize = 1 << 21;

/// What the effects of a fit are for.
#[derive(Clone, Copy, PartialEq)]
pub enum FitUse {
    /// They predict as they are.
    Final,
    /// Trees will correct them.
    Trees,
    /// More rows will follow.
    Update,
}

pub struct FittedBlocks {
    /// One for each block of `fit`. Those that the prior has come first.
    pub blocks: Vec<Block>,
    /// In the end it has the messages of only the rows that a fit keeps.
    pub fit: JointFit,
    /// In the end, each block's log Bayes factor beside all the others.
    pub gains: Vec<f32>,
    /// In the end, among all the rows.
    pub outliers: Vec<Outlier>,
    /// For [`FitUse::Trees`]: crosses whose rows disagree more than by chance, which no effect can express.
    pub disagreeing: Vec<Block>,
}

#[derive(Default)]
struct BinEvidence {
    found: Evidence,
    /// The finer block whose effects it comes from, if any.
    over: Option<usize>,
}

struct ForwardSelection<'a> {
    /// What earlier rows have taught, which may be nothing. Its blocks all stay.
    prior: &'a Posterior,
    sample: SearchSample<'a>,
    purpose: FitUse,
}

pub fn most_searched_rows(config: &EffectsConfig) -> usize {
    SEARCHED_ROWS.min(SEARCHED_ROW_OUTPUTS / config.outputs())
}

/// Chooses the blocks on a sample of the training observations, which are in random order, and then fits them all.
pub fn select_and_fit(
    prior: &Posterior,
    rows: &PreparedRows,
    purpose: FitUse,
    job: &Job,
) -> Result<FittedBlocks> {
    let (config, observations) = (&prior.config, &rows.training);
    let mut outputs = observations.labels.commonest_outputs(config.outputs());
    outputs.truncate(SEARCHED_OUTPUTS);
    let searched = observations.rows().min(most_searched_rows(config));
    let sample = SearchSample { config, observations, rows: searched, outputs: &outputs, job };
    ForwardSelection { prior, sample, purpose }.run(rows.scales.labels.dispersion)
}

impl ForwardSelection<'_> {
    fn run(&self, dispersion: f32) -> Result<FittedBlocks> {
        let SearchSample { observations, job, .. } = self.sample;
        let mut fitted = self.start(dispersion)?;
        self.add_trends(&mut fitted)?;
        let variables = self.add_variables(&mut fitted)?;
        self.add_crosses(&mut fitted, variables)?;
        let rows = observations.rows();
        if rows == self.sample.rows {
            fitted.fit.run(LAST_PASSES - 1, job)?;
            fitted.fit.run_until_settled(job)?;
            let outliers = fitted.fit.outputs[0].outliers();
            return Ok(FittedBlocks { gains: self.gains(&fitted.fit), outliers, ..fitted });
        }
        let dispersion = fitted.fit.dispersion();
        let variances_of = |output: Propagation| Vec::from_iter(output.fits.iter().map(|fit| fit.variance));
        let variances = Vec::from_iter(fitted.fit.outputs.drain(..).map(variances_of));
        let groupings = self.groupings(&fitted.blocks, rows)?;

        let of_output = |(output, variances): (usize, Vec<f32>)| {
            let mut fits = self.fits(&fitted.blocks, &groupings, output)?;
            fits.iter_mut().zip(variances).for_each(|(fit, variance)| fit.variance = variance);
            let mut fit = Propagation::new(self.likelihood(dispersion), fits, observations, output, rows)?;
            self.pass_over_all(&mut fit)?;
            let found = (block_evidence(&fit, rows), fit.outliers());
            fit.keep_first(self.prior.config.most_kept_rows());
            Ok((fit, found))
        };
        let by_output = in_order(variances.into_par_iter().with_max_len(1).enumerate().map(of_output))?;
        let (mut outputs, (evidence, outliers)): (Vec<_>, (Vec<_>, Vec<_>)) = by_output.into_iter().unzip();
        learn_variances(&mut outputs);
        Ok(FittedBlocks {
            fit: JointFit { outputs },
            gains: gains(&evidence),
            outliers: outliers.concat(),
            ..fitted
        })
    }

    /// For more rows than were searched.
    fn pass_over_all(&self, fit: &mut Propagation) -> Result<()> {
        let SearchSample { observations, job, .. } = self.sample;
        fit.sweep(|_| true, job)?;
        fit.learn_dispersion();
        learn_variances(std::slice::from_mut(fit));
        let revisited =
            SEARCHED_ROWS.max((REVISITED_SHARE * observations.rows() as f64) as usize).div_ceil(LANES);
        fit.sweep(|tile| tile < revisited, job)
    }

    /// Those of a fit of the sample.
    fn gains(&self, fit: &JointFit) -> Vec<f32> {
        gains(&fit.outputs.par_iter().map(|output| block_evidence(output, self.sample.rows)).collect_vec())
    }

    fn likelihood(&self, dispersion: f32) -> Likelihood {
        self.prior.likelihood(dispersion, self.sample.observations.rows())
    }

    fn is_in_prior(&self, place: usize) -> bool {
        place < self.prior.tables.len()
    }

    fn groupings(&self, blocks: &[Block], rows: usize) -> Result<Vec<Arc<Grouping>>> {
        in_order(
            blocks
                .par_iter()
                .with_max_len(1)
                .map(|block| SearchSample { rows, ..self.sample }.grouping(block)),
        )
    }

    /// One output's new fits of all the blocks.
    fn fits(&self, blocks: &[Block], groupings: &[Arc<Grouping>], output: usize) -> Result<Vec<BlockFit>> {
        in_order(groupings.par_iter().with_max_len(1).enumerate().map(|(place, grouping)| {
            let variance = if place == 0 { BIAS_VARIANCE } else { FIRST_VARIANCE };
            match self.prior.tables.get(place) {
                Some(table) => table.as_prior_for(grouping.clone(), output),
                None => {
                    BlockFit::new(grouping.clone(), variance, blocks[place].direction(&self.prior.config))
                }
            }
        }))
    }

    /// The prior's blocks, or else the bias alone.
    fn start(&self, dispersion: f32) -> Result<FittedBlocks> {
        let SearchSample { config, observations, rows, .. } = self.sample;
        let mut blocks = Vec::from_iter(self.prior.blocks().cloned());
        blocks.resize(blocks.len().max(1), Block::default());
        let groupings = self.groupings(&blocks, rows)?;
        let fit = JointFit::of_each(config.outputs(), |output| {
            Propagation::new(
                self.likelihood(dispersion),
                self.fits(&blocks, &groupings, output)?,
                observations,
                output,
                rows,
            )
        })?;
        Ok(FittedBlocks { blocks, fit, gains: Vec::new(), outliers: Vec::new(), disagreeing: Vec::new() })
    }

    /// Returns its place.
    fn add(
        &self,
        fitted: &mut FittedBlocks,
        block: Block,
        grouping: &Arc<Grouping>,
        variance: f32,
    ) -> Result<usize> {
        fitted.fit.add_block(grouping, variance, block.direction(&self.prior.config))?;
        fitted.blocks.push(block);
        Ok(fitted.blocks.len() - 1)
    }

    /// The first rows' lines are fitted before any bins, which would else share their slopes and keep them.
    fn add_trends(&self, fitted: &mut FittedBlocks) -> Result<()> {
        let SearchSample { config, rows, job, .. } = self.sample;
        let fields = if self.prior.is_blank() { config.fields.len() } else { 0 };
        let lines = (0..fields).into_par_iter().map(|field| self.sample.trend(field)).collect_vec();
        let lines = Vec::from_iter(lines.into_iter().flatten());
        if lines.is_empty() {
            return Ok(());
        }
        for (grouping, line) in self.groupings(&lines, rows)?.iter().zip(lines) {
            self.add(fitted, line, grouping, FIRST_VARIANCE)?;
        }
        fitted.fit.run(FIRST_PASSES, job)?;
        let fits = &mut fitted.fit.outputs[0].fits;
        for place in (1..fits.len()).rev() {
            if !is_clear(&fits[place]) {
                fits.remove(place);
                fitted.blocks.remove(place);
            }
        }
        Ok(())
    }

    fn is_row_id(&self, candidate: &CandidateVariable) -> bool {
        let rows = self.sample.rows;
        let has_seen_enough = match self.purpose {
            FitUse::Update => self.prior.learned as usize + rows >= ROW_ID_VALUES_OF_UPDATES,
            FitUse::Final | FitUse::Trees => rows >= ROW_ID_ROWS,
        };
        has_seen_enough
            && candidate.is_ids()
            && candidate.grouping.is_plain()
            && candidate.grouping.groups() == rows
    }

    /// Field by field: the prior's variables, and then those that the sample suggests.
    fn candidates(&self, fitted: &FittedBlocks) -> Result<Vec<CandidateVariable>> {
        let fields = &self.prior.config.fields;
        let mut of_prior = vec![Vec::new(); fields.len()];
        for (place, block) in fitted.blocks.iter().enumerate() {
            if let Some(variable) = block.only_variable().filter(|variable| !variable.is_trend()) {
                of_prior[variable.field].push(CandidateVariable {
                    variable: variable.clone(),
                    column: fields[variable.field].column,
                    grouping: fitted.fit.grouping(place).clone(),
                    is_required: true,
                    place: Some(place),
                    gain: 0.0,
                });
            }
        }
        let SearchSample { config, observations, rows, .. } = self.sample;
        let in_time =
            config.time_field().map(|field| observations.order_in_time(rows, field)).unwrap_or_default();
        let of_field = |(field, mut all): (usize, Vec<CandidateVariable>)| {
            let is_new_field = all.is_empty();
            for new in self.sample.candidates(field)? {
                let is_same = |known: &CandidateVariable| {
                    known.variable == new.variable || known.is_ids() && new.is_ids()
                };
                if !all.iter().any(is_same)
                    && !self.is_row_id(&new)
                    && !tells_the_period(&new.grouping, &in_time)
                {
                    all.push(CandidateVariable { is_required: new.is_required && is_new_field, ..new });
                }
            }
            Ok(all)
        };
        Ok(in_order(of_prior.into_par_iter().enumerate().map(of_field))?.concat())
    }

    /// For each column, the place of its block with most groups.
    fn finest_blocks(&self, candidates: &[CandidateVariable]) -> Vec<Option<usize>> {
        let mut finest: Vec<Option<&CandidateVariable>> = vec![None; self.prior.config.columns()];
        for candidate in candidates.iter().filter(|candidate| candidate.place.is_some()) {
            let best = &mut finest[candidate.column];
            if best.is_none_or(|best| candidate.grouping.groups() >= best.grouping.groups()) {
                *best = Some(candidate);
            }
        }
        finest.into_iter().map(|candidate| candidate?.place).collect()
    }

    /// Fits the required variables, and adds the bins that have evidence beside them. Returns the variables
    /// that are worth crossing.
    fn add_variables(&self, fitted: &mut FittedBlocks) -> Result<Vec<CandidateVariable>> {
        let mut candidates = self.candidates(fitted)?;
        for candidate in candidates.iter_mut().filter(|new| new.is_required && new.place.is_none()) {
            candidate.place =
                Some(self.add(fitted, candidate.block(), &candidate.grouping, FIRST_VARIANCE)?);
        }
        fitted.fit.run(FIRST_PASSES - 1, self.sample.job)?;
        fitted.fit.run_until_settled(self.sample.job)?;

        let gains = self.gains(&fitted.fit);
        let dispersion = fitted.fit.dispersion();
        let residuals = self.sample.residuals(&fitted.fit);
        let finest = self.finest_blocks(&candidates);
        let score_bins = |candidate: &CandidateVariable| match candidate.place {
            Some(_) => BinEvidence::default(),
            None => {
                let finer = finest[candidate.column].filter(|&place| !self.is_in_prior(place));
                self.score_bins(candidate, finer, fitted, &residuals)
            }
        };
        let evidence = candidates.par_iter().with_max_len(1).map(score_bins).collect_vec();
        let as_quantity = |candidate: &CandidateVariable| {
            let place = candidate.place.filter(|&place| !self.is_in_prior(place))?;
            self.sample.as_quantity(&candidate.variable, &fitted.fit, place)
        };
        let quantities = candidates.par_iter().map(as_quantity).collect_vec();
        let mut scored = Vec::new();
        let mut to_restart = Vec::new();
        for ((mut candidate, BinEvidence { found, over }), quantity) in
            candidates.into_iter().zip(evidence).zip(quantities)
        {
            if let Some(place) = candidate.place {
                if let Some(variable) = quantity {
                    candidate.grouping = self.read_as_quantity(&variable, place, fitted)?;
                    candidate.variable = variable;
                }
                scored.push(CandidateVariable { gain: gains[place], ..candidate });
                continue;
            }
            // A column that earlier rows have read one way needs as good a reason for another as a cross does.
            let is_in_prior = finest[candidate.column].is_some_and(|place| self.is_in_prior(place));
            let least_gain = if is_in_prior { LEAST_GAIN } else { LEAST_GAIN_OF_BINS };
            if found.gain >= least_gain {
                let variance = found.variance * resolution(dispersion);
                self.add(fitted, candidate.block(), &candidate.grouping, variance)?;
                to_restart.extend(over.map(|finer| (finer, variance)));
            }
            // The bins of a new column that is surely a quantity may matter in a cross even if they do not alone.
            if found.gain >= least_gain || self.kind_of(&candidate) == FieldKind::Amount && !is_in_prior {
                scored.push(CandidateVariable { gain: found.gain, ..candidate });
            }
        }
        for (finer, of_bins) in to_restart {
            fitted.fit.block_mut(finer).for_each(|fit| fit.restart_beside(of_bins, dispersion));
        }
        Ok(scored)
    }

    fn kind_of(&self, candidate: &CandidateVariable) -> FieldKind {
        self.prior.config.fields[candidate.variable.field].kind
    }

    /// A `finer` block of the same column has already explained what these bins would, so the residuals no
    /// longer show it. Where its groups nest in the bins, its effects are tested instead.
    fn score_bins(
        &self,
        bins: &CandidateVariable,
        finer: Option<usize>,
        fitted: &FittedBlocks,
        residuals: &[Vec<Residual>],
    ) -> BinEvidence {
        let over_finer = finer.and_then(|place| bins.evidence_over(&fitted.fit, place, self.sample.rows));
        if let Some(found) = over_finer {
            return BinEvidence { found, over: finer };
        }
        let entries_of =
            |row: usize| bins.grouping.entries_before(row + 1) - bins.grouping.entries_before(row);
        let of_output = |residuals: &Vec<Residual>| {
            let by_entry =
                residuals.iter().enumerate().flat_map(|(row, &residual)| repeat_n(residual, entries_of(row)));
            evidence(&group_sums(&bins.grouping, by_entry))
        };
        BinEvidence { found: residuals.iter().map(of_output).collect(), over: None }
    }

    /// Changes the reading of new ids that turn out to be a whole quantity. Their groups stay as they are.
    fn read_as_quantity(
        &self,
        variable: &Variable,
        place: usize,
        fitted: &mut FittedBlocks,
    ) -> Result<Arc<Grouping>> {
        fitted.blocks[place] = Block::of(variable.clone());
        let grouping = self.sample.grouping(&fitted.blocks[place])?;
        fitted.fit.block_mut(place).for_each(|fit| fit.grouping = grouping.clone());
        Ok(grouping)
    }

    /// The crosses that the user named, unless the prior has them or they hold a row id. A column that has bins is
    /// crossed by its coarsest. Whole numbers stay ids unless their bins have clear evidence. Text is crossed by its id,
    /// or else by its words.
    fn named_crosses(&self, variables: &[CandidateVariable]) -> Vec<Block> {
        let config = &self.prior.config;
        let is_new = |cross: &&Vec<usize>| {
            let is_same = |block: &Block| block.fields().map(|field| &config.fields[field].column).eq(*cross);
            !self.prior.blocks().any(is_same)
        };
        let is_doubtful = |candidate: &CandidateVariable| {
            !candidate.is_required
                && self.kind_of(candidate) == FieldKind::Magnitude
                && candidate.gain < LEAST_GAIN_OF_NAMED_BINS
        };
        let coarsest = |&column: &usize| {
            let own = || variables.iter().filter(|scored| scored.column == column && !is_doubtful(scored));
            let found = own().rfind(|scored| !self.kind_of(scored).is_part()).or(own().next())?;
            Some(found.variable.clone())
        };
        config
            .crosses
            .iter()
            .filter(is_new)
            .filter_map(|cross| cross.iter().map(coarsest).collect())
            .collect()
    }

    /// Has the crosses of any moderator take over from the main effects of `variables`, which are strongest first.
    fn add_moderator(&self, fitted: &mut FittedBlocks, variables: &[CandidateVariable]) -> Result<()> {
        let place_of = |scored: &CandidateVariable| {
            fitted.blocks.iter().position(|block| block.only_variable() == Some(&scored.variable))
        };
        let main_effects =
            Vec::from_iter(variables.iter().filter_map(|scored| Some((place_of(scored)?, scored))));
        let found = replacements(&main_effects, &fitted.fit.outputs[0], self.sample.rows);
        let passes = if found.is_empty() { 0 } else { PASSES_A_ROUND };
        let dispersion = fitted.fit.dispersion();
        for Replacement { cross, place, evidence, .. } in found {
            fitted.fit.block_mut(place).for_each(|fit| fit.restart_beside(fit.variance, dispersion));
            if !fitted.blocks.contains(&cross) {
                let grouping = self.sample.grouping(&cross)?;
                self.add(fitted, cross, &grouping, evidence.variance * resolution(dispersion))?;
            }
        }
        fitted.fit.run(passes, self.sample.job)
    }

    /// Adds the crosses that the user named, and those that the search finds.
    fn add_crosses(&self, fitted: &mut FittedBlocks, mut variables: Vec<CandidateVariable>) -> Result<()> {
        let SearchSample { config, rows, job, .. } = self.sample;
        let named = self.named_crosses(&variables);
        for (grouping, block) in self.groupings(&named, rows)?.iter().zip(named) {
            self.add(fitted, block, grouping, FIRST_VARIANCE)?;
        }
        fitted.fit.run(PASSES_A_ROUND, job)?;
        if !config.searches_crosses {
            return Ok(());
        }
        variables.retain(|scored| scored.grouping.is_plain() && scored.grouping.groups() > 1);
        variables.retain(|scored| {
            config.direction(scored.variable.field) == Direction::Any
                && self.kind_of(scored) != FieldKind::Words
        });
        variables.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        variables.truncate(MOST_CROSSED_VARIABLES);
        if self.purpose == FitUse::Update && self.prior.is_blank() && config.outputs() == 1 {
            self.add_moderator(fitted, &variables)?;
        }
        variables.sort_by_key(|scored| scored.variable.field);
        let mut search = CrossSearch::new(self.sample, variables);
        for (place, block) in fitted.blocks.iter().enumerate() {
            search.note_chosen(block, fitted.fit.grouping(place));
        }
        let most_crosses = MOST_CROSSES.min(MOST_CROSS_OUTPUTS / config.outputs());
        for _ in 0..ROUNDS {
            if fitted.blocks.iter().filter(|block| block.is_cross()).count() >= most_crosses {
                break;
            }
            let chosen = search.round(&mut fitted.fit)?;
            if chosen.is_empty() {
                break;
            }
            fitted.blocks.extend(chosen);
            fitted.fit.run(PASSES_A_ROUND, job)?;
        }
        if self.purpose == FitUse::Trees {
            fitted.disagreeing = search.disagreeing(&fitted.fit)?;
        }
        Ok(())
    }
}
