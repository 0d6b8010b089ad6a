//! Rounds of tasks that are only microseconds long, on the pool's threads.
//!
//! Each round has one task for each of some states, and all of them end before the next round starts. No state
//! belongs to a thread: each thread takes its own first, and then any that nobody has taken. So one
//! thread can do it all, and on a busy machine one does, while the others sleep.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use super::brief::{is_alone, on_pool};
use super::sync::lock;
use crate::error::{Error, Result};

/// A wait this much longer than two tasks means that the system has preempted the other thread.
const SPIN_MARGIN: Duration = Duration::from_micros(100);
/// The ends of an exponential backoff. Longer sleeps waste less on a busy machine, and notice a free core later.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(64);
/// Longer than a time slice: so much work without a stall shows that there are cores to spare.
const BACKOFF_RESET: Duration = Duration::from_millis(20);

/// Aligned so that no two share a cache line.
#[repr(align(128))]
struct StateSlot<'a, S> {
    next_round: AtomicUsize,
    state: Mutex<&'a mut S>,
}

struct Lockstep<'a, S, Step> {
    slots: Vec<StateSlot<'a, S>>,
    step: Step,
    rounds: usize,
    finished_tasks: AtomicUsize,
    is_over: AtomicBool,
    failure: Mutex<Option<Error>>,
    ended: Condvar,
}

/// Calls its function when a thread returns or panics.
struct OnDrop<'a>(&'a dyn Fn());

impl Drop for OnDrop<'_> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<'a, S, Step: Fn(&mut S, usize) -> Result<()>> Lockstep<'a, S, Step> {
    fn end(&self) {
        let _guard = lock(&self.failure);
        self.is_over.store(true, Release);
        self.ended.notify_all();
    }

    fn claim(&self, own: usize, round: usize) -> Option<&StateSlot<'a, S>> {
        let try_claim = |slot: &&StateSlot<S>| {
            slot.next_round.load(Relaxed) == round
                && slot.next_round.compare_exchange(round, round + 1, AcqRel, Relaxed).is_ok()
        };
        self.slots[own..].iter().chain(&self.slots[..own]).find(try_claim)
    }

    /// Spins until another task is finished, and tells whether one was in time.
    fn wait_for_progress(&self, finished: usize, limit: Duration) -> bool {
        let start = Instant::now();
        while self.finished_tasks.load(Relaxed) == finished {
            if start.elapsed() > limit {
                return false;
            }
            std::hint::spin_loop();
        }
        true
    }

    fn sleep(&self, length: Duration) {
        drop(self.ended.wait_timeout_while(lock(&self.failure), length, |_| !self.is_over.load(Acquire)));
    }

    fn work(&self, own: usize) {
        let _ends_all = OnDrop(&|| self.end());
        let mut typical_task = Duration::ZERO;
        let mut next_sleep = SHORTEST_SLEEP;
        let mut awake_since = Instant::now();
        while !self.is_over.load(Acquire) {
            let finished = self.finished_tasks.load(Acquire);
            let round = finished / self.slots.len();
            if round == self.rounds {
                return;
            }
            if let Some(slot) = self.claim(own, round) {
                let start = Instant::now();
                if let Err(error) = (self.step)(&mut lock(&slot.state), round) {
                    lock(&self.failure).get_or_insert(error);
                    return;
                }
                self.finished_tasks.fetch_add(1, AcqRel);
                // Capped, so that a task during which this thread was preempted counts for little.
                let length = start.elapsed().min(2 * typical_task + SPIN_MARGIN);
                typical_task = (3 * typical_task + length) / 4;
            } else if !self.wait_for_progress(finished, SPIN_MARGIN + 2 * typical_task) {
                if awake_since.elapsed() > BACKOFF_RESET {
                    next_sleep = SHORTEST_SLEEP;
                }
                self.sleep(next_sleep);
                next_sleep = LONGEST_SLEEP.min(2 * next_sleep);
                awake_since = Instant::now();
            }
        }
    }
}

/// Calls `step` for each state in each round. A step sees all that the earlier rounds wrote.
pub fn in_lockstep<S: Send>(
    states: &mut [S],
    rounds: usize,
    step: impl Fn(&mut S, usize) -> Result<()> + Sync,
) -> Result<()> {
    if states.len() == 1 || is_alone() {
        return (0..rounds).try_for_each(|round| states.iter_mut().try_for_each(|state| step(state, round)));
    }
    let slots = states.iter_mut().map(|state| StateSlot { next_round: 0.into(), state: Mutex::new(state) });
    let lockstep = &Lockstep {
        slots: slots.collect(),
        step,
        rounds,
        finished_tasks: 0.into(),
        is_over: false.into(),
        failure: Mutex::new(None),
        ended: Condvar::new(),
    };
    on_pool(|| {
        rayon::scope(|scope| {
            for own in 1..lockstep.slots.len() {
                scope.spawn(move |_| lockstep.work(own));
            }
            lockstep.work(0);
        })
    });
    lock(&lockstep.failure).take().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{ensure, invalid};
    use crate::hash::combine;
    use crate::runtime::run;

    #[test]
    fn no_state_runs_ahead_whatever_the_threads_and_their_stalls() {
        const ROUNDS: usize = 3000;
        for (threads, count) in [(1, 3), (2, 2), (3, 7), (8, 8), (8, 2)] {
            let progress: Vec<AtomicUsize> = (0..count).map(|_| 0.into()).collect();
            let step = |state: &mut usize, round: usize| {
                let in_step = |other: &AtomicUsize| (round..=round + 1).contains(&other.load(Relaxed));
                ensure!(progress.iter().all(in_step), "a state is out of step in round {round}");
                if combine(*state as u64, round as u64).is_multiple_of(500) {
                    std::thread::sleep(5 * SPIN_MARGIN);
                }
                ensure!(progress[*state].fetch_add(1, Relaxed) == round, "a round ran twice");
                Ok(())
            };
            let work = |_: &_| in_lockstep(&mut Vec::from_iter(0..count), ROUNDS, step);
            run(threads, &Default::default(), || true, work).unwrap();
            assert!(progress.iter().all(|rounds| rounds.load(Relaxed) == ROUNDS));
        }
    }

    #[test]
    fn an_error_or_a_panic_in_one_task_ends_all() {
        let failing =
            |state: &mut i32, round| if (*state, round) == (2, 9) { Err(invalid!("no")) } else { Ok(()) };
        assert_eq!(in_lockstep(&mut [0, 1, 2], usize::MAX, failing).unwrap_err().to_string(), "no");
        let panicking = |state: &mut i32, round| failing(state, round).map_err(|error| panic!("{error}"));
        assert!(std::panic::catch_unwind(|| in_lockstep(&mut [0, 1, 2], usize::MAX, panicking)).is_err());
    }
}
