//! What the headers of a request say of its body, and of the answer that it wants.

use std::cmp::Reverse;

use axum::http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName};

use super::reply::{ARROW, JSON, Refusal, refusal};

#[derive(Clone, Copy, PartialEq)]
pub enum MediaFormat {
    Json,
    Arrow,
}

/// The items of a header that is a list, which may come in several lines.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// Whether an item names this type, whatever its parameters.
fn names(item: &str, media_type: &str) -> bool {
    item.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(media_type))
}

/// How much a client wants a type. Of two that it rates alike, the one that it names more exactly
/// wins, and then the one that it names first.
#[derive(Default, PartialEq, PartialOrd)]
struct Preference {
    quality: f32,
    exactness: usize,
    place: Reverse<usize>,
}

fn quality(item: &str) -> f32 {
    let mut parameters = item.split(';').filter_map(|parameter| parameter.split_once('='));
    let found = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("q"));
    found.and_then(|(_, number)| number.trim().parse().ok()).unwrap_or(1.0)
}

/// By the most exact item that covers the type.
fn preference(headers: &HeaderMap, media_type: &str) -> Preference {
    let under = |(exactness, range): (usize, &str)| {
        let (place, item) = items(headers, ACCEPT).enumerate().find(|(_, item)| names(item, range))?;
        Some(Preference { quality: quality(item), exactness, place: Reverse(place) })
    };
    ["*/*", "application/*", media_type].into_iter().enumerate().rev().find_map(under).unwrap_or_default()
}

impl MediaFormat {
    /// Any type but Arrow's is read as JSON, since curl calls whatever it sends a form.
    pub fn of_body(headers: &HeaderMap) -> Result<Self, Refusal> {
        let mut encodings = items(headers, CONTENT_ENCODING);
        if let Some(encoding) = encodings.find(|encoding| !encoding.eq_ignore_ascii_case("identity")) {
            let cure = "send the body as it is, or as an Arrow stream with its own lz4 or zstd compression";
            return Err(refusal!(UNSUPPORTED_MEDIA_TYPE, "Content-Encoding is '{encoding}'; {cure}"));
        }
        let is_arrow = items(headers, CONTENT_TYPE).any(|item| names(item, ARROW));
        Ok(if is_arrow { Self::Arrow } else { Self::Json })
    }

    pub fn of_answer(headers: &HeaderMap) -> Self {
        let arrow = preference(headers, ARROW);
        if arrow.quality > 0.0 && arrow > preference(headers, JSON) { Self::Arrow } else { Self::Json }
    }
}
