//! Rounds of tasks that are only microseconds long, on the pool's threads.
//!
//! The work is dealt into hands, and every hand finishes a round before any starts the next. No hand
//! belongs to a thread: each thread takes its own first, and then any that nobody has taken. So one
//! thread can do it all, and on a busy machine one does, while the others sleep.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use super::lock;
use crate::error::{Error, Result};

/// A wait this much longer than two tasks means that the system has set the other thread aside.
const PATIENCE: Duration = Duration::from_micros(100);
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(64);
/// Longer than a time slice: so much work without a stall shows that there are cores to spare.
const CALM: Duration = Duration::from_millis(20);

#[repr(align(128))]
struct Hand<'a, H> {
    next_round: AtomicUsize,
    state: Mutex<&'a mut H>,
}

struct Team<'a, H, Step> {
    hands: Vec<Hand<'a, H>>,
    step: Step,
    rounds: usize,
    finished_tasks: AtomicUsize,
    is_over: AtomicBool,
    failure: Mutex<Option<Error>>,
    ended: Condvar,
}

/// Ends the team's work when a thread leaves, by an error or a panic too.
struct Leaving<'a>(&'a dyn Fn());

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<'a, H, Step: Fn(&mut H, usize) -> Result<()>> Team<'a, H, Step> {
    fn end(&self) {
        let _sleepers = lock(&self.failure);
        self.is_over.store(true, Release);
        self.ended.notify_all();
    }

    fn claim(&self, own: usize, round: usize) -> Option<&Hand<'a, H>> {
        let is_ours = |hand: &&Hand<H>| {
            hand.next_round.load(Relaxed) == round
                && hand.next_round.compare_exchange(round, round + 1, AcqRel, Relaxed).is_ok()
        };
        self.hands[own..].iter().chain(&self.hands[..own]).find(is_ours)
    }

    /// Spins until another task is finished, and tells whether one was in time.
    fn wait_for_progress(&self, finished: usize, patience: Duration) -> bool {
        let start = Instant::now();
        while self.finished_tasks.load(Relaxed) == finished {
            if start.elapsed() > patience {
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
        let _leaving = Leaving(&|| self.end());
        let mut typical_task = Duration::ZERO;
        let mut next_sleep = SHORTEST_SLEEP;
        let mut awake_since = Instant::now();
        while !self.is_over.load(Acquire) {
            let finished = self.finished_tasks.load(Acquire);
            let round = finished / self.hands.len();
            if round == self.rounds {
                return;
            }
            if let Some(hand) = self.claim(own, round) {
                let start = Instant::now();
                if let Err(error) = (self.step)(&mut lock(&hand.state), round) {
                    lock(&self.failure).get_or_insert(error);
                    return;
                }
                self.finished_tasks.fetch_add(1, AcqRel);
                // Capped, so that a task during which this thread was set aside counts for little.
                let length = start.elapsed().min(2 * typical_task + PATIENCE);
                typical_task = (3 * typical_task + length) / 4;
            } else if !self.wait_for_progress(finished, PATIENCE + 2 * typical_task) {
                if awake_since.elapsed() > CALM {
                    next_sleep = SHORTEST_SLEEP;
                }
                self.sleep(next_sleep);
                next_sleep = LONGEST_SLEEP.min(2 * next_sleep);
                awake_since = Instant::now();
            }
        }
    }
}

/// Calls `step` for each hand in each round. A step sees all that the earlier rounds wrote.
pub fn in_lockstep<H: Send>(
    hands: &mut [H],
    rounds: usize,
    step: impl Fn(&mut H, usize) -> Result<()> + Sync,
) -> Result<()> {
    if let [only] = hands {
        return (0..rounds).try_for_each(|round| step(only, round));
    }
    let hands = hands.iter_mut().map(|hand| Hand { next_round: 0.into(), state: Mutex::new(hand) });
    let team = &Team {
        hands: hands.collect(),
        step,
        rounds,
        finished_tasks: 0.into(),
        is_over: false.into(),
        failure: Mutex::new(None),
        ended: Condvar::new(),
    };
    rayon::scope(|scope| {
        for own in 1..team.hands.len() {
            scope.spawn(move |_| team.work(own));
        }
        team.work(0);
    });
    lock(&team.failure).take().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{ensure, invalid};
    use crate::hash::combine;
    use crate::runtime::run;

    #[test]
    fn no_hand_runs_ahead_whatever_the_threads_and_their_stalls() {
        const ROUNDS: usize = 3000;
        for (threads, count) in [(1, 3), (2, 2), (3, 7), (8, 8), (8, 2)] {
            let progress: Vec<AtomicUsize> = (0..count).map(|_| 0.into()).collect();
            let step = |hand: &mut usize, round: usize| {
                let in_step = |other: &AtomicUsize| (round..=round + 1).contains(&other.load(Relaxed));
                ensure!(progress.iter().all(in_step), "a hand is out of step in round {round}");
                if combine(*hand as u64, round as u64).is_multiple_of(500) {
                    std::thread::sleep(5 * PATIENCE);
                }
                ensure!(progress[*hand].fetch_add(1, Relaxed) == round, "a round ran twice");
                Ok(())
            };
            let work = |_: &_| in_lockstep(&mut Vec::from_iter(0..count), ROUNDS, step);
            run(threads, &Default::default(), || true, work).unwrap();
            assert!(progress.iter().all(|rounds| rounds.load(Relaxed) == ROUNDS));
        }
    }

    #[test]
    fn an_error_or_a_panic_in_one_hand_ends_all() {
        let failing =
            |hand: &mut i32, round| if (*hand, round) == (2, 9) { Err(invalid!("no")) } else { Ok(()) };
        assert_eq!(in_lockstep(&mut [0, 1, 2], usize::MAX, failing).unwrap_err().to_string(), "no");
        let panicking = |hand: &mut i32, round| failing(hand, round).map_err(|error| panic!("{error}"));
        assert!(std::panic::catch_unwind(|| in_lockstep(&mut [0, 1, 2], usize::MAX, panicking)).is_err());
    }
}
