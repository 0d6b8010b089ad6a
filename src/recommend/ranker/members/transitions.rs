//! What follows what: counts of the items that come before and after each item, and short walks over those counts.

use std::array::from_fn;

use serde::{Deserialize, Serialize};

use crate::archive::Archive;
use crate::cluster::{REQUEST, request};
use crate::data::{Reindexed, Shape};
use crate::linalg::Matrix;
use crate::rank::Slots;
use crate::recommend::log::{Aims, STEPS_BEFORE, Stage, StageInputs, StageKind, decay, summand};
use crate::recommend::ranker::links::*;
use crate::recommend::ranker::member::*;
use crate::simd::vectorised;

/// From an item to: the very next one; those a few steps later; those a few steps earlier; both of those; those in a
/// wide window on both sides; and three walks of two or three such links.
const NAMES: [&str; TABLES] =
    ["step", "ahead", "behind", "near", "window", "window_ahead", "near_near", "near_near_window"];
const STEP: usize = 0;
const AHEAD: usize = 1;
const BEHIND: usize = 2;
pub const BOTH: usize = 3;
pub const WINDOW: usize = 4;
const WINDOW_AHEAD: usize = 5;
const TWO_LINKS: usize = 6;
const THREE_LINKS: usize = 7;

/// In steps. Beyond them a near link would count under a twentieth, and a far one under a quarter.
const NEAR_REACH: usize = STEPS_BEFORE;
const WINDOW_REACH: usize = 20;
/// A directed link is divided by these powers of its two items' counts, and any other by the roots of both.
/// Nearer 0, the popular items would lead every list.
const FROM_POWER: f32 = -0.7;
const TO_POWER: f32 = -0.2;
/// Added to each item's count, so that one event does not make the strongest link.
const PRIOR_EVENTS: f32 = 3.0;
/// An item keeps so many links: fewer in a large catalogue, so that all take about 400 MB.
const ALL_LINKS: usize = 10_000_000;
const MOST_LINKS: usize = 200;
const LEAST_LINKS: usize = 40;
/// A walk goes on along one in so many of those. Its time grows with the square of their number.
const LINKS_A_WALKED: usize = 6;
const MOST_PROPOSALS: usize = 100;

/// An item's factors: as the start of a directed link, as its end, and in any other.
type LinkScales = [f32; 3];

#[derive(Clone)]
pub struct TransitionsMember {
    pub links: Arc<Links>,
    /// Each item's settled events.
    events: Arc<[f32]>,
    /// The fresh links, which no walk takes, and the factors of their items.
    fresh: FreshCounts,
    fresh_scales: Slots<LinkScales>,
    aims: Aims,
    sums: LinkSums,
    /// For the current query, the weight of each sum in the score, and the highest of each.
    weights: [Cell; READINGS.len()],
    highest: [Cell; READINGS.len()],
}

/// Works out the tables that come straight from the counts.
pub struct TransitionCounter {
    occurrences: Occurrences,
    /// That of the event at each place.
    weights: Vec<f32>,
    /// Each item's.
    events: Vec<f32>,
    scales: Vec<LinkScales>,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some((plan, sequences)) = log.order() else { return Ok(None) };
    let occurrences = Occurrences::of(sequences, log.items())?;
    let counter = TransitionCounter::new(occurrences, log.items(), sequences.end, plan.half_life);
    let member = TransitionsMember {
        links: Arc::new(counter.links(inputs.job)?),
        events: counter.events.into(),
        fresh: FreshCounts::default(),
        fresh_scales: Slots::new(0),
        aims: sequences.layout.aims.clone(),
        sums: LinkSums::new(log.items()),
        weights: Default::default(),
        highest: Default::default(),
    };
    // For the next event it must outweigh all the members that see no order.
    inputs.member(MemberKind::CoOccurrence, if plan.is_next { 6.0 } else { 0.5 }, member)
}

/// One over the length of each table's vector; 0 for one of zeros.
fn inverse_lengths(squares: Cell) -> Cell {
    squares.map(|square| if square > 0.0 { square.sqrt().recip() } else { 0.0 })
}

#[inline(always)]
fn dot(cell: &Cell, weights: &Cell) -> f32 {
    let [a, b, c, d]: [f32; 4] = from_fn(|nth| cell[nth] * weights[nth] + cell[nth + 4] * weights[nth + 4]);
    (a + c) + (b + d)
}

fn scales_of(events: f32) -> LinkScales {
    [FROM_POWER, TO_POWER, -0.5].map(|power| (PRIOR_EVENTS + events).powf(power))
}

/// From the counts of a link to its values.
#[inline]
fn scale(cell: &mut Cell, [from, _, own_root]: LinkScales, [_, to, root]: LinkScales) {
    cell[BOTH] = cell[AHEAD] + cell[BEHIND];
    cell[STEP..=BEHIND].iter_mut().for_each(|value| *value *= from * to);
    cell[BOTH..=WINDOW].iter_mut().for_each(|value| *value *= own_root * root);
}

/// How many links an item keeps, among so many.
fn links_kept(items: usize) -> usize {
    (ALL_LINKS / items).clamp(LEAST_LINKS, MOST_LINKS)
}

impl TransitionCounter {
    fn new(occurrences: Occurrences, items: usize, now: f64, half_life: Option<f64>) -> Self {
        let weight = |&time: &f64| half_life.map_or(1.0, |half_life| decay(time, now, half_life) as f32);
        let weights = Vec::from_iter(occurrences.times.iter().map(weight));
        let events = |item: u32| occurrences.places(item).iter().map(|&place| weights[place]).sum::<f32>();
        let events = Vec::from_iter((0..items as u32).map(events));
        Self { scales: events.iter().copied().map(scales_of).collect(), occurrences, weights, events }
    }

    fn count(&self, item: u32, cells: &mut Slots<Cell>) {
        let near: [f32; WINDOW_REACH] =
            from_fn(|gap| if gap < NEAR_REACH { NEAR_DECAY.powi(gap as i32) } else { 0.0 });
        let far: [f32; WINDOW_REACH] = from_fn(|gap| FAR_DECAY.powi(gap as i32));
        for &place in self.occurrences.places(item) {
            let weight = self.weights[place];
            for (other, steps) in self.occurrences.after(place, WINDOW_REACH) {
                let cell = cells.entry(other);
                cell[STEP] += weight * f32::from(steps == 1);
                cell[AHEAD] += weight * near[steps - 1];
                cell[WINDOW] += weight * far[steps - 1];
            }
            for (other, steps) in self.occurrences.before(place, WINDOW_REACH) {
                let cell = cells.entry(other);
                cell[BEHIND] += weight * near[steps - 1];
                cell[WINDOW] += weight * far[steps - 1];
            }
        }
        for (other, cell) in cells.iter_mut() {
            scale(cell, self.scales[item as usize], self.scales[other as usize]);
        }
    }

    fn links(&self, job: &Job) -> Result<Links> {
        let items = self.scales.len();
        let kept = links_kept(items);
        let walked = kept.div_ceil(LINKS_A_WALKED).max(LEAST_LINKS / 2);
        let best = |cells: &Slots<Cell>, table: usize| {
            best_of(cells.iter().map(|(item, cell)| (item, cell[table])), walked)
        };
        let paths = by_item(items, job, |item, cells| {
            self.count(item, cells);
            [AHEAD, BOTH, WINDOW].map(|table| best(cells, table))
        })?;
        let rows = by_item(items, job, |item, cells| {
            self.count(item, cells);
            let walk = |cells: &mut Slots<Cell>, from: &[(u32, f32)], path: usize, table: usize| {
                for &(middle, first) in from {
                    for &(end, second) in &paths[middle as usize][path] {
                        cells.entry(end)[table] += first * second;
                    }
                }
            };
            let [ahead, both, window] = [0, 1, 2];
            walk(cells, &paths[item as usize][window], ahead, WINDOW_AHEAD);
            walk(cells, &paths[item as usize][both], both, TWO_LINKS);
            let ends = best(cells, TWO_LINKS);
            walk(cells, &ends, window, THREE_LINKS);
            let add_squares =
                |sums: Cell, (_, cell): (u32, &Cell)| from_fn(|nth| sums[nth] + cell[nth] * cell[nth]);
            let weights = inverse_lengths(cells.iter().fold(Cell::default(), add_squares));
            strongest(cells, kept, |cell| dot(cell, &weights))
        })?;
        Ok(Links(rows))
    }
}

#[derive(Deserialize, Serialize)]
enum CountRequest {
    Events,
    /// The strongest links of a table, scaled by the events of all the shards.
    Table(usize),
}

impl Stage for TransitionCounter {
    fn start(inputs: StageInputs, _: &Job) -> Result<Self> {
        let items = inputs.data.items.count();
        let occurrences = Occurrences::of(inputs.data.require_sequences()?, items)?;
        Ok(Self::new(occurrences, items, inputs.now, inputs.settings()?))
    }

    fn answer(&mut self, request: &Archive, job: &Job) -> Result<Vec<u8>> {
        let CountRequest::Table(table) = request.take_json(REQUEST)? else {
            return summand(&Matrix::of_column(&self.events)?).to_bytes();
        };
        let items = self.events.len();
        self.scales =
            request.take_checked("events", items, f32::is_finite)?.into_iter().map(scales_of).collect();
        let rows = by_item(items, job, |item, cells| {
            self.count(item, cells);
            strongest(cells, links_kept(items), |cell| cell[table])
        })?;
        let table = Links(rows).table(table);
        let mut reply = Parts::default();
        table.save(&mut reply, "table");
        reply.to_bytes()
    }
}

/// One of the tables that come straight from the counts, from the sum of each shard's strongest links.
pub fn table_on_cluster(log: &ShardedLog, table: usize, half_life: Option<f64>, job: &Job) -> Result<Pairs> {
    log.start(StageKind::Transitions, &half_life, job)?;
    let events = log.sum_of_replies(&request(&CountRequest::Events), 1, job)?;
    let items = events.rows();
    let mut asked = request(&CountRequest::Table(table));
    asked.put("events", Vec::from_iter(events.view().iter().copied()));
    let shape = Shape { rows: items, columns: items };
    let same = Vec::from_iter(0..items as u32);
    let mut sums = Pairs::from_rows(items, items, |_| Vec::new());
    log.cluster.ask_all(&asked, job, |reply| {
        let theirs = Pairs::load(reply, "table", shape, f32::is_finite)?;
        let parts = [&sums, &theirs].map(|pairs| Reindexed { pairs, rows: &same, columns: &same });
        let all = Pairs::merged(&parts, shape, job)?;
        sums = Pairs::from_rows(items, items, |item| best_of(all.entries_of(item as u32), links_kept(items)));
        Ok(())
    })?;
    Ok(sums)
}

impl TransitionsMember {
    fn fresh_links(&self, item: u32) -> Vec<ItemLink> {
        let scales = |item: u32| self.fresh_scales.get(item).copied().unwrap_or_default();
        let mut links = self.fresh.links(item).to_vec();
        links.iter_mut().for_each(|link| scale(&mut link.cell, scales(item), scales(link.item)));
        links
    }

    /// Every table counts alike, under every reading but that of the previous item.
    #[inline(always)]
    fn score(&self, sums: &[Cell; READINGS.len()]) -> f32 {
        let term = |reading: usize, table: usize| sums[reading][table] * self.weights[reading][table];
        dot(&from_fn(|table| term(LAST, table) + term(NEAR, table) + term(FAR, table)), &[1.0; TABLES])
    }
}

impl Member for TransitionsMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.sums.0.clear();
        for read in &read(query.steps, &self.aims) {
            self.sums.add(self.links.row(read.item), read, [1.0; TABLES]);
            self.sums.add(&self.fresh_links(read.item), read, [1.0; TABLES]);
        }
        let mut squares = [Cell::default(); READINGS.len()];
        let mut highest = squares;
        vectorised!(_ => for (_, sums) in self.sums.0.iter() {
            let each = squares.as_flattened_mut().iter_mut().zip(highest.as_flattened_mut());
            for ((square, highest), &sum) in each.zip(sums.as_flattened()) {
                *square += sum * sum;
                *highest = if sum > *highest { sum } else { *highest };
            }
        });
        self.weights = squares.map(inverse_lengths);
        self.highest = highest;
        let scores = self.sums.0.iter().map(|(item, sums)| (item, self.score(sums)));
        best_new_of(scores, MOST_PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| self.sums.0.get(item).map_or(0.0, |sums| self.score(sums))).collect()
    }

    fn add_features(&self, _: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let sums = self.sums.of(features.items);
        for (table, name) in NAMES.iter().enumerate().filter(|&(table, _)| table != BOTH) {
            for (reading, way) in READINGS.iter().enumerate() {
                features
                    .add_values(format_args!("{name}.{way}"), sums.iter().map(|sums| sums[reading][table]));
            }
            for reading in [LAST, NEAR] {
                let shares = sums.iter().map(|sums| sums[reading][table] / self.highest[reading][table]);
                features.add_values(format_args!("{name}.{}.of_best", READINGS[reading]), shares);
            }
        }
    }

    /// Each earlier item's part of the score.
    fn reasons(&mut self, query: &Query, item: u32) -> Vec<(u32, f32)> {
        self.propose(query);
        let reason = |read: &ReadItem| {
            let fresh = self.fresh_links(read.item);
            let links = self.links.row(read.item).iter().chain(&fresh).filter(|link| link.item == item);
            let part = |link: &ItemLink| {
                self.score(&read.weights.map(|weight| link.cell.map(|value| weight * value)))
            };
            (read.item, links.map(part).sum::<f32>())
        };
        read(query.steps, &self.aims)
            .iter()
            .map(reason)
            .filter(|&(from, part)| from != item && part > 0.0)
            .collect()
    }

    fn is_live(&self) -> bool {
        true
    }

    /// An item's first sum is its events.
    fn count(&self, event: &FreshEvent, counts: &mut FreshCounts) {
        counts.add(event.item, from_fn(|nth| f32::from(nth == 0)));
        for (&earlier, gap) in event.before.iter().zip(0..).filter(|&(&earlier, _)| earlier != event.item) {
            let mut cell = Cell::default();
            cell[WINDOW] = FAR_DECAY.powi(gap);
            let (mut ahead, mut behind) = (cell, cell);
            ahead[STEP] = f32::from(gap == 0);
            ahead[AHEAD] = NEAR_DECAY.powi(gap);
            behind[BEHIND] = ahead[AHEAD];
            counts.link(earlier, event.item, ahead);
            counts.link(event.item, earlier, behind);
            // So that it has factors.
            counts.add(earlier, Cell::default());
        }
    }

    fn follow(&mut self, fresh: Fresh) {
        let settled = |item: u32| self.events.get(item as usize).copied().unwrap_or(0.0);
        fresh.fill(&mut self.fresh_scales, |item, sums| scales_of(settled(item) + sums[0]));
        self.fresh = fresh.counts.clone();
        self.sums.0.reset(fresh.items);
    }
}
