//! Fitted trees as flat arrays, which score many rows at a time.

use std::sync::OnceLock;

use super::branchless::BranchlessForest;
use super::node::Node;
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::simd::*;

/// Rows that are turned into columns at a time: few enough for a tree's partial results to stay in the cache.
const TRANSPOSED_ROWS: usize = 8 * LANES;

#[derive(Clone, Default)]
pub struct Forest {
    nodes: Vec<Node>,
    /// Where each tree's nodes end.
    ends: Vec<u32>,
    /// Laid out on first use.
    branchless: OnceLock<BranchlessForest>,
}

impl Forest {
    pub(super) fn push(&mut self, tree: &[Node]) {
        self.branchless.take();
        self.nodes.extend(tree);
        self.ends.push(self.nodes.len() as u32);
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn truncate(&mut self, trees: usize) {
        self.branchless.take();
        self.ends.truncate(trees);
        self.nodes.truncate(self.ends.last().map_or(0, |&end| end as usize));
    }

    fn trees(&self) -> impl Iterator<Item = &[Node]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.nodes[start as usize..end as usize])
    }

    /// Takes in another forest's trees, with their steps multiplied by `share`.
    pub fn absorb(&mut self, other: &Self, share: f32) {
        for tree in other.trees().filter(|_| share != 0.0) {
            let scaled = |&node: &Node| if node.is_leaf() { Node::leaf(share * node.value) } else { node };
            self.push(&Vec::from_iter(tree.iter().map(scaled)));
        }
    }

    /// Adds every tree's step to the scores of rows that have `width` features each. NaN is missing.
    pub fn score(&self, features: &[f32], width: usize, scores: &mut [f32]) {
        Self::score_each(std::slice::from_ref(self), features, width, scores);
    }

    /// Likewise for rows that have a score for each of some forests.
    pub fn score_each(forests: &[Self], features: &[f32], width: usize, scores: &mut [f32]) {
        let outputs = forests.len();
        let mut columns = Vec::new();
        for (scores, features) in
            scores.chunks_mut(TRANSPOSED_ROWS * outputs).zip(features.chunks(TRANSPOSED_ROWS * width.max(1)))
        {
            let rows = scores.len() / outputs;
            if rows < LANES || forests.iter().all(|forest| forest.count() == 0) {
                for (scores, features) in scores.chunks_mut(outputs).zip(features.chunks(width.max(1))) {
                    forests.iter().zip(scores).for_each(|(forest, score)| forest.walk(features, score));
                }
                continue;
            }
            let vectors = rows.div_ceil(LANES);
            columns.resize(width * vectors, Line::default());
            for (row, features) in features.chunks(width).enumerate() {
                for (column, &feature) in columns.chunks_mut(vectors).zip(features) {
                    column[row / LANES].0[row % LANES] = feature;
                }
            }
            let mut sums = vec![Line::default(); vectors];
            for (output, forest) in forests.iter().enumerate() {
                floats_mut(&mut sums)
                    .iter_mut()
                    .zip(scores.chunks(outputs))
                    .for_each(|(sum, row)| *sum = row[output]);
                forest.score_columns(&columns, &mut sums);
                floats(&sums)
                    .iter()
                    .zip(scores.chunks_mut(outputs))
                    .for_each(|(&sum, row)| row[output] = sum);
            }
        }
    }

    /// For one row, where there are too few to fill a vector.
    fn walk(&self, features: &[f32], score: &mut f32) {
        for tree in self.trees() {
            let mut node = tree[0];
            while !node.is_leaf() {
                let value = features[node.feature as usize];
                let goes_right =
                    u32::from(value > node.value) | u32::from(value.is_nan()) & node.missing_goes_right;
                node = tree[(node.left + goes_right) as usize];
            }
            *score += node.value;
        }
    }

    /// Adds every tree's step for rows that come by column: as many lines of each feature in turn as `sums` has.
    pub fn score_columns(&self, columns: &[Line], sums: &mut [Line]) {
        self.branchless.get_or_init(|| BranchlessForest::of(self.trees())).add_steps(columns, sums);
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        parts.put::<u32>(&format!("{name}.nodes"), bytemuck::cast_slice(&self.nodes));
        parts.put(&format!("{name}.ends"), &self.ends);
    }

    /// Loads trees over `width` features.
    pub fn load(archive: &Archive, name: &str, width: usize) -> Result<Self> {
        let words: Vec<u32> = archive.take(&format!("{name}.nodes"))?;
        let ends: Vec<u32> = archive.take(&format!("{name}.ends"))?;
        let nodes: Vec<Node> = bytemuck::try_cast_slice(&words).unwrap_or_default().to_vec();
        let are_cut = ends.first() != Some(&0) && ends.is_sorted_by(|a, b| a < b);
        sound(name, are_cut && ends.last().map_or(0, |&end| end as usize) == nodes.len())?;
        let forest = Self { nodes, ends, branchless: OnceLock::new() };
        // Children come after their parents, so every walk ends.
        let is_sound = |tree: &[Node]| {
            tree.iter().enumerate().all(|(place, node)| {
                let leads_on = (place + 1..tree.len() - 1).contains(&(node.left as usize));
                let is_leaf = node.is_leaf() && node.value.is_finite();
                (node.feature as usize) < width && node.missing_goes_right <= 1 && (leads_on || is_leaf)
            })
        };
        let are_sound = forest.trees().all(is_sound);
        sound(name, are_sound).map(|()| forest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_by_column_go_where_a_walk_goes_at_every_edge() {
        let edges =
            [f32::NEG_INFINITY, f32::MIN, -1.0, -0.0, 0.0, 1.0, 1f32.next_up(), f32::MAX, f32::INFINITY];
        let features = [&edges[..], &[f32::NAN; 8]].concat();
        for (threshold, missing_goes_left) in edges.into_iter().flat_map(|edge| [(edge, false), (edge, true)])
        {
            let mut forest = Forest::default();
            forest.push(&[Node::leaf(0.5)]);
            forest.push(&[Node::split(0, threshold, missing_goes_left, 1), Node::leaf(1.0), Node::leaf(2.0)]);
            let goes_left = |&feature: &f32| feature <= threshold || (feature.is_nan() && missing_goes_left);
            let wanted =
                Vec::from_iter(features.iter().map(|feature| if goes_left(feature) { 1.5 } else { 2.5 }));
            for at_once in [features.len(), 1] {
                let mut found = vec![0.0; features.len()];
                found
                    .chunks_mut(at_once)
                    .zip(features.chunks(at_once))
                    .for_each(|(found, features)| forest.score(features, 1, found));
                assert_eq!(found, wanted, "at {threshold}");
            }
        }
    }
}
