//! Three members that sum the item-to-item weights of `Neighbors`, each over another part of a query's history.

use crate::recommend::neighbors::{ItemWeights, NEIGHBORS};
use crate::recommend::ranker::member::*;

/// What is left of a latest item's weight for each later item. Less would follow the very last one alone.
const LATEST_DECAY: f32 = 0.7;
/// Earlier items would weigh under half a percent.
const LATEST_ITEMS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum History {
    /// Each item counts once, whatever its age. This member also explains, and finds similar items.
    Whole,
    /// Items decay by this half-life, in the fit too.
    Recent(f64),
    /// The last few items, under the weights that were fitted for `Whole`.
    Latest,
}

#[derive(Clone)]
pub struct NeighborsMember {
    history: History,
    pub weights: Arc<ItemWeights>,
    /// Their name in a file.
    saved_as: &'static str,
    sums: Accumulator,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let weight = if inputs.log.times.is_some() { 0.5 } else { 1.0 };
    inputs.member(MemberKind::CoOccurrence, weight, fit_or_load(inputs, "links", None)?)
}

pub fn recent(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let Some(half_life) = inputs.log.half_life() else { return Ok(None) };
    inputs.member(MemberKind::CoOccurrence, 1.0, fit_or_load(inputs, "recent_links", Some(half_life))?)
}

pub fn latest(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let whole = find_member::<NeighborsMember>(inputs.earlier).filter(|_| inputs.log.times.is_some());
    let Some(whole) = whole.cloned() else { return Ok(None) };
    inputs.member(MemberKind::CoOccurrence, 0.25, NeighborsMember { history: History::Latest, ..whole })
}

fn fit_or_load(
    inputs: MemberInputs,
    saved_as: &'static str,
    half_life: Option<f64>,
) -> Result<NeighborsMember> {
    let log = inputs.log;
    let weights = Arc::new(match inputs.source {
        MemberSource::Load(archive) => ItemWeights::load(archive, saved_as, log.items())?,
        _ => ItemWeights::fit(&log.binary_pairs(half_life), NEIGHBORS, inputs.job)?,
    });
    let history = half_life.map_or(History::Whole, History::Recent);
    Ok(NeighborsMember { history, weights, saved_as, sums: Accumulator::new(log.items()) })
}

/// A query's last few items, and the weight of each.
fn latest_items(query: &Query) -> (Vec<u32>, Vec<f32>) {
    let mut last_events = Vec::from_iter(query.events_by_item().map(|events| events[events.len() - 1]));
    last_events.sort_by(|a, b| b.time.total_cmp(&a.time));
    let later = |time: f64| last_events.partition_point(|event| event.time > time);
    let latest = last_events.iter().take_while(|event| later(event.time) < LATEST_ITEMS);
    latest.map(|event| (event.item, LATEST_DECAY.powi(later(event.time) as i32))).unzip()
}

impl Member for NeighborsMember {
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        let (items, weights) = match self.history {
            History::Whole => (query.items.to_vec(), query.recency(None)),
            History::Recent(half_life) => (query.items.to_vec(), query.recency(Some(half_life))),
            History::Latest => latest_items(query),
        };
        self.sums.set_to_rows(&self.weights.matrix, &items, &weights);
        best_new(&self.sums, if self.history == History::Latest { FEW_PROPOSALS } else { PROPOSALS }, query)
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        self.sums.get_all(items)
    }

    fn reasons(&mut self, query: &Query, item: u32) -> Vec<(u32, f32)> {
        let sources = query.items.iter().filter(|_| self.history == History::Whole);
        self.weights.terms(sources.map(|&source| (source, 1.0)), item)
    }

    fn similar_items(&self, item: u32, job: &Job) -> Result<Vec<(u32, f32)>> {
        if self.history == History::Whole { self.weights.similar(item, job) } else { Ok(Vec::new()) }
    }

    fn fit_on_cluster(&mut self, log: &ShardedLog, sample: &MemberLog, job: &Job) -> Result<()> {
        let half_life = match self.history {
            History::Whole => None,
            History::Recent(half_life) => Some(half_life),
            History::Latest => return Ok(()),
        };
        self.weights =
            ItemWeights::fit_on_cluster(log, sample.binary_scaling(half_life), NEIGHBORS, job)?.into();
        Ok(())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        if self.history != History::Latest {
            self.weights.matrix.save(parts, self.saved_as);
        }
    }
}
