//! One tree, grown at the leaf that gains most.

use std::ops::Range;

use super::Binned;
use super::binning::MISSING;
use super::forest::Node;
use super::histogram::{Histogram, Judge, Packed, Split, Units, build, subtract};
use crate::simd::vectorised;

#[derive(Clone, Copy)]
pub struct Growth {
    pub leaves: usize,
    pub depth: usize,
    pub l2: f32,
    /// The least sum of Hessians in a leaf.
    pub least_hessian: f32,
    /// Multiplies each leaf's step.
    pub rate: f32,
}

impl Growth {
    /// With its sums of Hessians in the unit of these weights, so that scaling them all changes no tree.
    pub(super) fn for_weights(self, weights: &[f32]) -> Self {
        let mean =
            (weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / weights.len() as f64) as f32;
        Self { l2: self.l2 * mean, least_hessian: self.least_hessian * mean, ..self }
    }
}

struct Leaf {
    node: usize,
    depth: usize,
    /// Its part of the rows that the tree learns from, and of those that only follow.
    rows: Range<usize>,
    followers: Range<usize>,
    total: Packed,
    histograms: Vec<Histogram>,
    split: Split,
}

/// Grows trees one after another, with the same working memory.
pub(super) struct Grower {
    growth: Growth,
    spare_histograms: Vec<Vec<Histogram>>,
    scratch: Vec<u32>,
    /// Those of one node's rows, side by side.
    gradients: Vec<Packed>,
}

/// What a tree is grown from.
pub(super) struct Soil<'a> {
    pub features: &'a [&'a Binned],
    /// The number that each of them has among all the features.
    pub numbers: &'a [usize],
    pub gradients: &'a [Packed],
    pub units: Units,
}

/// Moves the rows that go left to the front, in order, and returns how many they are.
fn partition(rows: &mut [u32], bins: &[u8], split: Split, scratch: &mut [u32]) -> usize {
    // Shifted down by one, the missing bin wraps around to the far right.
    let shift = if split.missing_goes_left { MISSING } else { 1 };
    let mut left = 0;
    let mut right = 0;
    for place in 0..rows.len() {
        let row = rows[place];
        let goes_left = bins[row as usize].wrapping_sub(shift) <= split.bin - shift;
        rows[left] = row;
        scratch[right] = row;
        left += usize::from(goes_left);
        right += usize::from(!goes_left);
    }
    rows[left..].copy_from_slice(&scratch[..right]);
    left
}

impl Grower {
    pub fn new(growth: Growth, rows: usize) -> Self {
        Self { growth, spare_histograms: Vec::new(), scratch: vec![0; rows], gradients: Vec::new() }
    }

    fn histograms_of(&mut self, soil: &Soil, rows: &[u32]) -> Vec<Histogram> {
        let mut histograms = self.spare_histograms.pop().unwrap_or_default();
        histograms.resize(soil.features.len(), [0; 256]);
        self.gradients.clear();
        self.gradients.extend(rows.iter().map(|&row| soil.gradients[row as usize]));
        build(&mut histograms, soil.features, rows, &self.gradients);
        histograms
    }

    fn find_split(&self, soil: &Soil, leaf: &mut Leaf) {
        let judge = Judge { units: soil.units, l2: self.growth.l2, least_hessian: self.growth.least_hessian };
        leaf.split = vectorised!(_ => judge.best_split(&leaf.histograms, soil.features, leaf.total));
    }

    /// The children of a leaf, which are the nodes from `first_node` on. They have no histograms yet.
    fn children(
        &mut self,
        soil: &Soil,
        parent: &Leaf,
        first_node: usize,
        rows: &mut [u32],
        followers: &mut [u32],
    ) -> [Leaf; 2] {
        let split = parent.split;
        let bins = &soil.features[split.feature].bins;
        let mut cut = |all: &mut [u32], part: &Range<usize>| {
            let middle = part.start + partition(&mut all[part.clone()], bins, split, &mut self.scratch);
            [part.start..middle, middle..part.end]
        };
        let rows = cut(rows, &parent.rows);
        let followers = cut(followers, &parent.followers);
        let totals = [split.left, parent.total - split.left];
        [0, 1].map(|side| Leaf {
            node: first_node + side,
            depth: parent.depth + 1,
            rows: rows[side].clone(),
            followers: followers[side].clone(),
            total: totals[side],
            histograms: Vec::new(),
            split: Split::default(),
        })
    }

    /// Grows a tree on `rows`, and adds its steps to the `logits` of those and of the `followers`.
    pub fn grow(
        &mut self,
        soil: &Soil,
        rows: &mut [u32],
        followers: &mut [u32],
        logits: &mut [f32],
    ) -> Vec<Node> {
        let histograms = self.histograms_of(soil, rows);
        let total = histograms[0][..soil.features[0].bin_count()].iter().sum();
        let mut root = Leaf {
            node: 0,
            depth: 0,
            rows: 0..rows.len(),
            followers: 0..followers.len(),
            total,
            histograms,
            split: Split::default(),
        };
        self.find_split(soil, &mut root);
        let mut leaves = vec![root];
        let mut nodes = vec![Node::leaf(0.0)];
        while leaves.len() < self.growth.leaves {
            let best =
                (0..leaves.len()).max_by(|&a, &b| leaves[a].split.gain.total_cmp(&leaves[b].split.gain));
            let Some(best) = best.filter(|&best| leaves[best].split.gain > 0.0) else { break };
            let mut parent = leaves.swap_remove(best);
            let Split { feature, bin, missing_goes_left, .. } = parent.split;
            let threshold = soil.features[feature].upper_edge(bin);
            nodes[parent.node] =
                Node::split(soil.numbers[feature], threshold, missing_goes_left, nodes.len());
            let mut children = self.children(soil, &parent, nodes.len(), rows, followers);
            nodes.extend([Node::leaf(0.0); 2]);
            if parent.depth + 1 < self.growth.depth && leaves.len() + 2 < self.growth.leaves {
                children.sort_by_key(|child| child.rows.len());
                let [smaller, larger] = &mut children;
                smaller.histograms = self.histograms_of(soil, &rows[smaller.rows.clone()]);
                subtract(&mut parent.histograms, &smaller.histograms, soil.features);
                larger.histograms = parent.histograms;
                children.iter_mut().for_each(|child| self.find_split(soil, child));
            } else {
                self.spare_histograms.push(parent.histograms);
            }
            leaves.extend(children);
        }
        for leaf in leaves {
            let sums = soil.units.unpack(leaf.total);
            let step =
                -self.growth.rate * sums.gradient / (sums.hessian + self.growth.l2).max(f32::MIN_POSITIVE);
            nodes[leaf.node] = Node::leaf(step);
            for &row in rows[leaf.rows].iter().chain(&followers[leaf.followers]) {
                logits[row as usize] += step;
            }
            self.spare_histograms.extend(Some(leaf.histograms).filter(|histograms| !histograms.is_empty()));
        }
        nodes
    }
}
