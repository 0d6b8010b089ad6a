//! Scores for the items that nothing speaks for or against, so that the most popular of them come first.

use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::rank::{Shortlist, Sums};

/// The score falls by this from one item to the next. It is too small to pass any reason or to change a sum.
const STEP: f32 = 1e-24;

pub(super) struct Padding {
    popularity: Vec<f32>,
    by_popularity: Vec<u32>,
    /// Each item's place in that order.
    places: Vec<u32>,
}

impl Padding {
    pub fn new(popularity: Vec<f32>) -> Self {
        let mut by_popularity = Vec::from_iter(0..popularity.len() as u32);
        by_popularity.sort_by(|&a, &b| popularity[b as usize].total_cmp(&popularity[a as usize]));
        let mut places = vec![0; popularity.len()];
        (0..).zip(&by_popularity).for_each(|(place, &item)| places[item as usize] = place);
        Self { popularity, by_popularity, places }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.put("popularity", &self.popularity);
    }

    /// Where a file has no popularity, the items all tie.
    pub fn load(archive: &Archive, items: usize) -> Result<Self> {
        let saved =
            archive.has("popularity").then(|| archive.take_checked("popularity", items, f32::is_finite));
        Ok(Self::new(saved.transpose()?.unwrap_or_else(|| vec![0.0; items])))
    }

    /// Offers the items that have no sum, just below 0. A longer `history` scores higher, so that an audience
    /// is filled with the most active users.
    pub fn offer(&self, sums: &Sums, history: usize, shortlist: &mut Shortlist) {
        if shortlist.threshold >= 0.0 {
            return;
        }
        let filter = shortlist.filter;
        let step = STEP / (1 + history) as f32;
        let (items, most) = match filter.allowed {
            Some(allowed) => (allowed, allowed.len()),
            None => (&self.by_popularity[..], shortlist.size()),
        };
        let rest = items.iter().copied().filter(|&item| !sums.has(item) && filter.admits(item));
        for item in rest.take(most) {
            shortlist.offer(item, -step * (1 + self.places[item as usize]) as f32);
        }
    }
}
