//! Threads, progress and cancelling.
//!
//! A call gets a `job` and runs on a `pool`, unless it is `brief`. It splits its work into `tasks`, or if those would be
//! very short, runs in `lockstep`. `sorting` has the sorts, and `sync` the values that the threads share.

mod brief;
mod job;
mod lockstep;
mod pool;
mod sorting;
mod sync;
mod tasks;

pub use brief::{on_pool, run_briefly, thread_count};
pub use job::Job;
pub use lockstep::in_lockstep;
pub use pool::{default_threads, run};
pub use sorting::SharedSorts;
pub use sync::{Cached, ObjectPool, lock};
pub use tasks::{Tasks, costliest_first, even_size, in_order, join, pipelined, spans, split_mut};
