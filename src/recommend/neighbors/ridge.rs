//! A ridge regression of each item on its nearest items.
//!
//! The Gram matrix of all items is never stored. Items are numbered by falling popularity, and each needs
//! only its entries with more popular ones, which are a short prefix of each of its users' histories.

use std::ops::Range;

use rayon::prelude::*;

use crate::data::{Pair, Pairs, Reindexed, Shape, distribute};
use crate::error::Result;
use crate::hash::{combine, unit};
use crate::linalg::Cholesky;
use crate::memory::zeroed;
use crate::rank::{Accumulator, by_falling, inverse};
use crate::runtime::{Job, Spare, in_order, spans, split_mut};
use crate::simd::{prefetch, prefetch_all};

/// An item's penalty is its own entry of the Gram matrix plus this. More shrinks the weights of rare items further.
const LEAST_PENALTY: f32 = 3.0;
/// Tilts the weights toward rarer targets; at 0 the popular items would lead more lists.
const POPULARITY_POWER: f32 = 0.2;
/// A history costs the square of its length, so a longer one is sampled down to about this.
const LONGEST_HISTORY: usize = 2000;
/// The entries of the small Gram matrices that are held at a time. Each batch goes over the pairs again, so
/// with more pairs it is larger.
const BATCH_ENTRIES: Range<usize> = 1 << 24..1 << 27;
const ENTRIES_A_PAIR: usize = 12;
/// Few, since a popular item is far more work than a rare one.
const ITEMS_A_TASK: usize = 32;
/// How many rows of the small matrices ahead their neighbours are fetched.
const AHEAD: usize = 4;

/// An item's neighbours, in order, and its entry of the Gram matrix with each.
struct Neighborhood {
    target: u32,
    items: Vec<u32>,
    entries: Vec<f32>,
}

/// One row of a target's small Gram matrix.
#[derive(Clone, Copy, Default)]
struct GramRow {
    target: u32,
    row: u32,
}

/// Where the rows of some targets' small matrices lie: those of one item together.
struct GramLayout {
    /// By item.
    rows: Vec<GramRow>,
    /// Where each item's rows start.
    starts: Vec<usize>,
    /// For each target, where each of its rows starts.
    places: Vec<Vec<u32>>,
}

impl GramLayout {
    fn of(targets: &[Neighborhood], items: usize) -> Self {
        let rows = (0..).zip(targets).flat_map(|(target, near)| {
            (0..).zip(&near.items).map(move |(row, &item)| (item as usize, GramRow { target, row }))
        });
        let mut sizes = vec![0; items];
        rows.clone().for_each(|(item, _)| sizes[item] += 1);
        let (rows, starts) = distribute(&sizes, rows);
        let mut places = Vec::from_iter(targets.iter().map(|near| vec![0; near.items.len()]));
        let mut place = 0;
        for &GramRow { target, row } in &rows {
            places[target as usize][row as usize] = place;
            place += row;
        }
        Self { rows, starts, places }
    }

    fn rows_of(&self, items: Range<usize>) -> &[GramRow] {
        &self.rows[self.starts[items.start]..self.starts[items.end]]
    }
}

struct Gram {
    by_user: Pairs,
    /// Each value is times its user's weight.
    by_item: Pairs,
    diagonal: Vec<f32>,
    spare: Spare<Accumulator>,
}

impl Gram {
    fn new(by_user: Pairs, job: &Job) -> Result<Self> {
        let weights = Vec::from_iter(by_user.row_sums().into_iter().map(|sum| sum.max(1.0).sqrt().recip()));
        let weighted = by_user.filter_map(|pair| Some(pair.value * weights[pair.row as usize]));
        let mut diagonal = vec![0.0; by_user.columns];
        for ((&item, value), weighted) in by_user.indices.iter().zip(&by_user.values).zip(&weighted.values) {
            diagonal[item as usize] += value * weighted;
        }
        Ok(Self { by_item: weighted.transposed(job)?, by_user, diagonal, spare: Spare::default() })
    }

    fn with_penalty(&self, item: u32) -> f32 {
        2.0 * self.diagonal[item as usize] + LEAST_PENALTY
    }

    fn lend<T>(&self, work: impl FnOnce(&mut Accumulator) -> T) -> T {
        self.spare.lend(|| Accumulator::new(self.diagonal.len()), work)
    }

    fn neighborhoods(&self, size: usize, job: &Job) -> Result<Vec<Neighborhood>> {
        let count = self.diagonal.len() as u32;
        let scales = Vec::from_iter((0..count).map(|item| self.with_penalty(item).sqrt().recip()));
        let nearest = |item: u32, sums: &mut Accumulator| {
            let row = item as usize;
            sums.set_to_rows(&self.by_user, self.by_item.row(row), self.by_item.values_of(row));
            let mut items = match size + 1 >= count as usize {
                true => (0..count).filter(|&other| other != item).collect(),
                false => {
                    sums.best(size, |other, entry| entry * scales[other as usize], |other| other != item)
                }
            };
            items.sort_unstable();
            Neighborhood { target: item, entries: sums.get_all(&items), items }
        };
        let of_span = |span: Range<usize>| {
            job.check()?;
            Ok(self.lend(|sums| Vec::from_iter(span.map(|item| nearest(item as u32, sums)))))
        };
        let parts =
            in_order(spans(0..count as usize, ITEMS_A_TASK).into_par_iter().with_max_len(1).map(of_span))?;
        Ok(parts.into_iter().flatten().collect())
    }

    /// Writes the rows that an item has in the matrices of `targets`, one after another, without their diagonal.
    fn write_rows(
        &self,
        item: usize,
        rows: &[GramRow],
        targets: &[Neighborhood],
        out: &mut &mut [f32],
        dense: &mut [f32],
    ) {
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
        for (nth, &GramRow { target, row }) in rows.iter().enumerate() {
            if let Some(far) = rows.get(nth + 2 * AHEAD) {
                prefetch(targets, far.target as usize);
            }
            if let Some(near) = rows.get(nth + AHEAD) {
                prefetch_all(&targets[near.target as usize].items[..near.row as usize]);
            }
            let entries = out.split_off_mut(..row as usize).expect("each row has its room");
            let others = &targets[target as usize].items;
            entries.iter_mut().zip(others).for_each(|(entry, &other)| *entry = dense[other as usize]);
        }
        // Clearing all is quicker than going over many entries again.
        if added > item / 16 {
            dense[..item].fill(0.0);
        } else {
            let others = users.iter().flat_map(|&user| more_popular(user));
            others.for_each(|(other, _)| dense[other as usize] = 0.0);
        }
    }

    /// Fills `entries` with the small matrices of `targets`.
    fn gather(
        &self,
        targets: &[Neighborhood],
        layout: &GramLayout,
        entries: &mut [f32],
        job: &Job,
    ) -> Result<()> {
        let tasks = spans(0..self.diagonal.len(), ITEMS_A_TASK);
        let room =
            |items: &Range<usize>| layout.rows_of(items.clone()).iter().map(|each| each.row as usize).sum();
        let rooms = split_mut(entries, tasks.iter().map(room));
        let spare = Spare::default();
        (tasks, rooms).into_par_iter().with_max_len(1).try_for_each(|(items, mut out)| {
            let write = |dense: &mut Vec<f32>| {
                for item in items {
                    let rows = layout.rows_of(item..item + 1);
                    if !rows.is_empty() {
                        self.write_rows(item, rows, targets, &mut out, dense);
                    }
                }
            };
            spare.lend(|| vec![0.0; self.diagonal.len()], write);
            job.check()
        })
    }

    /// Replaces each target's entries with its weights, a batch at a time.
    fn solve(
        &self,
        targets: &mut [Neighborhood],
        batch: usize,
        entries: &mut [f32],
        job: &Job,
    ) -> Result<()> {
        let layout_of = |targets: &[Neighborhood]| {
            GramLayout::of(&targets[..batch.min(targets.len())], self.diagonal.len())
        };
        let mut layout = layout_of(targets);
        let mut rest = targets;
        while !rest.is_empty() {
            let now;
            (now, rest) = rest.split_at_mut(batch.min(rest.len()));
            // A layout takes one thread, so it is made beside the batch before.
            let solved;
            (layout, solved) =
                rayon::join(|| layout_of(rest), || self.solve_batch(now, layout, entries, job));
            solved?;
        }
        Ok(())
    }

    fn solve_batch(
        &self,
        targets: &mut [Neighborhood],
        layout: GramLayout,
        entries: &mut [f32],
        job: &Job,
    ) -> Result<()> {
        self.gather(targets, &layout, entries, job)?;
        (targets, layout.places).into_par_iter().try_for_each_init(
            Cholesky::default,
            |system, (near, places)| {
                (0..).zip(&places).for_each(|(row, &place)| prefetch_all(&entries[place as usize..][..row]));
                system.reset(near.items.len());
                for (row, (&item, place)) in near.items.iter().zip(places).enumerate() {
                    let (diagonal, before) =
                        system.row_mut(row).split_last_mut().expect("a row has a diagonal");
                    before.copy_from_slice(&entries[place as usize..][..row]);
                    *diagonal = self.with_penalty(item);
                }
                system.factor();
                system.solve(&mut near.entries);
                job.check()
            },
        )
    }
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

/// For each item, what having it adds to the score of each other one.
pub fn weights(pairs: &Pairs, neighbors: usize, job: &Job) -> Result<Pairs> {
    let by_popularity = by_falling(&pairs.column_sizes());
    let numbers = inverse(&by_popularity);
    let same_users = Vec::from_iter(0..pairs.rows() as u32);
    let moved = Reindexed { pairs: &with_short_histories(pairs), rows: &same_users, columns: &numbers };
    let gram = Gram::new(Pairs::merged(&[moved], pairs.shape(), job)?, job)?;

    let mut targets = gram.neighborhoods(neighbors, job)?;
    job.check()?;
    sort_by_hubs(&mut targets);
    let each = targets.iter().map(|near| near.items.len().pow(2) / 2).max().unwrap_or(0).max(1);
    let held = (ENTRIES_A_PAIR * pairs.count()).clamp(BATCH_ENTRIES.start, BATCH_ENTRIES.end);
    let batch = (held / each).min(targets.len()).max(1);
    let mut entries = zeroed(batch * each)?;
    gram.solve(&mut targets, batch, &mut entries, job)?;
    drop((entries, gram));

    let tilts =
        Vec::from_iter(pairs.column_sums().into_iter().map(|sum| sum.max(1.0).powf(POPULARITY_POWER)));
    let links = |target: usize| {
        let column = by_popularity[targets[target].target as usize];
        let weights = targets[target].items.iter().zip(&targets[target].entries);
        let by_popularity = &by_popularity;
        let tilts = &tilts;
        weights.filter(|(_, weight)| **weight != 0.0).map(move |(&source, weight)| {
            let row = by_popularity[source as usize];
            Pair { row, column, value: weight * tilts[row as usize] / tilts[column as usize] }
        })
    };
    let shape = Shape { rows: pairs.columns, columns: pairs.columns };
    Pairs::collect(shape, &spans(0..targets.len(), 4096), |span| span.clone().flat_map(links), job)
}
