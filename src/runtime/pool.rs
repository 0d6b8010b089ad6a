//! Thread pools of our own. Rayon's global pool hangs in a forked child; these are rebuilt.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Job, lock};
use crate::error::{Error, Result};
use crate::memory;

/// Short enough that Ctrl-C seems instant. Each poll takes the GIL.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// One for each thread count in recent use. More would keep more idle threads.
const KEPT_POOLS: usize = 4;
/// A thread's stack, and as much again: glibc aborts if a new thread finds no room for its own variables.
const THREAD_BYTES: f64 = (4 << 20) as f64;

struct Pools {
    process: u32,
    newest_first: Vec<Arc<ThreadPool>>,
}

/// The CPUs that this process may use, by its affinity and its container's quota.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(super) fn pool(threads: usize) -> Result<Arc<ThreadPool>> {
    static POOLS: Mutex<Pools> = Mutex::new(Pools { process: 0, newest_first: Vec::new() });
    let Pools { process, newest_first } = &mut *lock(&POOLS);
    if *process != std::process::id() {
        // The parent's threads do not exist here, so dropping its pools could wait forever.
        std::mem::forget(std::mem::take(newest_first));
        *process = std::process::id();
    }
    if let Some(pool) = newest_first.iter().find(|pool| pool.current_num_threads() == threads) {
        return Ok(pool.clone());
    }
    memory::ensure_room(THREAD_BYTES * (threads + 2) as f64, format!("{threads} threads"), "lower threads")?;
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(|index| format!("manyhot-{index}"))
        .build()
        .map_err(|error| {
            Error::OutOfMemory(format!("cannot start {threads} threads ({error}); lower threads"))
        })?;
    let pool = Arc::new(pool);
    newest_first.insert(0, pool.clone());
    newest_first.truncate(KEPT_POOLS);
    Ok(pool)
}

/// Runs `work` on `threads` threads. The calling thread only waits, and now and then asks `go_on`;
/// when that says no, the job is cancelled.
pub fn run<T: Send>(
    threads: usize,
    job: &Job,
    mut go_on: impl FnMut() -> bool,
    work: impl FnOnce(&Job) -> Result<T> + Send,
) -> Result<T> {
    let mut outcome = Err(Error::Cancelled);
    let ran = run_boxed(threads, job, &mut go_on, Box::new(|| outcome = work(job)));
    ran.and(outcome).inspect_err(|_| memory::recover())
}

/// Not generic, so that it is compiled once.
fn run_boxed(
    threads: usize,
    job: &Job,
    go_on: &mut dyn FnMut() -> bool,
    work: Box<dyn FnOnce() + Send + '_>,
) -> Result<()> {
    memory::check()?;
    // The channel closes when the work ends, by a panic too.
    let (sender, receiver) = channel::<()>();
    pool(threads)?.in_place_scope(|scope| {
        scope.spawn(|_| {
            work();
            drop(sender);
        });
        while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if !job.is_cancelled() && !go_on() {
                job.cancel();
            }
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_says_no_cancels_the_work() {
        let endless = |job: &Job| -> Result<()> {
            loop {
                job.check()?;
            }
        };
        assert!(matches!(run(2, &Job::watched(), || false, endless), Err(Error::Cancelled)));
    }

    #[test]
    fn work_runs_on_the_threads_asked_for() {
        assert_eq!(run(3, &Job::default(), || true, |_| Ok(crate::runtime::thread_count())).unwrap(), 3);
    }
}
