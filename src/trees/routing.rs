//! Which rows reach each node of a growing tree.

use std::ops::Range;

use super::binning::{BinnedFeature, MISSING};
use super::splitting::NodeSplit;
use crate::simd::*;

/// Rows that are dealt to the two sides at once.
const DEALT: usize = 8;

/// A split's test of a bin. Shifted down by one, the missing bin wraps around to the far right.
#[derive(Clone, Copy)]
struct BinTest {
    shift: u8,
    last_left: u8,
}

impl BinTest {
    fn of(split: &NodeSplit) -> Self {
        let shift = if split.missing_goes_left { MISSING } else { 1 };
        Self { shift, last_left: split.bin - shift }
    }

    #[inline(always)]
    fn goes_left(self, bin: u8) -> bool {
        bin.wrapping_sub(self.shift) <= self.last_left
    }

    #[inline(always)]
    fn go_left<S: Simd>(self, bins: u32x8<S>) -> mask32x8<S> {
        (bins - u32::from(self.shift)).simd_le(u32::from(self.last_left))
    }
}

/// The sampled rows, ordered so that each leaf's lie together, ascending.
#[derive(Default)]
pub(super) struct RowPartition {
    rows: Vec<u32>,
    /// Those that go right, until all have been dealt.
    waiting: Vec<u32>,
}

impl RowPartition {
    pub fn start(&mut self, rows: &[u32]) {
        self.rows.clear();
        self.rows.extend_from_slice(rows);
        self.waiting.resize(rows.len(), 0);
    }

    pub fn rows(&self, part: &Range<usize>) -> &[u32] {
        &self.rows[part.clone()]
    }

    /// Divides a leaf's rows between its children.
    #[inline(always)]
    pub fn split<S: Simd>(
        &mut self,
        simd: S,
        part: &Range<usize>,
        bins: &[u8],
        split: &NodeSplit,
    ) -> [Range<usize>; 2] {
        let (rows, waiting) = (&mut self.rows[part.clone()], &mut self.waiting[..]);
        let test = BinTest::of(split);
        let whole = rows.len() - rows.len() % DEALT;
        let mut lefts = 0;
        // What is stored beyond a side's rows lands on rows that have been read.
        for dealt in (0..whole).step_by(DEALT) {
            let next = &rows[dealt..dealt + DEALT];
            let go_left = test.go_left(u32x8::from_fn(simd, |lane| bins[next[lane] as usize].into()));
            let next = u32x8::from_slice(simd, next);
            next.compress(go_left).store_slice(&mut rows[lefts..][..DEALT]);
            next.compress(!go_left).store_slice(&mut waiting[dealt - lefts..][..DEALT]);
            lefts += go_left.to_bitmask().count_ones() as usize;
        }
        for dealt in whole..rows.len() {
            let row = rows[dealt];
            rows[lefts] = row;
            waiting[dealt - lefts] = row;
            lefts += usize::from(test.goes_left(bins[row as usize]));
        }
        let right = &mut rows[lefts..];
        right.copy_from_slice(&waiting[..right.len()]);
        [part.start..part.start + lefts, part.start + lefts..part.end]
    }
}

/// A split that was taken, by its node and the first of its two children.
pub(super) struct TakenSplit {
    pub node: u8,
    pub left: u8,
    pub split: NodeSplit,
}

/// Sets the leaf of each row, sampled or not. A whole vector of rows goes through each split at once.
pub(super) fn find_leaves(features: &[&BinnedFeature], splits: &[TakenSplit], leaves: &mut [u8]) {
    const ROWS: usize = 2048;
    vectorised!(_ => for (chunk, nodes) in leaves.chunks_mut(ROWS).enumerate() {
        nodes.fill(0);
        for &TakenSplit { node: parent, left, ref split } in splits {
            let test = BinTest::of(split);
            for (node, &bin) in nodes.iter_mut().zip(&features[split.feature].bins[chunk * ROWS..]) {
                let child = left + u8::from(!test.goes_left(bin));
                // Children come after their parent, so the later node is the right one.
                *node = (*node).max(child * u8::from(*node == parent));
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::combine;

    #[test]
    fn a_split_keeps_each_sides_rows_in_order_and_moves_no_others() {
        let bins = Vec::from_iter((0..200).map(|row| [0, 1, 2, 7, 254, 255][combine(0, row) as usize % 6]));
        let rows = Vec::from_iter((0..200).step_by(2));
        let mut partition = RowPartition::default();
        for part in [0..100, 3..3, 5..12, 9..25, 41..100] {
            for (bin, missing_goes_left) in
                [1, 7, 254, 255].into_iter().flat_map(|bin| [(bin, false), (bin, true)])
            {
                let goes_left = |row: &u32| match bins[*row as usize] {
                    MISSING => missing_goes_left,
                    own => own <= bin,
                };
                let (left, right): (Vec<_>, Vec<_>) = rows[part.clone()].iter().copied().partition(goes_left);
                partition.start(&rows);
                let split = NodeSplit { bin, missing_goes_left, ..NodeSplit::default() };
                let sides = vectorised!(simd => partition.split(simd, &part, &bins, &split));
                assert_eq!(sides.map(|side| partition.rows(&side)), [&left, &right]);
                assert_eq!(partition.rows, [&rows[..part.start], &left, &right, &rows[part.end..]].concat());
            }
        }
    }
}
