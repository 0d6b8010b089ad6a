//! A fit in rounds: each `worker` learns some rows from common parameters, and the `driver` merges their changes.

mod driver;
mod worker;

pub use driver::{TableSizes, fit};
pub use worker::PredictorWorker;
