//! Splitting rows into the groups that agree in some columns.

mod grouper;

pub use grouper::Grouper;

use crate::data::Table;
use crate::error::Result;
use crate::runtime::Job;

/// The group of each row, numbered in order of first appearance, and the size of each group.
pub fn partition(table: &Table, job: &Job) -> Result<(Vec<u32>, Vec<i64>)> {
    let mut grouper = Grouper::new(table.columns.len());
    let node = grouper.block(&Vec::from_iter(0..table.columns.len()))?;
    let ids = grouper.intern(table, job)?.swap_remove(node);
    let mut sizes = vec![0; grouper.groups(node)];
    ids.iter().for_each(|&id| sizes[id as usize] += 1);
    Ok((ids, sizes))
}

/// The row numbers by group, and where each group starts. Every id is below `groups`.
pub fn rows_by_group(ids: &[u32], groups: usize) -> (Vec<u32>, Vec<usize>) {
    let mut sizes = vec![0; groups];
    ids.iter().for_each(|&id| sizes[id as usize] += 1);
    crate::data::distribute(&sizes, ids.iter().enumerate().map(|(row, &id)| (id as usize, row as u32)))
}
