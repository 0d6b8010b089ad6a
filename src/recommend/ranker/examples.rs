//! Examples for the trees: hide some events, fit the members on the rest, and see which candidates were hidden.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::members::{ByMember, Members, Setup};
use super::sheet::Sheet;
use super::view::{Queries, View};
use crate::data::Pairs;
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};
use crate::recommend::Interactions;
use crate::recommend::horizons::{Horizon, Horizons};
use crate::recommend::timeline::Timeline;
use crate::runtime::{Job, in_order};

pub const HIDDEN_PAIRS: f32 = 0.15;
/// With features, some users and items lose all their events, so that the trees meet such ones.
const HIDDEN_IDS: f32 = 0.03;
const MOST_STAGES: usize = 3;
const MOST_USERS: usize = 12_000;
/// The share of the candidates that were not hidden which the trees learn from.
pub const KEPT_NEGATIVES: f32 = 0.25;

pub struct Row {
    pub is_hit: bool,
    pub is_own: bool,
    pub scaled: ByMember,
}

/// One user's candidates at one stage.
pub struct List {
    /// A hash of the user.
    pub draw: u64,
    pub hidden: usize,
    pub rows: Range<usize>,
}

#[derive(Default)]
pub struct Examples {
    /// Row after row.
    pub features: Vec<f32>,
    pub rows: Vec<Row>,
    pub lists: Vec<List>,
}

/// The events that the members may see, and the pairs to be found.
struct Stage {
    past: Interactions,
    hidden: Pairs,
}

fn summed(timeline: &Timeline, items: usize) -> Pairs {
    timeline.pairs(items, |events| events.iter().map(|event| f64::from(event.value)).sum::<f64>() as f32)
}

impl Stage {
    fn at_random(data: &Interactions, seed: u64) -> Self {
        let draw = |stream: u64, position: u64| unit(combine(combine(seed, stream), position));
        let is_hidden = |user: u32, item: u32| {
            draw(0, u64::from(user) << 32 | u64::from(item)) < HIDDEN_PAIRS
                || (data.user_traits.is_some() && draw(1, user.into()) < HIDDEN_IDS)
                || (data.item_traits.is_some() && draw(2, item.into()) < HIDDEN_IDS)
        };
        let part = |side: bool| {
            data.pairs.filter_map(|pair| (is_hidden(pair.row, pair.column) == side).then_some(pair.value))
        };
        let timeline = data
            .timeline
            .as_ref()
            .map(|timeline| timeline.filter(|each| !is_hidden(each.user, each.event.item)));
        Self { past: data.with_events(part(false), timeline), hidden: part(true) }
    }

    /// Hides the events from a horizon on, and looks for those in it.
    fn before(data: &Interactions, timeline: &Timeline, horizon: Horizon) -> Self {
        let past = timeline.filter(|each| each.event.time <= horizon.start);
        let hidden = timeline.filter(|each| horizon.holds(each.event.time));
        let items = data.items.count();
        Self { past: data.with_events(summed(&past, items), Some(past)), hidden: summed(&hidden, items) }
    }
}

pub struct Gathering<'a> {
    pub data: &'a Interactions,
    pub setup: Setup,
    pub job: &'a Job,
}

impl Examples {
    pub fn hits(&self) -> usize {
        self.rows.iter().filter(|row| row.is_hit).count()
    }

    fn add(&mut self, view: &View, hidden: &[u32], with_own: bool, draw: u64) {
        let is_hit = |item: u32| hidden.binary_search(&item).is_ok();
        let mut candidates = view.candidates.clone();
        candidates.extend(if with_own { view.own_candidates() } else { Vec::new() });
        let seed = combine(draw, view.history.len() as u64);
        candidates.retain(|candidate| {
            is_hit(candidate.item) || unit(combine(seed, candidate.item.into())) < KEPT_NEGATIVES
        });
        let sheet = Sheet::new(view, &candidates);
        let first = self.rows.len();
        for (place, candidate) in candidates.iter().enumerate() {
            self.features.extend(sheet.row(place));
            self.rows.push(Row {
                is_hit: is_hit(candidate.item),
                is_own: candidate.own.is_some(),
                scaled: candidate.scaled,
            });
        }
        self.lists.push(List { draw, hidden: hidden.len(), rows: first..self.rows.len() });
    }

    fn append(&mut self, other: Self) {
        let first = self.rows.len();
        self.lists.extend(
            other
                .lists
                .into_iter()
                .map(|list| List { rows: first + list.rows.start..first + list.rows.end, ..list }),
        );
        self.features.extend(other.features);
        self.rows.extend(other.rows);
    }
}

impl Gathering<'_> {
    fn draw(&self, user: u32) -> u64 {
        combine(Purpose::Examples.seed(self.setup.seed), user.into())
    }

    fn add_stage(
        &self,
        examples: &mut Examples,
        Stage { past, hidden }: Stage,
        with_own: bool,
        most_users: usize,
    ) -> Result<()> {
        let is_known = |user: u32| !past.pairs.row(user as usize).is_empty() || past.user_traits.is_some();
        let mut users = Vec::from_iter(
            (0..hidden.rows() as u32).filter(|&user| is_known(user) && !hidden.row(user as usize).is_empty()),
        );
        users.sort_by_cached_key(|&user| combine(self.draw(user), examples.lists.len() as u64));
        users.truncate(most_users);
        if users.is_empty() || past.pairs.count() == 0 {
            return Ok(());
        }
        let members = Members::fit(Arc::new(past), self.setup, None, self.job)?;
        let queries = Queries::new(&members, None, self.job)?;
        let parts = in_order(users.par_chunks(96).with_max_len(1).map(|users| {
            let mut part = Examples::default();
            queries.each_view(users, self.job, |place, view| {
                part.add(view, hidden.row(users[place] as usize), with_own, self.draw(users[place]));
            })?;
            Ok(part)
        }))?;
        parts.into_iter().for_each(|part| examples.append(part));
        self.job.check()
    }

    /// With pairs hidden at random; on a small log, several times over.
    pub fn at_random(&self) -> Result<Examples> {
        let mut examples = Examples::default();
        for stage in 0..MOST_STAGES as u64 {
            if examples.lists.len() < MOST_USERS / 2 {
                let room = MOST_USERS - examples.lists.len();
                let hiding =
                    Stage::at_random(self.data, combine(Purpose::HeldPairs.seed(self.setup.seed), stage));
                self.add_stage(&mut examples, hiding, false, room)?;
            }
        }
        Ok(examples)
    }

    /// With each of the last few horizons hidden in turn, until there are enough.
    pub fn in_time(&self, timeline: &Timeline, horizons: &Horizons) -> Result<Examples> {
        let mut examples = Examples::default();
        for horizon in horizons.each() {
            if examples.lists.len() < MOST_USERS {
                self.add_stage(
                    &mut examples,
                    Stage::before(self.data, timeline, horizon),
                    true,
                    MOST_USERS / 2,
                )?;
            }
        }
        Ok(examples)
    }
}
