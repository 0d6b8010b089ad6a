//! What a value means, whether it comes alone or in an Arrow column.
//!
//! Each rule is written once, for a [`Scalar`]. A [`Column`] hands its values to that rule one by one, and has
//! vectorised shortcuts for the commonest types.
//!
//! Read `value`, then `columns`; then `key`, `numbers` and `time`, the three things that a value can be read as. `ids`
//! numbers the keys, `labels` reads labels and weights, `classes` numbers the labels, and `pairs` is the recommenders' sparse matrix.

pub mod arrays;
mod classes;
mod columns;
mod counting_sort;
mod ids;
mod incremental;
mod inputs;
pub mod key;
mod labels;
pub mod numbers;
mod pairs;
mod picking;
pub mod time;
mod value;

pub use classes::{ClassLimit, Classes, MAX_CLASSES};
pub use columns::{Column, ColumnView, TASK_ROWS, Table, TableView, WINDOW, lists};
pub use counting_sort::{distribute, try_distribute};
pub use ids::{Interner, UNSEEN, Vocabulary, first_rows};
pub use incremental::Incremental;
pub use inputs::{Header, Inputs};
pub use key::{Key, Keys, TextRules};
pub use labels::{Batch, Labelled};
pub use numbers::{TextType, TypeInference};
pub use pairs::{Pair, Pairs, Reindexed, Shape};
pub use picking::{picked, picked_in_parallel};
pub use time::{ColumnFormats, DateFormat, DateOrder, Periods, ReplayPlan, TestPeriod};
pub use value::{Entry, Scalar, Value};
