//! Field-aware FM on tiles of 4 by 4 field pairs and 4 factors.
//!
//! A value's cell in a tile holds its vectors for the four fields on the other side, one block of
//! four lanes each. Transposing the blocks of the other side's four lines puts every vector
//! opposite its partner. On the diagonal a field's block for itself is spare, and holds its linear
//! weight.

use std::ops::Range;

use super::{
    EmbeddingTable, FmConfig, MiniBatch, SHARD_FIELDS, WeightCell, WeightShard, bounded, prefetch_cell,
};
use crate::features::Rows;
use crate::runtime::spans;
use crate::simd::*;

/// How many rows ahead cells are fetched. With fewer they come late, and with more they may leave the first cache.
const AHEAD: usize = 12;

type TileLines<S> = [f32x16<S>; SHARD_FIELDS];

/// What the linear terms are multiplied by. Unscaled, those of many fields overfit before the pairs
/// have learned. Part of the saved format.
pub fn linear_scale(fields: usize) -> f32 {
    (2.0 / (fields as f32).sqrt()).min(1.0)
}

pub fn shards(config: &FmConfig, fields: usize) -> Vec<WeightShard> {
    let groups = spans(0..fields, SHARD_FIELDS);
    let mut shards = Vec::new();
    for (first, left) in groups.iter().enumerate() {
        for right in &groups[first..] {
            for factors in spans(0..config.factors, 4) {
                let linear = config.linear && left == right && factors.start == 0;
                let table = |field: usize, others: &Range<usize>| {
                    EmbeddingTable::new(field, 1, |lane| {
                        let other = others.start + lane / 4;
                        let factor = factors.start + lane % 4;
                        if other == field {
                            return (linear && factor == 0).then(|| config.parameters(fields) - 1);
                        }
                        let is_used = other < others.end && factor < factors.end;
                        is_used.then(|| (other - usize::from(other > field)) * config.factors + factor)
                    })
                };
                let far_side = right.clone().filter(|_| left != right).map(|field| table(field, left));
                let tables = left.clone().map(|field| table(field, right)).chain(far_side).collect();
                shards.push(WeightShard { tables, side: left.len(), linear });
            }
        }
    }
    shards
}

#[inline(always)]
fn transposed<S: Simd>(simd: S, lines: TileLines<S>) -> TileLines<S> {
    let mut blocks = [[f32x4::splat(simd, 0.0); 4]; SHARD_FIELDS];
    for line in 0..SHARD_FIELDS {
        let (low, high) = lines[line].split();
        (blocks[0][line], blocks[1][line]) = low.split();
        (blocks[2][line], blocks[3][line]) = high.split();
    }
    let mut turned = lines;
    for line in 0..SHARD_FIELDS {
        let [a, b, c, d] = blocks[line];
        turned[line] = a.combine(b).combine(c.combine(d));
    }
    turned
}

/// The fields along one side of a tile. `PLAIN` says that each has one feature of value 1 a row.
struct TileSide<'a, C, const PLAIN: bool> {
    cells: [C; SHARD_FIELDS],
    first_field: usize,
    count: usize,
    rows: &'a Rows,
    /// Copied from `rows` so that they stay in registers: the ids from the first field's on, and their stride.
    ids: &'a [u32],
    fields: usize,
}

impl<'a, C: AsRef<[WeightCell]> + Default, const PLAIN: bool> TileSide<'a, C, PLAIN> {
    #[inline(always)]
    fn new(rows: &'a Rows, first_field: usize, mut tables: impl ExactSizeIterator<Item = C>) -> Self {
        let count = tables.len();
        let ids = rows.ids.get(first_field..).unwrap_or(&[]);
        let cells = [(); SHARD_FIELDS].map(|()| tables.next().unwrap_or_default());
        Self { cells, first_field, count, rows, ids, fields: rows.fields }
    }

    #[inline(always)]
    fn varies(&self) -> bool {
        (0..self.count).any(|place| self.rows.varies(self.first_field + place))
    }

    /// The slots of a row that has one feature in each field. Those past `count` mean nothing.
    #[inline(always)]
    fn slots(&self, row: usize) -> [u32; SHARD_FIELDS] {
        padded_chunk(self.ids.get(row * self.fields..).unwrap_or(&[]))
    }

    #[inline(always)]
    fn prefetch(&self, row: usize) {
        if PLAIN || self.rows.starts.is_empty() {
            let slots = self.slots(row);
            let labelled = !self.rows.labels.is_empty();
            for place in 0..SHARD_FIELDS {
                if place < self.count {
                    prefetch_cell(self.cells[place].as_ref(), slots[place] as usize, labelled);
                }
            }
        }
    }

    /// For each field, the sum of its features' lines times their values.
    #[inline(always)]
    fn lines<S: Simd>(&self, simd: S, row: usize) -> TileLines<S> {
        let mut lines = [f32x16::splat(simd, 0.0); SHARD_FIELDS];
        let rows = self.rows;
        let slots = self.slots(row);
        for place in 0..SHARD_FIELDS {
            let cells = self.cells[place].as_ref();
            let field = self.first_field + place;
            if place < self.count && PLAIN {
                lines[place] = cells[slots[place] as usize].weights.load(simd);
            } else if place < self.count {
                for at in rows.field(row, field) {
                    lines[place] =
                        cells[rows.ids[at] as usize].weights.load(simd).mul_add(rows.value(at), lines[place]);
                }
            }
        }
        lines
    }

    /// 1 in the block of each field that the row has. Only those vectors are regularised.
    #[inline(always)]
    fn present<S: Simd>(&self, simd: S, row: usize) -> f32x16<S> {
        let rows = self.rows;
        if PLAIN || rows.starts.is_empty() {
            return f32x16::splat(simd, 1.0);
        }
        let mut blocks = [f32x4::splat(simd, 0.0); SHARD_FIELDS];
        for place in 0..self.count {
            blocks[place] =
                f32x4::splat(simd, f32::from(!rows.field(row, self.first_field + place).is_empty()));
        }
        blocks[0].combine(blocks[1]).combine(blocks[2].combine(blocks[3]))
    }
}

impl<const PLAIN: bool> TileSide<'_, &mut [WeightCell], PLAIN> {
    /// Steps each feature, given the slope of the score in its line.
    #[inline(always)]
    fn update<S: Simd>(&mut self, row: usize, slopes: TileLines<S>, error: f32, l2: f32x16<S>, rate: f32) {
        let rows = self.rows;
        let slots = self.slots(row);
        for place in 0..SHARD_FIELDS {
            let cells = &mut *self.cells[place];
            let field = self.first_field + place;
            if place < self.count && PLAIN {
                let cell = &mut cells[slots[place] as usize];
                cell.step(slopes[place].mul_add(error, cell.weights.load(l2.simd) * l2), rate);
            } else if place < self.count {
                for at in rows.field(row, field) {
                    let cell = &mut cells[rows.ids[at] as usize];
                    let decay = cell.weights.load(l2.simd) * l2;
                    cell.step(bounded(slopes[place].mul_add(error * rows.value(at), decay)), rate);
                }
            }
        }
    }
}

/// For a diagonal tile, turns transposed lines into slopes: `scale` times each partner, no pair of
/// a field with itself, and a constant for the linear weight.
struct Diagonal<S: Simd> {
    pairs: TileLines<S>,
    linear: TileLines<S>,
}

impl<S: Simd> Diagonal<S> {
    #[inline(always)]
    fn new(simd: S, scale: f32, linear_value: f32) -> Self {
        let mut diagonal = Self {
            pairs: [f32x16::splat(simd, 0.0); SHARD_FIELDS],
            linear: [f32x16::splat(simd, 0.0); SHARD_FIELDS],
        };
        for place in 0..SHARD_FIELDS {
            let mut pairs = Line([scale; LANES]);
            let mut linear = Line::default();
            pairs.0[4 * place..][..4].fill(0.0);
            linear.0[4 * place] = linear_value;
            diagonal.pairs[place] = pairs.load(simd);
            diagonal.linear[place] = linear.load(simd);
        }
        diagonal
    }

    #[inline(always)]
    fn slopes(&self, simd: S, lines: TileLines<S>) -> TileLines<S> {
        let mut slopes = transposed(simd, lines);
        for place in 0..SHARD_FIELDS {
            slopes[place] = slopes[place].mul_add(self.pairs[place], self.linear[place]);
        }
        slopes
    }
}

#[inline(always)]
fn inner<S: Simd>(left: TileLines<S>, right: TileLines<S>) -> f32 {
    (left[1].mul_add(right[1], left[0] * right[0]) + left[3].mul_add(right[3], left[2] * right[2]))
        .reduce_sum()
}

/// Writes the tile's share of each row's score.
#[inline(always)]
pub fn forward<S: Simd, const PLAIN: bool>(
    simd: S,
    tile: &WeightShard,
    (rows, batch): MiniBatch,
    out: &mut [f32],
) {
    let scale = 2.0 / rows.fields as f32;
    let (left, right) = tile.tables.split_at(tile.side);
    let left = TileSide::<_, PLAIN>::new(rows, left[0].field, left.iter().map(|table| &table.cells[..]));
    if right.is_empty() {
        // Each pair appears twice here.
        let diagonal = Diagonal::new(simd, scale / 2.0, f32::from(tile.linear) * linear_scale(rows.fields));
        for (row, out) in batch.zip(out) {
            left.prefetch(row + AHEAD);
            let lines = left.lines(simd, row);
            *out = inner(lines, diagonal.slopes(simd, lines));
        }
        return;
    }
    let right = TileSide::<_, PLAIN>::new(rows, right[0].field, right.iter().map(|table| &table.cells[..]));
    // A side that is the same in all the rows of a request is loaded once.
    if !right.varies() {
        let far = transposed(simd, right.lines(simd, 0));
        for (row, out) in batch.zip(out) {
            left.prefetch(row + AHEAD);
            *out = scale * inner(left.lines(simd, row), far);
        }
    } else if !left.varies() {
        let near = left.lines(simd, 0);
        for (row, out) in batch.zip(out) {
            right.prefetch(row + AHEAD);
            *out = scale * inner(near, transposed(simd, right.lines(simd, row)));
        }
    } else {
        for (row, out) in batch.zip(out) {
            left.prefetch(row + AHEAD);
            right.prefetch(row + AHEAD);
            *out = scale * inner(left.lines(simd, row), transposed(simd, right.lines(simd, row)));
        }
    }
}

#[inline(always)]
pub fn backward<S: Simd, const PLAIN: bool>(
    simd: S,
    tile: &mut WeightShard,
    (rows, batch): MiniBatch,
    gradients: &[f32],
    config: &FmConfig,
    rate: f32,
) {
    let scale = 2.0 / rows.fields as f32;
    let l2 = config.l2 as f32;
    let (left, right) = tile.tables.split_at_mut(tile.side);
    let mut left =
        TileSide::<_, PLAIN>::new(rows, left[0].field, left.iter_mut().map(|table| &mut table.cells[..]));
    if right.is_empty() {
        let diagonal = Diagonal::new(simd, scale, f32::from(tile.linear) * linear_scale(rows.fields));
        for (row, &error) in batch.zip(gradients) {
            let slopes = diagonal.slopes(simd, left.lines(simd, row));
            left.update(row, slopes, error, left.present(simd, row) * l2, rate);
        }
        return;
    }
    let mut right =
        TileSide::<_, PLAIN>::new(rows, right[0].field, right.iter_mut().map(|table| &mut table.cells[..]));
    for (row, &error) in batch.zip(gradients) {
        let near = left.lines(simd, row);
        let far = right.lines(simd, row);
        left.update(row, transposed(simd, far), scale * error, right.present(simd, row) * l2, rate);
        right.update(row, transposed(simd, near), scale * error, left.present(simd, row) * l2, rate);
    }
}
