//! FTRL-Proximal over hashed features and their crosses.
//!
//! McMahan et al., *Ad Click Prediction: a View from the Trenches*, 2013.
//!
//! `table` holds the state of each feature, `kernel` is the update, and `crosses` adds
//! features to the rows. `model` joins those, and `settings` starts one. `batch` is the Batch model.

mod batch;
mod crosses;
mod index;
mod kernel;
mod model;
mod settings;
mod table;

pub use batch::fit_predict;
pub use settings::settings;
