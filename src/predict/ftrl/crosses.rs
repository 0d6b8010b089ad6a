//! Crosses of fields, hashed a few rows at a time and never stored.

use std::ops::Range;

use crate::error::{Result, ensure};
use crate::features::{MAX_QUANTITY, Rows, Schema};
use crate::hash::mix;
use crate::runtime::spans;

/// Features in a piece of expanded rows, unless one row has more. So many stay in the second cache.
const PIECE: usize = 1 << 16;
/// Bounds the memory of one row whose lists are crossed, at 32 MiB.
const MAX_ROW_FEATURES: usize = 1 << 22;

/// Each cross lists its fields. A field crossed with itself gives the pairs of its features.
#[derive(Clone)]
pub struct Crosses(Vec<Vec<usize>>);

/// Part of the saved format.
#[inline(always)]
fn crossed(left: u32, right: u32) -> u32 {
    (mix(u64::from(left) << 32 | u64::from(right)) >> 32) as u32
}

impl Crosses {
    pub fn new(schema: &Schema) -> Result<Self> {
        let fields = schema.fields();
        let valid = |cross: &Vec<usize>| cross.len() >= 2 && cross.iter().all(|&field| field < fields);
        ensure!(schema.crosses.iter().all(valid), "a cross must name two or more of the columns");
        Ok(Self(schema.crosses.clone()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Runs of rows that are small enough to expand at once.
    pub fn pieces(&self, rows: &Rows) -> Result<Vec<Range<usize>>> {
        if rows.starts.is_empty() || self.0.is_empty() {
            return Ok(spans(0..rows.rows, PIECE.div_ceil(rows.fields + self.count() + 1)));
        }
        let mut pieces = Vec::new();
        let mut first = 0;
        let mut features = 0.0;
        for row in 0..rows.rows {
            let size = |cross: &Vec<usize>| {
                cross.iter().map(|&field| rows.field(row, field).len() as f64).product::<f64>()
            };
            let crossings: f64 = self.0.iter().map(size).sum();
            ensure!(
                crossings <= MAX_ROW_FEATURES as f64,
                "a row's lists cross into {crossings} features, and the most is {MAX_ROW_FEATURES}; \
                 shorten them, or name fewer interactions"
            );
            features += crossings + self.count() as f64;
            if features >= PIECE as f64 || row + 1 == rows.rows {
                pieces.push(first..row + 1);
                first = row + 1;
                features = 0.0;
            }
        }
        Ok(pieces)
    }

    /// Some rows, with each cross as one more field.
    pub fn expand(&self, rows: &Rows, piece: Range<usize>) -> Rows {
        let part = |all: &[f32]| all.get(piece.clone()).unwrap_or(&[]).to_vec();
        let fields = rows.fields + self.count();
        let labels = part(&rows.labels);
        let weights = part(&rows.weights);
        let mut out = Rows { rows: piece.len(), fields, labels, weights, ..Rows::default() };
        out.ids.reserve(piece.len() * fields);
        if rows.is_plain() && self.0.iter().all(|cross| cross[0] != cross[1]) {
            for row in piece {
                let ids = &rows.ids[rows.span(row, 0..rows.fields)];
                let hash = |cross: &Vec<usize>| {
                    cross[1..].iter().fold(ids[cross[0]], |hash, &field| crossed(hash, ids[field]))
                };
                out.ids.extend_from_slice(ids);
                out.ids.extend(self.0.iter().map(hash));
            }
            return out;
        }
        out.starts.push(0);
        for row in piece {
            for field in 0..rows.fields {
                push_products(rows, row, &[field], &mut out);
            }
            self.0.iter().for_each(|cross| push_products(rows, row, cross, &mut out));
        }
        out
    }
}

/// Appends, as one field, every way to take a feature from each of `fields`.
fn push_products(rows: &Rows, row: usize, fields: &[usize], out: &mut Rows) {
    for first in rows.field(row, fields[0]) {
        let mut from = out.ids.len();
        out.ids.push(rows.ids[first]);
        out.values.push(rows.value(first));
        let base = from;
        for &field in &fields[1..] {
            let end = out.ids.len();
            for so_far in from..end {
                for at in rows.field(row, field).filter(|&at| field != fields[0] || at > first) {
                    out.ids.push(crossed(out.ids[so_far], rows.ids[at]));
                    out.values.push((out.values[so_far] * rows.value(at)).clamp(-MAX_QUANTITY, MAX_QUANTITY));
                }
            }
            from = end;
        }
        // Only the products of all the fields stay.
        out.ids.drain(base..from);
        out.values.drain(base..from);
    }
    out.starts.push(out.ids.len() as u32);
}
