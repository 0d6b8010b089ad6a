//! A ridge regression of each item on its nearest items.
//!
//! The Gram matrix of all items is never stored. Items are numbered by falling popularity, and each needs
//! only its entries with more popular ones, which are a short prefix of each of its users' histories.

use std::ops::Range;

use rayon::prelude::*;

use crate::data::{Pair, Pairs, Reindexed, Shape};
use crate::error::Result;
use crate::hash::{combine, unit};
use crate::linalg::Cholesky;
use crate::memory::{with_capacity, zeroed};
use crate::rank::{Accumulator, by_falling, inverse};
use crate::runtime::{Job, ObjectPool, SharedSorts, Tasks, join, spans, split_mut};
use crate::simd::prefetch_all;

/// An item's penalty is its own entry of the Gram matrix plus this. More shrinks the weights of rare items further.
const LEAST_PENALTY: f32 = 3.0;
/// Tilts the weights toward rarer targets; at 0 the popular items would lead more lists.
const POPULARITY_POWER: f32 = 0.2;
/// A history costs the square of its length, so a longer one is sampled down to about this.
const LONGEST_HISTORY: usize = 2000;
/// The entries of the small Gram matrices that are held at a time. Each batch goes over the pairs again, so
/// with more pairs it is larger.
pub const BATCH_ENTRIES: Range<usize> = 1 << 24..1 << 27;
const ENTRIES_A_PAIR: usize = 12;
/// Few, since a popular item is far more work than a rare one.
const ITEMS_A_TASK: usize = 32;
/// How many rows of the small matrices ahead their columns and entries are fetched.
const AHEAD: usize = 4;

/// The regression of one item, the *target*. Its *small matrix* is the Gram matrix of its neighbours.
pub struct Neighborhood {
    pub target: u32,
    /// The neighbours, in order.
    pub items: Vec<u32>,
    /// The target's entry of the Gram matrix with each. Solving replaces them with their weights.
    pub values: Vec<f32>,
}

/// The row that a neighbour has in a target's small matrix, up to its diagonal.
#[derive(Default)]
struct GramRow<'a> {
    item: u32,
    /// The neighbours up to this one.
    columns: &'a [u32],
    entries: &'a mut [f32],
}

/// The entries in the first rows of a lower triangle.
pub fn triangle(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

/// The items by falling popularity, and each one's number in that order.
pub struct ItemNumbers {
    by_popularity: Vec<u32>,
    numbers: Vec<u32>,
}

/// The Gram matrix of some users, by the items' numbers. Those of several sets of users add up.
pub struct Gram {
    by_user: Pairs,
    /// Each value is times its user's weight.
    by_item: Pairs,
    pub diagonal: Vec<f32>,
}

/// What a [`Gram`] does to the small matrices.
#[derive(Clone, Copy)]
pub enum Filling<'a> {
    /// It writes over them. The diagonal is that of all the users, with the penalties.
    First { diagonal: &'a [f32] },
    /// It adds to all but their diagonals.
    Later,
}

impl Neighborhood {
    /// An empty one for each target.
    pub fn of_each(targets: impl ExactSizeIterator<Item = u32>) -> Result<Vec<Self>> {
        let mut all = with_capacity(targets.len())?;
        all.extend(targets.map(|target| Self { target, items: Vec::new(), values: Vec::new() }));
        Ok(all)
    }
}

pub fn with_penalties(diagonal: &[f32]) -> Vec<f32> {
    diagonal.iter().map(|entry| 2.0 * entry + LEAST_PENALTY).collect()
}

impl Gram {
    /// From [`ItemNumbers::numbered`].
    pub fn new(by_user: Pairs, job: &Job) -> Result<Self> {
        let weights = Vec::from_iter(by_user.row_sums().into_iter().map(|sum| sum.max(1.0).sqrt().recip()));
        let weighted = by_user.filter_map(|pair| Some(pair.value * weights[pair.row as usize]));
        let mut diagonal = vec![0.0; by_user.columns];
        let entries = by_user.indices.iter().zip(&by_user.values).zip(&weighted.values);
        let sum_diagonal =
            || entries.for_each(|((&item, value), weighted)| diagonal[item as usize] += value * weighted);
        let by_item = join(sum_diagonal, || weighted.transposed(job)).1?;
        Ok(Self { by_item, by_user, diagonal })
    }

    /// Adds each target's row to the entries that it has, and keeps those of the nearest `size` items.
    /// `diagonal` has the penalties.
    pub fn find_nearest(
        &self,
        targets: &mut [Neighborhood],
        size: usize,
        diagonal: &[f32],
        job: &Job,
    ) -> Result<()> {
        let count = diagonal.len();
        let scales = Vec::from_iter(diagonal.iter().map(|entry| entry.sqrt().recip()));
        let find = |sums: &mut Accumulator, near: &mut Neighborhood| {
            let target = near.target;
            let row = target as usize;
            sums.set_to_rows(&self.by_user, self.by_item.row(row), self.by_item.values_of(row));
            let earlier = near.items.iter().zip(&near.values).filter(|(_, entry)| **entry > 0.0);
            earlier.for_each(|(&item, &entry)| sums.add(item, entry));
            near.items = match size + 1 >= count {
                true => (0..count as u32).filter(|&other| other != target).collect(),
                false => {
                    sums.best(size, |other, entry| entry * scales[other as usize], |other| other != target)
                }
            };
            near.items.sort_unstable();
            near.values = sums.get_all(&near.items);
            job.check()
        };
        targets.par_iter_mut().with_max_len(ITEMS_A_TASK).try_run_each_in(|| Accumulator::new(count), find)
    }

    /// Fills all the `rows` of one item from its row of the Gram matrix. That is summed in `dense`, which is all
    /// zeros before and after.
    fn fill_rows(&self, rows: &mut [GramRow], filling: Filling, dense: &mut [f32]) {
        let item = rows[0].item as usize;
        let more_popular =
            |user: u32| self.by_user.entries_of(user).take_while(move |&(other, _)| (other as usize) < item);
        let mut added = 0;
        let users = self.by_item.row(item);
        for (nth, (&user, weight)) in users.iter().zip(self.by_item.values_of(item)).enumerate() {
            self.by_user.prefetch_after(users, nth);
            for (other, value) in more_popular(user) {
                dense[other as usize] += weight * value;
                added += 1;
            }
        }
        if let Filling::First { diagonal } = filling {
            dense[item] = diagonal[item];
        }
        for nth in 0..rows.len() {
            if let Some(coming) = rows.get(nth + AHEAD) {
                prefetch_all(coming.columns);
                prefetch_all(coming.entries);
            }
            let GramRow { columns, entries, .. } = &mut rows[nth];
            let entries = entries.iter_mut().zip(columns.iter().map(|&other| dense[other as usize]));
            match filling {
                Filling::First { .. } => entries.for_each(|(entry, part)| *entry = part),
                Filling::Later => entries.for_each(|(entry, part)| *entry += part),
            }
        }
        dense[item] = 0.0;
        // Clearing all is quicker than going over many entries again.
        if added > item / 16 {
            dense[..item].fill(0.0);
        } else {
            let others = users.iter().flat_map(|&user| more_popular(user));
            others.for_each(|(other, _)| dense[other as usize] = 0.0);
        }
    }

    /// Fills the small matrices of a batch of targets, which lie in `room`.
    pub fn fill(
        &self,
        targets: &[Neighborhood],
        room: &mut [f32],
        filling: Filling,
        job: &Job,
    ) -> Result<()> {
        let sizes = targets.iter().map(|near| near.items.len());
        let mut rows =
            (0..sizes.clone().sum()).into_par_iter().map(|_: usize| GramRow::default()).collect_vec();
        let parts = (targets, small_matrices(targets, room), split_mut(&mut rows, sizes));
        parts.into_par_iter().run_each(|(near, matrix, rows)| {
            for (row, entries) in split_mut(matrix, 1..=near.items.len()).into_iter().enumerate() {
                rows[row] = GramRow { item: near.items[row], columns: &near.items[..=row], entries };
            }
        });
        rows.shared_sort_by_key(|row| row.item);
        let mut by_item = Vec::from_iter(rows.chunk_by_mut(|a, b| a.item == b.item));
        let spare = ObjectPool::default();
        by_item.par_chunks_mut(ITEMS_A_TASK).with_max_len(1).try_run_each(|items| {
            let fill =
                |dense: &mut Vec<f32>| items.iter_mut().for_each(|rows| self.fill_rows(rows, filling, dense));
            spare.lend(|| vec![0.0; self.diagonal.len()], fill);
            job.check()
        })
    }
}

fn small_matrices<'a>(targets: &[Neighborhood], room: &'a mut [f32]) -> Vec<&'a mut [f32]> {
    split_mut(room, targets.iter().map(|near| triangle(near.items.len())))
}

/// Solves the regressions of a batch whose small matrices are filled.
pub fn solve(targets: &mut [Neighborhood], room: &mut [f32], job: &Job) -> Result<()> {
    let matrices = small_matrices(targets, room);
    (targets, matrices).into_par_iter().try_run_each_in(Cholesky::default, |system, (near, matrix)| {
        system.factor(near.items.len(), |row, out| out.copy_from_slice(&matrix[triangle(row)..][..=row]));
        system.solve(&mut near.values);
        job.check()
    })
}

/// Brings targets with neighbours in common together, so that a batch needs few rows of the Gram matrix.
/// An item's hub is the most popular of its neighbourhood.
fn sort_by_hubs(targets: &mut [Neighborhood]) {
    let hub = |near: &Neighborhood| near.items.first().map_or(near.target, |&first| first.min(near.target));
    let hubs = Vec::from_iter(targets.iter().map(hub));
    targets.sort_by_cached_key(|near| {
        let mut path = [near.target; 5];
        for step in (0..path.len() - 1).rev() {
            path[step] = hubs[path[step + 1] as usize];
        }
        path
    });
}

fn with_short_histories(pairs: &Pairs) -> Pairs {
    pairs.filter_map(|Pair { row, column, value }| {
        let share = LONGEST_HISTORY as f32 / pairs.span(row as usize).len() as f32;
        (share >= 1.0 || unit(combine(row.into(), column.into())) < share).then_some(value)
    })
}

impl ItemNumbers {
    pub fn new(item_users: &[u32]) -> Self {
        let by_popularity = by_falling(item_users);
        Self { numbers: inverse(&by_popularity), by_popularity }
    }

    /// The pairs as the regressions see them.
    pub fn numbered(&self, pairs: &Pairs, job: &Job) -> Result<Pairs> {
        job.check()?;
        let same_users = Vec::from_iter(0..pairs.rows() as u32);
        let moved =
            Reindexed { pairs: &with_short_histories(pairs), rows: &same_users, columns: &self.numbers };
        Pairs::merged(&[moved], pairs.shape(), job)
    }

    /// For each item, what having it adds to the score of each other one. `item_sums` are those of their values.
    pub fn links(&self, solved: &[Neighborhood], item_sums: &[f32], job: &Job) -> Result<Pairs> {
        let tilts = Vec::from_iter(item_sums.iter().map(|sum| sum.max(1.0).powf(POPULARITY_POWER)));
        let link = |source: u32, target: u32, weight: f32| {
            let [row, column] = [source, target].map(|number| self.by_popularity[number as usize]);
            Pair { row, column, value: weight * tilts[row as usize] / tilts[column as usize] }
        };
        let links = |span: &Range<usize>| {
            solved[span.clone()].iter().flat_map(|near| {
                let weights = near.items.iter().zip(&near.values).filter(|(_, weight)| **weight != 0.0);
                weights.map(|(&source, &weight)| link(source, near.target, weight))
            })
        };
        let shape = Shape { rows: tilts.len(), columns: tilts.len() };
        Pairs::collect(shape, &spans(0..solved.len(), 4096), links, job)
    }
}

/// As [`ItemNumbers::links`].
pub fn weights(pairs: &Pairs, neighbors: usize, job: &Job) -> Result<Pairs> {
    let numbers = ItemNumbers::new(&pairs.column_sizes());
    let gram = Gram::new(numbers.numbered(pairs, job)?, job)?;
    let diagonal = &with_penalties(&gram.diagonal);
    let mut targets = Neighborhood::of_each(0..pairs.columns as u32)?;
    gram.find_nearest(&mut targets, neighbors, diagonal, job)?;
    sort_by_hubs(&mut targets);

    let each = targets.iter().map(|near| triangle(near.items.len())).max().unwrap_or(0).max(1);
    let held = (ENTRIES_A_PAIR * pairs.count()).clamp(BATCH_ENTRIES.start, BATCH_ENTRIES.end);
    let batch = (held / each).min(targets.len()).max(1);
    let mut room = zeroed(batch * each)?;
    for targets in targets.chunks_mut(batch) {
        gram.fill(targets, &mut room, Filling::First { diagonal }, job)?;
        solve(targets, &mut room, job)?;
    }
    let (item_sums, ()) = join(|| pairs.column_sums(), || drop((room, gram)));
    numbers.links(&targets, &item_sums, job)
}
