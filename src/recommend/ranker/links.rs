//! Tables from an item to the items that come near it in sequences, and their sums over a query's last items.
//!
//! All the tables of an item lie together, so one walk over those items fills every sum.

use std::array::from_fn;

use rayon::prelude::*;

pub use super::counts::{Cell, ItemLink, TABLES};
use super::member::*;
use crate::data::{UNSEEN, try_distribute};
use crate::memory::with_capacity;
use crate::rank::Slots;
use crate::recommend::log::{Aims, Sequences, Step, by_session};
use crate::runtime::{ObjectPool, in_order, spans};
use crate::simd::vectorised;

/// The ways in which a query is read: its last item; the one before that in the same session; that session, with
/// weights that fall quickly; and all its last items, with weights that fall slowly.
pub const READINGS: [&str; 4] = ["last", "previous", "near", "far"];
pub const LAST: usize = 0;
pub const PREVIOUS: usize = 1;
pub const NEAR: usize = 2;
pub const FAR: usize = 3;
/// What is left of a weight after each step, in the two ways that events near each other are counted.
pub const NEAR_DECAY: f32 = 0.6;
pub const FAR_DECAY: f32 = 0.93;
/// A query's earlier steps would weigh under a tenth, and each costs a row of links.
const STEPS_READ: usize = 32;
const ITEMS_A_TASK: usize = 64;

/// A row of links for each item.
pub struct Links(pub Vec<Box<[ItemLink]>>);

/// Where each item occurs in a log's sessions.
pub struct Occurrences {
    /// The item at each place: session after session, with [`UNSEEN`] before and after each.
    items: Vec<u32>,
    pub times: Vec<f64>,
    /// Item after item.
    places: Vec<usize>,
    starts: Vec<usize>,
}

/// An item of a query, and its weight in each reading.
#[derive(Clone, Copy)]
pub struct ReadItem {
    pub item: u32,
    pub weights: [f32; READINGS.len()],
}

/// For each item that the current query links to, the sum of each table under each reading.
#[derive(Clone)]
pub struct LinkSums(pub Slots<[Cell; READINGS.len()]>);

impl Occurrences {
    /// Unwanted events are left out.
    pub fn of(sequences: &Sequences, item_count: usize) -> Result<Self> {
        let sessions = || sequences.each().flat_map(|sequence| by_session(sequence.steps));
        let most_places = 1 + sequences.steps().len() + sessions().count();
        let mut items = with_capacity(most_places)?;
        let mut times = with_capacity(most_places)?;
        items.push(UNSEEN);
        times.push(0.0);
        let mut sizes = vec![0; item_count];
        for session in sessions() {
            for step in session.iter().filter(|step| !sequences.layout.aims.is_unwanted(step.kind)) {
                items.push(step.item);
                times.push(step.time);
                sizes[step.item as usize] += 1;
            }
            items.push(UNSEEN);
            times.push(0.0);
        }
        let places = items.iter().zip(0..).filter(|(item, _)| **item != UNSEEN);
        let (places, starts) = try_distribute(&sizes, places.map(|(&item, place)| (item as usize, place)))?;
        Ok(Self { items, times, places, starts })
    }

    pub fn places(&self, item: u32) -> &[usize] {
        &self.places[self.starts[item as usize]..self.starts[item as usize + 1]]
    }

    /// The other items that come up to `reach` steps after a place in its session, each with its distance.
    #[inline]
    pub fn after(&self, place: usize, reach: usize) -> impl Iterator<Item = (u32, usize)> {
        self.others(place, self.items[place + 1..].iter(), reach)
    }

    #[inline]
    pub fn before(&self, place: usize, reach: usize) -> impl Iterator<Item = (u32, usize)> {
        self.others(place, self.items[..place].iter().rev(), reach)
    }

    #[inline]
    fn others<'a>(
        &self,
        place: usize,
        items: impl Iterator<Item = &'a u32>,
        reach: usize,
    ) -> impl Iterator<Item = (u32, usize)> {
        let own = self.items[place];
        let in_session = items.copied().take_while(|&item| item != UNSEEN);
        in_session.zip(1..reach + 1).filter(move |&(item, _)| item != own)
    }
}

/// What `row` makes of each item, in parallel. It is given empty cells to work in.
pub fn by_item<T: Send>(
    items: usize,
    job: &Job,
    row: impl Fn(u32, &mut Slots<Cell>) -> T + Sync,
) -> Result<Vec<T>> {
    let spare = ObjectPool::default();
    let parts = in_order(spans(0..items, ITEMS_A_TASK).into_par_iter().with_max_len(1).map(|span| {
        job.check()?;
        let rows = |cells: &mut Slots<Cell>| {
            Vec::from_iter(span.map(|item| {
                cells.clear();
                row(item as u32, cells)
            }))
        };
        Ok(spare.lend(|| Slots::new(items), rows))
    }))?;
    let mut rows = with_capacity(items)?;
    rows.extend(parts.into_iter().flatten());
    Ok(rows)
}

/// The `n` links with the highest `strength`, of those where it is above 0.
pub fn strongest(cells: &Slots<Cell>, n: usize, strength: impl Fn(&Cell) -> f32) -> Box<[ItemLink]> {
    let best = best_of(cells.iter().map(|(item, cell)| (item, strength(cell))), n);
    best.into_iter().filter_map(|(item, _)| Some(ItemLink { item, cell: *cells.get(item)? })).collect()
}

/// The distinct items of a query's last steps, latest first. The weights of the last two readings sum to 1.
pub fn read(steps: &[Step], aims: &Aims) -> Vec<ReadItem> {
    let last_steps = steps.iter().rev().filter(|step| !aims.is_unwanted(step.kind)).take(STEPS_READ);
    let mut items: Vec<ReadItem> = Vec::new();
    let mut last_session = None;
    let mut totals = [1.0, 1.0, 0.0, 0.0];
    for (step, back) in last_steps.zip(0..) {
        let in_session = f32::from(*last_session.get_or_insert(step.session) == step.session);
        let near = in_session * NEAR_DECAY.powi(back);
        let weights = [f32::from(back == 0), in_session * f32::from(back == 1), near, FAR_DECAY.powi(back)];
        totals[NEAR] += weights[NEAR];
        totals[FAR] += weights[FAR];
        match items.iter_mut().find(|read| read.item == step.item) {
            Some(read) => read.weights = from_fn(|reading| read.weights[reading] + weights[reading]),
            None => items.push(ReadItem { item: step.item, weights }),
        }
    }
    items.iter_mut().for_each(|read| read.weights = from_fn(|nth| read.weights[nth] / totals[nth]));
    items
}

impl Links {
    /// A later item has none.
    pub fn row(&self, item: u32) -> &[ItemLink] {
        self.0.get(item as usize).map_or(&[], |row| row)
    }

    /// One of the tables as a matrix.
    pub fn table(&self, table: usize) -> Pairs {
        Pairs::from_rows(self.0.len(), self.0.len(), |item| {
            let entries = self.0[item].iter().map(|link| (link.item, link.cell[table]));
            entries.filter(|&(_, value)| value > 0.0).collect()
        })
    }
}

impl LinkSums {
    pub fn new(items: usize) -> Self {
        Self(Slots::new(items))
    }

    /// Adds the links of one of the query's items, with each table's times its scale.
    pub fn add(&mut self, links: &[ItemLink], read: &ReadItem, scales: Cell) {
        if links.is_empty() {
            return;
        }
        let weights = read.weights.map(|weight| scales.map(|scale| weight * scale));
        vectorised!(_ => for link in links {
            for (sums, weights) in self.0.entry(link.item).iter_mut().zip(&weights) {
                *sums = from_fn(|table| sums[table] + weights[table] * link.cell[table]);
            }
        });
    }

    /// Those of some items; zeros where there is no link.
    pub fn of(&self, items: &[u32]) -> Vec<[Cell; READINGS.len()]> {
        items.iter().map(|&item| self.0.get(item).copied().unwrap_or_default()).collect()
    }
}
