//! The features of training rows that depend on labels, made so that no row's own label is in them.
//!
//! Some rows are held out of all effects and group means, to stop the trees by. Each other row gets its features
//! from the other folds. Only the choice of blocks, their variances and the overall mean have seen every label.
//!
//! Leaving out only the row itself would leak: within a group, such a feature is lowest exactly where the
//! label is highest.

use super::groups::{MeanLevels, WeightedLabels};
use crate::error::Result;
use crate::hash::combine;
use crate::predict::effects::{Belief, Propagation};
use crate::runtime::Job;
use crate::simd::LANES;

/// More folds would make the features more like a new row's, and each costs its own passes.
const FOLDS: usize = 5;
/// Passes over the other rows after a fold is taken out, since their messages had adapted to its labels.
const REFITTING_PASSES: usize = 2;

/// The first so many tiles tell the mean variance of all.
const TYPICAL_TILES: usize = 1024;

/// A fold's number, or None for the held-out rows.
type FoldNumber = Option<usize>;

/// What one output's effects say of each row.
pub struct FoldedEffects {
    pub beliefs: Vec<Belief>,
    /// Their variances, shrunk to the mean that they have under all the rows. As they are, every new row's would lie
    /// below any that the trees saw.
    pub variances: Vec<f32>,
    /// For each column of text, what its words add to their means.
    pub words: Vec<Vec<f32>>,
}

/// The folds of the first so many observations. A tile of them stays together, since the effects learn by tiles.
pub struct TileFolds {
    by_tile: Vec<FoldNumber>,
    held_rows: Vec<usize>,
    fold_rows: [Vec<usize>; FOLDS],
    rows: usize,
}

fn mean_variance<'a>(beliefs: impl ExactSizeIterator<Item = &'a Belief>) -> f32 {
    let count = beliefs.len() as f64;
    (beliefs.map(|belief| f64::from(belief.variance)).sum::<f64>() / count) as f32
}

impl TileFolds {
    pub fn new(rows: usize, seed: u64, is_held: impl Fn(usize) -> bool) -> Self {
        // Each run of five tiles goes to the five folds, from a random start, so the folds are of equal size.
        let fold = |tile: usize| (tile + (combine(seed, (tile / FOLDS) as u64) >> 32) as usize) % FOLDS;
        let by_tile =
            Vec::from_iter((0..rows.div_ceil(LANES)).map(|tile| (!is_held(tile)).then(|| fold(tile))));
        let rows_of = |fold| Vec::from_iter((0..rows).filter(|row| by_tile[row / LANES] == fold));
        Self {
            held_rows: rows_of(None),
            fold_rows: std::array::from_fn(|fold| rows_of(Some(fold))),
            by_tile,
            rows,
        }
    }

    pub fn is_held(&self, row: usize) -> bool {
        self.by_tile[row / LANES].is_none()
    }

    /// Each row's latent score under effects that have learned neither from its fold nor from the held rows.
    /// `texts` has the places of each column's blocks of words.
    pub fn effects(&self, whole_fit: &Propagation, texts: &[Vec<usize>], job: &Job) -> Result<FoldedEffects> {
        let folds = &self.by_tile;
        let mut beliefs = vec![Belief::default(); self.rows];
        let mut words = vec![vec![0.0; self.rows]; texts.len()];
        let all_blocks = Vec::from_iter(0..whole_fit.fits.len());
        let mut without_held = whole_fit.first_tiles(folds.len())?;
        let typical = without_held.predict(&|tile| tile < TYPICAL_TILES, &all_blocks);
        let usual_variance = mean_variance(typical.iter().take(self.rows));
        let mut variances = vec![0.0; self.rows];
        let mut take_out = |fit: &mut Propagation, fold: FoldNumber, rows: &[usize]| -> Result<()> {
            let is_in_fold = &|tile: usize| folds[tile] == fold;
            fit.retract(is_in_fold);
            for _ in 0..REFITTING_PASSES {
                fit.sweep(|tile| folds[tile].is_some() && !is_in_fold(tile), job)?;
            }
            rows.iter()
                .zip(fit.predict(is_in_fold, &all_blocks))
                .for_each(|(&row, belief)| beliefs[row] = belief);
            let shrinkage = (usual_variance / mean_variance(rows.iter().map(|&row| &beliefs[row]))).min(1.0);
            rows.iter().for_each(|&row| variances[row] = shrinkage * beliefs[row].variance);
            for (sums, places) in words.iter_mut().zip(texts) {
                rows.iter()
                    .zip(fit.predict(is_in_fold, places))
                    .for_each(|(&row, belief)| sums[row] = belief.mean);
            }
            Ok(())
        };
        take_out(&mut without_held, None, &self.held_rows)?;
        let mut fit = without_held.first_tiles(folds.len())?;
        for (fold, rows) in self.fold_rows.iter().enumerate() {
            if fold > 0 {
                fit.reset_to(&without_held);
            }
            take_out(&mut fit, Some(fold), rows)?;
        }
        Ok(FoldedEffects { beliefs, variances, words })
    }

    /// Each row's group mean, likewise, given the `sums` of all rows and each one's group.
    pub fn group_means(
        &self,
        mut sums: Vec<WeightedLabels>,
        groups: &[u32],
        labels: &[f32],
        weights: &[f32],
        levels: MeanLevels,
    ) -> Vec<f32> {
        let mut means = vec![0.0; self.rows];
        let mut take_out = |sums: &mut [WeightedLabels], rows: &[usize]| {
            rows.iter().for_each(|&row| sums[groups[row] as usize].add(labels[row], -weights[row]));
            // A level takes a division and two roots, so it is found for the groups or the rows, whichever are fewer.
            if sums.len() < rows.len() {
                let by_group = Vec::from_iter(sums.iter().map(|&sums| levels.of(sums)));
                rows.iter().for_each(|&row| means[row] = by_group[groups[row] as usize]);
            } else {
                rows.iter().for_each(|&row| means[row] = levels.of(sums[groups[row] as usize]));
            }
        };
        take_out(&mut sums, &self.held_rows);
        let mut of_others = Vec::new();
        for rows in &self.fold_rows {
            of_others.clone_from(&sums);
            take_out(&mut of_others, rows);
        }
        means
    }
}
