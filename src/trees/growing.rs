//! One tree, grown at the leaf that gains most.
//!
//! A split on a monotone feature puts a bound halfway between its two steps, which no leaf below either crosses.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::binning::{BinnedFeature, MISSING};
use super::histogram::{FixedPoint, Histogram, NodeSplit, PackedSums, Splitter, build, subtract};
use super::node::Node;
use crate::math::Direction;
use crate::simd::vectorised;

#[derive(Clone, Copy)]
pub struct TreeParams {
    /// The most leaves, and the greatest depth.
    pub leaves: usize,
    pub depth: usize,
    /// Added to a leaf's sum of Hessians, which shrinks the steps of small leaves.
    pub l2: f32,
    /// The least sum of Hessians in a leaf.
    pub least_hessian: f32,
    /// Multiplies each leaf's step.
    pub rate: f32,
}

impl TreeParams {
    /// With its sums of Hessians in the unit of these weights, so that scaling them all changes no tree.
    pub(super) fn for_weights(self, weights: &[f32]) -> Self {
        let mean =
            (weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / weights.len() as f64) as f32;
        Self { l2: self.l2 * mean, least_hessian: self.least_hessian * mean, ..self }
    }
}

/// A leaf that may yet be split.
struct OpenLeaf {
    node: usize,
    depth: usize,
    /// Its part of the training rows, and of the held-out ones.
    rows: Range<usize>,
    held_rows: Range<usize>,
    total: PackedSums,
    /// The least and the greatest step.
    bounds: [f32; 2],
    histograms: Vec<Histogram>,
    split: NodeSplit,
}

/// Grows trees one after another, with the same working memory.
pub(super) struct TreeGrower {
    tree: TreeParams,
    spare_histograms: Vec<Vec<Histogram>>,
    rows: RowPartition,
    held_rows: RowPartition,
    /// Those of one node's rows, side by side.
    gradients: Vec<PackedSums>,
}

/// What a tree is grown from.
pub(super) struct TreeInput<'a> {
    pub features: &'a [&'a BinnedFeature],
    /// The number that each of them has among all the features.
    pub numbers: &'a [usize],
    pub gradients: &'a [PackedSums],
    pub units: FixedPoint,
}

/// Some rows, ordered so that each leaf's lie together. A split moves them from one buffer to the other, so
/// even depths use the first and odd depths the second.
struct RowPartition {
    all: Vec<u32>,
    by_level: [Vec<u32>; 2],
}

impl RowPartition {
    fn new(all: Vec<u32>) -> Self {
        Self { by_level: [vec![0; all.len()], vec![0; all.len()]], all }
    }

    fn rows(&self, depth: usize, part: &Range<usize>) -> &[u32] {
        let level = if depth == 0 { &self.all } else { &self.by_level[depth % 2] };
        &level[part.clone()]
    }

    /// Divides a leaf's rows between its children. Sums are of whole numbers, so the order within them does not matter.
    fn split(
        &mut self,
        depth: usize,
        part: &Range<usize>,
        bins: &[u8],
        split: NodeSplit,
    ) -> [Range<usize>; 2] {
        let [even, odd] = &mut self.by_level;
        let (from, to) = match depth {
            0 => (&self.all, odd),
            _ if depth % 2 == 1 => (&*odd, even),
            _ => (&*even, odd),
        };
        let to = &mut to[part.clone()];
        // Shifted down by one, the missing bin wraps around to the far right.
        let shift = if split.missing_goes_left { MISSING } else { 1 };
        let mut left = 0;
        for (still_to_come, &row) in (0..to.len()).rev().zip(&from[part.clone()]) {
            let goes_left = bins[row as usize].wrapping_sub(shift) <= split.bin - shift;
            to[left + select_unpredictable(goes_left, 0, still_to_come)] = row;
            left += usize::from(goes_left);
        }
        [part.start..part.start + left, part.start + left..part.end]
    }
}

impl TreeGrower {
    /// The trees learn from `rows`, and only score the `held_rows`.
    pub fn new(tree: TreeParams, rows: Vec<u32>, held_rows: Vec<u32>) -> Self {
        Self {
            tree,
            spare_histograms: Vec::new(),
            rows: RowPartition::new(rows),
            held_rows: RowPartition::new(held_rows),
            gradients: Vec::new(),
        }
    }

    fn histograms_of(&mut self, input: &TreeInput, depth: usize, part: &Range<usize>) -> Vec<Histogram> {
        let rows = self.rows.rows(depth, part);
        let mut histograms = self.spare_histograms.pop().unwrap_or_default();
        histograms.resize(input.features.len(), [0; 256]);
        self.gradients.clear();
        self.gradients.extend(rows.iter().map(|&row| input.gradients[row as usize]));
        build(&mut histograms, input.features, rows, &self.gradients);
        histograms
    }

    fn splitter(&self, input: &TreeInput) -> Splitter {
        Splitter { units: input.units, l2: self.tree.l2, least_hessian: self.tree.least_hessian }
    }

    fn step(&self, input: &TreeInput, total: PackedSums, [least, greatest]: [f32; 2]) -> f32 {
        self.splitter(input).step(total).max(least).min(greatest)
    }

    fn find_split(&self, input: &TreeInput, leaf: &mut OpenLeaf) {
        let splitter = self.splitter(input);
        leaf.split = vectorised!(_ => splitter.best_split(&leaf.histograms, input.features, leaf.total));
    }

    /// The children of a leaf, which are the nodes from `first_node` on. They have no histograms yet.
    fn children(&mut self, input: &TreeInput, parent: &OpenLeaf, first_node: usize) -> [OpenLeaf; 2] {
        let split = parent.split;
        let bins = &input.features[split.feature].bins;
        let rows = self.rows.split(parent.depth, &parent.rows, bins, split);
        let held_rows = self.held_rows.split(parent.depth, &parent.held_rows, bins, split);
        let totals = [split.left, parent.total - split.left];
        let [left, right] = totals.map(|total| self.step(input, total, parent.bounds));
        let [below, above] =
            [[parent.bounds[0], left.midpoint(right)], [left.midpoint(right), parent.bounds[1]]];
        let bounds = match input.features[split.feature].direction {
            Direction::Any => [parent.bounds; 2],
            Direction::Rising => [below, above],
            Direction::Falling => [above, below],
        };
        [0, 1].map(|side| OpenLeaf {
            node: first_node + side,
            depth: parent.depth + 1,
            rows: rows[side].clone(),
            held_rows: held_rows[side].clone(),
            total: totals[side],
            bounds: bounds[side],
            histograms: Vec::new(),
            split: NodeSplit::default(),
        })
    }

    /// Grows a tree, and adds its steps to the `scores` of all rows.
    pub fn grow(&mut self, input: &TreeInput, scores: &mut [f32]) -> Vec<Node> {
        let rows = 0..self.rows.all.len();
        let histograms = self.histograms_of(input, 0, &rows);
        let total = histograms[0][..input.features[0].bin_count()].iter().sum();
        let mut root = OpenLeaf {
            node: 0,
            depth: 0,
            rows,
            held_rows: 0..self.held_rows.all.len(),
            total,
            bounds: [f32::NEG_INFINITY, f32::INFINITY],
            histograms,
            split: NodeSplit::default(),
        };
        self.find_split(input, &mut root);
        let mut leaves = vec![root];
        let mut nodes = vec![Node::leaf(0.0)];
        while leaves.len() < self.tree.leaves {
            let best =
                (0..leaves.len()).max_by(|&a, &b| leaves[a].split.gain.total_cmp(&leaves[b].split.gain));
            let Some(best) = best.filter(|&best| leaves[best].split.gain > 0.0) else { break };
            let mut parent = leaves.swap_remove(best);
            let NodeSplit { feature, bin, missing_goes_left, .. } = parent.split;
            let threshold = input.features[feature].upper_edge(bin);
            nodes[parent.node] =
                Node::split(input.numbers[feature], threshold, missing_goes_left, nodes.len());
            let mut children = self.children(input, &parent, nodes.len());
            nodes.extend([Node::leaf(0.0); 2]);
            if parent.depth + 1 < self.tree.depth && leaves.len() + 2 < self.tree.leaves {
                children.sort_by_key(|child| child.rows.len());
                let [smaller, larger] = &mut children;
                smaller.histograms = self.histograms_of(input, smaller.depth, &smaller.rows);
                subtract(&mut parent.histograms, &smaller.histograms, input.features);
                larger.histograms = parent.histograms;
                children.iter_mut().for_each(|child| self.find_split(input, child));
            } else {
                self.spare_histograms.push(parent.histograms);
            }
            leaves.extend(children);
        }
        for leaf in leaves {
            let step = self.tree.rate * self.step(input, leaf.total, leaf.bounds);
            nodes[leaf.node] = Node::leaf(step);
            for rows in
                [self.rows.rows(leaf.depth, &leaf.rows), self.held_rows.rows(leaf.depth, &leaf.held_rows)]
            {
                rows.iter().for_each(|&row| scores[row as usize] += step);
            }
            self.spare_histograms.extend(Some(leaf.histograms).filter(|histograms| !histograms.is_empty()));
        }
        nodes
    }
}
