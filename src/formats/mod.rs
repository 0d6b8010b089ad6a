//! Text formats of other tools.

pub mod sparse_text;
pub mod vowpal;

/// Text cut after line ends, into pieces that threads parse apart.
fn pieces(mut text: &[u8]) -> Vec<&[u8]> {
    const PIECE: usize = 1 << 20;
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let line_end = text.iter().skip(PIECE).position(|&byte| byte == b'\n');
        let (piece, rest) = text.split_at(line_end.map_or(text.len(), |end| PIECE + end + 1));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

fn float<F: std::str::FromStr>(token: &[u8]) -> Option<F> {
    str::from_utf8(token).ok()?.parse().ok()
}
