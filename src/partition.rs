//! Splitting rows into the groups that agree in some columns, exactly and for many blocks at once.
//!
//! The blocks form a tree of nodes. A leaf numbers the values of one column; any other node numbers
//! the pairs of two earlier nodes' ids. So a column or a shared prefix is encoded only once.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;

use crate::archive::{Archive, Parts, sound};
use crate::data::{Interner, Key, Table, Vocabulary};
use crate::error::{Result, ensure};
use crate::runtime::{Job, Tasks, in_order, spans};

/// The rows or groups of one task.
const CHUNK: usize = 1 << 14;

#[derive(Clone)]
struct PairNode {
    left: usize,
    right: usize,
    depth: usize,
    interner: Interner,
}

#[derive(Clone)]
pub struct Grouper {
    pub columns: Vec<Vocabulary>,
    pairs: Vec<PairNode>,
    nodes: HashMap<(usize, usize), usize>,
}

#[inline(always)]
fn joined(left: u32, right: u32) -> Key {
    u64::from(left) << 32 | u64::from(right)
}

fn all_joined(left: &[u32], right: &[u32]) -> Vec<Key> {
    left.iter().zip(right).map(|(&left, &right)| joined(left, right)).collect()
}

fn halves(key: &Key) -> (usize, usize) {
    ((key >> 32) as usize, *key as u32 as usize)
}

impl Grouper {
    pub fn new(columns: usize) -> Self {
        Self { columns: vec![Vocabulary::default(); columns], pairs: Vec::new(), nodes: HashMap::new() }
    }

    /// The node of a block of columns.
    pub fn block(&mut self, columns: &[usize]) -> Result<usize> {
        let known = columns.iter().all(|&column| column < self.columns.len());
        ensure!(known && !columns.is_empty(), "a block must name one or more of the columns");
        Ok(columns[1..].iter().fold(columns[0], |prefix, &column| self.pair(prefix, column)))
    }

    /// The node whose groups agree in both of two nodes.
    pub fn pair(&mut self, left: usize, right: usize) -> usize {
        let depth_of =
            |node: usize| node.checked_sub(self.columns.len()).map_or(0, |pair| self.pairs[pair].depth);
        let depth = 1 + depth_of(left).max(depth_of(right));
        let next = self.node_count();
        *self.nodes.entry((left, right)).or_insert_with(|| {
            self.pairs.push(PairNode { left, right, depth, interner: Interner::default() });
            next
        })
    }

    pub fn node_count(&self) -> usize {
        self.columns.len() + self.pairs.len()
    }

    fn keys(&self, node: usize) -> &[Key] {
        match node.checked_sub(self.columns.len()) {
            None => self.columns[node].keys(),
            Some(pair) => self.pairs[pair].interner.keys(),
        }
    }

    pub fn groups(&self, node: usize) -> usize {
        self.keys(node).len()
    }

    /// For the groups of a pair node from `first` on, their groups in its left and right nodes.
    pub fn parents(&self, node: usize, first: usize) -> impl Iterator<Item = (usize, usize)> {
        self.keys(node)[first..].iter().map(halves)
    }

    /// Numbers the rows, and returns their ids by node. The nodes of one depth are numbered side by side.
    pub fn intern(&mut self, table: &Table, job: &Job) -> Result<Vec<Vec<u32>>> {
        table.expect_columns(self.columns.len())?;
        let rows = table.rows;
        let leaves = self.columns.len();
        let columns = self.columns.par_iter_mut().zip(&table.columns).with_max_len(1);
        let mut ids = in_order(columns.map(|(vocabulary, column)| vocabulary.intern(column, 0..rows, job)))?;
        ids.resize(self.node_count(), Vec::new());
        for depth in 1..=self.pairs.iter().map(|pair| pair.depth).max().unwrap_or(0) {
            let level: Vec<_> =
                self.pairs.iter_mut().zip(leaves..).filter(|(pair, _)| pair.depth == depth).collect();
            let numbered = in_order(level.into_par_iter().with_max_len(1).map(|(pair, node)| {
                job.check()?;
                let left = &ids[pair.left];
                let right = &ids[pair.right];
                let keys = |part: Range<usize>| Ok(all_joined(&left[part.clone()], &right[part]));
                Ok((node, pair.interner.intern(rows, job, keys)?))
            }))?;
            numbered.into_iter().for_each(|(node, numbers)| ids[node] = numbers);
        }
        Ok(ids)
    }

    /// The id of each row in the first `nodes` nodes, or `UNSEEN`, which no known pair holds.
    pub fn find(&self, table: &Table, nodes: usize, job: &Job) -> Result<Vec<Vec<u32>>> {
        table.expect_columns(self.columns.len())?;
        let columns = self.columns.par_iter().zip(&table.columns);
        let mut ids = in_order(columns.map(|(vocabulary, column)| vocabulary.find_all(column, job)))?;
        for pair in &self.pairs[..nodes - self.columns.len()] {
            job.check()?;
            let mut found = vec![0; table.rows];
            let parents = ids[pair.left].par_chunks(CHUNK).zip(ids[pair.right].par_chunks(CHUNK));
            found.par_chunks_mut(CHUNK).zip(parents).run_each(|(found, (left, right))| {
                found.copy_from_slice(&pair.interner.find_each(&all_joined(left, right)));
            });
            ids.push(found);
        }
        Ok(ids)
    }

    /// Extends one row's ids in the columns to its ids in the first `nodes` nodes.
    pub fn find_one(&self, ids: &mut Vec<u32>, nodes: usize) {
        for pair in &self.pairs[..nodes - self.columns.len()] {
            ids.push(pair.interner.finder()(joined(ids[pair.left], ids[pair.right])));
        }
    }

    /// Takes in the groups of a grouper that has all its nodes, given where its columns are there. Returns where
    /// each node is there, and by node the ids here of their groups.
    pub fn merge(
        &mut self,
        other: &Self,
        mut theirs: Vec<usize>,
        job: &Job,
    ) -> Result<(Vec<usize>, Vec<Vec<u32>>)> {
        let columns = self.columns.par_iter_mut().zip(&theirs);
        let mut ids = in_order(columns.map(|(ours, &column)| ours.absorb(&other.columns[column], job)))?;
        for pair in &mut self.pairs {
            let node = other.nodes[&(theirs[pair.left], theirs[pair.right])];
            let keys = other.keys(node);
            let renumber =
                |(left, right): (usize, usize)| joined(ids[pair.left][left], ids[pair.right][right]);
            let renumbered = |part: Range<usize>| Ok(keys[part].iter().map(halves).map(renumber).collect());
            let numbers = pair.interner.intern(keys.len(), job, renumbered)?;
            ids.push(numbers);
            theirs.push(node);
        }
        Ok((theirs, ids))
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        for (node, vocabulary) in self.columns.iter().enumerate() {
            vocabulary.save(parts, &format!("node.{node}"));
        }
        for (pair, node) in self.pairs.iter().zip(self.columns.len()..) {
            pair.interner.save(parts, &format!("node.{node}"));
        }
    }

    /// Fills the nodes of a new grouper.
    pub fn load(&mut self, archive: &Archive) -> Result<()> {
        for node in 0..self.node_count() {
            let name = format!("node.{node}");
            let Some(index) = node.checked_sub(self.columns.len()) else {
                self.columns[node] = Vocabulary::load(archive, &name)?;
                continue;
            };
            let interner = Interner::load(archive, &name)?;
            let [lefts, rights] =
                [self.pairs[index].left, self.pairs[index].right].map(|node| self.groups(node));
            let is_known = |(left, right): (usize, usize)| left < lefts && right < rights;
            let within = |part: Range<usize>| interner.keys()[part].iter().map(halves).all(is_known);
            sound(&name, spans(0..interner.keys().len(), CHUNK).into_par_iter().all_hold(within))?;
            self.pairs[index].interner = interner;
        }
        Ok(())
    }
}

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
