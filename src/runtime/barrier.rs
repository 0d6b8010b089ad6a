//! A spinning barrier, for threads that meet every few microseconds.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::error::{Error, Result};

/// After this many spins a waiter yields, in case there are more threads than cores.
const SPINS: u32 = 200;

pub struct Barrier {
    threads: usize,
    arrivals: AtomicUsize,
    abandoned: AtomicBool,
}

impl Barrier {
    pub fn new(threads: usize) -> Self {
        Self { threads, arrivals: AtomicUsize::new(0), abandoned: AtomicBool::new(false) }
    }

    pub fn join(&self) -> Member<'_> {
        Member { barrier: self, awaited: 0 }
    }
}

/// One thread's place at a barrier. When it leaves, by error or panic too, nobody waits for it.
pub struct Member<'a> {
    barrier: &'a Barrier,
    awaited: usize,
}

impl Member<'_> {
    pub fn wait(&mut self) -> Result<()> {
        let barrier = self.barrier;
        self.awaited += barrier.threads;
        barrier.arrivals.fetch_add(1, AcqRel);
        let mut spins = 0;
        loop {
            // Read first: a member that left after its last wait has already been counted.
            let abandoned = barrier.abandoned.load(Acquire);
            if barrier.arrivals.load(Acquire) >= self.awaited {
                return Ok(());
            } else if abandoned {
                return Err(Error::Cancelled);
            } else if spins < SPINS {
                spins += 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        std::sync::atomic::fence(AcqRel);
        self.barrier.abandoned.store(true, Relaxed);
    }
}
