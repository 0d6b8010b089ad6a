//! `BoostedEffects`: the effects model, with gradient-boosted trees stacked on it.
//!
//! The effects are best at ids, and the trees add thresholds and interactions that no sum of effects has. The
//! trees never see an id. They see the effects' score, the amounts, what the words say, and the count and the mean
//! label of a row's groups. Those that depend on labels are cross-fitted, as in Wolpert 1992, "Stacked Generalization".
//!
//! A fit, which `training` drives:
//! 1. The effects are fitted as in [`super::effects`].
//! 2. `inputs` chooses the trees' features. `features` lays them out, and `groups` has the counts and means.
//! 3. `bagging` gets those of the training rows from `cross_fitting`. Where the rows drift, `replaying` instead
//!    notes them in `fresh_rows`, each before it is learned.
//! 4. `forests` fits two kinds of forest for each of several holdouts.
//! 5. `stacking` weighs the effects and those by their held-out loss.
//! 6. For numbers, `spread` learns from the held-out residuals how far labels fall from their predictions.
//!
//! `trees` is the result: for each output one forest, added to a share of the effects' score. With more than two
//! classes, each is learned against the rest, and their probabilities are then brought to a sum of 1.
//! `model` scores with it, `updating` learns more rows, and `merging` fits it on a cluster.

mod bagging;
mod cross_fitting;
mod features;
mod forests;
mod fresh_rows;
mod groups;
mod inputs;
mod merging;
mod model;
mod replaying;
mod spread;
mod stacking;
mod training;
mod trees;
mod updating;

pub use model::BoostedModel;
pub use training::BoostedEffects;
