//! Running short of memory is an error, and never an abort.
//!
//! `fallible` makes the largest allocations. `reserve` covers all the others, through the `allocator`.

mod allocator;
mod fallible;
mod reserve;

pub use allocator::{Allocator, GradualRelease, release};
pub use fallible::{copied, ensure_room, filled, prefaulted, reserve, with_capacity, zeroed};
pub use reserve::{check, hold, recover};
