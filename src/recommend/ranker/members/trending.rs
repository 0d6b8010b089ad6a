//! For items that live for hours: counts of items, and of what follows them, that fade under several half-lives.

use std::array::from_fn;

use crate::rank::by_falling;
use crate::recommend::log::{Aims, decay};
use crate::recommend::ranker::links::*;
use crate::recommend::ranker::member::*;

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

#[derive(Clone, Copy, Default)]
struct FadedShares {
    /// Its share of all the events, and of those that followed another in a session.
    shares: Faded,
    followed_shares: Faded,
    /// The windows since its first event.
    age: f32,
}

#[derive(Clone)]
struct TrendingMember {
    links: Arc<Links>,
    trends: Arc<[FadedShares]>,
    top: Arc<[u32]>,
    aims: Aims,
    /// The end of the log, and the length of a window, if the times are those of a clock.
    clock: Option<(f64, f64)>,
    sums: LinkSums,
}

/// What is popular now. It breaks ties, and ranks for unknown users.
#[derive(Clone)]
struct CurrentMember(Arc<[FadedShares]>);

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some((plan, sequences)) = log.order() else { return Ok(None) };
    let Some(window) = plan.window else { return Ok(None) };
    let now = sequences.end;
    let occurrences = Occurrences::of(sequences, log.items());
    let faded = |&time: &f64| HALF_LIVES.map(|half_life| decay(time, now, half_life * window) as f32);
    let weights = Vec::from_iter(occurrences.times.iter().map(faded).map(without_traces));
    let trends = item_trends(&occurrences, &weights, log.items(), |time| (now - time) / window);
    let popularity = Vec::from_iter(trends.iter().map(|trend| trend.shares[POPULARITY]));
    let member = TrendingMember {
        links: Arc::new(links(&occurrences, &weights, log.items(), inputs.job)?),
        trends: trends.into(),
        top: by_falling(&popularity).into_iter().take(TOP_ITEMS).collect(),
        aims: sequences.layout.aims.clone(),
        clock: plan.has_clock.then_some((now, window)),
        sums: LinkSums::new(log.items()),
    };
    // With a clock it outweighs `transitions`, whose best items may be long gone.
    inputs.member(MemberKind::CoOccurrence, if plan.has_clock { 12.0 } else { 1.0 }, member)
}

pub fn current(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let Some(trending) = find_member::<TrendingMember>(inputs.earlier) else { return Ok(None) };
    inputs.member(MemberKind::Popularity, 0.05, CurrentMember(trending.trends.clone()))
}

/// Weights this small tell nothing, and arithmetic on smaller ones is slow.
fn without_traces(weights: Faded) -> Faded {
    weights.map(|weight| if weight > 1e-12 { weight } else { 0.0 })
}

fn add(sums: &mut [f32], weights: &Faded, scale: f32) {
    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += scale * weight);
}

/// `weights` has those of the event at each place.
fn item_trends(
    occurrences: &Occurrences,
    weights: &[Faded],
    items: usize,
    age: impl Fn(f64) -> f64,
) -> Vec<FadedShares> {
    let mut trends = vec![FadedShares::default(); items];
    let mut total = FadedShares::default();
    for (item, trend) in (0..).zip(&mut trends) {
        for &place in occurrences.places(item) {
            add(&mut trend.shares, &weights[place], 1.0);
            add(&mut trend.followed_shares, &weights[place], occurrences.before(place, 1).count() as f32);
            trend.age = trend.age.max(age(occurrences.times[place]).min(MAX_AGE) as f32);
        }
        add(&mut total.shares, &trend.shares, 1.0);
        add(&mut total.followed_shares, &trend.followed_shares, 1.0);
    }
    let shares = |counts: Faded, totals: Faded| from_fn(|nth| counts[nth] / (totals[nth] + PRIOR_EVENTS));
    for trend in &mut trends {
        trend.shares = shares(trend.shares, total.shares);
        trend.followed_shares = shares(trend.followed_shares, total.followed_shares);
    }
    trends
}

fn links(occurrences: &Occurrences, weights: &[Faded], items: usize, job: &Job) -> Result<Links> {
    let rows = by_item(items, job, |item, cells| {
        for &place in occurrences.places(item) {
            for (other, steps) in occurrences.after(place, 1) {
                add(&mut cells.entry(other)[..NEARBY], &weights[place + steps], 1.0);
            }
            for (other, steps) in occurrences.after(place, REACH).chain(occurrences.before(place, REACH)) {
                add(&mut cells.entry(other)[NEARBY..], &weights[place], NEAR_DECAY.powi(steps as i32 - 1));
            }
        }
        let totals =
            cells.iter().fold([PRIOR_EVENTS; TABLES], |sums, (_, cell)| from_fn(|nth| sums[nth] + cell[nth]));
        cells.iter_mut().for_each(|(_, cell)| *cell = from_fn(|nth| cell[nth] / totals[nth]));
        strongest(cells, LINKS, |cell| cell.iter().sum())
    })?;
    Ok(Links(rows))
}

impl TrendingMember {
    /// A root, so that the first few items do not dwarf the rest in the fused score.
    fn score(&self, item: u32) -> f32 {
        let linked =
            |sums: &[Cell; READINGS.len()]| sums[LAST].iter().chain(&sums[NEAR]).sum::<f32>() / TABLES as f32;
        (self.sums.0.get(item).map_or(0.0, linked) + self.trends[item as usize].shares[POPULARITY] / 2.0)
            .sqrt()
    }
}

impl Member for TrendingMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        self.sums.set_to(&self.links, &read(query.steps, &self.aims));
        let unlinked = self.top.iter().copied().filter(|&item| self.sums.0.get(item).is_none());
        let items = self.sums.0.iter().map(|(item, _)| item).chain(unlinked);
        best_new_of(items.map(|item| (item, self.score(item))), PROPOSALS, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        items.iter().map(|&item| self.score(item)).collect()
    }

    fn add_features(&self, query: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        let sums = self.sums.of(features.items);
        let trend = |item: u32| &self.trends[item as usize];
        for (nth, half_life) in HALF_LIVES.iter().enumerate() {
            features.add(format_args!("share.{half_life}"), |item| trend(item).shares[nth]);
            features.add(format_args!("followed_share.{half_life}"), |item| trend(item).followed_shares[nth]);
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
            let rise = |item: u32| trend(item).shares[nth] / (trend(item).shares[nth + 2] + PRIOR_SHARE);
            features.add(format_args!("rise.{half_life}"), rise);
        }
        features.add("age", |item| trend(item).age);
        let last = query.steps.last();
        features
            .add_constant("last_share", last.map_or(f32::NAN, |step| trend(step.item).shares[POPULARITY]));
        features.add_constant("last_age", last.map_or(f32::NAN, |step| trend(step.item).age));
        // How stale the counts are for this query; or, below 0, how long it has been idle.
        if let Some((now, window)) = self.clock {
            features.add_constant("lead", last.map_or(f32::NAN, |step| ((step.time - now) / window) as f32));
        }
    }
}

impl Member for CurrentMember {
    fn scores(&self, items: &[u32]) -> Vec<f32> {
        let share = |&item: &u32| self.0[item as usize].shares[POPULARITY..].iter().sum::<f32>();
        items.iter().map(share).collect()
    }
}
