//! From a batch as it was given to the rows that a trainer learns.
//!
//! 1. `setup` is all that a model decides about its input. It encodes labels, and scales the `weights`.
//! 2. `inspection` revises those decisions as more rows come: by a `survey` of them all, their `order`, and
//!    the `repeats` among them.
//! 3. `events` turns copies and summed rows back into about one row for each event.

mod events;
mod inspection;
mod order;
mod repeats;
mod setup;
mod survey;
mod weights;

pub use inspection::{Inspection, Origin};
pub use order::LabelOrder;
pub use repeats::Repeats;
pub use setup::Setup;
pub use weights::WeightSums;
