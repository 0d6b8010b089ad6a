//! What the parsers share.

use arrow_array::StringArray;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use memchr::memchr2;

/// Texts from their bytes and the offsets that cut them; None unless they are UTF-8.
pub fn texts(bytes: Vec<u8>, offsets: Vec<i32>, nulls: Option<NullBuffer>) -> Option<StringArray> {
    let rise =
        offsets.iter().zip(&offsets[1..]).fold(offsets[0] == 0, |all, (start, end)| all & (start <= end));
    let fit = offsets.last() == Some(&(bytes.len() as i32))
        && nulls.as_ref().is_none_or(|nulls| nulls.len() + 1 == offsets.len());
    if !(rise && fit && bytes.is_ascii()) {
        return StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls).ok();
    }
    // SAFETY: the offsets rise from 0 to the length of the bytes, which are ASCII and so can be cut anywhere,
    // and the nulls have a bit for each text. Arrow's own check would take as long as the parsing.
    Some(unsafe {
        StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), bytes.into(), nulls)
    })
}

/// Lines without their ends, which may be of any kind.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line = (!text.is_empty()).then(|| &text[..memchr2(b'\n', b'\r', text).unwrap_or(text.len())])?;
        let end = if text[line.len()..].starts_with(b"\r\n") { 2 } else { 1 };
        text = text.get(line.len() + end..).unwrap_or_default();
        Some(line)
    })
}

/// Text cut after line ends, into pieces that threads parse apart.
pub fn pieces(mut text: &[u8]) -> Vec<&[u8]> {
    // Small enough for the second cache. Smaller pieces would make more chunks of each column.
    const PIECE: usize = 1 << 19;
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let line_end = text.iter().skip(PIECE).position(|&byte| byte == b'\n');
        let (piece, rest) = text.split_at(line_end.map_or(text.len(), |end| PIECE + end + 1));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

#[inline]
pub fn float<F: std::str::FromStr + From<i8>>(token: &[u8]) -> Option<F> {
    match token {
        // Most labels and values are one of these.
        b"1" => Some(1.into()),
        b"0" => Some(0.into()),
        b"-1" => Some((-1).into()),
        _ => str::from_utf8(token).ok()?.parse().ok(),
    }
}

/// The start of a token, for a message.
pub fn shown(token: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&token[..token.len().min(40)]))
}
