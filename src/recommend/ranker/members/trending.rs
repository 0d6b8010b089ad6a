//! For items that live for hours: counts of items, and of what follows them, that fade under several half-lives.

use std::array::from_fn;

use rayon::prelude::*;

use crate::rank::{Slots, by_falling};
use crate::recommend::log::{Aims, decay};
use crate::recommend::ranker::counts::{plus, top_items, weight_at};
use crate::recommend::ranker::links::*;
use crate::recommend::ranker::member::*;
use crate::runtime::Tasks;

/// In windows: from a burst to several of them.
const HALF_LIVES: [f64; 4] = [0.03, 0.1, 0.5, 3.0];
/// The place of the one under which an item's share is its popularity.
const POPULARITY: usize = 2;
/// The first tables hold the very next item under each half-life, and the rest the items near it on both sides.
const NEARBY: usize = HALF_LIVES.len();
const REACH: usize = 4;
/// Added to the divisor of a share of links, so that the last of a faded item's events do not give a high one.
const PRIOR_EVENTS: f32 = 0.5;
/// Likewise for an item's share of all the events, in a ratio of two.
const PRIOR_SHARE: f32 = 1e-4;
const LINKS: usize = 100;
/// The popular items that it may propose.
const TOP_ITEMS: usize = 100;
/// In windows. Older items age with the log, which says nothing of them.
const MAX_AGE: f64 = 12.0;

type Faded = [f32; HALF_LIVES.len()];

/// An item's first sums are its events under each half-life. From here on they are those that followed another.
const FOLLOWED: usize = HALF_LIVES.len();

#[derive(Clone, Copy, Default)]
struct FadedShares {
    /// Of each sum over all the items.
    shares: Cell,
    /// The windows since its first event.
    age: f32,
}

/// What makes one share of a settled share and a fresh sum: the factor of each.
#[derive(Clone, Copy, Default)]
struct Mixture {
    settled: Cell,
    fresh: Cell,
}

/// What is popular now. As a member it breaks ties, and ranks for unknown users.
#[derive(Clone)]
struct Trends {
    settled: Arc<[FadedShares]>,
    /// That of the settled shares.
    divisor: Cell,
    /// Of the settled events.
    end: f64,
    window: f64,
    now: f64,
    /// What is left now of a weight at the `end`.
    left: Cell,
    fresh: Slots<Cell>,
    mixture: Mixture,
}

#[derive(Clone)]
struct TrendingMember {
    links: Arc<Links>,
    /// That of each item's links.
    divisors: Arc<[Cell]>,
    fresh: FreshCounts,
    trends: Trends,
    settled_top: Arc<[u32]>,
    top: Vec<u32>,
    aims: Aims,
    has_clock: bool,
    sums: LinkSums,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some((plan, sequences)) = log.order() else { return Ok(None) };
    let Some(window) = plan.window else { return Ok(None) };
    let end = sequences.end;
    let occurrences = Occurrences::of(sequences, log.items())?;
    let faded = |&time: &f64| HALF_LIVES.map(|half_life| decay(time, end, half_life * window) as f32);
    let weights = occurrences.times.par_iter().map(faded).map(without_traces).collect_vec();
    let trends = Trends::new(&occurrences, &weights, log.items(), end, window);
    let popularity = Vec::from_iter(trends.settled.iter().map(|trend| trend.shares[POPULARITY]));
    let (links, divisors): (_, Vec<_>) =
        links(&occurrences, &weights, log.items(), inputs.job)?.into_iter().unzip();
    let member = TrendingMember {
        links: Arc::new(Links(links)),
        divisors: divisors.into(),
        fresh: FreshCounts::default(),
        trends,
        settled_top: by_falling(&popularity).into_iter().take(TOP_ITEMS).collect(),
        top: Vec::new(),
        aims: sequences.layout.aims.clone(),
        has_clock: plan.has_clock,
        sums: LinkSums::new(log.items()),
    };
    // With a clock it outweighs `transitions`, whose best items may be long gone.
    inputs.member(MemberKind::CoOccurrence, if plan.has_clock { 12.0 } else { 1.0 }, member)
}

pub fn current(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let Some(trending) = find_member::<TrendingMember>(inputs.earlier) else { return Ok(None) };
    inputs.member(MemberKind::Popularity, 0.05, trending.trends.clone())
}

/// Weights this small tell nothing, and arithmetic on smaller ones is slow.
fn without_traces(weights: Faded) -> Faded {
    weights.map(|weight| if weight > 1e-12 { weight } else { 0.0 })
}

fn add(sums: &mut [f32], weights: &Faded, scale: f32) {
    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += scale * weight);
}

/// With the `weights` times one scale in the first half, and times the other in the second.
fn cell_of(weights: Faded, scales: [f32; 2]) -> Cell {
    from_fn(|nth| weights[nth % weights.len()] * scales[nth / weights.len()])
}

impl Trends {
    /// `weights` has those of the event at each place.
    fn new(occurrences: &Occurrences, weights: &[Faded], items: usize, end: f64, window: f64) -> Self {
        let trend = |item: u32| {
            let mut trend = FadedShares::default();
            for &place in occurrences.places(item) {
                let follows = occurrences.before(place, 1).count() as f32;
                trend.shares = plus(trend.shares, cell_of(weights[place], [1.0, follows]));
                trend.age = trend.age.max(((end - occurrences.times[place]) / window).min(MAX_AGE) as f32);
            }
            trend
        };
        let mut settled = (0..items as u32).into_par_iter().map(trend).collect_vec();
        let total = settled.iter().map(|trend| trend.shares).fold(Cell::default(), plus);
        let divisor = total.map(|total| total + PRIOR_EVENTS);
        settled.iter_mut().for_each(|trend| trend.shares = from_fn(|nth| trend.shares[nth] / divisor[nth]));
        let (left, mixture) = Default::default();
        Self { settled: settled.into(), divisor, end, window, now: end, left, fresh: Slots::new(0), mixture }
    }

    fn weights(&self, event: &FreshEvent) -> Faded {
        without_traces(HALF_LIVES.map(|half_life| weight_at(self.end, event.time, half_life * self.window)))
    }

    /// For shares of a `divisor`, beside which fresh events have come to a `total`. Both fade, but for the prior.
    fn mixture(&self, divisor: Cell, total: Cell) -> Mixture {
        let left = self.left;
        let faded: Cell =
            from_fn(|nth| (divisor[nth] + total[nth]) * left[nth] + PRIOR_EVENTS * (1.0 - left[nth]));
        Mixture {
            settled: from_fn(|nth| divisor[nth] * left[nth] / faded[nth]),
            fresh: from_fn(|nth| left[nth] / faded[nth]),
        }
    }

    #[inline]
    fn share(&self, item: u32, nth: usize) -> f32 {
        let settled = self.settled.get(item as usize).map_or(0.0, |trend| trend.shares[nth]);
        let fresh = self.fresh.get(item).map_or(0.0, |sums| sums[nth]);
        settled * self.mixture.settled[nth] + fresh * self.mixture.fresh[nth]
    }

    /// An item that came with the fresh events is taken to be half as old as they are.
    fn age(&self, item: u32) -> f32 {
        let passed = ((self.now - self.end) / self.window) as f32;
        self.settled.get(item as usize).map_or(passed / 2.0, |trend| (trend.age + passed).min(MAX_AGE as f32))
    }
}

/// Each item's row, and the divisor that made shares of it.
fn links(
    occurrences: &Occurrences,
    weights: &[Faded],
    items: usize,
    job: &Job,
) -> Result<Vec<(Box<[ItemLink]>, Cell)>> {
    by_item(items, job, |item, cells| {
        for &place in occurrences.places(item) {
            for (other, steps) in occurrences.after(place, 1) {
                add(&mut cells.entry(other)[..NEARBY], &weights[place + steps], 1.0);
            }
            for (other, steps) in occurrences.after(place, REACH).chain(occurrences.before(place, REACH)) {
                add(&mut cells.entry(other)[NEARBY..], &weights[place], NEAR_DECAY.powi(steps as i32 - 1));
            }
        }
        let totals = cells.iter().map(|(_, cell)| *cell).fold([PRIOR_EVENTS; TABLES], plus);
        cells.iter_mut().for_each(|(_, cell)| *cell = from_fn(|nth| cell[nth] / totals[nth]));
        (strongest(cells, LINKS, |cell| cell.iter().sum()), totals)
    })
}

impl TrendingMember {
    /// A root, so that the first few items do not dwarf the rest in the fused score.
    fn score(&self, item: u32) -> f32 {
        let linked =
            |sums: &[Cell; READINGS.len()]| sums[LAST].iter().chain(&sums[NEAR]).sum::<f32>() / TABLES as f32;
        (self.sums.0.get(item).map_or(0.0, linked) + self.trends.share(item, POPULARITY) / 2.0).sqrt()
    }
}

impl Member for TrendingMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.sums.0.clear();
        for read in &read(query.steps, &self.aims) {
            let fresh = self.fresh.links(read.item);
            let divisor = self.divisors.get(read.item as usize).copied().unwrap_or([PRIOR_EVENTS; TABLES]);
            let mixture =
                self.trends.mixture(divisor, fresh.iter().map(|link| link.cell).fold(Cell::default(), plus));
            self.sums.add(self.links.row(read.item), read, mixture.settled);
            self.sums.add(fresh, read, mixture.fresh);
        }
        let unlinked = self.top.iter().copied().filter(|&item| self.sums.0.get(item).is_none());
        let items = self.sums.0.iter().map(|(item, _)| item).chain(unlinked);
        best_new_of(items.map(|item| (item, self.score(item))), PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| self.score(item)).collect()
    }

    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let sums = self.sums.of(features.items);
        let trends = &self.trends;
        for (nth, half_life) in HALF_LIVES.iter().enumerate() {
            features.add(format_args!("share.{half_life}"), |item| trends.share(item, nth));
            features
                .add(format_args!("followed_share.{half_life}"), |item| trends.share(item, FOLLOWED + nth));
        }
        // The shortest half-life leaves too few links to tell much.
        for (nth, half_life) in HALF_LIVES.iter().enumerate().skip(1) {
            for (name, table, reading) in
                [("step", nth, LAST), ("step", nth, NEAR), ("near", NEARBY + nth, FAR)]
            {
                let values = sums.iter().map(|sums| sums[reading][table]);
                features.add_values(format_args!("{name}.{}.{half_life}", READINGS[reading]), values);
            }
        }
        for (nth, half_life) in HALF_LIVES.iter().enumerate().take(2) {
            let rise = |item: u32| trends.share(item, nth) / (trends.share(item, nth + 2) + PRIOR_SHARE);
            features.add(format_args!("rise.{half_life}"), rise);
        }
        features.add("age", |item| trends.age(item));
        let last = query.steps.last();
        features
            .add_constant("last_share", last.map_or(f32::NAN, |step| trends.share(step.item, POPULARITY)));
        features.add_constant("last_age", last.map_or(f32::NAN, |step| trends.age(step.item)));
        // How stale the counts are for this query; or, below 0, how long it has been idle.
        if self.has_clock {
            let lead = last.map_or(f32::NAN, |step| ((step.time - trends.now) / trends.window) as f32);
            features.add_constant("lead", lead);
        }
    }

    fn is_live(&self) -> bool {
        true
    }

    fn count(&self, event: &FreshEvent, counts: &mut FreshCounts) {
        self.trends.count(event, counts);
        let weights = self.trends.weights(event);
        let earlier = event.before.iter().zip(0..REACH as i32);
        for (&earlier, gap) in earlier.filter(|&(&earlier, _)| earlier != event.item) {
            counts.link(earlier, event.item, cell_of(weights, [f32::from(gap == 0), NEAR_DECAY.powi(gap)]));
            counts.link(event.item, earlier, cell_of(weights, [0.0, NEAR_DECAY.powi(gap)]));
        }
    }

    fn follow(&mut self, fresh: Fresh) {
        self.trends.follow(fresh);
        let popularity = |item: u32| self.trends.share(item, POPULARITY);
        self.top = top_items(&self.settled_top, &self.trends.fresh, TOP_ITEMS, popularity);
        self.fresh = fresh.counts.clone();
        self.sums.0.reset(fresh.items);
    }
}

impl Member for Trends {
    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| (POPULARITY..FOLLOWED).map(|nth| self.share(item, nth)).sum()).collect()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn count(&self, event: &FreshEvent, counts: &mut FreshCounts) {
        let follows = event.before.first().is_some_and(|&last| last != event.item);
        counts.add(event.item, cell_of(self.weights(event), [1.0, f32::from(follows)]));
    }

    fn follow(&mut self, fresh: Fresh) {
        let left = HALF_LIVES.map(|half_life| decay(self.end, fresh.now, half_life * self.window) as f32);
        self.now = fresh.now;
        self.left = cell_of(left, [1.0; 2]);
        self.mixture = self.mixture(self.divisor, fresh.counts.total);
        fresh.fill(&mut self.fresh, |_, sums| sums);
    }
}
