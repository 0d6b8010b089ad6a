//! One tree, grown at the leaf that gains most.

use std::hint::select_unpredictable;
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
    rows: Deal,
    followers: Deal,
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

/// Some rows, cut among the leaves of a tree. Each level is dealt from one copy of them into the other.
struct Deal {
    all: Vec<u32>,
    by_level: [Vec<u32>; 2],
}

impl Deal {
    fn new(all: Vec<u32>) -> Self {
        Self { by_level: [vec![0; all.len()], vec![0; all.len()]], all }
    }

    fn rows(&self, depth: usize, part: &Range<usize>) -> &[u32] {
        let level = if depth == 0 { &self.all } else { &self.by_level[depth % 2] };
        &level[part.clone()]
    }

    /// Deals a leaf's part to its children. Sums are of whole numbers, so the order within them does not matter.
    fn cut(&mut self, depth: usize, part: &Range<usize>, bins: &[u8], split: Split) -> [Range<usize>; 2] {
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

impl Grower {
    /// The trees learn from `rows`, and the `followers` only take their steps.
    pub fn new(growth: Growth, rows: Vec<u32>, followers: Vec<u32>) -> Self {
        Self {
            growth,
            spare_histograms: Vec::new(),
            rows: Deal::new(rows),
            followers: Deal::new(followers),
            gradients: Vec::new(),
        }
    }

    fn histograms_of(&mut self, soil: &Soil, depth: usize, part: &Range<usize>) -> Vec<Histogram> {
        let rows = self.rows.rows(depth, part);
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
    fn children(&mut self, soil: &Soil, parent: &Leaf, first_node: usize) -> [Leaf; 2] {
        let split = parent.split;
        let bins = &soil.features[split.feature].bins;
        let rows = self.rows.cut(parent.depth, &parent.rows, bins, split);
        let followers = self.followers.cut(parent.depth, &parent.followers, bins, split);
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

    /// Grows a tree, and adds its steps to the `logits` of all rows.
    pub fn grow(&mut self, soil: &Soil, logits: &mut [f32]) -> Vec<Node> {
        let rows = 0..self.rows.all.len();
        let histograms = self.histograms_of(soil, 0, &rows);
        let total = histograms[0][..soil.features[0].bin_count()].iter().sum();
        let mut root = Leaf {
            node: 0,
            depth: 0,
            rows,
            followers: 0..self.followers.all.len(),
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
            let mut children = self.children(soil, &parent, nodes.len());
            nodes.extend([Node::leaf(0.0); 2]);
            if parent.depth + 1 < self.growth.depth && leaves.len() + 2 < self.growth.leaves {
                children.sort_by_key(|child| child.rows.len());
                let [smaller, larger] = &mut children;
                smaller.histograms = self.histograms_of(soil, smaller.depth, &smaller.rows);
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
            for rows in
                [self.rows.rows(leaf.depth, &leaf.rows), self.followers.rows(leaf.depth, &leaf.followers)]
            {
                rows.iter().for_each(|&row| logits[row as usize] += step);
            }
            self.spare_histograms.extend(Some(leaf.histograms).filter(|histograms| !histograms.is_empty()));
        }
        nodes
    }
}
