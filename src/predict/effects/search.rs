//! Finding the crosses: each is a chosen block and one more column, judged by honest residuals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::blocks::{Block, Coded, Part};
use super::columns::Columns;
use super::evidence::{Evidence, Parent, Residual, evidence, group_sums};
use super::propagation::{Factor, Propagation};
use super::readings::Single;
use crate::error::Result;
use crate::runtime::{Job, in_order};

/// The log Bayes factor that a cross needs.
pub const LEAST_GAIN: f32 = 2.0;
const MOST_PARTS: usize = 4;
const CROSSES_A_ROUND: usize = 6;
/// The candidates that a round chooses among.
const SHORTLIST: usize = 30;
/// The candidates times the rows that one round may score. Beyond it, they are first scored on fewer rows.
const SCREENING_WORK: usize = 200_000_000;
const LEAST_SCREENING_ROWS: usize = 4000;

/// A block as the places of its parts among the crossable ones, ascending.
type Recipe = Vec<usize>;

#[derive(Clone, Copy)]
struct Candidate {
    /// The place of a chosen block, and that of the part that is added to it.
    parent: usize,
    part: usize,
    evidence: Evidence,
}

pub struct Search<'a> {
    columns: &'a Columns,
    rows: usize,
    parts: Vec<Single>,
    /// The single parts, and then the crosses taken.
    parents: Vec<(Recipe, Arc<Coded>)>,
    /// How many of the parents have had their candidates proposed.
    proposed: usize,
    candidates: BTreeMap<Recipe, Candidate>,
    known: BTreeSet<Recipe>,
}

/// A candidate that is being considered in this round.
struct Finalist {
    recipe: Recipe,
    coded: Arc<Coded>,
    evidence: Evidence,
    /// Whether its evidence is from the residuals as they are now.
    is_current: bool,
}

impl<'a> Search<'a> {
    /// Searches on the first `rows` of the columns.
    pub fn new(columns: &'a Columns, rows: usize, parts: Vec<Single>) -> Self {
        let parents =
            parts.iter().enumerate().map(|(place, part)| (vec![place], part.coded.clone())).collect();
        Self {
            columns,
            rows,
            parts,
            parents,
            proposed: 0,
            candidates: BTreeMap::new(),
            known: BTreeSet::new(),
        }
    }

    /// Takes a cross that the fit has already as chosen, if its parts are among those to cross.
    pub fn start_from(&mut self, block: &Block, coded: &Arc<Coded>) {
        let place = |part: &Part| self.parts.iter().position(|single| single.part == *part);
        if block.0.len() > 1
            && let Some(mut recipe) = block.0.iter().map(place).collect::<Option<Recipe>>()
        {
            recipe.sort_unstable();
            self.known.insert(recipe.clone());
            self.parents.push((recipe, coded.clone()));
        }
    }

    fn block(&self, recipe: &Recipe) -> Block {
        Block(recipe.iter().map(|&place| self.parts[place].part.clone()).collect())
    }

    /// The candidates of the parents that are new.
    fn propose(&mut self) -> Vec<(Recipe, Candidate)> {
        let mut proposed = Vec::new();
        for (parent, (recipe, _)) in self.parents.iter().enumerate().skip(self.proposed) {
            let is_new_column =
                |part: &usize| recipe.iter().all(|&own| self.parts[own].column != self.parts[*part].column);
            for part in (0..self.parts.len()).filter(|_| recipe.len() < MOST_PARTS).filter(is_new_column) {
                let mut wider = [&recipe[..], &[part]].concat();
                wider.sort_unstable();
                if self.known.insert(wider.clone()) {
                    proposed.push((wider, Candidate { parent, part, evidence: Evidence::default() }));
                }
            }
        }
        self.proposed = self.parents.len();
        proposed
    }

    fn score(
        &mut self,
        mut candidates: Vec<(Recipe, Candidate)>,
        residuals: &[Residual],
        job: &Job,
    ) -> Result<()> {
        candidates.sort_by_key(|(_, candidate)| candidate.parent);
        let families = Vec::from_iter(candidates.chunk_by_mut(|a, b| a.1.parent == b.1.parent));
        in_order(families.into_par_iter().with_max_len(1).map(|family| {
            let mut parent = Parent::new(&self.parents[family[0].1.parent].1, residuals);
            family.iter_mut().try_for_each(|(_, candidate)| {
                candidate.evidence = parent.crossed_with(&self.parts[candidate.part].coded);
                job.check()
            })
        }))?;
        self.candidates.extend(candidates);
        Ok(())
    }

    fn leading(&self, count: usize, figure: impl Fn(Evidence) -> f32) -> Vec<(Recipe, Candidate)> {
        let mut all = Vec::from_iter(&self.candidates);
        all.sort_by(|a, b| figure(b.1.evidence).total_cmp(&figure(a.1.evidence)));
        all.into_iter().take(count).map(|(recipe, candidate)| (recipe.clone(), *candidate)).collect()
    }

    /// Scores the new candidates, and the best of the old ones again.
    fn refresh(&mut self, residuals: &[Residual], job: &Job) -> Result<()> {
        let old = self.leading(2 * SHORTLIST, |evidence| evidence.gain);
        let new = self.propose();
        let screened = (SCREENING_WORK / new.len().max(1)).max(LEAST_SCREENING_ROWS);
        if screened >= residuals.len() {
            return self.score([new, old].concat(), residuals, job);
        }
        let earlier = std::mem::take(&mut self.candidates);
        self.score(new, &residuals[..screened], job)?;
        let promising = self.leading(4 * SHORTLIST, |evidence| evidence.gain);
        self.candidates.extend(earlier);
        self.score([promising, old].concat(), residuals, job)
    }

    /// Adds the best crosses to a fit, and returns them. Each one's effect is taken out of the residuals
    /// before the next is chosen.
    pub fn round(&mut self, fit: &mut Propagation, job: &Job) -> Result<Vec<Block>> {
        let mut residuals = fit.residuals(self.rows);
        self.refresh(&residuals, job)?;
        let mut leading = self.leading(SHORTLIST, |evidence| evidence.gain);
        leading.retain(|(_, candidate)| candidate.evidence.gain >= LEAST_GAIN);
        let mut finalists = in_order(leading.into_par_iter().map(|(recipe, candidate)| {
            let coded = Arc::new(self.block(&recipe).coded(self.columns, self.rows, job)?);
            Ok(Finalist { recipe, coded, evidence: candidate.evidence, is_current: false })
        }))?;
        let mut taken = Vec::new();
        while taken.len() < CROSSES_A_ROUND {
            // Gains mostly fall as others are taken, so only the leader need be scored again.
            finalists.sort_by(|a, b| a.evidence.gain.total_cmp(&b.evidence.gain));
            let Some(mut leader) = finalists.pop().filter(|leader| leader.evidence.gain >= LEAST_GAIN) else {
                break;
            };
            let sums = group_sums(&leader.coded, residuals.iter().copied());
            if !leader.is_current {
                leader.evidence = evidence(&sums);
                finalists.push(Finalist { is_current: true, ..leader });
                continue;
            }
            for (residual, &code) in residuals.iter_mut().zip(&leader.coded.codes) {
                let explained = residual.curvature * sums[code as usize].effect(leader.evidence.variance);
                *residual = Residual::new(residual.slope - explained, residual.curvature);
            }
            finalists.iter_mut().for_each(|finalist| finalist.is_current = false);
            fit.factors.push(Factor::new(leader.coded.clone(), leader.evidence.variance)?);
            taken.push(self.block(&leader.recipe));
            self.candidates.remove(&leader.recipe);
            self.parents.push((leader.recipe, leader.coded));
        }
        Ok(taken)
    }

    /// Blocks whose rows disagree more than chance. No effect can say that, but trees can use it.
    pub fn disagreeing(&mut self, fit: &Propagation, job: &Job) -> Result<Vec<Block>> {
        const MOST: usize = 6;
        const LEAST_DEVIATIONS: f32 = 3.0;
        let residuals = fit.residuals(self.rows);
        let again = self.leading(2 * SHORTLIST, |evidence| -evidence.agreement);
        self.score(again, &residuals, job)?;
        let leading = self.leading(MOST, |evidence| -evidence.agreement).into_iter();
        let clear = leading.filter(|(_, candidate)| candidate.evidence.agreement < -LEAST_DEVIATIONS);
        Ok(clear.map(|(recipe, _)| self.block(&recipe)).collect())
    }
}
