//! Trees laid out for rows that come by column.
//!
//! Every split is worked out for all rows, from the leaves up, with no branch. For small trees that is quicker
//! than walking them.

use std::ops::Range;

use super::forest::Node;
use crate::simd::*;

/// Where a side's steps come from: those of an earlier fork plus 0, or the zeros of slot 0 plus a leaf's step.
#[derive(Clone, Copy, Default)]
struct Source {
    slot: u32,
    step: f32,
}

/// A split, turned so that missing values fail its test: `sign * feature >= threshold`.
#[derive(Clone, Copy)]
struct Fork {
    feature: u32,
    sign: f32,
    threshold: f32,
    passing: Source,
    failing: Source,
}

/// Its forks fill the slots from 1 on.
#[derive(Clone)]
struct Tree {
    forks: Range<usize>,
    root: Source,
}

#[derive(Clone, Default)]
pub(super) struct Forks {
    forks: Vec<Fork>,
    trees: Vec<Tree>,
}

impl Fork {
    fn of(node: Node, left: Source, right: Source) -> Self {
        let Node { feature, value, .. } = node;
        if node.missing_goes_right != 0 {
            return Self { feature, sign: -1.0, threshold: -value, passing: left, failing: right };
        }
        let threshold = if value == f32::INFINITY { f32::NAN } else { value.next_up() };
        Self { feature, sign: 1.0, threshold, passing: right, failing: left }
    }
}

impl Forks {
    pub fn of<'a>(trees: impl Iterator<Item = &'a [Node]>) -> Self {
        let mut all = Self::default();
        for nodes in trees {
            let first = all.forks.len();
            let mut sources = Vec::from_iter(nodes.iter().map(|node| Source { slot: 0, step: node.value }));
            for (place, &node) in nodes.iter().enumerate().rev().filter(|(_, node)| node.left != 0) {
                all.forks.push(Fork::of(node, sources[node.left as usize], sources[node.left as usize + 1]));
                sources[place] = Source { slot: (all.forks.len() - first) as u32, step: 0.0 };
            }
            all.trees.push(Tree { forks: first..all.forks.len(), root: sources[0] });
        }
        all
    }

    /// Adds every tree's step to `sums`. The columns are as many lines of each feature in turn.
    pub fn add_steps(&self, columns: &[Line], sums: &mut [Line]) {
        let tiles = sums.len();
        let slots = 1 + self.trees.iter().map(|tree| tree.forks.len()).max().unwrap_or(0);
        let mut steps = vec![Line::default(); slots * tiles];
        let part = |number: u32| number as usize * tiles..(number as usize + 1) * tiles;
        vectorised!(simd => for tree in &self.trees {
            for (slot, fork) in (1..).zip(&self.forks[tree.forks.clone()]) {
                let (earlier, own) = steps.split_at_mut(slot * tiles);
                let Fork { sign, threshold, passing, failing, .. } = *fork;
                let sides = earlier[part(passing.slot)].iter().zip(&earlier[part(failing.slot)]);
                for ((step, feature), (passed, failed)) in own.iter_mut().zip(&columns[part(fork.feature)]).zip(sides) {
                    let passes = (feature.load(simd) * sign).simd_ge(threshold);
                    step.store(passes.select(passed.load(simd) + passing.step, failed.load(simd) + failing.step));
                }
            }
            for (sum, step) in sums.iter_mut().zip(&steps[part(tree.root.slot)]) {
                sum.store(sum.load(simd) + (step.load(simd) + tree.root.step));
            }
        });
    }
}
