//! The search for a *moderator*: a variable on which the effects of several others depend.
//!
//! In the log of a policy that is its action. The policy mostly takes one action for a given value, so the value's main
//! effect explains nearly all that their cross would, and leaves no residuals for `crosses` to find. Yet only the cross
//! can tell the policy to act otherwise. So here a cross is scored in place of the main effect, and not beside it.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::evidence::{CrossMemory, CrossScorer, Evidence, LEAST_GAIN, Residual, evidence, group_sums};
use super::variables::CandidateVariable;
use crate::predict::effects::Block;
use crate::predict::effects::inference::{BlockFit, Propagation};
use crate::runtime::Tasks;

/// Only so many variables, those with most evidence, are tried. Each may cost a cross.
const MOST_VARIABLES: usize = 24;

/// A plain variable, and the place of its block in the fit.
pub type MainEffect<'a> = (usize, &'a CandidateVariable);

/// A cross that may take over from a main effect.
pub struct Replacement {
    pub cross: Block,
    /// That of the main effect.
    pub place: usize,
    pub evidence: Evidence,
    /// The log Bayes factor for the cross against the main effect.
    advantage: f32,
}

/// A main effect's crosses with each of the `others`, on the first `rows`. It has none with its own column.
fn crosses_of(
    (place, own): MainEffect,
    others: &[MainEffect],
    fit: &Propagation,
    rows: usize,
) -> Vec<Option<Replacement>> {
    // A row's message to a block is its residual under all the others.
    let BlockFit { shifts, precisions, .. } = &fit.fits[place];
    let residual = |row: usize| Residual::rescaled(shifts[row], precisions[row], fit.likelihood.dispersion);
    let residuals = Vec::from_iter((0..rows).map(residual));
    let alone = Evidence::from_iter([evidence(&group_sums(&own.grouping, residuals.iter().copied()))]);
    let can_cross = |other: &CandidateVariable| other.column != own.column;
    let groupings = others.iter().filter(|(_, other)| can_cross(other)).map(|(_, other)| &*other.grouping);
    let shared = OnceLock::new();
    let scorer = CrossScorer::new(&own.grouping, &shared, &residuals, groupings);
    let memory = &mut CrossMemory::default();
    let mut with = |other: &CandidateVariable| {
        let evidence = Evidence::from_iter([scorer.crossed_with(&other.grouping, memory)]);
        let mut variables = vec![own.variable.clone(), other.variable.clone()];
        variables.sort_by_key(|variable| variable.field);
        Replacement { cross: Block { variables }, place, evidence, advantage: evidence.gain - alone.gain }
    };
    others.iter().map(|(_, other)| can_cross(other).then(|| with(other))).collect()
}

/// The crosses of the moderator that has most support, if any has enough. The `main_effects` are strongest first.
pub fn replacements(main_effects: &[MainEffect], fit: &Propagation, rows: usize) -> Vec<Replacement> {
    let tried = &main_effects[..main_effects.len().min(MOST_VARIABLES)];
    let mut by_main_effect = tried.par_iter().map(|&own| crosses_of(own, tried, fit, rows)).collect_vec();
    let mut best = (LEAST_GAIN, Vec::new());
    for moderator in 0..tried.len() {
        let mut crosses = Vec::from_iter(by_main_effect.iter_mut().filter_map(|all| all[moderator].take()));
        // A main effect that is clearly the better stays alone, so it counts against the moderator only so far.
        let support: f32 = crosses.iter().map(|cross| cross.advantage.max(-LEAST_GAIN)).sum();
        if support > best.0 {
            crosses.retain(|cross| cross.advantage > -LEAST_GAIN && cross.evidence.gain > 0.0);
            best = (support, crosses);
        }
    }
    best.1
}
