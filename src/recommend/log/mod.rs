//! A log of events, as the recommenders hold it and read it.
//!
//! Start at `interactions`: the log. It is made of `ids`, their `side_features`, and a `timeline`. `builder` and
//! `side_columns` read it from tables, and `matching` refuses ids that are spelt differently in two of them.
//! Models see it as a `query` for each user, with the values that `scaling` gives. `horizons` measures its times.

mod builder;
mod horizons;
mod ids;
mod interactions;
mod matching;
mod query;
mod scaling;
mod side_columns;
mod side_features;
mod timeline;

pub use builder::InteractionsBuilder;
pub use horizons::{Horizon, Horizons};
pub use ids::{Ids, Renumbering, Side};
pub use interactions::{EventColumns, Interactions};
pub use matching::check_spelling;
pub use query::{Queries, Query};
pub use scaling::{CountTransform, Scaling};
pub use side_features::SideFeatures;
pub use timeline::{Event, Timeline, decay};
