//! Models of the chance of a click: FTRL-Proximal, FM and field-aware FM.

mod ftrl;
mod machine;
mod model;
mod sampling;
mod training;

pub use model::{ClickModel, Settings};
pub use sampling::Labelled;
pub use training::Training;
