//! Threads, progress and cancelling.
//!
//! A call gets a `job` and runs on a `pool`. There it splits its work into `tasks`, or if those would be very
//! short, runs in `lockstep`. `sync` has the values that the threads share.

mod job;
mod lockstep;
mod pool;
mod sync;
mod tasks;

pub use job::Job;
pub use lockstep::in_lockstep;
pub use pool::{default_threads, run};
pub use sync::{Cached, ObjectPool, lock};
pub use tasks::{Tasks, in_order, spans, split_mut};
