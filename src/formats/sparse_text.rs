//! The libsvm (`label index:value ...`) and libffm (`label field:index:value ...`) text formats.
//! Commas may stand for the spaces, as xLearn allows.

use rayon::prelude::*;

use super::text::{float, pieces, shown};
use crate::error::{Result, invalid};
use crate::runtime::Tasks;

/// A feature's key holds its field and its index, and one bit more.
pub const MAX_FIELD: u64 = (1 << 15) - 1;
pub const MAX_INDEX: u64 = (1 << 48) - 1;

#[derive(Debug, Default, PartialEq)]
pub struct SparseRows {
    /// NaN where a line has no label.
    pub labels: Vec<f64>,
    /// Where each row's entries end.
    pub ends: Vec<i64>,
    /// Empty for libsvm.
    pub fields: Vec<i32>,
    pub indices: Vec<i64>,
    pub values: Vec<f32>,
    /// Lines read, the blank ones included.
    pub lines: usize,
}

/// Parses whole lines, in parallel. `lines_before` numbers them for messages.
pub fn parse(text: &[u8], has_fields: bool, mut lines_before: usize) -> Result<Vec<SparseRows>> {
    let parsed: Vec<_> =
        pieces(text).into_par_iter().map(|piece| parse_piece(piece, has_fields)).collect_vec();
    let numbered = |(rows, fault): (SparseRows, Option<&[u8]>)| {
        lines_before += rows.lines;
        let Some(token) = fault else { return Ok(rows) };
        let token = shown(token);
        let form = if has_fields { "field:index:value" } else { "index:value" };
        Err(invalid!(
            "line {}: cannot read {token}; a line is a numeric label, then {form} entries with finite \
             values, fields up to {MAX_FIELD} and indices up to {MAX_INDEX}",
            lines_before + 1
        ))
    };
    parsed.into_iter().map(numbered).collect()
}

/// The rows up to the first token that cannot be read, and that token.
fn parse_piece(text: &[u8], has_fields: bool) -> (SparseRows, Option<&[u8]>) {
    let mut rows = SparseRows::default();
    let mut at = 0;
    let mut label = None;
    loop {
        match text.get(at) {
            Some(b' ' | b'\t' | b',') => at += 1,
            Some(b'#') => at += text[at..].iter().take_while(|byte| !matches!(byte, b'\n' | b'\r')).count(),
            end @ (None | Some(b'\n' | b'\r')) => {
                if let Some(label) = label.take() {
                    rows.labels.push(label);
                    rows.ends.push(rows.indices.len() as i64);
                }
                let Some(&end) = end else { return (rows, None) };
                at += 1;
                rows.lines += usize::from(end == b'\n' || text.get(at) != Some(&b'\n'));
            }
            Some(_) => {
                let rest = &text[at..];
                if let Some(length) = push_entry(rest, has_fields, &mut rows) {
                    label.get_or_insert(f64::NAN);
                    at += length;
                    continue;
                }
                let token = token(rest);
                match float::<f64>(token).filter(|number| number.is_finite() && label.is_none()) {
                    Some(number) => label = Some(number),
                    None if token.starts_with(b"qid:") && label.is_some() => {}
                    None => return (rows, Some(token)),
                }
                at += token.len();
            }
        }
    }
}

#[inline(always)]
fn token(text: &[u8]) -> &[u8] {
    let is_end = |byte: &u8| matches!(byte, b' ' | b'\t' | b',' | b'\n' | b'\r');
    &text[..text.iter().position(is_end).unwrap_or(text.len())]
}

/// A whole number up to `limit` and the colon after it; then the rest.
#[inline(always)]
fn whole_and_colon(text: &[u8], limit: u64) -> Option<(u64, &[u8])> {
    let mut number = 0;
    for (at, &byte) in text.iter().enumerate() {
        if !byte.is_ascii_digit() || number > limit {
            return (byte == b':' && at > 0 && number <= limit).then(|| (number, &text[at + 1..]));
        }
        number = number * 10 + u64::from(byte - b'0');
    }
    None
}

/// Reads the entry at the start of `text`, and returns its length.
#[inline(always)]
fn push_entry(text: &[u8], has_fields: bool, rows: &mut SparseRows) -> Option<usize> {
    let (field, rest) = if has_fields { whole_and_colon(text, MAX_FIELD)? } else { (0, text) };
    let (index, rest) = whole_and_colon(rest, MAX_INDEX)?;
    let spelled = token(rest);
    let value =
        if spelled == b"1" { 1.0 } else { float::<f32>(spelled).filter(|value| value.is_finite())? };
    rows.values.push(value);
    rows.indices.push(index as i64);
    if has_fields {
        rows.fields.push(field as i32);
    }
    Some(text.len() - rest.len() + spelled.len())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn what_is_written_is_read_back(
            rows in vec((-1..2i32, vec((0..=MAX_FIELD, 0..=MAX_INDEX, -1e9f32..1e9), 0..5)), 1..6),
            has_fields: bool,
            gap in " |\t|  |,",
            end in "\n|\r\n|\r| \n\n| # note\n",
        ) {
            let mut text = String::new();
            let mut wanted = SparseRows::default();
            for (label, entries) in rows {
                text += &label.to_string();
                for (field, index, value) in entries {
                    let prefix = if has_fields { format!("{field}:") } else { String::new() };
                    text += &format!("{gap}{prefix}{index}:{value}");
                    wanted.fields.extend(has_fields.then_some(field as i32));
                    wanted.indices.push(index as i64);
                    wanted.values.push(value);
                }
                text += &end;
                wanted.labels.push(label.into());
                wanted.ends.push(wanted.indices.len() as i64);
                wanted.lines += end.matches('\n').count().max(1);
            }
            prop_assert_eq!(parse(text.as_bytes(), has_fields, 0).unwrap(), [wanted]);
        }

        #[test]
        fn any_text_gives_whole_rows_or_names_a_line(text in "[0-9: .e#\r\n-]{0,40}", has_fields: bool) {
            match parse(text.as_bytes(), has_fields, 0) {
                Ok(pieces) => for rows in pieces {
                    prop_assert_eq!(rows.ends.last().copied().unwrap_or(0) as usize, rows.values.len());
                },
                Err(error) => prop_assert!(error.to_string().starts_with("line ")),
            }
        }
    }
}
