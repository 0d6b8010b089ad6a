//! `BoostedEffects`: the effects model, with gradient-boosted trees stacked on it.
//!
//! The effects are best at ids, and the trees add thresholds and interactions that no sum of effects has. The
//! trees never see an id. They see the effects' score, the amounts, what the words say, and the count and the mean
//! label of a row's groups. Those that depend on labels are cross-fitted, as in Wolpert 1992, "Stacked Generalization".
//!
//! A fit, which `training` drives:
//! 1. The effects are fitted as in [`super::effects`].
//! 2. `inputs` chooses the trees' features. `features` lays them out, and `groups` has the counts and means.
//! 3. `bagging` fits two forests for each of several holdouts, on features that `cross_fitting` makes.
//! 4. `stacking` weighs the effects and the two kinds of forest by their held-out loss.
//! 5. For numbers, `spread` learns from the held-out residuals how far labels fall from their predictions.
//!
//! `model` is the result: for each output one forest, added to a share of the effects' score. With more than two
//! classes, each is learned against the rest, and their probabilities are then brought to a sum of 1.

mod bagging;
mod cross_fitting;
mod features;
mod groups;
mod inputs;
mod model;
mod spread;
mod stacking;
mod training;

pub use model::BoostedEffects;
