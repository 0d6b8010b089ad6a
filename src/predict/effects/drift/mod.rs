//! Effects that fade, for a model that has a column of times.
//!
//! Beside its lasting effect, each value of a single column, and the bias, has one that fades for each of a few
//! *lifetimes*: an Ornstein–Uhlenbeck process, which a Kalman filter follows. So a value can be bad this morning and
//! good in general, and a model that is not updated falls back on what lasts, and grows less sure.
//!
//! `chronology` has the span of the log, which sets the lifetimes, and tells wrong clocks. `group` has one value's
//! effects, and `filter` teaches them rows in order of time. `effects` holds what it has learned, and scores rows. `fitting` is a first fit.

mod chronology;
mod effects;
pub(super) mod filter;
mod fitting;
mod group;

pub use effects::{Drift, FadingSummary};
pub use filter::{FilteredBlock, FilteredRows};
pub use fitting::FoundDrift;
