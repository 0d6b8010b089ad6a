//! Splitting work into parallel tasks whose results do not depend on the thread count.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::iter::plumbing::{Producer, ProducerCallback};
use rayon::prelude::*;

use super::brief::{is_alone, on_pool, thread_count};
use super::sync::{ObjectPool, lock};
use crate::error::Result;

/// More even out tasks of unequal length, and each costs two allocations.
const TASKS_A_THREAD: usize = 16;

/// `rows` cut into pieces of `size`. Fixed cuts keep results the same on any thread count.
pub fn spans(rows: Range<usize>, size: usize) -> Vec<Range<usize>> {
    rows.clone().step_by(size).map(|start| start..rows.end.min(start + size)).collect()
}

/// The size that cuts `count` items into as few pieces as `most` does, with no last one that is far smaller.
pub fn even_size(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most).max(1)).max(1)
}

/// `items` cut into consecutive pieces of the given lengths.
pub fn split_mut<T>(mut items: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    let cut = |length| items.split_off_mut(..length).expect("the lengths fit the slice");
    lengths.into_iter().map(cut).collect()
}

/// Collects in order, and fails as [`Tasks::try_run_each`] does.
pub fn in_order<T: Send>(results: impl IndexedParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut slots = Vec::from_iter(std::iter::repeat_with(|| None).take(results.len()));
    results.zip(&mut slots).try_run_each(|(result, slot)| result.map(|made| *slot = Some(made)))?;
    Ok(slots.into_iter().map(|slot| slot.expect("no item has failed")).collect())
}

/// Ways to end a parallel iterator. Rayon's own compile its whole scheduler again for each caller.
pub trait Tasks: IndexedParallelIterator {
    fn run_each(self, work: impl Fn(Self::Item) + Sync) {
        run_in_halves(self, &Infallible(work)).expect("it has no error to give");
    }

    /// Reports the earliest item's error, not the quickest thread's. Later items may be left out, since after a lack
    /// of memory they would use up the reserve.
    fn try_run_each(self, work: impl Fn(Self::Item) -> Result<()> + Sync) -> Result<()> {
        run_in_halves(self, &Fallible(work))
    }

    /// Likewise, with working memory that a thread passes from one item to the next.
    fn try_run_each_in<M: Send>(
        self,
        memory: impl Fn() -> M + Sync,
        work: impl Fn(&mut M, Self::Item) -> Result<()> + Sync,
    ) -> Result<()> {
        let spare = ObjectPool::default();
        self.try_run_each(|item| spare.lend(&memory, |memory| work(memory, item)))
    }

    fn all_hold(self, test: impl Fn(Self::Item) -> bool + Sync + Send) -> bool {
        !self.map(test).collect_vec().contains(&false)
    }

    fn collect_vec(self) -> Vec<Self::Item> {
        let mut items = Vec::new();
        self.append_to(&mut items);
        items
    }

    fn append_to(self, items: &mut Vec<Self::Item>) {
        let length = self.len();
        items.reserve(length);
        self.zip(items.spare_capacity_mut()).run_each(|(item, slot)| _ = slot.write(item));
        // SAFETY: rayon's indexed iterators yield as many items as their length, and each has filled one slot.
        unsafe { items.set_len(items.len() + length) };
    }
}

impl<I: IndexedParallelIterator> Tasks for I {}

/// What `work` makes of each item, in their order. The costliest are started first, so that none is left to the end,
/// when the other threads would idle.
pub fn costliest_first<T: Send, Made: Send>(
    items: impl IntoIterator<Item = T>,
    cost: impl Fn(&T) -> usize,
    work: impl Fn(T) -> Made + Sync,
) -> Vec<Made> {
    let mut waiting = Vec::from_iter(items.into_iter().enumerate());
    waiting.sort_by_cached_key(|(_, item)| cost(item));
    let tasks = (0..waiting.len()).into_par_iter().with_max_len(1);
    let waiting = Mutex::new(waiting);
    let do_next = |_| {
        let (place, item) = lock(&waiting).pop().expect("there is an item for each task");
        (place, work(item))
    };
    let mut made = tasks.map(do_next).collect_vec();
    made.sort_unstable_by_key(|(place, _)| *place);
    made.into_iter().map(|(_, made)| made).collect()
}

/// What one task does with its items.
trait TaskWork<T>: Sync {
    fn run(&self, items: impl Iterator<Item = T>) -> Result<()>;
}

/// Apart from [`Fallible`], since `for_each` over zipped slices may compile to tighter loops.
struct Infallible<Work>(Work);
struct Fallible<Work>(Work);

impl<T, Work: Fn(T) + Sync> TaskWork<T> for Infallible<Work> {
    fn run(&self, items: impl Iterator<Item = T>) -> Result<()> {
        items.for_each(&self.0);
        Ok(())
    }
}

impl<T, Work: Fn(T) -> Result<()> + Sync> TaskWork<T> for Fallible<Work> {
    fn run(&self, mut items: impl Iterator<Item = T>) -> Result<()> {
        items.try_for_each(&self.0)
    }
}

fn run_in_halves<I: IndexedParallelIterator>(items: I, work: &impl TaskWork<I::Item>) -> Result<()> {
    let length = items.len();
    let grain = length / (TASKS_A_THREAD * thread_count());
    items.with_producer(Halving { length, grain, work })
}

/// Halves some items until at most `grain` are left, or what their `with_min_len` or `with_max_len` asks for.
struct Halving<'a, Work> {
    length: usize,
    grain: usize,
    work: &'a Work,
}

impl<T, Work: TaskWork<T>> ProducerCallback<T> for Halving<'_, Work> {
    type Output = Result<()>;

    fn callback<P: Producer<Item = T>>(self, items: P) -> Result<()> {
        let half = self.length / 2;
        if half < items.min_len().max(1) || self.length <= self.grain.min(items.max_len()) {
            return self.work.run(items.into_iter());
        }
        let (left, right) = items.split_at(half);
        join_halves(
            Box::new(|| Self { length: half, ..self }.callback(left)),
            Box::new(|| Self { length: self.length - half, ..self }.callback(right)),
        )
    }
}

type Half<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

/// The later half is not begun once the earlier has failed. Not generic, so that it is compiled once.
fn join_halves(earlier: Half, later: Half) -> Result<()> {
    let has_failed = AtomicBool::new(false);
    let (earlier, later) = side_by_side(
        || earlier().inspect_err(|_| has_failed.store(true, Relaxed)),
        || if has_failed.load(Relaxed) { Ok(()) } else { later() },
    );
    earlier.and(later)
}

/// One thread uses what `prepare` makes of each item, in order, while the others prepare the next so many.
pub fn pipelined<T: Sync, Prepared: Send>(
    items: &[T],
    ahead: usize,
    prepare: impl Fn(&T) -> Result<Prepared> + Sync,
    mut use_it: impl FnMut(Prepared) -> Result<()> + Send,
) -> Result<()> {
    let prepare_all = |items: &[T]| in_order(items.par_iter().with_max_len(1).map(&prepare));
    let mut chunks = items.chunks(ahead);
    let mut ready = prepare_all(chunks.next().unwrap_or_default())?;
    for next in chunks {
        let (used, prepared) = join(|| ready.into_iter().try_for_each(&mut use_it), || prepare_all(next));
        ready = used.and(prepared)?;
    }
    ready.into_iter().try_for_each(use_it)
}

/// Does two things, side by side if a thread is free.
pub fn join<A: Send, B: Send>(left: impl FnOnce() -> A + Send, right: impl FnOnce() -> B + Send) -> (A, B) {
    let mut both = (None, None);
    join_boxed(Box::new(|| both.0 = Some(left())), Box::new(|| both.1 = Some(right())));
    both.0.zip(both.1).expect("both have run")
}

/// Not generic, so that it is compiled once.
fn join_boxed(left: Box<dyn FnOnce() + Send + '_>, right: Box<dyn FnOnce() + Send + '_>) {
    side_by_side(left, right);
}

#[allow(clippy::disallowed_methods, reason = "it is put on a pool")]
fn side_by_side<T: Send>(left: impl FnOnce() -> T + Send, right: impl FnOnce() -> T + Send) -> (T, T) {
    if is_alone() { (left(), right()) } else { on_pool(|| rayon::join(left, right)) }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::error::invalid;
    use crate::runtime::{Job, run};

    #[test]
    fn results_keep_their_order_and_the_earliest_error_wins() {
        let below_50 = |item| if item < 50 { Ok(item) } else { Err(invalid!("{item}")) };
        let collected = |count: usize| in_order((0..count).into_par_iter().map(below_50));
        for count in [0, 1, 7, 50] {
            assert_eq!(collected(count).unwrap(), Vec::from_iter(0..count));
        }
        assert_eq!(collected(99).unwrap_err().to_string(), "50");
    }

    #[test]
    fn few_items_are_begun_once_they_all_fail() {
        for (threads, most) in [(1, 1), (2, 1), (2, 32), (4, usize::MAX)] {
            let begun = AtomicUsize::new(0);
            let fail = |item: usize| -> Result<()> {
                begun.fetch_add(1, Relaxed);
                Err(invalid!("{item}"))
            };
            let work = |_: &Job| in_order((0..1 << 20).into_par_iter().with_max_len(most).map(fail));
            assert_eq!(run(threads, &Job::default(), || true, work).unwrap_err().to_string(), "0");
            assert!(begun.into_inner() <= if threads == 1 { 1 } else { 1 << 16 });
        }
    }

    #[test]
    fn the_costliest_start_first_and_the_results_keep_their_order() {
        let started = Mutex::new(Vec::new());
        let double = |item: usize| {
            lock(&started).push(item);
            2 * item
        };
        let work = |_: &Job| Ok(costliest_first([3, 9, 1, 5], |&item| item, double));
        assert_eq!(run(1, &Job::default(), || true, work).unwrap(), [6, 18, 2, 10]);
        assert_eq!(*lock(&started), [9, 5, 3, 1]);
    }

    #[test]
    fn items_are_appended_whatever_the_length_of_a_task() {
        for (least, most) in [(1, 1), (1, usize::MAX), (300, usize::MAX)] {
            let mut items = vec![0.to_string()];
            (1..1000)
                .into_par_iter()
                .with_min_len(least)
                .with_max_len(most)
                .map(|n| n.to_string())
                .append_to(&mut items);
            assert_eq!(items, Vec::from_iter((0..1000).map(|n| n.to_string())));
        }
    }
}
