//! Arrow data as tables. Read `column`, `table` and `view`; then `scalars` and `from_values`, which lead from a
//! column to its values and back.

mod column;
mod from_values;
pub mod lists;
mod scalars;
mod table;
mod validation;
mod view;

pub use column::Column;
pub use table::{TASK_ROWS, Table, WINDOW};
pub use view::{ColumnView, TableView};
