//! Calls so brief that waking a pool's thread would take longer than their work.
//!
//! Such a call stays on its caller's thread, and does its tasks one after another. Should it prove long after all, as
//! when one more row makes a refit due, its later tasks go to the pool.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Job;
use super::pool::pool;
use crate::error::Result;
use crate::memory;

/// Beside this, a few hand-overs cost little.
const LONGEST_ALONE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
struct BriefCall {
    threads: usize,
    start: Instant,
}

thread_local! {
    static CURRENT: Cell<Option<BriefCall>> = const { Cell::new(None) };
}

/// Ends a call, by a panic too.
struct BriefGuard(Option<BriefCall>);

impl Drop for BriefGuard {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Like [`super::run`], on the calling thread. Nothing cancels it.
pub fn run_briefly<T>(threads: usize, job: &Job, work: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
    memory::check()?;
    let _guard = BriefGuard(CURRENT.replace(Some(BriefCall { threads, start: Instant::now() })));
    work(job).inspect_err(|_| memory::recover())
}

/// Whether tasks are to be done on this thread, one after another.
pub(super) fn is_alone() -> bool {
    CURRENT.get().is_some_and(|call| call.start.elapsed() < LONGEST_ALONE)
}

/// The threads that the current call may use.
#[allow(clippy::disallowed_methods, reason = "outside a brief call")]
pub fn thread_count() -> usize {
    CURRENT.get().map_or_else(rayon::current_num_threads, |call| call.threads)
}

/// Runs work that calls rayon's scheduler on the current call's pool.
pub fn on_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let Some(call) = CURRENT.get() else { return work() };
    let mut outcome = None;
    hand_over(call, Box::new(|| outcome = Some(work())));
    outcome.expect("the work has run")
}

/// Not generic, so that it is compiled once.
fn hand_over(call: BriefCall, work: Box<dyn FnOnce() + Send + '_>) {
    match pool(call.threads) {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::join;

    #[test]
    fn a_call_that_proves_long_goes_on_with_the_threads_that_it_asked_for() {
        let threads_of_a_task = || join(|| rayon::current_thread_index().map(|_| thread_count()), || ()).0;
        let long = |_: &Job| {
            std::thread::sleep(LONGEST_ALONE);
            Ok(threads_of_a_task())
        };
        assert_eq!(run_briefly(3, &Job::default(), long).unwrap(), Some(3));
        assert!(!is_alone() && CURRENT.get().is_none());
    }
}
