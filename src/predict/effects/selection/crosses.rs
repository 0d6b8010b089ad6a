//! A greedy search for crosses. Each candidate is a *parent*, a variable or a chosen cross, with one more variable.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::evidence::{
    CrossMemory, CrossScorer, Evidence, EvidenceSums, LEAST_GAIN, Residual, SharedRows, group_sums,
};
use super::variables::{CandidateVariable, SearchSample};
use crate::error::Result;
use crate::math::Direction;
use crate::predict::effects::inference::{JointFit, resolution};
use crate::predict::effects::{Block, Grouping, Variable};
use crate::runtime::{ObjectPool, Tasks, in_order, join};

/// A wider cross leaves few groups with more than one row.
const MOST_VARIABLES: usize = 4;
/// More would need fewer refits, and be chosen on residuals that are further out of date.
const CROSSES_A_ROUND: usize = 6;
/// The candidates that a round chooses among. After each choice the best are scored again, so many side by side.
const FINALISTS: usize = 30;
const FINALISTS_AT_ONCE: usize = 4;
/// Gains change little between rounds, so only this many of the best old candidates are scored again.
const RESCORED: usize = 2 * FINALISTS;
/// New candidates are screened on one row in so many, and as large a share of them is then scored on all the rows.
/// A cross that fails there explains next to nothing of the whole.
const SCREENED_ONE_IN: usize = 4;
const PASSING_THE_SCREEN: Range<usize> = FINALISTS..4 * FINALISTS;
/// That is so where it leaves the screen this many rows.
const TELLING_ROWS: usize = 50_000;
/// With more candidates times rows than this work, a screen has fewer rows, though never too few to tell.
const LEAST_SCREENING_ROWS: usize = 4000;
const SCREENING_WORK: usize = 200_000_000;
/// Each disagreeing cross gives the trees two more features.
const MOST_DISAGREEING: usize = 6;
/// In standard deviations: about one candidate in 700 gets there by chance.
const LEAST_DISAGREEMENT: f32 = 3.0;

/// The groups of all crosses, times the outputs, may be so many times the rows. It bounds the memory of many classes.
const MOST_SITES_A_ROW: usize = 200;

/// A cross as the places of its variables in [`CrossSearch::variables`], ascending.
type CrossKey = Vec<usize>;

struct ParentBlock {
    key: CrossKey,
    grouping: Arc<Grouping>,
    /// Among all the searched rows.
    shared: OnceLock<SharedRows>,
}

impl ParentBlock {
    fn new(key: CrossKey, grouping: Arc<Grouping>) -> Self {
        Self { key, grouping, shared: OnceLock::new() }
    }
}

#[derive(Clone)]
struct CandidateCross {
    key: CrossKey,
    /// The place of its parent, and that of the variable that it adds.
    parent: usize,
    added: usize,
    evidence: Evidence,
}

/// One of a round's best candidates.
struct Finalist {
    cross: CandidateCross,
    /// Whether its evidence is from the residuals as they are now.
    is_current: bool,
}

pub struct CrossSearch<'a> {
    sample: SearchSample<'a>,
    variables: Vec<CandidateVariable>,
    /// The variables, and then the chosen crosses.
    parents: Vec<ParentBlock>,
    /// How many of the parents have had their candidates proposed.
    expanded: usize,
    /// Those that are scored and not chosen.
    candidates: BTreeMap<CrossKey, CandidateCross>,
    /// Every cross that was proposed or chosen.
    known: BTreeSet<CrossKey>,
    /// How many more groups the crosses may have.
    room: usize,
    memory: ObjectPool<CrossMemory>,
}

/// Takes out of the residuals what a block of this prior variance would explain.
fn take_out(grouping: &Grouping, variance: f32, residuals: &mut [Residual]) {
    let sums = group_sums(grouping, residuals.iter().copied());
    let effects = Vec::from_iter(sums.into_iter().map(|sums| sums.effect(variance)));
    for (residual, &code) in residuals.iter_mut().zip(&grouping.codes) {
        *residual =
            Residual::new(residual.slope - residual.curvature * effects[code as usize], residual.curvature);
    }
}

impl<'a> CrossSearch<'a> {
    pub fn new(sample: SearchSample<'a>, variables: Vec<CandidateVariable>) -> Self {
        let parent = |place: usize| ParentBlock::new(vec![place], variables[place].grouping.clone());
        let parents = (0..variables.len()).map(parent).collect();
        let room = MOST_SITES_A_ROW * sample.rows / sample.config.outputs();
        Self {
            sample,
            variables,
            parents,
            expanded: 0,
            candidates: BTreeMap::new(),
            known: BTreeSet::new(),
            room,
            memory: ObjectPool::default(),
        }
    }

    /// Makes a cross that the fit already has a parent, if its variables are among those to cross.
    pub fn note_chosen(&mut self, block: &Block, grouping: &Arc<Grouping>) {
        let place = |variable: &Variable| self.variables.iter().position(|known| known.variable == *variable);
        if block.is_cross()
            && let Some(mut key) = block.variables.iter().map(place).collect::<Option<CrossKey>>()
        {
            key.sort_unstable();
            self.known.insert(key.clone());
            self.parents.push(ParentBlock::new(key, grouping.clone()));
        }
    }

    fn block(&self, key: &CrossKey) -> Block {
        key.iter().map(|&place| self.variables[place].variable.clone()).collect()
    }

    /// The candidates of the parents that are new.
    fn propose(&mut self) -> Vec<CandidateCross> {
        let column = |place: usize| self.variables[place].column;
        let mut proposed = Vec::new();
        for (parent, ParentBlock { key, .. }) in self.parents.iter().enumerate().skip(self.expanded) {
            let may_add = |&added: &usize| {
                key.len() < MOST_VARIABLES && key.iter().all(|&own| column(own) != column(added))
            };
            for added in (0..self.variables.len()).filter(may_add) {
                let mut key = [&key[..], &[added]].concat();
                key.sort_unstable();
                if self.known.insert(key.clone()) {
                    proposed.push(CandidateCross { key, parent, added, evidence: Evidence::default() });
                }
            }
        }
        self.expanded = self.parents.len();
        proposed
    }

    /// Some candidates, with their evidence in the first `rows` of each output's residuals.
    fn scored(
        &self,
        mut candidates: Vec<CandidateCross>,
        residuals: &[Vec<Residual>],
        rows: usize,
    ) -> Result<Vec<CandidateCross>> {
        candidates.sort_by_key(|candidate| candidate.parent);
        let by_parent = Vec::from_iter(candidates.chunk_by_mut(|a, b| a.parent == b.parent));
        in_order(by_parent.into_par_iter().with_max_len(1).map(|siblings| {
            let mut sums = vec![EvidenceSums::default(); siblings.len()];
            let parent = &self.parents[siblings[0].parent];
            let shared = if rows == self.sample.rows { &parent.shared } else { &OnceLock::new() };
            let added =
                Vec::from_iter(siblings.iter().map(|candidate| &*self.variables[candidate.added].grouping));
            for of_output in residuals {
                let scorer =
                    CrossScorer::new(&parent.grouping, shared, &of_output[..rows], added.iter().copied());
                sums.par_iter_mut().zip(&added).with_max_len(1).try_run_each(|(sums, added)| {
                    *sums = *sums
                        + self.memory.lend(Default::default, |memory| scorer.crossed_with(added, memory));
                    self.sample.job.check()
                })?;
            }
            siblings
                .iter_mut()
                .zip(sums)
                .for_each(|(candidate, sums)| candidate.evidence = Evidence::from_iter([sums]));
            Ok(())
        }))?;
        Ok(candidates)
    }

    /// Likewise, and keeps them.
    fn score(
        &mut self,
        candidates: Vec<CandidateCross>,
        residuals: &[Vec<Residual>],
        rows: usize,
    ) -> Result<()> {
        let scored = self.scored(candidates, residuals, rows)?;
        self.candidates.extend(scored.into_iter().map(|candidate| (candidate.key.clone(), candidate)));
        Ok(())
    }

    /// The candidates whose `figure` is highest.
    fn best(&self, count: usize, figure: fn(Evidence) -> f32) -> Vec<CandidateCross> {
        let mut all = Vec::from_iter(self.candidates.values());
        all.sort_by(|a, b| figure(b.evidence).total_cmp(&figure(a.evidence)));
        all.into_iter().take(count).cloned().collect()
    }

    /// Scores the new candidates, and the best of the old ones again.
    fn rescore(&mut self, residuals: &[Vec<Residual>]) -> Result<()> {
        let old = self.best(RESCORED, |evidence| evidence.gain);
        let mut new = self.propose();
        let affordable = (SCREENING_WORK / (new.len() * residuals.len()).max(1)).max(LEAST_SCREENING_ROWS);
        let saving = self.sample.rows / SCREENED_ONE_IN;
        let screening_rows = affordable.min(if saving >= TELLING_ROWS { saving } else { self.sample.rows });
        let passing = (new.len() / SCREENED_ONE_IN).clamp(PASSING_THE_SCREEN.start, PASSING_THE_SCREEN.end);
        if screening_rows < self.sample.rows && passing < new.len() {
            let earlier = std::mem::take(&mut self.candidates);
            self.score(new, residuals, screening_rows)?;
            new = self.best(passing, |evidence| evidence.gain);
            self.candidates.extend(earlier);
        }
        self.score([new, old].concat(), residuals, self.sample.rows)
    }

    /// Adds the best crosses to a fit, and returns them. Each one's effects are taken out of the residuals
    /// before the next is chosen.
    pub fn round(&mut self, fit: &mut JointFit) -> Result<Vec<Block>> {
        let mut residuals = self.sample.residuals(fit);
        self.rescore(&residuals)?;
        let best = self.best(FINALISTS, |evidence| evidence.gain);
        let mut finalists =
            Vec::from_iter(best.into_iter().map(|cross| Finalist { cross, is_current: false }));
        let mut chosen = Vec::new();
        while chosen.len() < CROSSES_A_ROUND
            && let Some(CandidateCross { key, evidence, .. }) =
                self.take_leader(&mut finalists, &residuals)?
        {
            let grouping = self.sample.grouping(&self.block(&key))?;
            let Some(room) = self.room.checked_sub(grouping.groups()) else { continue };
            let explain = |of_output: &mut Vec<Residual>| take_out(&grouping, evidence.variance, of_output);
            let variance = evidence.variance * resolution(fit.dispersion());
            let add = || fit.add_block(&grouping, variance, Direction::Any);
            join(add, || residuals.par_iter_mut().run_each(explain)).0?;
            finalists.iter_mut().for_each(|finalist| finalist.is_current = false);
            self.room = room;
            chosen.push(self.block(&key));
            self.candidates.remove(&key);
            self.parents.push(ParentBlock::new(key, grouping));
        }
        Ok(chosen)
    }

    /// The finalist with most evidence, if it has enough. Gains mostly fall as others are chosen, so only the leaders
    /// are scored again.
    fn take_leader(
        &self,
        finalists: &mut Vec<Finalist>,
        residuals: &[Vec<Residual>],
    ) -> Result<Option<CandidateCross>> {
        loop {
            finalists.retain(|finalist| finalist.cross.evidence.gain >= LEAST_GAIN);
            finalists.sort_by(|a, b| a.cross.evidence.gain.total_cmp(&b.cross.evidence.gain));
            let stale =
                finalists.iter().rev().take(FINALISTS_AT_ONCE).take_while(|each| !each.is_current).count();
            if stale == 0 {
                return Ok(finalists.pop().map(|leader| leader.cross));
            }
            let stale = finalists.drain(finalists.len() - stale..).map(|finalist| finalist.cross).collect();
            let scored = self.scored(stale, residuals, self.sample.rows)?;
            finalists.extend(scored.into_iter().map(|cross| Finalist { cross, is_current: true }));
        }
    }

    /// Crosses in whose groups the residuals are negatively correlated, as where only one of a session's ads
    /// is clicked. A shared effect can only correlate them positively, but trees can use this.
    pub fn disagreeing(&mut self, fit: &JointFit) -> Result<Vec<Block>> {
        let disagreement = |evidence: Evidence| -evidence.agreement;
        self.score(self.best(RESCORED, disagreement), &self.sample.residuals(fit), self.sample.rows)?;
        let mut best = self.best(MOST_DISAGREEING, disagreement);
        best.retain(|candidate| disagreement(candidate.evidence) > LEAST_DISAGREEMENT);
        Ok(best.iter().map(|candidate| self.block(&candidate.key)).collect())
    }
}
