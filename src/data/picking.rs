//! The items of a list at some rows.

use rayon::prelude::*;

use super::TASK_ROWS;
use crate::runtime::Tasks;

/// The list is empty if no row has any.
pub fn picked<T: Copy>(all: &[T], rows: &[u32]) -> Vec<T> {
    if all.is_empty() { Vec::new() } else { rows.iter().map(|&row| all[row as usize]).collect() }
}

/// On all threads, from a list that has an item for every row.
pub fn picked_in_parallel<T: Copy + Send + Sync>(all: &[T], rows: &[u32]) -> Vec<T> {
    rows.par_iter().with_min_len(TASK_ROWS).map(move |&row| all[row as usize]).collect_vec()
}
