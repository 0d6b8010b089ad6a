//! One tree, grown at the leaf that gains most.
//!
//! A split on a monotone feature puts a bound halfway between its two steps, which no leaf below either crosses.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::binning::{BinnedFeature, MISSING};
use super::histogram::{Histogram, NodeSplit, PackedSums, Splitter, build, subtract};
use super::node::Node;
use super::sampling::RowSampler;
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
    /// Its part of the tree's rows.
    rows: Range<usize>,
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
    /// Those of one node's rows, side by side.
    gradients: Vec<PackedSums>,
    /// Each row's.
    leaves: Vec<u8>,
}

/// What a tree is grown from.
pub(super) struct TreeInput<'a> {
    pub features: &'a [&'a BinnedFeature],
    /// The number that each of them has among all the features.
    pub numbers: &'a [usize],
    pub sample: &'a RowSampler,
}

/// Some rows, ordered so that each leaf's lie together. A split moves them from one buffer to the other, so
/// even depths use the first and odd depths the second.
#[derive(Default)]
struct RowPartition {
    by_level: [Vec<u32>; 2],
}

/// A split that was taken, by its node and the first of its two children.
struct TakenSplit {
    node: u8,
    left: u8,
    split: NodeSplit,
}

/// Shifted down by one, the missing bin wraps around to the far right.
#[inline(always)]
fn goes_left(split: &NodeSplit, bin: u8) -> bool {
    let shift = if split.missing_goes_left { MISSING } else { 1 };
    bin.wrapping_sub(shift) <= split.bin - shift
}

/// Sets each row's leaf. A whole vector of rows goes through each split at once.
fn find_leaves(features: &[&BinnedFeature], splits: &[TakenSplit], leaves: &mut [u8]) {
    const ROWS: usize = 2048;
    vectorised!(_ => for (chunk, nodes) in leaves.chunks_mut(ROWS).enumerate() {
        nodes.fill(0);
        for &TakenSplit { node: parent, left, split } in splits {
            for (node, &bin) in nodes.iter_mut().zip(&features[split.feature].bins[chunk * ROWS..]) {
                let child = left + u8::from(!goes_left(&split, bin));
                // Children come after their parent, so the later node is the right one.
                *node = (*node).max(child * u8::from(*node == parent));
            }
        }
    });
}

/// The total of each leaf. Neighbouring rows add to different sums, so that none waits for the last.
fn totals_by_leaf(leaves: &[u8], rows: &[PackedSums]) -> [PackedSums; 256] {
    const WAYS: usize = 4;
    let mut totals = [[0; WAYS]; 256];
    let (whole, rest) = leaves.as_chunks::<WAYS>();
    for (leaves, rows) in whole.iter().zip(rows.as_chunks::<WAYS>().0) {
        (0..WAYS).for_each(|way| totals[usize::from(leaves[way])][way] += rows[way]);
    }
    rest.iter().zip(&rows[WAYS * whole.len()..]).for_each(|(&leaf, row)| totals[usize::from(leaf)][0] += row);
    totals.map(|ways| ways.iter().sum())
}

impl RowPartition {
    fn start(&mut self, rows: &[u32]) {
        self.by_level.iter_mut().for_each(|level| level.resize(rows.len(), 0));
        self.by_level[0].copy_from_slice(rows);
    }

    fn rows(&self, depth: usize, part: &Range<usize>) -> &[u32] {
        &self.by_level[depth % 2][part.clone()]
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
        let (from, to) = if depth.is_multiple_of(2) { (&*even, odd) } else { (&*odd, even) };
        let to = &mut to[part.clone()];
        let mut left = 0;
        for (still_to_come, &row) in (0..to.len()).rev().zip(&from[part.clone()]) {
            let goes_left = goes_left(&split, bins[row as usize]);
            to[left + select_unpredictable(goes_left, 0, still_to_come)] = row;
            left += usize::from(goes_left);
        }
        [part.start..part.start + left, part.start + left..part.end]
    }
}

impl TreeGrower {
    pub fn new(tree: TreeParams) -> Self {
        assert!(tree.leaves <= 128, "a byte numbers the nodes");
        Self {
            tree,
            spare_histograms: Vec::new(),
            rows: RowPartition::default(),
            gradients: Vec::new(),
            leaves: Vec::new(),
        }
    }

    fn histograms_of(&mut self, input: &TreeInput, depth: usize, part: &Range<usize>) -> Vec<Histogram> {
        let rows = self.rows.rows(depth, part);
        let mut histograms = self.spare_histograms.pop().unwrap_or_default();
        histograms.resize(input.features.len(), [0; 256]);
        self.gradients.clear();
        self.gradients.extend(rows.iter().map(|&row| input.sample.drawn.sums[row as usize]));
        build(&mut histograms, input.features, rows, &self.gradients);
        histograms
    }

    fn splitter(&self, input: &TreeInput) -> Splitter {
        Splitter { units: input.sample.drawn.units, l2: self.tree.l2, least_hessian: self.tree.least_hessian }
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
            total: totals[side],
            bounds: bounds[side],
            histograms: Vec::new(),
            split: NodeSplit::default(),
        })
    }

    /// Grows a tree, and adds its steps to the `scores` of all rows.
    pub fn grow(&mut self, input: &TreeInput, scores: &mut [f32]) -> Vec<Node> {
        self.rows.start(&input.sample.rows);
        let rows = 0..input.sample.rows.len();
        let histograms = self.histograms_of(input, 0, &rows);
        let total = histograms[0][..input.features[0].bin_count()].iter().sum();
        let mut root = OpenLeaf {
            node: 0,
            depth: 0,
            rows,
            total,
            bounds: [f32::NEG_INFINITY, f32::INFINITY],
            histograms,
            split: NodeSplit::default(),
        };
        self.find_split(input, &mut root);
        let mut leaves = vec![root];
        let mut nodes = vec![Node::leaf(0.0)];
        let mut splits = Vec::new();
        while leaves.len() < self.tree.leaves {
            let best =
                (0..leaves.len()).max_by(|&a, &b| leaves[a].split.gain.total_cmp(&leaves[b].split.gain));
            let Some(best) = best.filter(|&best| leaves[best].split.gain > 0.0) else { break };
            let mut parent = leaves.swap_remove(best);
            let NodeSplit { feature, bin, missing_goes_left, .. } = parent.split;
            let threshold = input.features[feature].upper_edge(bin);
            nodes[parent.node] =
                Node::split(input.numbers[feature], threshold, missing_goes_left, nodes.len());
            splits.push(TakenSplit { node: parent.node as u8, left: nodes.len() as u8, split: parent.split });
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
        self.leaves.resize(scores.len(), 0);
        find_leaves(input.features, &splits, &mut self.leaves);
        let totals = totals_by_leaf(&self.leaves, &input.sample.whole.sums);
        let of_all_rows = Splitter { units: input.sample.whole.units, ..self.splitter(input) };
        let mut steps = [0.0; 256];
        for leaf in leaves {
            let [least, greatest] = leaf.bounds;
            steps[leaf.node] = self.tree.rate * of_all_rows.step(totals[leaf.node]).max(least).min(greatest);
            nodes[leaf.node] = Node::leaf(steps[leaf.node]);
            self.spare_histograms.extend(Some(leaf.histograms).filter(|histograms| !histograms.is_empty()));
        }
        scores.iter_mut().zip(&self.leaves).for_each(|(score, &leaf)| *score += steps[usize::from(leaf)]);
        nodes
    }
}
