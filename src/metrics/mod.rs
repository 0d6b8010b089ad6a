//! How good predictions and rankings are.
//!
//! [`Scored`] holds test rows; `summary` and `classes` give their figures, and `comparison` those beside
//! another model's. `ranking` and `choices` each stand alone.

mod choices;
mod classes;
mod comparison;
mod predictions;
mod ranking;
mod roc;
mod scored;
mod summary;

pub use choices::{ChoiceSummary, LoggedChoice, choice_summary};
pub use classes::ClassSummary;
pub use predictions::{scores_of_means, scores_of_probabilities};
pub use ranking::{RankingSummary, UserScores, ranking_differences};
pub use roc::auc;
pub use scored::Scored;
