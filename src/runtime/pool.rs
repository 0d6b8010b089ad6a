//! Thread pools of our own. Rayon's global pool hangs in a forked child; these are rebuilt.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Job;
use crate::error::{Error, Result};

const POLL: Duration = Duration::from_millis(50);
const KEPT_POOLS: usize = 4;

/// The CPUs that this process may use, by its affinity and its container's quota.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn pool(threads: usize) -> Result<Arc<ThreadPool>> {
    static POOLS: Mutex<(u32, Vec<Arc<ThreadPool>>)> = Mutex::new((0, Vec::new()));
    let (owner, pools) = &mut *POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if *owner != std::process::id() {
        // The parent's threads do not exist here, so dropping its pools could wait forever.
        std::mem::forget(std::mem::take(pools));
        *owner = std::process::id();
    }
    if let Some(pool) = pools.iter().find(|pool| pool.current_num_threads() == threads) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(|index| format!("manyhot-{index}"))
        .build()
        .map_err(|error| {
            Error::Invalid(format!("cannot start {threads} threads ({error}); lower threads"))
        })?;
    let pool = Arc::new(pool);
    pools.insert(0, pool.clone());
    pools.truncate(KEPT_POOLS);
    Ok(pool)
}

/// Runs `work` on `threads` threads. The calling thread only waits, and now and then gives `poll`
/// the rows finished since it last did; when that returns false the job is cancelled.
pub fn run<T: Send>(
    threads: usize,
    mut poll: impl FnMut(u64) -> bool,
    work: impl FnOnce(&Job) -> Result<T> + Send,
) -> Result<T> {
    let job = &Job::default();
    let (sender, receiver) = channel();
    pool(threads)?.in_place_scope(|scope| {
        scope.spawn(move |_| drop(sender.send(work(job))));
        loop {
            let outcome = receiver.recv_timeout(POLL);
            let done = job.done.swap(0, Relaxed);
            if (outcome.is_err() || done > 0) && job.check().is_ok() && !poll(done) {
                job.cancelled.store(true, Relaxed);
            }
            match outcome {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => {}
                // The work panicked, and the scope is about to pass that on.
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_that_says_no_cancels_the_work() {
        let endless = |job: &Job| -> Result<()> {
            loop {
                job.check()?;
            }
        };
        assert!(matches!(run(2, |_| false, endless), Err(Error::Cancelled)));
    }

    #[test]
    fn work_runs_on_the_threads_asked_for() {
        assert_eq!(run(3, |_| true, |_| Ok(rayon::current_num_threads())).unwrap(), 3);
    }
}
