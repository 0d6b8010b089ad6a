//! Values as times. An *instant* is a count of nanoseconds since 1970 in UTC.
//!
//! `iso` and `written` parse text, `scalar` has the rules for one value, and `column` applies them to many. A model
//! remembers a column's `format` and `zone`. `strays` finds the end of a log, and `replay` cuts it into periods.

mod column;
mod format;
pub mod iso;
mod replay;
mod scalar;
mod strays;
pub(super) mod written;
mod zone;

pub use column::Periods;
pub use format::{ColumnFormats, DateFormat};
pub use iso::{DAY, TICKS, is_instant};
pub use replay::{ReplayPlan, TestPeriod};
pub use scalar::{MAX_TICKS, in_units};
pub use strays::latest_trusted;
pub use written::DateOrder;
pub use zone::Zone;
