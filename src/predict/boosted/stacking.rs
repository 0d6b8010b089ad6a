//! Weighing one output's effects and two kinds of forest by their loss on the held-out rows of all bags.

use rayon::prelude::*;

use super::forests::BaggedOutput;
use crate::loss::{Loss, MeanLoss};
use crate::runtime::Tasks;
use crate::trees::Forest;

/// Shares are tried in tenths. The loss is flat near its least, so finer steps would fit only noise.
const STEPS: u8 = 10;
/// Early stopping and this search win about so much held-out log-likelihood by chance alone.
const GAIN_BY_CHANCE: f64 = 2.0;

/// The shares of the score that come from each kind of forest, with the score that it started from.
/// The rest is the effects' own.
#[derive(Clone, Copy, Default)]
pub struct StackingWeights {
    correcting: f32,
    independent: f32,
}

impl StackingWeights {
    fn of_effects(self) -> f32 {
        1.0 - self.correcting - self.independent
    }

    pub fn held_scores(self, bag: &BaggedOutput) -> Vec<f32> {
        let mixed = |row: usize| {
            self.of_effects() * bag.effects_scores[row]
                + self.correcting * bag.correcting.held_scores[row]
                + self.independent * bag.independent.held_scores[row]
        };
        (0..bag.labels.len()).map(mixed).collect()
    }

    /// The negative log-likelihood.
    fn held_loss(self, loss: Loss, bags: &[&BaggedOutput]) -> f64 {
        let mut mean = MeanLoss::default();
        bags.iter()
            .for_each(|bag| loss.add_rows(&mut mean, &self.held_scores(bag), &bag.labels, &bag.weights));
        mean.sum * loss.log_likelihood_share()
    }

    /// The log-likelihood by which it beats the effects alone, for each unit of the held weight.
    pub fn held_gain(self, loss: Loss, bags: &[&BaggedOutput]) -> f64 {
        let weight: f64 = bags.iter().flat_map(|bag| &bag.weights).copied().map(f64::from).sum();
        (Self::default().held_loss(loss, bags) - self.held_loss(loss, bags)) / weight.max(f64::MIN_POSITIVE)
    }

    /// The effects alone, unless the best beats them by more than chance.
    pub fn best(loss: Loss, bags: &[&BaggedOutput], has_independent: bool) -> Self {
        let share = |steps: u8| f32::from(steps) / f32::from(STEPS);
        let mut grid = Vec::new();
        for independent in 0..=if has_independent { STEPS } else { 0 } {
            for correcting in 0..=STEPS - independent {
                grid.push(Self { correcting: share(correcting), independent: share(independent) });
            }
        }
        let losses: Vec<f64> = grid.par_iter().map(|weights| weights.held_loss(loss, bags)).collect_vec();
        let to_beat = Self::default().held_loss(loss, bags) - GAIN_BY_CHANCE;
        let better = grid.into_iter().zip(losses).filter(|&(_, loss)| loss < to_beat);
        better.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(Self::default(), |(weights, _)| weights)
    }

    /// All of the effects' score that the mix holds, the correcting forests' start included.
    pub fn effects_share(self, head_start: f32) -> f32 {
        // Tenths may sum to just over 1.
        (self.of_effects() + self.correcting * head_start).max(0.0)
    }

    /// The trees of all bags, with their steps scaled so that they sum to the mix.
    pub fn forest(self, bags: &[&BaggedOutput]) -> Forest {
        let mut forest = Forest::default();
        for bag in bags {
            forest.absorb(&bag.correcting.forest, self.correcting / bags.len() as f32);
            forest.absorb(&bag.independent.forest, self.independent / bags.len() as f32);
        }
        forest
    }
}
