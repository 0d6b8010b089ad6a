//! The threads on which a request's work is done.

use std::cell::LazyCell;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::limits::{Limits, Size};
use super::reply::{Refusal, overloaded, refusal};
use crate::runtime::Job;

/// From now on, the core's parallel loops that this thread calls run on it alone. It is for threads that last.
pub fn work_alone() {
    thread_local! {
        static OWN: LazyCell<Option<ThreadPool>> =
            LazyCell::new(|| ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().ok());
    }
    OWN.with(|pool| _ = LazyCell::force(pool));
}

/// Stops the work when its time is up, or its connection has failed.
struct CancelOnDrop(Job);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Does work on a thread of its own, in its turn.
pub async fn on_thread<T: Send + 'static>(
    limits: &'static Limits,
    size: Size,
    work: impl FnOnce(&Job) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    thread_local! {
        /// The core's parallel loops run on a pool of one thread, which ends with the calling one.
        static POOL: Option<ThreadPool> = ThreadPoolBuilder::new().num_threads(1).build().ok();
    }
    let turn = limits.turn(size).await?;
    let cancelling = CancelOnDrop(Job::watched());
    let job = cancelling.0.clone();
    let task = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        POOL.with(|pool| pool.as_ref().ok_or_else(overloaded)?.install(|| work(&job)))
    });
    task.await.map_err(|_| refusal!(INTERNAL_SERVER_ERROR, "the request failed; see the server's log"))?
}
