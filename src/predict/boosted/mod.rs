//! `BoostedEffects`: the effects model, with gradient-boosted trees stacked on it.
//!
//! The effects are best at ids, and the trees add thresholds and interactions that no sum of effects has. The
//! trees never see an id. They see the effects' score, the amounts, and the count and the mean label of a row's
//! groups. Those that depend on labels are cross-fitted, as in Wolpert 1992, "Stacked Generalization".
//!
//! A fit, which `training` drives:
//! 1. The effects are fitted as in [`super::effects`].
//! 2. `inputs` chooses the trees' features. `features` lays them out, and `groups` has the counts and means.
//! 3. `bagging` fits two forests for each of several holdouts, on features that `cross_fitting` makes.
//! 4. `stacking` weighs the effects and the two kinds of forest by their held-out loss.
//!
//! `model` is the result: one forest, added to a share of the effects' score.

mod bagging;
mod cross_fitting;
mod features;
mod groups;
mod inputs;
mod model;
mod stacking;
mod training;

pub use model::BoostedEffects;
