//! Splitting work into parallel tasks whose results do not depend on the thread count.

use std::ops::Range;

use rayon::iter::IndexedParallelIterator;
use rayon::iter::plumbing::{Producer, ProducerCallback};

use crate::error::Result;

/// `rows` cut into pieces of `size`. Fixed cuts keep results the same on any thread count.
pub fn spans(rows: Range<usize>, size: usize) -> Vec<Range<usize>> {
    rows.clone().step_by(size).map(|start| start..rows.end.min(start + size)).collect()
}

/// `items` cut into consecutive pieces of the given lengths.
pub fn split_mut<T>(mut items: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    let cut = |length| items.split_off_mut(..length).expect("the lengths fit the slice");
    lengths.into_iter().map(cut).collect()
}

/// Runs each item as a task and collects them in order. A failure gives the earliest item's error.
///
/// Prefer it to rayon's `collect`, which compiles rayon's scheduler twice over for each caller.
pub fn in_order<T: Send>(results: impl IndexedParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut slots = Vec::new();
    slots.resize_with(results.len(), || None);
    results.with_producer(Unfilled(&mut slots));
    slots.into_iter().map(|slot| slot.expect("each task fills its slot")).collect()
}

/// The slots for the items of a parallel iterator.
struct Unfilled<'a, T>(&'a mut [Option<T>]);

impl<T: Send> ProducerCallback<T> for Unfilled<'_, T> {
    type Output = ();

    fn callback<P: Producer<Item = T>>(self, items: P) {
        let half = self.0.len() / 2;
        if half < items.min_len().max(1) {
            return self.0.iter_mut().zip(items.into_iter()).for_each(|(slot, item)| *slot = Some(item));
        }
        let (left_slots, right_slots) = self.0.split_at_mut(half);
        let (left, right) = items.split_at(half);
        join(
            Box::new(|| Unfilled(left_slots).callback(left)),
            Box::new(|| Unfilled(right_slots).callback(right)),
        );
    }
}

/// Not generic, so that it is compiled once.
fn join(left: Box<dyn FnOnce() + Send + '_>, right: Box<dyn FnOnce() + Send + '_>) {
    rayon::join(left, right);
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;
    use crate::error::invalid;

    #[test]
    fn results_keep_their_order_and_the_earliest_error_wins() {
        let below_50 = |item| if item < 50 { Ok(item) } else { Err(invalid!("{item}")) };
        let collected = |count: usize| in_order((0..count).into_par_iter().map(below_50));
        for count in [0, 1, 7, 50] {
            assert_eq!(collected(count).unwrap(), Vec::from_iter(0..count));
        }
        assert_eq!(collected(99).unwrap_err().to_string(), "50");
    }
}
