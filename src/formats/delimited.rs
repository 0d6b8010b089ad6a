//! CSV that is plain: every line has all its cells, and no cell hides a separator, a quote or a line end.
//!
//! Most large files are so, and split in a third of the time of a general reader, which takes all the others.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use memchr::{memchr, memchr_iter};
use rayon::prelude::*;

use super::text::{pieces, texts};
use crate::runtime::Tasks;
use crate::simd::*;

/// Short cells are copied as this many bytes, with no branch on their length.
const STRIDE: usize = 16;
/// The general reader's limit, which it is left to report.
const MAX_LINE_BYTES: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Layout {
    pub separator: u8,
    pub quote: Option<u8>,
    pub columns: usize,
}

/// The place before the first cell, and then that of every separator and line feed.
fn boundaries(text: &[u8], separator: u8) -> Vec<u32> {
    let mut found = Vec::with_capacity(text.len() / 4);
    found.push(u32::MAX);
    vectorised!(simd => for (first, block) in (0..).step_by(64).zip(text.chunks(64)) {
        let marks = if let Ok(block) = <&[u8; 64]>::try_from(block) {
            let bytes = u8x64::load_array_ref(simd, block);
            (bytes.simd_eq(separator) | bytes.simd_eq(b'\n')).to_bitmask()
        } else {
            block.iter().rev().fold(0, |marks, &byte| marks << 1 | u64::from(byte == separator || byte == b'\n'))
        };
        push_marked(&mut found, first, marks);
    });
    found
}

/// Kept apart, or the compiler makes one call of any length serve short cells too.
#[inline(never)]
fn copy_long(cell: &[u8], out: &mut [u8]) {
    out[..cell.len()].copy_from_slice(cell);
}

/// One column, whose cells lie between `bounds`. An empty cell is null.
fn column(text: &[u8], bounds: impl ExactSizeIterator<Item = [usize; 2]> + Clone) -> Option<ArrayRef> {
    let mut offsets = Vec::with_capacity(bounds.len() + 1);
    let mut total = 0;
    offsets.push(0);
    offsets.extend(bounds.clone().map(|[start, end]| {
        total += end - start;
        total as i32
    }));
    let mut bytes = vec![0; total + STRIDE];
    for ([start, end], &offset) in bounds.zip(&offsets) {
        let out = &mut bytes[offset as usize..];
        match (text[start..].first_chunk::<STRIDE>(), out.first_chunk_mut()) {
            (Some(stride), Some(out)) if end - start <= STRIDE => *out = *stride,
            _ => copy_long(&text[start..end], out),
        }
    }
    bytes.truncate(total);
    let has_empty = offsets.iter().zip(&offsets[1..]).fold(false, |any, (start, end)| any | (start == end));
    let filled = || BooleanBuffer::collect_bool(offsets.len() - 1, |row| offsets[row] < offsets[row + 1]);
    let nulls = has_empty.then(|| NullBuffer::new(filled()));
    Some(Arc::new(texts(bytes, offsets, nulls)?))
}

fn split_piece(text: &[u8], layout: Layout) -> Option<RecordBatch> {
    let Layout { separator, quote, columns } = layout;
    let rows = memchr_iter(b'\n', text).count();
    let marks = boundaries(text, separator);
    let is_line_end = |&mark: &u32| text[mark as usize] == b'\n';
    let has_all_cells =
        marks.len() == 1 + rows * columns && marks.iter().step_by(columns).skip(1).all(is_line_end);
    let line_ends = marks.iter().step_by(columns);
    let is_short = |(before, end): (&u32, &u32)| end.wrapping_sub(*before) <= MAX_LINE_BYTES;
    line_ends.clone().zip(line_ends.skip(1)).all(is_short).then_some(())?;
    (has_all_cells && text.ends_with(b"\n")).then_some(())?;
    let quote = quote.filter(|&quote| memchr(quote, text).is_some());
    let has_returns = memchr(b'\r', text).is_some();

    // The quotes around cells and the returns before line feeds, which must be all that there are.
    let mut trimmed = 0;
    let mut arrays = Vec::with_capacity(columns);
    for place in 0..columns {
        let whole = |row: usize| {
            [marks[row * columns + place].wrapping_add(1) as usize, marks[row * columns + place + 1] as usize]
        };
        let ends_line = has_returns && place + 1 == columns;
        if quote.is_none() && !ends_line {
            arrays.push(column(text, (0..rows).map(whole))?);
            continue;
        }
        let inner = |[start, end]: [usize; 2]| {
            let end = end - usize::from(ends_line && text[start..end].ends_with(b"\r"));
            let is_quoted =
                matches!(text[start..end], [first, .., last] if Some(first) == quote && first == last);
            [start + usize::from(is_quoted), end - usize::from(is_quoted)]
        };
        let bounds = Vec::from_iter((0..rows).map(whole).map(inner));
        let length = |[start, end]: [usize; 2]| end - start;
        trimmed += (0..rows).map(whole).map(length).sum::<usize>()
            - bounds.iter().copied().map(length).sum::<usize>();
        arrays.push(column(text, bounds.iter().copied())?);
    }
    let count = |byte: Option<u8>| byte.map_or(0, |byte| memchr_iter(byte, text).count());
    (trimmed == count(quote) + count(has_returns.then_some(b'\r'))).then_some(())?;
    let numbered = arrays.into_iter().enumerate().map(|(place, array)| (place.to_string(), array, true));
    RecordBatch::try_from_iter_with_nullable(numbered).ok()
}

/// The cells of up to 1 GiB of whole lines, as text; None unless they are plain, and UTF-8.
pub fn split(text: &[u8], layout: Layout) -> Option<Vec<RecordBatch>> {
    (text.len() <= 1 << 30 && layout.columns > 0).then_some(())?;
    pieces(text).into_par_iter().map(|piece| split_piece(piece, layout)).collect_vec().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use proptest::prelude::*;

    use super::*;

    /// The cells, if the text is plain.
    fn plainly(text: &str) -> Option<Vec<Vec<Option<&str>>>> {
        fn cell(cell: &str) -> Option<Option<&str>> {
            let inner = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell);
            (!inner.contains(['"', '\r'])).then_some(Some(inner).filter(|inner| !inner.is_empty()))
        }
        let lines = text.strip_suffix('\n')?.split('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
        lines
            .map(|line| line.split(',').map(cell).collect::<Option<Vec<_>>>().filter(|row| row.len() == 2))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default()
        })]

        #[test]
        fn plain_text_is_split_and_no_other(text in "(([aé]{0,20}|\"a{0,2}\"),(b{0,3}|\"b\")\r?\n){1,6}[\",\r\na]{0,4}\n?") {
            let found = split(text.as_bytes(), Layout { separator: b',', quote: Some(b'"'), columns: 2 });
            let rows = found.as_ref().map(|batches| {
                let [left, right] = [0, 1].map(|place| batches[0].column(place).as_string::<i32>());
                Vec::from_iter(left.iter().zip(right).map(|(left, right)| vec![left, right]))
            });
            prop_assert_eq!(rows, plainly(&text));
        }
    }
}
