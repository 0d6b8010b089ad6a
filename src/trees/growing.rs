//! One tree, grown at the leaf that gains most.
//!
//! A split on a monotone feature puts a bound halfway between its two steps, which no leaf below either crosses.

use std::ops::Range;

use super::binning::BinnedFeature;
use super::bundling::{Bundle, Bundler};
use super::histogram::{build, subtract};
use super::node::Node;
use super::routing::{RowPartition, TakenSplit, find_leaves};
use super::sampling::RowSampler;
use super::splitting::{NodeSplit, Splitter};
use super::sums::{Histogram, NO_SUMS, PackedSums, SumsByByte};
use crate::math::Direction;
use crate::simd::*;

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
    bundler: Bundler,
    by_cell: Vec<SumsByByte>,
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

/// The total of each leaf. Neighbouring rows add to different sums, so that none waits for the last.
fn totals_by_leaf(leaves: &[u8], rows: &[PackedSums]) -> [PackedSums; 256] {
    const WAYS: usize = 8;
    let mut totals = [[0; WAYS]; 256];
    let (whole, rest) = leaves.as_chunks::<WAYS>();
    for (leaves, rows) in whole.iter().zip(rows.as_chunks::<WAYS>().0) {
        (0..WAYS).for_each(|way| totals[usize::from(leaves[way])][way] += rows[way]);
    }
    rest.iter().zip(&rows[WAYS * whole.len()..]).for_each(|(&leaf, row)| totals[usize::from(leaf)][0] += row);
    totals.map(|ways| ways.iter().sum())
}

/// Adds the step of each row's leaf to its score.
fn add_steps(steps: &[f32; 256], leaves: &[u8], scores: &mut [f32]) {
    let ((leaves, last_leaves), (scores, last_scores)) =
        (leaves.as_chunks::<LANES>(), scores.as_chunks_mut());
    vectorised!(simd => for (scores, leaves) in scores.iter_mut().zip(leaves) {
        let steps = f32x16::from_fn(simd, |lane| steps[usize::from(leaves[lane])]);
        (f32x16::load_array_ref(simd, scores) + steps).store_array(scores);
    });
    last_scores.iter_mut().zip(last_leaves).for_each(|(score, &leaf)| *score += steps[usize::from(leaf)]);
}

impl TreeGrower {
    pub fn new(tree: TreeParams) -> Self {
        assert!(tree.leaves <= 128, "a byte numbers the nodes");
        Self {
            tree,
            spare_histograms: Vec::new(),
            bundler: Bundler::default(),
            by_cell: Vec::new(),
            rows: RowPartition::default(),
            gradients: Vec::new(),
            leaves: Vec::new(),
        }
    }

    fn histograms_of(
        &mut self,
        input: &TreeInput,
        bundles: &[Bundle],
        part: &Range<usize>,
    ) -> Vec<Histogram> {
        let rows = self.rows.rows(part);
        let mut histograms = self.spare_histograms.pop().unwrap_or_default();
        histograms.resize(input.features.len(), NO_SUMS);
        self.gradients.clear();
        self.gradients.extend(rows.iter().map(|&row| input.sample.drawn.sums[row as usize]));
        build(&mut histograms, bundles, &mut self.by_cell, rows, &self.gradients);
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
        leaf.split =
            vectorised!(simd => splitter.best_split(simd, &leaf.histograms, input.features, leaf.total));
    }

    /// The children of a leaf, which are the nodes from `first_node` on. They have no histograms yet.
    fn children(&mut self, input: &TreeInput, parent: &OpenLeaf, first_node: usize) -> [OpenLeaf; 2] {
        let split = parent.split;
        let bins = &input.features[split.feature].bins;
        let rows = vectorised!(simd => self.rows.split(simd, &parent.rows, bins, &split));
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
        self.rows.start(input.sample.rows());
        let rows = 0..input.sample.rows().len();
        // Each node sums all the cells, so there should be fewer than its rows.
        let bundles = self.bundler.bundles(input.features, rows.len() / self.tree.leaves);
        let histograms = self.histograms_of(input, &bundles, &rows);
        let total = histograms[0][input.features[0].bin_count() - 1];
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
                smaller.histograms = self.histograms_of(input, &bundles, &smaller.rows);
                subtract(&mut parent.histograms, &smaller.histograms, input.features);
                larger.histograms = parent.histograms;
                children.iter_mut().for_each(|child| self.find_split(input, child));
            } else {
                self.spare_histograms.push(parent.histograms);
            }
            leaves.extend(children);
        }
        self.bundler.take_back(bundles);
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
        add_steps(&steps, &self.leaves, scores);
        nodes
    }
}
