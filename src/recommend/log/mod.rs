//! A log of events, as the recommenders hold it and read it.
//!
//! Start at `interactions`: the log. It is made of `ids`, their `side_features`, a `timeline`, and `sequences` with
//! their `kinds`. `builder` and `side_columns` read it from tables, and `matching` refuses ids that are spelt
//! differently in two of them. Models see it as a `query` for each user, or for each of some `histories`, with the
//! values that `scaling` gives. `horizons` measures its times, and `forgetting` takes events out of it.
//! `appending` adds a few events at little cost, by keeping them `fresh`. On a cluster, a log is cut into `shards`,
//! and its driver sees it as `sharded`.

mod appending;
mod builder;
mod forgetting;
mod fresh;
mod histories;
mod horizons;
mod ids;
mod interactions;
mod kinds;
mod matching;
mod query;
mod scaling;
mod sequences;
mod sharded;
mod shards;
mod side_columns;
mod side_features;
mod timeline;

pub use appending::{Appended, FreshEvent, STEPS_BEFORE, SmallBatch};
pub use builder::{EventDetails, InteractionsBuilder};
pub use forgetting::Forgetting;
pub use fresh::SMALL_LOG;
pub use histories::{Histories, RecentEvents, UserHistory};
pub use horizons::{Horizon, Horizons, MOST_HORIZONS};
pub use ids::{Ids, Renumbering, Side};
pub use interactions::{EventColumns, Interactions};
pub use kinds::{Aims, Kind};
pub use matching::check_spelling;
pub use query::{Queries, Query};
pub use scaling::{CountTransform, Scaling};
pub use sequences::{Sequence, Sequences, Step, UserStep, by_session};
pub use sharded::{Shard, ShardRequest, ShardedLog, Stage, StageInputs, StageKind, summand};
pub use side_features::SideFeatures;
pub use timeline::{Event, Timeline, decay};
