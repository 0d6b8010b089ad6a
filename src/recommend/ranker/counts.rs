//! What a member has counted of the fresh events: a few sums for each item, and for each link between two.
//!
//! The sums mean what the member makes them mean. Those that fade are kept as of the end of the settled events, where
//! a later event weighs more than 1. So no sum changes as time passes, and none depends on the batches.

use std::array::from_fn;

use rpds::RedBlackTreeMapSync;

use crate::rank::{Slots, by_falling};

/// The sums of one item; or the value of one link in each table.
pub type Cell = [f32; TABLES];
pub const TABLES: usize = 8;
/// Of one item. Each costs every query that has the item, so later ones wait to be settled.
const MOST_LINKS: usize = 256;

#[derive(Clone, Copy)]
pub struct ItemLink {
    pub item: u32,
    pub cell: Cell,
}

/// To clone it takes constant time.
#[derive(Clone, Default)]
pub struct FreshCounts {
    items: RedBlackTreeMapSync<u32, Cell>,
    /// Each row is sorted by item.
    links: RedBlackTreeMapSync<u32, Vec<ItemLink>>,
    /// Of all the items.
    pub total: Cell,
}

/// What a member is told of the fresh events.
#[derive(Clone, Copy)]
pub struct Fresh<'a> {
    pub counts: &'a FreshCounts,
    /// How many there are, with the new ones.
    pub items: usize,
    pub now: f64,
}

pub fn plus(a: Cell, b: Cell) -> Cell {
    from_fn(|nth| a[nth] + b[nth])
}

/// The weight at `end` of an event at `time`.
pub fn weight_at(end: f64, time: f64, half_life: f64) -> f32 {
    ((time - end) / half_life).exp2() as f32
}

/// The best `n` of the settled `top` items and those that have `fresh` sums, best first.
pub fn top_items<T: Copy + Default>(
    top: &[u32],
    fresh: &Slots<T>,
    n: usize,
    score: impl Fn(u32) -> f32,
) -> Vec<u32> {
    let mut items = Vec::from_iter(top.iter().copied().chain(fresh.iter().map(|(item, _)| item)));
    items.sort_unstable();
    items.dedup();
    let order = by_falling(&Vec::from_iter(items.iter().map(|&item| score(item))));
    order.into_iter().take(n).map(|place| items[place as usize]).collect()
}

impl FreshCounts {
    pub fn add(&mut self, item: u32, cell: Cell) {
        self.items.insert_mut(item, plus(self.items.get(&item).copied().unwrap_or_default(), cell));
        self.total = plus(self.total, cell);
    }

    pub fn link(&mut self, from: u32, item: u32, cell: Cell) {
        let Some(row) = self.links.get_mut(&from) else {
            return self.links.insert_mut(from, vec![ItemLink { item, cell }]);
        };
        match row.binary_search_by_key(&item, |link| link.item) {
            Ok(place) => row[place].cell = plus(row[place].cell, cell),
            Err(place) if row.len() < MOST_LINKS => row.insert(place, ItemLink { item, cell }),
            Err(_) => {}
        }
    }

    pub fn links(&self, item: u32) -> &[ItemLink] {
        self.links.get(&item).map_or(&[], Vec::as_slice)
    }
}

impl Fresh<'_> {
    /// Sets `slots`, which are quicker to look up, to what `value` makes of each item's sums.
    pub fn fill<T: Copy + Default>(self, slots: &mut Slots<T>, value: impl Fn(u32, Cell) -> T) {
        slots.reset(self.items);
        self.counts.items.iter().for_each(|(&item, &cell)| *slots.entry(item) = value(item, cell));
    }
}
