//! Trees laid out for rows that come by column.
//!
//! Every split is worked out for all rows, from the leaves up, with no branch. For small trees that is quicker
//! than walking them.

use std::ops::Range;

use super::node::Node;
use crate::simd::*;

/// A child's result for each row is `slot` plus `step`. For a split that is its slot plus 0; for a leaf, slot 0,
/// which holds zeros, plus its step.
#[derive(Clone, Copy, Default)]
struct FlatChild {
    slot: u32,
    step: f32,
}

/// A split, turned so that missing values fail its test: `sign * feature >= threshold`.
#[derive(Clone, Copy)]
struct FlatSplit {
    feature: u32,
    sign: f32,
    threshold: f32,
    passing: FlatChild,
    failing: FlatChild,
}

/// Its splits fill the slots from 1 on.
#[derive(Clone)]
struct FlatTree {
    splits: Range<usize>,
    root: FlatChild,
}

#[derive(Clone, Default)]
pub(super) struct BranchlessForest {
    splits: Vec<FlatSplit>,
    trees: Vec<FlatTree>,
}

impl FlatSplit {
    fn of(node: Node, left: FlatChild, right: FlatChild) -> Self {
        let Node { feature, value, .. } = node;
        if node.missing_goes_right != 0 {
            return Self { feature, sign: -1.0, threshold: -value, passing: left, failing: right };
        }
        let threshold = if value == f32::INFINITY { f32::NAN } else { value.next_up() };
        Self { feature, sign: 1.0, threshold, passing: right, failing: left }
    }
}

impl BranchlessForest {
    pub fn of<'a>(trees: impl Iterator<Item = &'a [Node]>) -> Self {
        let mut all = Self::default();
        for nodes in trees {
            let first = all.splits.len();
            let mut children =
                Vec::from_iter(nodes.iter().map(|node| FlatChild { slot: 0, step: node.value }));
            for (place, &node) in nodes.iter().enumerate().rev().filter(|(_, node)| !node.is_leaf()) {
                all.splits.push(FlatSplit::of(
                    node,
                    children[node.left as usize],
                    children[node.left as usize + 1],
                ));
                children[place] = FlatChild { slot: (all.splits.len() - first) as u32, step: 0.0 };
            }
            all.trees.push(FlatTree { splits: first..all.splits.len(), root: children[0] });
        }
        all
    }

    /// Adds every tree's step to `sums`. The columns are as many lines of each feature in turn.
    pub fn add_steps(&self, columns: &[Line], sums: &mut [Line]) {
        let vectors = sums.len();
        let slots = 1 + self.trees.iter().map(|tree| tree.splits.len()).max().unwrap_or(0);
        let mut steps = vec![Line::default(); slots * vectors];
        let part = |number: u32| number as usize * vectors..(number as usize + 1) * vectors;
        vectorised!(simd => for tree in &self.trees {
            for (slot, split) in (1..).zip(&self.splits[tree.splits.clone()]) {
                let (earlier, own) = steps.split_at_mut(slot * vectors);
                let FlatSplit { sign, threshold, passing, failing, .. } = *split;
                let sides = earlier[part(passing.slot)].iter().zip(&earlier[part(failing.slot)]);
                for ((step, feature), (passed, failed)) in own.iter_mut().zip(&columns[part(split.feature)]).zip(sides) {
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
